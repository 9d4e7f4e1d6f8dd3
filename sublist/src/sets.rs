//! The sets, and the indexes that lead to them from a filter or a subject.
//!
//! The sets of one filter form a doubly linked chain, led by the one without a queue name if there
//! is one. The hash table (for a literal filter) or the trie holds the head of the chain.
//! Keys, and what the members of a set are, are not this module's business.

use std::hint::black_box;
use std::iter;
use std::ops::ControlFlow;

use midge_proto::{Filter, Word, are_equal};

use crate::matches::{Matches, SetId};
use crate::members::Members;
use crate::slab::{Slab, Slot};
use crate::table::{Hash, Table};
use crate::text::Text;
use crate::trie::{Leaf, Trie, Walk};

/// Where the head of a filter's chain is kept.
#[derive(Clone, Copy)]
enum Home {
    Literal(Hash),
    Wildcard(Leaf),
}

pub(crate) struct Entry<T> {
    pub filter: Filter<Text>,
    pub queue: Option<Box<Word<Text>>>,
    pub members: Members<T>,
    home: Home,
    previous: Option<Slot>,
    next: Option<Slot>,
}

impl<T> Entry<T> {
    #[inline]
    pub fn queue(&self) -> Option<Word<&[u8]>> {
        self.queue.as_deref().map(Word::borrowed)
    }
}

pub(crate) struct Sets<T> {
    pub entries: Slab<Entry<T>>,
    literals: Table,
    wildcards: Trie,
    /// Sets by filter and queue name, so that joining one never walks a chain.
    queues: Table,
}

impl<T> Default for Sets<T> {
    fn default() -> Self {
        Self {
            entries: Slab::default(),
            literals: Table::default(),
            wildcards: Trie::default(),
            queues: Table::default(),
        }
    }
}

impl<T> Sets<T> {
    /// The set for a filter and queue name. If it is new, it has no members yet.
    pub fn find_or_add(&mut self, filter: Filter<&[u8]>, queue: Option<Word<&[u8]>>) -> Slot {
        let (home, head) = if filter.is_literal() {
            let hash = self.literals.hash([filter.as_bytes()]);
            (Home::Literal(hash), self.literal_head(hash, filter.as_bytes()))
        } else {
            let leaf = self.wildcards.leaf(filter);
            (Home::Wildcard(leaf), self.wildcards.get(leaf))
        };

        let queue_hash = queue.map(|queue| self.queue_hash(filter, queue));
        let found = match queue_hash {
            None => head.filter(|&head| self.entries[head].queue.is_none()),
            Some(hash) => self.queues.slots.find(hash, |slot| {
                self.entries[slot].filter == filter && self.entries[slot].queue() == queue
            }),
        };
        if let Some(slot) = found {
            return slot;
        }

        let (previous, next) = match (queue, head) {
            (Some(_), Some(head)) => (Some(head), self.entries[head].next),
            _ => (None, head),
        };
        let slot = self.entries.insert(Entry {
            filter: filter.to_storage(),
            queue: queue.map(|queue| Box::new(queue.to_storage())),
            members: Members::default(),
            home,
            previous,
            next,
        });
        match previous {
            Some(previous) => self.entries[previous].next = Some(slot),
            None => self.replace_head(home, head, Some(slot)),
        }
        if let Some(next) = next {
            self.entries[next].previous = Some(slot);
        }
        if let Some(hash) = queue_hash {
            self.queues.slots.insert(hash, slot);
        }
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        let entry = self.entries.remove(slot);
        match entry.previous {
            Some(previous) => self.entries[previous].next = entry.next,
            None => self.replace_head(entry.home, Some(slot), entry.next),
        }
        if let Some(next) = entry.next {
            self.entries[next].previous = entry.previous;
        }
        if let Some(queue) = entry.queue() {
            self.queues.slots.remove(self.queue_hash(entry.filter.borrowed(), queue), slot);
        }
    }

