//! The sets, and the indexes that lead to them from a filter or a subject.
//!
//! The sets of one filter form a doubly linked chain, led by the one without a queue name if there
//! is one. The hash table (for a literal filter) or the trie holds the head of the chain.
//! Keys, and what the members of a set are, are not this module's business.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::{array, iter};

use midge_proto::{Filter, Subject, Word};

use crate::matches::{Matches, SetId};
use crate::members::Members;
use crate::slab::{Slab, Slot};
use crate::table::{Hash, Table, TextHasher};
use crate::text::Text;
use crate::trie::{Leaf, Trie, Walk};

/// Where the head of a filter's chain is kept.
#[derive(Clone, Copy)]
enum HeadRef {
    Literal(Hash),
    Wildcard(Leaf),
}

pub(crate) struct Entry<T> {
    pub filter: Filter<Text>,
    pub queue: Option<Box<Word<Text>>>,
    pub members: Members<T>,
    head_ref: HeadRef,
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
    hasher: TextHasher,
}

impl<T> Default for Sets<T> {
    fn default() -> Self {
        Self {
            entries: Slab::default(),
            literals: Table::default(),
            wildcards: Trie::default(),
            queues: Table::default(),
            hasher: TextHasher::default(),
        }
    }
}

impl<T> Sets<T> {
    /// The set for a filter and queue name. If it is new, it has no members yet.
    pub fn find_or_add(&mut self, filter: Filter<&[u8]>, queue: Option<Word<&[u8]>>) -> Slot {
        let (head_ref, head) = if filter.is_literal() {
            let hash = self.hasher.hash(filter.as_bytes());
            (
                HeadRef::Literal(hash),
                self.literal_head(hash, filter.as_subject()).map(|(head, _)| head),
            )
        } else {
            let leaf = self.wildcards.leaf(filter);
            (HeadRef::Wildcard(leaf), self.wildcards.get(leaf))
        };

        let queue_hash = queue.map(|queue| self.queue_hash(filter, queue));
        let found = match queue_hash {
            None => head.filter(|&head| self.entries[head].queue.is_none()),
            Some(hash) => self.queues.find_map(hash, |slot| {
                let entry = &self.entries[slot];
                (entry.filter == filter && entry.queue() == queue).then_some(slot)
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
            head_ref,
            previous,
            next,
        });
        match previous {
            Some(previous) => self.entries[previous].next = Some(slot),
            None => self.replace_head(head_ref, head, Some(slot)),
        }
        if let Some(next) = next {
            self.entries[next].previous = Some(slot);
        }
        if let Some(hash) = queue_hash {
            self.queues.insert(hash, slot);
        }
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        let entry = self.entries.remove(slot);
        match entry.previous {
            Some(previous) => self.entries[previous].next = entry.next,
            None => self.replace_head(entry.head_ref, Some(slot), entry.next),
        }
        if let Some(next) = entry.next {
            self.entries[next].previous = entry.previous;
        }
        if let Some(queue) = entry.queue() {
            self.queues.remove(self.queue_hash(entry.filter.borrowed(), queue), slot);
        }
    }

    /// The common case, a literal filter without queues, is kept apart from the rest so that it
    /// needs few registers.
    #[inline(never)]
    pub fn matches(&self, subject: Subject<&[u8]>, out: &mut Matches) {
        out.clear();
        if let Some((head, entry)) = self.literal_match(subject) {
            self.add_chain(head, entry, &mut out.plain, &mut out.queued);
        }
        if !self.wildcards.is_empty() || out.has_groups() {
            self.add_wildcards_and_groups(subject, out);
        }
    }

    #[inline(never)]
    fn add_wildcards_and_groups(&self, subject: Subject<&[u8]>, out: &mut Matches) {
        let mut filters_with_queues = usize::from(out.has_groups());
        let Matches { plain, queued, group_ends, walk } = out;
        let _ = self.wildcards.walk(
            subject.as_bytes(),
            walk,
            #[inline(always)]
            |head| {
                let has_queues = self.add_chain(head, &self.entries[head], plain, queued);
                filters_with_queues += usize::from(has_queues);
                ControlFlow::Continue(())
            },
        );
        match filters_with_queues {
            0 => {}
            // The names on one filter all differ.
            1 => group_ends.extend(1..queued.len() + 1),
            _ => self.group(queued, group_ends),
        }
    }

    /// Adds the sets of one filter, and returns whether any has a queue name.
    #[inline(always)]
    fn add_chain(
        &self,
        head: Slot,
        entry: &Entry<T>,
        plain: &mut Vec<SetId>,
        queued: &mut Vec<SetId>,
    ) -> bool {
        if entry.queue.is_some() {
            queued.push(SetId(head));
        } else {
            plain.push(SetId(head));
        }
        if let Some(next) = entry.next {
            self.add_rest_of_chain(next, queued);
        }
        entry.queue.is_some() || entry.next.is_some()
    }

    #[inline(never)]
    fn add_rest_of_chain(&self, next: Slot, queued: &mut Vec<SetId>) {
        queued.extend(iter::successors(Some(next), |&slot| self.entries[slot].next).map(SetId));
    }

    /// Brings the sets of each queue name together, and notes where each name ends.
    #[inline(never)]
    fn group(&self, queued: &mut [SetId], group_ends: &mut Vec<usize>) {
        let name = |id: &SetId| self.entries[id.0].queue().map(Word::into_bytes);
        queued.sort_unstable_by_key(name);
        let mut end = 0;
        for group in queued.chunk_by(|a, b| name(a) == name(b)) {
            end += group.len();
            group_ends.push(end);
        }
    }

    pub fn has_interest(&self, subject: Subject<&[u8]>) -> bool {
        let stop = |_| ControlFlow::Break(());
        self.literal_match(subject).is_some()
            || self.wildcards.walk(subject.as_bytes(), &mut Walk::default(), stop).is_break()
    }

    #[inline(always)]
    fn literal_match(&self, subject: Subject<&[u8]>) -> Option<(Slot, &Entry<T>)> {
        if self.literals.is_empty() {
            return None;
        }
        self.literal_head(self.hasher.hash(subject.as_bytes()), subject)
    }

    pub fn exact_counts<const N: usize>(
        &self,
        subjects: &[Option<Subject<&[u8]>>; N],
    ) -> [usize; N] {
        // Each step is done for all subjects before the next, so that their cache misses overlap.
        let hashes = subjects.map(|subject| Some(self.hasher.hash(subject?.as_bytes())));
        let slots = hashes.map(|hash| self.literals.find_map(hash?, Some));
        let cells = slots.map(|slot| Some(self.entries.cell(slot?)));
        let candidates = cells.map(|cell| {
            let entry = cell?.as_ref()?;
            Some((entry.filter.as_subject(), entry.members.values().len(), entry.next))
        });
        // Without `black_box` the compiler may put off those loads until each is needed.
        let candidates = black_box(&candidates);
        array::from_fn(|at| match subjects[at].zip(candidates[at]) {
            None => 0,
            Some((subject, (filter, count, None))) if filter == subject => count,
            // The filter has several sets, or another filter has the same hash.
            Some((subject, _)) => self.exact_count(subject),
        })
    }

    #[inline(never)]
    fn exact_count(&self, subject: Subject<&[u8]>) -> usize {
        let head = self.literal_match(subject).map(|(_, entry)| entry);
        let chain = iter::successors(head, |entry| Some(&self.entries[entry.next?]));
        chain.map(|entry| entry.members.values().len()).sum()
    }

    #[inline(always)]
    fn literal_head(&self, hash: Hash, subject: Subject<&[u8]>) -> Option<(Slot, &Entry<T>)> {
        self.literals.find_map(
            hash,
            #[inline(always)]
            |slot| {
                let entry = &self.entries[slot];
                (entry.filter.as_subject() == subject).then_some((slot, entry))
            },
        )
    }

    fn queue_hash(&self, filter: Filter<&[u8]>, queue: Word<&[u8]>) -> Hash {
        self.hasher.hash_pair(filter.as_bytes(), queue.as_bytes())
    }

    fn replace_head(&mut self, head_ref: HeadRef, old: Option<Slot>, new: Option<Slot>) {
        match head_ref {
            HeadRef::Wildcard(leaf) => self.wildcards.set(leaf, new),
            HeadRef::Literal(hash) => {
                if let Some(old) = old {
                    self.literals.remove(hash, old);
                }
                if let Some(new) = new {
                    self.literals.insert(hash, new);
                }
            }
        }
    }
}
