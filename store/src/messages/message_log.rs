//! The message log as its owner sees it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::blocks::{Blocks, Found};
use super::compaction::Compactor;
use super::contents::Contents;
use super::search::Hit;
use super::segments::Segments;
use super::selector::Selector;
use super::snapshot::Saver;
use super::subjects::Subjects;
use super::types::{Appended, Lost, Message, Meta, State, SubjectId, SubjectState};
use crate::block::MAX_MESSAGE_LEN;
use crate::jobs::Snapshot;
use crate::options::Sizes;
use crate::storage::Storage;
use crate::{Error, LogId, Options, Result};

/// How many blocks one call of [`MessageLog::maintain`] may write.
const MAINTENANCE_STEPS: usize = 32;

/// Messages by sequence, time and subject, in memory or in a store.
///
/// A log in a store is durable as of its last [checkpoint](crate::Log::checkpoint). Changes wait
/// for no write, but a call that misses the cache reads the disk on the caller's thread.
///
/// A read that comes upon damage fails with [`Error::Damaged`], until
/// [`MessageLog::discard_damaged`]. A change discards it and goes on.
pub struct MessageLog {
    contents: Contents,
    compactor: Compactor,
    saver: Saver,
}

impl MessageLog {
    /// An empty log that belongs to no store.
    pub fn in_memory() -> Self {
        Self::new(Blocks::new(None, Sizes::of(&Options::default()).block))
    }

    pub(crate) fn on_disk(id: LogId, storage: Arc<Storage>) -> Self {
        let block_bytes = storage.sizes.block;
        Self::new(Blocks::new(Some(Segments::new(id, storage)), block_bytes))
    }

    fn new(blocks: Blocks) -> Self {
        Self {
            contents: Contents::new(blocks),
            compactor: Compactor::default(),
            saver: Saver::default(),
        }
    }

    /// The log's totals.
    #[inline]
    pub fn state(&self) -> State {
        let Contents { blocks, subjects, last_seq, last_time, .. } = &self.contents;
        State {
            messages: blocks.totals.messages,
            bytes: blocks.totals.bytes,
            with_headers: blocks.totals.with_headers,
            first_seq: blocks.first_seq().unwrap_or(last_seq + u64::from(*last_seq > 0)),
            last_seq: *last_seq,
            last_time: *last_time,
            subjects: subjects.live,
        }
    }

    /// Stores a message. `seq` must be above the last sequence, and may leave a gap.
    ///
    /// The subject takes 1 to 65,535 bytes, and the whole message up to 1 GiB.
    pub fn append(
        &mut self,
        seq: u64,
        time: u64,
        subject: &[u8],
        headers: &[u8],
        payload: &[u8],
    ) -> Result<Appended> {
        let contents = &mut self.contents;
        if seq <= contents.last_seq || seq == u64::MAX {
            return Err(Error::Invalid("the sequence is out of order or too large"));
        } else if subject.is_empty() || subject.len() > u16::MAX.into() {
            return Err(Error::Invalid("the subject is empty or longer than 65,535 bytes"));
        } else if subject.len() + headers.len() + payload.len() > MAX_MESSAGE_LEN {
            return Err(Error::Invalid("the message is larger than 1 GiB"));
        }
        let id = contents.subjects.intern(subject);
        let (count, previous) = contents.subjects.change(id, |sequences| {
            let previous = if sequences.count > 0 { sequences.last } else { 0 };
            sequences.push(seq);
            (sequences.count, previous)
        });
        (contents.last_seq, contents.last_time) = (seq, time);
        if contents.blocks.push(seq, time, id, [subject, headers, payload]) {
            self.compact(2);
        }
        Ok(Appended { subject_id: SubjectId(id), count, previous })
    }

    /// Raises the last sequence to `last_seq` without storing a message. A lower one does nothing.
    pub fn skip_to(&mut self, last_seq: u64, time: u64) {
        if last_seq > self.contents.last_seq {
            (self.contents.last_seq, self.contents.last_time) = (last_seq.min(u64::MAX - 1), time);
        }
    }

