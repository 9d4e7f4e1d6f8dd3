//! Records that have their place in the journal and wait to be written. No I/O happens here.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hashbrown::HashMap;

use super::log_index::{EntryRef, LogIndex, LogStatus, Uncommitted};
use crate::LogId;
use crate::health::Health;
use crate::options::{JOURNAL_FILES, Sizes};
use crate::record::{HEADER_LEN, Header, Kind, Position, Salt, record_len};

/// Consecutive records in one file.
pub struct Chunk {
    pub start: Position,
    pub bytes: Vec<u8>,
    /// Whether the last record is the file's `End`.
    pub ends_file: bool,
}

pub enum Step {
    Write(Chunk),
    /// Sync, and then write this `Synced` record.
    Sync(Chunk),
}

pub struct Queue {
    salt: Salt,
    sizes: Sizes,
    health: Arc<Health>,
    chunks: Vec<Chunk>,
    /// A written chunk's buffer, for the next one.
    pub spare_buffer: Vec<u8>,
    pub end: Position,
    needs_sync: bool,
    /// The end of the last `Synced` record.
    marked: Position,
    pub logs: HashMap<LogId, LogIndex>,
    /// The logs that have uncommitted records.
    waiting: Vec<LogId>,
    /// Logs that need a journal file before this one are asked for a checkpoint.
    pub overdue_before: u32,
    /// The end of the last entry that was copied out of an old file.
    pub copied: Position,
}

impl Queue {
    pub fn new(
        salt: Salt,
        sizes: Sizes,
        health: Arc<Health>,
        end: Position,
        logs: BTreeMap<LogId, LogIndex>,
    ) -> Self {
        Self {
            salt,
            sizes,
            health,
            chunks: Vec::new(),
            spare_buffer: Vec::new(),
            end,
            needs_sync: false,
            marked: end,
            logs: logs.into_iter().collect(),
            waiting: Vec::new(),
            overdue_before: 0,
            copied: Position::default(),
        }
    }

    /// Queues a record, in the next file if it does not fit this one, and gives its position.
    pub fn push(&mut self, header: &Header, body: &[u8]) -> Position {
        // Each file keeps room for a `Synced` and an `End`. A larger record has a file to itself.
        let end = self.end.after(header.body_len).offset + 2 * u64::from(HEADER_LEN);
        if end > self.sizes.files(1) && self.end.offset > 0 {
            self.end_file();
        }
        self.encode(header, body)
    }

    pub fn end_file(&mut self) {
        self.encode(&Header::bare(Kind::End, 0), &[]);
        self.chunks.last_mut().expect("a record was just queued").ends_file = true;
        self.end = Position::start_of(self.end.file + 1);
    }

    fn encode(&mut self, header: &Header, body: &[u8]) -> Position {
        if self.chunks.last().is_none_or(|chunk| chunk.ends_file) {
            let bytes = std::mem::take(&mut self.spare_buffer);
            self.chunks.push(Chunk { start: self.end, bytes, ends_file: false });
        }
        let (at, chunk) = (self.end, self.chunks.last_mut().expect("one was just added"));
        header.encode(body, at, self.salt, &mut chunk.bytes);
        self.health.journal_backlog.fetch_add(record_len(header.body_len), SeqCst);
        self.end = at.after(header.body_len);
        at
    }

    /// Queues a record of a log, after which the log ends at `last_index`.
    pub fn push_for_log(&mut self, header: &Header, body: &[u8], last_index: u64, sync: bool) {
        let at = self.push(header, body);
        self.needs_sync |= sync;
        let log = self.logs.get_mut(&header.log).expect("a deleted log queues nothing");
        match header.kind {
            Kind::Entry => {
                log.insert(EntryRef { index: header.index, at, body_len: header.body_len });
            }
            Kind::Truncate => log.truncate(header.index),
            Kind::Vote => log.vote = body.to_vec(),
            _ => {}
        }
        log.hold(at);
        if log.uncommitted.is_empty() {
            log.status.has_uncommitted.store(true, SeqCst);
            self.waiting.push(header.log);
        }
        log.uncommitted.push_back(Uncommitted { end: self.end, last_index, needs_sync: sync });
    }

    /// Hands over all that is queued, with a sync if a record needs one or `force_sync` is set.
    pub fn take(&mut self, force_sync: bool, steps: &mut VecDeque<Step>) {
        steps.extend(self.chunks.drain(..).map(Step::Write));
        if (std::mem::take(&mut self.needs_sync) || force_sync) && self.end > self.marked {
            let (start, mut bytes) = (self.end, Vec::new());
            Header::bare(Kind::Synced, self.sizes.files(1)).encode(
                &[],
                start,
                self.salt,
                &mut bytes,
            );
            steps.push_back(Step::Sync(Chunk { start, bytes, ends_file: false }));
            self.end = start.after(0);
            self.marked = self.end;
        }
    }

    pub fn has_unsynced(&self) -> bool {
        self.end > self.marked
    }

    /// Commits what has come far enough, and adds the logs to wake to `woken`.
    pub fn commit(&mut self, written: Position, synced: Position, woken: &mut Vec<Arc<LogStatus>>) {
        self.waiting.retain(|id| {
            let Some(log) = self.logs.get_mut(id) else { return false };
            if log.commit(written, synced) {
                woken.push(log.status.clone());
            }
            !log.uncommitted.is_empty()
        });
        // The limit moves by several files at a time, so that checkpoints share their syncs.
        let limit = (self.end.file + 4).saturating_sub(JOURNAL_FILES) / 4 * 4;
        self.demand_checkpoints(limit, woken);
    }

    /// Asks for a checkpoint of each log that needs a file before `file`.
    pub fn demand_checkpoints(&mut self, file: u32, woken: &mut Vec<Arc<LogStatus>>) {
        if file <= self.overdue_before {
            return;
        }
        self.overdue_before = file;
        for log in self.logs.values().filter(|log| log.pin.is_some_and(|pin| pin.file < file)) {
            log.status.is_overdue.store(true, SeqCst);
            woken.push(log.status.clone());
        }
    }
}
