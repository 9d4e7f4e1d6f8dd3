//! A log's subjects: their text, their ids and where their messages are.
//!
//! Blocks name a subject by its id. A subject keeps its id for a while after its last message has
//! gone, since a work queue empties and refills its subjects all the time.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashTable;

use super::order::Order;
use super::selector::{self, Selector};
use super::sequences::Sequences;
use super::types::SubjectState;
use crate::Result;
use crate::codec::{self, Reader};

/// Up to this many subjects, testing each is as fast as keeping them in order.
const FEW: usize = 64;

static NEXT_EPOCH: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
struct Entry {
    sequences: Sequences,
    /// Where the text starts in the arena, in five bytes so that an entry takes 40.
    start: [u8; 5],
    /// 0 marks a free id.
    len: u16,
    is_changed: bool,
}

impl Entry {
    #[inline]
    fn text<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        let [a, b, c, d, e] = self.start;
        &arena[u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) as usize..][..self.len.into()]
    }

    fn set_text(&mut self, text: &[u8], arena: &mut Vec<u8>) {
        self.start = codec::field(&(arena.len() as u64).to_le_bytes(), 0);
        self.len = text.len() as u16;
        arena.extend_from_slice(text);
    }
}

/// The hash is kept so that growing the table reads no text.
#[derive(Clone, Copy)]
struct Slot {
    id: u32,
    hash: u32,
}

/// The table takes its bucket from the low bits of a hash, and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub struct Subjects {
    entries: Vec<Entry>,
    arena: Vec<u8>,
    table: HashTable<Slot>,
    hasher: RandomState,
    order: RefCell<Order>,
    free: Vec<u32>,
    /// How many subjects have messages.
    pub live: u64,
    /// Changes whenever an id may come to mean another subject. No two logs share one.
    pub epoch: u64,
    /// The ids that have changed since the last checkpoint. `None` for a log in memory.
    changed: Option<Vec<u32>>,
    /// How many ids there were at the last checkpoint.
    saved: usize,
}

impl Subjects {
    pub fn new(is_saved: bool) -> Self {
        Self {
            entries: Vec::new(),
            arena: Vec::new(),
            table: HashTable::new(),
            hasher: RandomState::new(),
            order: RefCell::default(),
            free: Vec::new(),
            live: 0,
            epoch: NEXT_EPOCH.fetch_add(1, Relaxed),
            changed: is_saved.then(Vec::new),
            saved: 0,
        }
    }

    /// The number of ids, free ones included.
    pub fn ids(&self) -> u32 {
        self.entries.len() as u32
    }

    #[inline]
    pub fn text(&self, id: u32) -> &[u8] {
        self.entries[id as usize].text(&self.arena)
    }

    #[inline]
    pub fn sequences(&self, id: u32) -> &Sequences {
        &self.entries[id as usize].sequences
    }