    /// Removes a message, if it is there.
    pub fn remove(&mut self, seq: u64) -> Result<Option<Meta<'_>>> {
        let found = self.contents.remove(false, |contents| contents.blocks.find(seq))?;
        Ok(found.map(|found| self.contents.meta(&found.row)))
    }

    /// Removes a message, and has every copy of it on the disk overwritten within seconds of the
    /// next checkpoint. For the journal's copy that takes a checkpoint of every other log too.
    pub fn erase(&mut self, seq: u64) -> Result<Option<Meta<'_>>> {
        // Reading the block first keeps a failure from leaving the message removed but not erased.
        self.contents.despite_damage(|contents| contents.blocks.get(seq, true).map(drop))?;
        let found = self.contents.remove(false, |contents| contents.blocks.find(seq))?;
        let Some(Found { row, key, .. }) = found else { return Ok(None) };
        self.contents.blocks.trim_open();
        self.contents.despite_damage(|contents| contents.blocks.merge(&[key]))?;
        if let Some(segments) = &mut self.contents.blocks.segments {
            segments.erased.insert(seq);
        }
        Ok(Some(self.contents.meta(&row)))
    }

    /// Removes the oldest message of the subject that was last appended to.
    pub fn remove_oldest_of(&mut self, SubjectId(id): SubjectId) -> Result<Option<Meta<'_>>> {
        if id >= self.contents.subjects.ids() {
            return Ok(None);
        }
        let found = self.contents.remove(true, |own| Ok(own.search().first_of(id)?.map(found)))?;
        Ok(found.map(|found| self.contents.meta(&found.row)))
    }

    /// Removes up to `limit` selected messages below the sequence `below`, oldest first, and tells
    /// `each` of them. Gives their number. A small `limit` bounds the time of one call.
    pub fn purge(
        &mut self,
        selector: &Selector,
        below: u64,
        limit: u64,
        mut each: impl FnMut(Meta<'_>),
    ) -> Result<u64> {
        let mut from = 0;
        for removed in 0..limit {
            let next = |contents: &Contents| {
                let hit = contents.search().next(selector, from)?;
                Ok(hit.map(found).filter(|found| found.row.seq < below))
            };
            let Some(Found { row, .. }) = self.contents.remove(true, next)? else {
                return Ok(removed);
            };
            each(self.contents.meta(&row));
            from = row.seq + 1;
        }
        Ok(limit)
    }

    /// Removes all messages without reading any, and gives their number. The last sequence stays.
    pub fn clear(&mut self) -> u64 {
        let removed = self.contents.blocks.totals.messages;
        self.contents.blocks.clear();
        self.contents.subjects = Subjects::new(self.contents.blocks.segments.is_some());
        self.saver.start_over();
        removed
    }

    /// Makes the log as it was when new, so that it can be filled with a copy of another. Until the
    /// next checkpoint, a restart brings back what it held at the last one.
    pub fn reset(&mut self) {
        self.clear();
        self.contents.blocks.open.max_time = 0;
        (self.contents.last_seq, self.contents.last_time) = (0, 0);
        (self.contents.lost, self.compactor) = Default::default();
    }

    /// Reclaims some of the room of removed messages, in about a millisecond, and says whether
    /// there is more to do. Appends do their share, so this is for logs that only shrink.
    pub fn maintain(&mut self) -> bool {
        if self.contents.blocks.open.is_empty() {
            self.contents.blocks.trim_open();
        }
        self.contents.subjects.free_empty(1024);
        self.compact(MAINTENANCE_STEPS)
    }

    fn compact(&mut self, steps: usize) -> bool {
        // A block that cannot be read waits for the next time round. `has_damage` tells of damage.
        (0..steps).all(|_| self.compactor.step(&mut self.contents.blocks).unwrap_or(false))
    }

    /// The message with this sequence.
    #[inline]
    pub fn get(&self, seq: u64) -> Result<Option<Message<'_>>> {
        let hit = self.contents.blocks.get(seq, true)?;
        Ok(hit.map(|(entry, block, slot)| Message { row: block.rows[slot], block, entry, slot }))
    }

    /// What the indexes know of the message with this sequence.
    pub fn meta(&self, seq: u64) -> Result<Option<Meta<'_>>> {
        let hit = self.contents.blocks.get(seq, false)?;
        Ok(hit.map(|(_, block, slot)| self.contents.meta(&block.rows[slot])))
    }

    /// Whether there is a message with this sequence.
    pub fn contains(&self, seq: u64) -> Result<bool> {
        match self.contents.blocks.at(seq) {
            Some(entry) if entry.is_contiguous() => Ok(entry.first <= seq),
            _ => Ok(self.contents.blocks.get(seq, false)?.is_some()),
        }
    }

    /// The first selected message whose sequence is at least `from`.
    pub fn next(&self, selector: &Selector, from: u64) -> Result<Option<Message<'_>>> {
        let hit = self.contents.search().next(selector, from)?;
        let Some((entry, mut block, slot)) = hit else { return Ok(None) };
        if !block.has_data() {
            block = self.contents.blocks.load(entry, true)?;
        }
        Ok(Some(Message { row: block.rows[slot], block, entry, slot }))
    }

    /// Replaces `message`, which must be of this log, with the first selected one after it, or
    /// returns `false`. For reading in order, this is quicker than [`MessageLog::next`].
    #[inline]
    pub fn advance<'a>(&'a self, selector: &Selector, message: &mut Message<'a>) -> Result<bool> {
        let Message { block, row, entry, slot } = message;
        if let Some(next) = self.contents.search().next_in_block(selector, entry, block, *slot + 1)
        {
            (*row, *slot) = (block.rows[next], next);
            return Ok(true);
        }
        Ok(self.next(selector, entry.last + 1)?.map(|next| *message = next).is_some())
    }

    /// As [`MessageLog::next`], without reading the message.
    pub fn next_meta(&self, selector: &Selector, from: u64) -> Result<Option<Meta<'_>>> {
        let hit = self.contents.search().next(selector, from)?;
        Ok(hit.map(|(_, block, slot)| self.contents.meta(&block.rows[slot])))
    }

    /// The sequence of the last selected message that is at most `up_to`.
    pub fn last_matching(&self, selector: &Selector, up_to: u64) -> Result<Option<u64>> {
        self.contents.search().last(selector, up_to)
    }

    /// The count and the newest sequence of one subject, if it has messages. It never reads the disk.
    #[inline]
    pub fn subject(&self, subject: &[u8]) -> Option<SubjectState<'_>> {
        self.contents.subjects.find(subject).map(|id| self.contents.subjects.state(id))
    }

    /// The sequence of a subject's oldest message.
    pub fn first_of(&self, subject: &[u8]) -> Result<Option<u64>> {
        let Some(id) = self.contents.subjects.find(subject) else { return Ok(None) };
        Ok(self.contents.search().first_of(id)?.map(|(_, block, slot)| block.rows[slot].seq))
    }

    /// How many selected messages have a sequence of at least `from`.
    ///
    /// It takes time for each selected subject. If busy subjects have messages on both sides of
    /// `from` and other subjects are not selected, it also reads the index of the shorter side.
    pub fn count(&self, selector: &Selector, from: u64) -> Result<u64> {
        self.contents.search().count(selector, from.max(self.state().first_seq))
    }

    /// Visits each selected subject that has messages, in no particular order.
    pub fn for_each_subject<'a>(
        &'a self,
        selector: &Selector,
        mut each: impl FnMut(SubjectState<'a>),
    ) {
        let subjects = &self.contents.subjects;
        _ = subjects.visit(selector, u64::MAX, |id| each(subjects.state(id)));
    }

    /// One page of the selected subjects in byte order, and how many there are in all.
    pub fn subjects(
        &self,
        selector: &Selector,
        offset: usize,
        limit: usize,
    ) -> (Vec<SubjectState<'_>>, usize) {
        let (subjects, mut ids) = (&self.contents.subjects, Vec::new());
        _ = subjects.visit(selector, u64::MAX, |id| ids.push(id));
        let (total, text) = (ids.len(), |&id: &u32| subjects.text(id));
        let end = offset.saturating_add(limit).min(total);
        if offset >= end {
            return (Vec::new(), total);
        }
        ids.select_nth_unstable_by_key(end - 1, text);
        ids[..end].select_nth_unstable_by_key(offset, text);
        ids[offset..end].sort_unstable_by_key(text);
        (ids[offset..end].iter().map(|&id| subjects.state(id)).collect(), total)
    }

    /// The sequence of the first message whose time is at least `time`.
    pub fn seq_at_time(&self, time: u64) -> Result<Option<u64>> {
        self.contents.search().at_time(time, self.contents.last_seq)
    }

    /// The sequences between the first and the last that have no message.
    pub fn deleted(&self) -> Result<Vec<RangeInclusive<u64>>> {
        self.contents.search().holes(self.contents.last_seq)
    }

    /// Whether a read has come upon damage that has not been discarded.
    pub fn has_damage(&self) -> bool {
        self.contents.has_damage()
    }

    /// Drops the damaged messages that reads have come upon, adds them to [`MessageLog::lost`], and
    /// keeps their intact neighbours. If any were lost, it reads the whole index to recount subjects.
    pub fn discard_damaged(&mut self) -> Result<()> {
        self.contents.discard_damaged()
    }

    /// What damage has taken, over the log's life.
    pub fn lost(&self) -> &Lost {
        &self.contents.lost
    }

    pub(crate) fn load(
        id: LogId,
        storage: Arc<Storage>,
        summary: &[u8],
        changes: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<Self> {
        let mut log = Self::on_disk(id, storage);
        log.saver = Saver::load(&mut log.contents, summary, changes)?;
        Ok(log)
    }

    pub(crate) fn snapshot(&mut self) -> Result<Snapshot> {
        self.contents.finish_recount()?;
        Ok(self.saver.save(&mut self.contents))
    }

    fn segments(&self) -> Option<&Segments> {
        self.contents.blocks.segments.as_ref()
    }

    pub(crate) fn log_id(&self) -> Option<LogId> {
        self.segments().map(|segments| segments.log)
    }

    pub(crate) fn segment_sizes(&self) -> Vec<(u32, u64)> {
        self.segments().map(Segments::sizes).unwrap_or_default()
    }

    /// The bytes of the segments that the next checkpoint frees.
    pub(crate) fn freeable_bytes(&self) -> u64 {
        self.segments().map_or(0, |segments| segments.dead_bytes)
    }

    /// Whether an erasure or a loss waits for a checkpoint.
    pub(crate) fn needs_checkpoint(&self) -> bool {
        self.contents.has_unsaved_loss || self.segments().is_some_and(|own| !own.erased.is_empty())
    }
}

#[inline]
fn found((entry, block, slot): Hit) -> Found {
    Found::new(entry, &block, slot)
}
