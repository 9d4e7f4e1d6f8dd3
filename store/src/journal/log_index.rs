//! What the journal knows of one log: where its entries are, and which have committed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Waker;

use parking_lot::Mutex;

use crate::record::Position;

/// The part of a log's state that its owner reads without a lock.
#[derive(Default)]
pub struct LogStatus {
    pub committed: AtomicU64,
    pub has_uncommitted: AtomicBool,
    /// Whether the log holds back journal files that should be retired.
    pub is_overdue: AtomicBool,
    pub pending_checkpoints: AtomicU64,
    /// Whether the owner waits to hear that congestion has ended.
    pub is_paced: AtomicBool,
    pub waker: Mutex<Option<Waker>>,
}

impl LogStatus {
    pub fn wake(&self) {
        let waker = self.waker.lock().clone();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct EntryRef {
    pub index: u64,
    pub at: Position,
    pub body_len: u32,
}

/// A record that the owner waits for.
pub struct Uncommitted {
    pub end: Position,
    /// The log's last index once the record commits.
    pub last_index: u64,
    pub needs_sync: bool,
}

#[derive(Default)]
pub struct LogIndex {
    pub status: Arc<LogStatus>,
    /// By index. An entry that was lost to damage is missing.
    pub entries: VecDeque<EntryRef>,
    pub uncommitted: VecDeque<Uncommitted>,
    pub vote: Vec<u8>,
    /// The first record that a restart would need. No journal file from there on may be retired.
    pub pin: Option<Position>,
    pub last_record: Position,
    /// Whether the journal says that the log was deleted. Only recovery uses this.
    pub is_deleted: bool,
}

impl LogIndex {
    fn slot_from(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.index < index)
    }

    pub fn entry(&self, index: u64) -> Option<EntryRef> {
        self.entries.get(self.slot_from(index)).copied().filter(|entry| entry.index == index)
    }

    pub fn entries_after(&self, index: u64) -> impl ExactSizeIterator<Item = &EntryRef> {
        self.entries.range(self.slot_from(index.saturating_add(1))..)
    }

    pub fn last_index(&self) -> Option<u64> {
        self.entries.back().map(|entry| entry.index)
    }

    /// Adds an entry, or gives a new place to one that was copied out of an old file.
    pub fn insert(&mut self, entry: EntryRef) {
        if self.last_index() < Some(entry.index) {
            return self.entries.push_back(entry);
        }
        let slot = self.slot_from(entry.index);
        if self.entries[slot].index == entry.index {
            self.entries[slot] = entry;
        } else {
            self.entries.insert(slot, entry);
        }
    }

    pub fn truncate(&mut self, from: u64) {
        self.entries.truncate(self.slot_from(from));
        let last = from.saturating_sub(1);
        self.status.committed.fetch_min(last, SeqCst);
        self.uncommitted
            .iter_mut()
            .for_each(|record| record.last_index = record.last_index.min(last));
    }

    /// Notes that the record at `at` is needed until the next checkpoint.
    pub fn hold(&mut self, at: Position) {
        self.pin.get_or_insert(at);
        self.last_record = at;
    }

    /// The pin that remains after a checkpoint that needs the records from `needed` on.
    pub fn pin_after(&self, needed: Position) -> Option<Position> {
        self.pin.filter(|_| self.last_record >= needed).map(|pin| pin.max(needed))
    }

    /// Commits the records that have come far enough, and says whether there were any.
    pub fn commit(&mut self, written: Position, synced: Position) -> bool {
        let is_done = |record: &mut Uncommitted| {
            record.end <= if record.needs_sync { synced } else { written }
        };
        let mut committed = None;
        while let Some(record) = self.uncommitted.pop_front_if(is_done) {
            committed = Some(record.last_index);
        }
        let Some(index) = committed else { return false };
        self.status.committed.fetch_max(index, SeqCst);
        self.status.has_uncommitted.store(!self.uncommitted.is_empty(), SeqCst);
        true
    }

    /// Fits what a start has read to the log's checkpoint, which covers the entries up to `applied`
    /// and has `saved_vote` if it exists. Says whether entries after the checkpoint are missing.
    pub fn resume_from(&mut self, applied: u64, saved_vote: Option<&[u8]>) -> bool {
        let covered = self.entries.len() - self.entries_after(applied).len();
        let leading_up = self.entries.range(..covered).rev().zip((0..=applied).rev());
        let kept = leading_up.take_while(|(entry, index)| entry.index == *index).count();
        self.entries.drain(..covered - kept);
        // The position in the checkpoint would not do here: a crash may have cut the journal short
        // of it, and later records then took the earlier places.
        if saved_vote == Some(&self.vote) {
            self.pin = self.entries_after(applied).map(|entry| entry.at).min();
        }
        let expected = self.last_index().map_or(0, |last| last.saturating_sub(applied));
        (self.entries_after(applied).len() as u64) < expected
    }

    /// Forgets the entries in retired files, and any before them.
    pub fn forget_before(&mut self, first_file: u32) {
        // An entry that was copied forward lies in a later file than its successors.
        let retired = self.entries.iter().rposition(|entry| entry.at.file < first_file);
        self.entries.drain(..retired.map_or(0, |last| last + 1));
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }
}