    #[inline]
    pub fn state(&self, id: u32) -> SubjectState<'_> {
        let Sequences { count, last, .. } = *self.sequences(id);
        SubjectState { subject: self.text(id), count, last }
    }

    #[inline]
    fn hash(&self, text: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(text);
        hasher.finish() as u32
    }

    #[inline]
    fn lookup(&self, hash: u32, text: &[u8]) -> Option<u32> {
        let is_it = |slot: &Slot| slot.hash == hash && self.text(slot.id) == text;
        self.table.find(widen(hash), is_it).map(|slot| slot.id)
    }

    /// The id of a subject that has messages.
    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<u32> {
        self.lookup(self.hash(text), text).filter(|&id| self.sequences(id).count > 0)
    }

    /// The id of a subject, which is added if it is new.
    #[inline]
    pub fn intern(&mut self, text: &[u8]) -> u32 {
        let hash = self.hash(text);
        self.lookup(hash, text).unwrap_or_else(|| self.add(hash, text))
    }

    fn add(&mut self, hash: u32, text: &[u8]) -> u32 {
        self.free_empty(4096);
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.ids() - 1
        });
        self.entries[id as usize].set_text(text, &mut self.arena);
        self.index(id, hash);
        id
    }

    fn index(&mut self, id: u32, hash: u32) {
        self.table.insert_unique(widen(hash), Slot { id, hash }, |slot| widen(slot.hash));
        self.order.get_mut().push(id);
    }

    #[inline]
    pub fn change<T>(&mut self, id: u32, change: impl FnOnce(&mut Sequences) -> T) -> T {
        let entry = &mut self.entries[id as usize];
        self.live -= u64::from(entry.sequences.count > 0);
        let result = change(&mut entry.sequences);
        self.live += u64::from(entry.sequences.count > 0);
        if !entry.is_changed
            && let Some(changed) = &mut self.changed
        {
            entry.is_changed = true;
            changed.push(id);
        }
        result
    }

    /// Frees the subjects without messages, once they outnumber the others by `slack`.
    pub fn free_empty(&mut self, slack: u64) {
        if self.table.len() as u64 <= 2 * self.live + slack {
            return;
        }
        let is_live = |id: u32| self.entries[id as usize].sequences.count > 0;
        self.order.get_mut().retain(is_live);
        let mut freed: Vec<_> =
            self.table.extract_if(|slot| !is_live(slot.id)).map(|s| s.id).collect();
        let mut arena = Vec::new();
        self.table.shrink_to(2 * self.table.len(), |slot| widen(slot.hash));
        for slot in &self.table {
            let entry = &mut self.entries[slot.id as usize];
            entry.set_text(entry.text(&self.arena), &mut arena);
        }
        for &id in &freed {
            self.entries[id as usize].set_text(&[], &mut Vec::new());
        }
        // The table's order is random, and that of the ids must not be: they are written to disk.
        freed.sort_unstable_by(|a, b| b.cmp(a));
        self.free.extend(freed);
        self.arena = arena;
        self.epoch = NEXT_EPOCH.fetch_add(1, Relaxed);
    }

    /// Visits the selected subjects that have messages, in any order. Gives up, and says so, after
    /// it has looked at `budget` candidates of wildcards.
    pub fn visit(
        &self,
        selector: &Selector,
        mut budget: u64,
        mut visit: impl FnMut(u32),
    ) -> ControlFlow<()> {
        let mut consider = |id: u32, is_selected: &dyn Fn(&[u8]) -> bool| {
            budget = budget.checked_sub(1).map_or(ControlFlow::Break(()), ControlFlow::Continue)?;
            if self.sequences(id).count > 0 && is_selected(self.text(id)) {
                visit(id);
            }
            ControlFlow::Continue(())
        };
        let wildcards = &selector.wildcards[..];
        let has_no_prefix = wildcards.iter().any(|wildcard| selector::prefix(wildcard).is_empty());
        if selector.is_all() || has_no_prefix || !wildcards.is_empty() && self.entries.len() <= FEW
        {
            return (0..self.ids()).try_for_each(|id| consider(id, &|text| selector.matches(text)));
        }
        // The order is borrowed already if a visitor searches the log.
        if !wildcards.is_empty()
            && let Ok(mut order) = self.order.try_borrow_mut()
        {
            order.sort_some(|id| self.text(id));
        }
        let order = self.order.borrow();
        for (index, wildcard) in wildcards.iter().enumerate() {
            let prefix = selector::prefix(wildcard);
            let is_first_match = |text: &[u8]| {
                text.starts_with(prefix)
                    && selector::any_matches(&wildcards[index..=index], text)
                    && !selector::any_matches(&wildcards[..index], text)
            };
            let mut candidates = order.candidates(prefix, |id| self.text(id));
            candidates.try_for_each(|id| consider(id, &is_first_match))?;
        }
        selector
            .literals
            .iter()
            .filter_map(|literal| self.find(literal.as_bytes()))
            .for_each(visit);
        ControlFlow::Continue(())
    }

    /// How many of the changed subjects an earlier checkpoint has described too.
    pub fn superseded(&self) -> usize {
        self.changed.iter().flatten().filter(|&&id| (id as usize) < self.saved).count()
    }

    /// Writes the changed subjects, and `extra` others from the id `cursor` on. Gives the next cursor.
    pub fn save(&mut self, mut cursor: u32, mut extra: usize, out: &mut Vec<u8>) -> u32 {
        let mut ids = self.changed.as_mut().map(std::mem::take).unwrap_or_default();
        while let Some(entry) = self.entries.get(cursor as usize).filter(|_| extra > 0) {
            if !entry.is_changed && entry.sequences.count > 0 {
                ids.push(cursor);
                extra -= 1;
            }
            cursor += 1;
        }
        codec::put(out, ids.len() as u64);
        for id in ids {
            let entry = &mut self.entries[id as usize];
            entry.is_changed = false;
            codec::put(out, id.into());
            entry.sequences.encode(out);
            if entry.sequences.count > 0 {
                codec::put_bytes(out, entry.text(&self.arena));
            }
        }
        self.saved = self.entries.len();
        cursor
    }

    /// Starts loading a checkpoint that has this many ids.
    pub fn with_ids(ids: u32) -> Self {
        let entries = std::iter::repeat_with(Entry::default).take(ids as usize).collect();
        Self { entries, saved: ids as usize, ..Self::new(true) }
    }

    /// Reads one set of changes. Sets come newest first, and `is_changed` marks the ids seen.
    pub fn load(&mut self, body: &mut Reader) -> Result<()> {
        for _ in 0..body.number::<u64>()? {
            let (id, sequences): (usize, _) = (body.number()?, Sequences::decode(body)?);
            let text = if sequences.count > 0 { body.bytes()? } else { &[] };
            let entry = self.entries.get_mut(id).ok_or_else(codec::malformed)?;
            if !std::mem::replace(&mut entry.is_changed, true) {
                self.live += u64::from(sequences.count > 0);
                entry.sequences = sequences;
                entry.set_text(text, &mut self.arena);
            }
        }
        Ok(())
    }

    pub fn finish_loading(&mut self) {
        self.table.reserve(self.live as usize, |slot| widen(slot.hash));
        // Hashing a batch first lets the table's cache misses overlap.
        let mut batch = Vec::new();
        for start in (0..self.ids()).step_by(1024) {
            for id in start..self.ids().min(start.saturating_add(1024)) {
                self.entries[id as usize].is_changed = false;
                match self.text(id) {
                    [] => self.free.push(id),
                    text => batch.push((id, self.hash(text))),
                }
            }
            batch.drain(..).for_each(|(id, hash)| self.index(id, hash));
        }
    }
}
