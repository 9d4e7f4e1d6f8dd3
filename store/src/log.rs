//! One log's entries in the journal, and its checkpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use crate::codec::{self, Reader};
use crate::jobs::{Checkpoint, Job};
use crate::journal::{Entry, Journal, LogStatus};
use crate::record::{Header, Kind, Position, record_len};
use crate::storage::Storage;
use crate::{Error, LogId, MessageLog, Result};

/// The body of a checkpoint record.
#[derive(Default)]
pub(crate) struct CheckpointBody<'a> {
    /// The journal held nothing before this position that the checkpoint does not cover.
    pub pin: Position,
    pub vote: &'a [u8],
    pub summary: &'a [u8],
    pub state: &'a [u8],
}

impl<'a> CheckpointBody<'a> {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        codec::put_all(&mut out, [self.pin.file.into(), self.pin.offset]);
        for part in [self.vote, self.summary, self.state] {
            codec::put_bytes(&mut out, part);
        }
        out
    }

    pub fn decode(body: &'a [u8]) -> Result<Self> {
        let mut body = Reader(body);
        let pin = Position { file: body.number()?, offset: body.number()? };
        Ok(Self { pin, vote: body.bytes()?, summary: body.bytes()?, state: body.bytes()? })
    }
}

/// A sequence of opaque entries, numbered from 1, in the store's journal.
///
/// The owner appends commands, applies them to its [`MessageLog`] and its own state once they have
/// committed, and now and then saves the result as a checkpoint. A log stays in the store until
/// [`Log::delete`], whether or not this handle is dropped.
pub struct Log {
    id: LogId,
    journal: Arc<Journal>,
    storage: Arc<Storage>,
    status: Arc<LogStatus>,
    needs_sync: bool,
    store_needs_sync: bool,
    last_index: u64,
    /// The index of the last checkpoint.
    applied: u64,
    /// Journal bytes since the last checkpoint, and the size of that checkpoint.
    unsaved_bytes: u64,
    checkpoint_bytes: u64,
    is_deleted: bool,
}

impl Log {
    pub(crate) fn new(
        id: LogId,
        (journal, storage): (Arc<Journal>, Arc<Storage>),
        needs_sync: bool,
        applied: u64,
    ) -> Self {
        let status = journal.add_log(id);
        let (last, unsaved_bytes) = journal
            .with_log(id, |log| {
                let unsaved = log.entries_after(applied).map(|entry| record_len(entry.body_len));
                (log.last_index(), unsaved.sum())
            })
            .unwrap_or_default();
        let last_index = applied.max(last.unwrap_or(0));
        status.committed.store(last_index, SeqCst);
        Self {
            id,
            journal,
            storage,
            status,
            needs_sync,
            store_needs_sync: needs_sync,
            last_index,
            applied,
            unsaved_bytes,
            checkpoint_bytes: 0,
            is_deleted: false,
        }
    }

    /// The log's id, which stays the same across restarts.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// Sets the waker that hears of commits, of changes in health, of the end of congestion, and
    /// of checkpoints that fall due or finish. It may run on any thread, and must not call the store.
    pub fn set_waker(&self, waker: Waker) {
        *self.status.waker.lock() = Some(waker);
    }

    /// Lets this log's entries commit once written. They are synced within about a second, or
    /// within the store's [`sync_interval`](crate::Options::sync_interval) if it has one.
    pub fn set_async(&mut self, is_async: bool) {
        self.needs_sync = self.store_needs_sync && !is_async;
    }

    /// Keeps the store's journal at about its full size, even where checkpoints cover it, so that
    /// entries stay readable for replicas that are behind. A full disk suspends this.
    pub fn keep_history(&self) {
        self.journal.keeps_history.store(true, SeqCst);
    }

    /// Queues an entry and gives its index. It commits with the next flush.
    ///
    /// Fails with [`Error::Full`] while the disk is full.
    pub fn append(&mut self, term: u64, data: &[u8]) -> Result<u64> {
        self.storage.health.check()?;
        self.append_reserved(term, data)
    }

    /// As [`Log::append`], but also on a full disk. It is for the small entries that make room.
    pub fn append_reserved(&mut self, term: u64, data: &[u8]) -> Result<u64> {
        let index = self.last_index + 1;
        self.record(Header::new(Kind::Entry, self.id, index, term, data)?, data, index)?;
        Ok(index)
    }

    fn record(&mut self, header: Header, body: &[u8], last_index: u64) -> Result<()> {
        self.check_usable()?;
        let needs_sync = self.needs_sync || header.kind != Kind::Entry;
        self.journal.append(&header, body, last_index, needs_sync);
        self.last_index = last_index;
        self.unsaved_bytes += record_len(header.body_len);
        Ok(())
    }

    fn check_usable(&self) -> Result<()> {
        if self.is_deleted {
            return Err(Error::Invalid("the log has been deleted"));
        }
        self.storage.health.check_running()
    }

    /// The same as [`Store::flush`](crate::Store::flush).
    pub fn flush(&self) -> Result<()> {
        self.journal.flush(false)
    }

    /// The same as [`Store::start_flush`](crate::Store::start_flush).
    pub fn start_flush(&self) {
        self.storage.health.journal_thread.raise();
    }

    /// The index of the last entry that has committed.
    pub fn committed(&self) -> u64 {
        self.status.committed.load(SeqCst)
    }

    /// Whether every entry, vote, truncation and deletion so far has committed.
    pub fn is_settled(&self) -> bool {
        !self.status.has_uncommitted.load(SeqCst)
    }