    pub fn matches(&self, subject: &[u8], out: &mut Matches) {
        out.clear();
        let Matches { plain, queued, group_ends, walk } = out;
        let mut filters_with_queues = 0;
        let _ = self.visit_heads(
            subject,
            walk,
            #[inline(always)]
            |head| {
                let already_queued = queued.len();
                for (id, entry) in self.chain(head) {
                    if entry.queue.is_some() { queued.push(id) } else { plain.push(id) }
                }
                filters_with_queues += usize::from(queued.len() > already_queued);
                ControlFlow::Continue(())
            },
        );

        if filters_with_queues > 0 {
            self.group(queued, group_ends, filters_with_queues);
        }
    }

    /// Brings the sets of each queue name together, and notes where each name ends.
    #[inline(never)]
    fn group(&self, queued: &mut [SetId], group_ends: &mut Vec<usize>, filters: usize) {
        if filters == 1 {
            // The names on one filter all differ.
            return group_ends.extend(1..queued.len() + 1);
        }
        let name = |id: &SetId| self.entries[id.0].queue().map(Word::into_bytes);
        queued.sort_unstable_by_key(name);
        let mut end = 0;
        for group in queued.chunk_by(|a, b| name(a) == name(b)) {
            end += group.len();
            group_ends.push(end);
        }
    }

    pub fn has_interest(&self, subject: &[u8]) -> bool {
        self.visit_heads(subject, &mut Walk::default(), |_| ControlFlow::Break(())).is_break()
    }

    /// Visits the first set of each filter that matches `subject`.
    #[inline]
    fn visit_heads(
        &self,
        subject: &[u8],
        walk: &mut Walk,
        mut visit: impl FnMut(Slot) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !self.literals.slots.is_empty()
            && let Some(head) = self.literal_head(self.literals.hash([subject]), subject)
        {
            visit(head)?;
        }
        self.wildcards.walk(subject, walk, visit)
    }

    #[inline]
    fn chain(&self, head: Slot) -> impl Iterator<Item = (SetId, &Entry<T>)> {
        let link = |slot| (SetId(slot), &self.entries[slot]);
        iter::successors(Some(link(head)), move |(_, entry)| entry.next.map(link))
    }

    #[inline]
    pub fn literal_count(&self) -> usize {
        self.literals.slots.len()
    }

    pub fn warm<const N: usize>(&self, subjects: [Option<&[u8]>; N]) {
        // Each step is done for all before the next, so that their cache misses overlap.
        let hashes = subjects.map(|subject| Some(self.literals.hash([subject?])));
        let slots = hashes.map(|hash| self.literals.slots.find(hash?, |_| true));
        let entries = slots.map(|slot| Some(self.entries.cell(slot?)));
        for entry in entries.into_iter().flatten().flatten() {
            black_box((
                entry.filter.as_bytes().len(),
                entry.members.values().len(),
                entry.members.key_at(0),
                entry.next,
            ));
        }
    }

    #[inline]
    fn literal_head(&self, hash: Hash, text: &[u8]) -> Option<Slot> {
        self.literals.slots.find(
            hash,
            #[inline(always)]
            |slot| are_equal(self.entries[slot].filter.as_bytes(), text),
        )
    }

    fn queue_hash(&self, filter: Filter<&[u8]>, queue: Word<&[u8]>) -> Hash {
        // Neither can contain a space, so no two pairs give the same bytes.
        self.queues.hash([filter.as_bytes(), b" ", queue.as_bytes()])
    }

    fn replace_head(&mut self, home: Home, old: Option<Slot>, new: Option<Slot>) {
        match home {
            Home::Wildcard(leaf) => self.wildcards.set(leaf, new),
            Home::Literal(hash) => {
                if let Some(old) = old {
                    self.literals.slots.remove(hash, old);
                }
                if let Some(new) = new {
                    self.literals.slots.insert(hash, new);
                }
            }
        }
    }
}