    /// The same as [`Store::health`](crate::Store::health).
    pub fn health(&self) -> Result<()> {
        self.storage.health.check()
    }

    /// Whether the disk is behind, so that appends should wait. If so, the waker hears of the end.
    pub fn is_congested(&self) -> bool {
        self.journal.pace(&self.status)
    }

    /// The oldest entry that can be read, or one more than the last. Entries that a checkpoint
    /// covers leave when their journal file is retired.
    pub fn first_index(&self) -> u64 {
        let first = self.journal.with_log(self.id, |log| Some(log.entries.front()?.index));
        first.flatten().unwrap_or(u64::MAX).min(self.applied + 1)
    }

    /// The index of the last entry, committed or not. 0 for a new log.
    pub fn last_index(&self) -> u64 {
        self.last_index
    }

    /// Reads an entry from the disk. After [`Error::Damaged`], later entries can still be read.
    pub fn read(&self, index: u64) -> Result<Entry> {
        if !(self.first_index()..=self.last_index).contains(&index) {
            return Err(Error::Invalid("the log has no such entry"));
        }
        self.journal.read(self.id, index)
    }

    /// Removes the entries from `from` on, none of which a checkpoint may cover. It is always synced.
    pub fn truncate(&mut self, from: u64) -> Result<()> {
        if from <= self.applied {
            return Err(Error::Invalid("a checkpoint covers the entries to truncate"));
        }
        let header = Header::new(Kind::Truncate, self.id, from, 0, &[])?;
        self.record(header, &[], self.last_index.min(from - 1))
    }

    /// Replaces the log's one small record, such as a Raft vote. It is always synced.
    pub fn save_vote(&mut self, vote: &[u8]) -> Result<()> {
        self.record(Header::new(Kind::Vote, self.id, 0, 0, vote)?, vote, self.last_index)
    }

    /// What [`Log::save_vote`] was last given, or nothing.
    pub fn vote(&self) -> Vec<u8> {
        self.journal.with_log(self.id, |log| log.vote.clone()).unwrap_or_default()
    }

    /// Whether to call [`Log::checkpoint`] now. The journal grows for as long as a log ignores this.
    ///
    /// Ask after applying entries and when woken. Also ask about once a second, with `idle` set if
    /// nothing was applied in that time.
    pub fn checkpoint_due(&self, messages: &MessageLog, idle: bool) -> bool {
        let (freeable, sizes) = (messages.freeable_bytes(), self.storage.sizes);
        let frees_room = freeable > 0 && (idle || self.storage.health.is_full());
        if self.check_usable().is_err() {
            false
        } else if self.checkpoint_pending() {
            // The pending one may be waiting for the very room that this one would free.
            frees_room && self.storage.is_blocked.load(SeqCst)
        } else {
            frees_room
                || self.status.is_overdue.load(SeqCst)
                || messages.needs_checkpoint()
                || freeable >= sizes.files(1).max(4 * self.checkpoint_bytes)
                || idle && self.unsaved_bytes > self.checkpoint_bytes.max(sizes.block.into())
        }
    }

    /// Saves `messages` and the owner's `state` as they are after the entry `applied`, so that a
    /// restart applies only later entries. It returns at once, and the saving goes on behind.
    ///
    /// If `applied` is beyond the last entry, as when a snapshot is installed, all entries are
    /// dropped and the log goes on from there. Append to it only when that checkpoint is durable.
    pub fn checkpoint(
        &mut self,
        messages: &mut MessageLog,
        applied: u64,
        state: &[u8],
    ) -> Result<()> {
        self.check_usable()?;
        if messages.log_id() != Some(self.id) {
            return Err(Error::Invalid("the messages belong to another log"));
        } else if applied < self.applied {
            return Err(Error::Invalid("a checkpoint is older than the previous one"));
        } else if state.len() > 1 << 30 {
            return Err(Error::Invalid("a checkpoint's state is larger than 1 GiB"));
        } else if applied > self.last_index {
            self.journal.skip(self.id, applied);
            self.last_index = applied;
        }
        let pin = self.journal.prepare_checkpoint(self.id, applied)?;
        let snapshot = messages.snapshot()?;
        let body = CheckpointBody { pin, vote: &self.vote(), summary: &snapshot.summary, state };
        let body = body.encode();
        (self.applied, self.unsaved_bytes, self.checkpoint_bytes) = (applied, 0, body.len() as u64);
        self.status.pending_checkpoints.fetch_add(1, SeqCst);
        let checkpoint = Checkpoint { applied, pin, body, snapshot };
        self.storage.submit(self.id, Job::Checkpoint(Box::new(checkpoint)));
        Ok(())
    }

    /// Whether the journal waits for a checkpoint of this log. It implies [`Log::checkpoint_due`],
    /// and is for a caller that does not hold the messages.
    pub fn is_checkpoint_overdue(&self) -> bool {
        self.status.is_overdue.load(SeqCst) && !self.checkpoint_pending()
    }

    /// Whether a checkpoint is not yet durable.
    pub fn checkpoint_pending(&self) -> bool {
        self.status.pending_checkpoints.load(SeqCst) > 0
    }

    /// Deletes the log and its messages. That is durable once [`Log::is_settled`].
    pub fn delete(&mut self) -> Result<()> {
        self.record(Header::new(Kind::Delete, self.id, 0, 0, &[])?, &[], self.last_index)?;
        self.is_deleted = true;
        self.storage.submit(self.id, Job::Delete);
        Ok(())
    }
}
