//! The journal as the rest of the store sees it.
//!
//! Locks are taken in the order writer, files, queue. The queue's is never held during I/O or
//! while a waker runs, so an append waits for neither.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::files::Files;
use super::log_index::{LogIndex, LogStatus};
use super::queue::{Queue, Step};
use super::writer::Writer;
use crate::folder::{self, Folder, Name};
use crate::health::Health;
use crate::options::Sizes;
use crate::record::{HEADER_LEN, Header, Kind, Position, Salt};
use crate::{Error, LogId, Result};

/// One entry of a log, read back from the journal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The term that it was appended with.
    pub term: u64,
    /// Its bytes.
    pub data: Vec<u8>,
}

pub struct Journal {
    folder: Arc<Folder>,
    health: Arc<Health>,
    salt: Salt,
    writer: Mutex<Writer>,
    files: Mutex<Files>,
    queue: Mutex<Queue>,
    /// How far the writer has come: what is written, and what is synced.
    progress: Mutex<(Position, Position)>,
    /// Whether the journal's thread knows that there is something to sync later.
    has_unsynced: AtomicBool,
    /// Whether files that nothing needs stay until they are overdue.
    pub keeps_history: AtomicBool,
    paced: Mutex<Vec<Arc<LogStatus>>>,
}

impl Journal {
    /// Continues a journal whose files from `first_file` on are synced up to `end`.
    pub fn resume(
        folder: Arc<Folder>,
        health: Arc<Health>,
        (salt, sizes): (Salt, Sizes),
        (first_file, end): (u32, Position),
        logs: BTreeMap<LogId, LogIndex>,
    ) -> Result<Self> {
        let file = folder.create(Name::Journal(end.file))?;
        Ok(Self {
            writer: Mutex::new(Writer::new(sizes, file, end)),
            files: Mutex::new(Files::new(folder.clone(), sizes, first_file, end.file)),
            queue: Mutex::new(Queue::new(salt, sizes, health.clone(), end, logs)),
            progress: Mutex::new((end, end)),
            has_unsynced: AtomicBool::new(false),
            keeps_history: AtomicBool::new(false),
            paced: Mutex::default(),
            folder,
            health,
            salt,
        })
    }

    pub fn add_log(&self, id: LogId) -> Arc<LogStatus> {
        self.queue.lock().logs.entry(id).or_default().status.clone()
    }

    /// Looks at a log, unless it has been deleted.
    pub fn with_log<T>(&self, id: LogId, look: impl FnOnce(&LogIndex) -> T) -> Option<T> {
        self.queue.lock().logs.get(&id).map(look)
    }

    /// Queues a record of a log, after which the log ends at `last_index`.
    pub fn append(&self, header: &Header, body: &[u8], last_index: u64, needs_sync: bool) {
        self.queue.lock().push_for_log(header, body, last_index, needs_sync);
    }

    /// Drops a log's entries, and lets it go on after `index`. No record says so: a start drops
    /// the entries that do not lead up to the log's checkpoint.
    pub fn skip(&self, id: LogId, index: u64) {
        if let Some(log) = self.queue.lock().logs.get_mut(&id) {
            log.entries.clear();
            log.status.committed.fetch_max(index, SeqCst);
        }
    }

    pub fn read(&self, id: LogId, index: u64) -> Result<Entry> {
        let damaged = Error::Damaged { first: index, last: index };
        let find = || self.with_log(id, |log| log.entry(index)).flatten();
        let entry = find().ok_or(damaged.clone())?;
        if entry.at.after(entry.body_len) > self.progress.lock().0 {
            self.flush(false)?;
        }
        let len = HEADER_LEN as usize + entry.body_len as usize;
        let read = self.folder.read(Name::Journal(entry.at.file), entry.at.offset, len)?;
        let mut data = read.unwrap_or_default();
        match Header::decode(&data, entry.at, self.salt) {
            Some(header) if header.body(&data).is_some() => {
                data.drain(..HEADER_LEN as usize);
                Ok(Entry { term: header.term, data })
            }
            _ if find().is_none() => Err(Error::Invalid("the entry has left the journal")),
            _ => Err(damaged),
        }
    }

    /// Writes all that is queued, and syncs if a record needs that or `force_sync` is set.
    pub fn flush(&self, force_sync: bool) -> Result<()> {
        let mut writer = self.writer.lock();
        self.health.check_running()?;
        let file = writer.written.file;
        self.queue.lock().take(force_sync, &mut writer.steps);
        // The failure is recorded before the next caller can take the writer and sync again.
        let result = self.run_steps(&mut writer).map_err(|error| self.report(error));
        let has_unsynced = result.is_err() || self.queue.lock().has_unsynced();
        if !self.has_unsynced.swap(has_unsynced, SeqCst) && has_unsynced {
            self.health.journal_thread.raise();
        }
        if writer.written.file != file {
            // It provides the next spare, and retires what it can.
            self.health.writeback_thread.raise();
        }
        drop(writer);
        self.wake_paced();
        result
    }

    fn run_steps(&self, writer: &mut Writer) -> Result<()> {
        while let Some(step) = writer.steps.pop_front() {
            let result = match &step {
                Step::Write(chunk) => writer.write(chunk, &self.files),
                Step::Sync(marker) => writer.sync().and_then(|()| writer.mark(marker)),
            };
            if result.is_err() {
                writer.steps.push_front(step);
                return result;
            }
            *self.progress.lock() = (writer.written, writer.synced);
            let mut woken = Vec::new();
            let mut queue = self.queue.lock();
            queue.commit(writer.written, writer.synced, &mut woken);
            if let Step::Write(mut chunk) = step {
                self.health.journal_backlog.fetch_sub(chunk.bytes.len() as u64, SeqCst);
                // A burst's buffer is not kept for a trickle.
                if chunk.bytes.capacity() <= 16 * chunk.bytes.len().max(1 << 16) {
                    chunk.bytes.clear();
                    queue.spare_buffer = chunk.bytes;
                }
            }
            drop(queue);
            woken.iter().for_each(|log| log.wake());
        }
        Ok(())
    }

    pub fn has_unsynced(&self) -> bool {
        self.has_unsynced.load(SeqCst)
    }

    pub fn synced(&self) -> Position {
        self.progress.lock().1
    }

    /// Records an error from writing. If that changes the store's health, every log is woken.
    pub fn report(&self, error: Error) -> Error {
        let before = self.health.check().err().map(|error| std::mem::discriminant(&error));
        let error = self.health.report(error);
        if before != Some(std::mem::discriminant(&error)) {
            self.wake_all();
        }
        error
    }

    pub fn wake_all(&self) {
        let logs: Vec<_> = self.queue.lock().logs.values().map(|log| log.status.clone()).collect();
        logs.iter().for_each(|log| log.wake());
    }

    /// Says whether the store is congested. If it is, the log is woken when that ends.
    pub fn pace(&self, log: &Arc<LogStatus>) -> bool {
        if !self.health.is_congested() {
            return false;
        }
        if !log.is_paced.swap(true, SeqCst) {
            self.paced.lock().push(log.clone());
        }
        // A log that is listed already may have appended since, and nobody else would flush that.
        self.health.journal_thread.raise();
        self.health.is_congested()
    }

    pub fn wake_paced(&self) {
        if !self.health.is_congested() {
            let paced = std::mem::take(&mut *self.paced.lock());
            for log in paced {
                log.is_paced.store(false, SeqCst);
                log.wake();
            }
        }
    }

    /// Gives the first record that a log needs after a checkpoint at `applied`. Later entries in
    /// overdue files are copied forward first, so that a log that cannot apply them frees the files.
    pub fn prepare_checkpoint(&self, id: LogId, applied: u64) -> Result<Position> {
        let overdue: Vec<_> = {
            let queue = self.queue.lock();
            let entries = queue.logs[&id].entries_after(applied);
            entries.filter(|entry| entry.at.file < queue.overdue_before).copied().collect()
        };
        for entry in overdue {
            let Entry { term, data } = match self.read(id, entry.index) {
                Err(Error::Damaged { .. } | Error::Full) => continue,
                other => other?,
            };
            let header = Header::new(Kind::Entry, id, entry.index, term, &data)?;
            let mut queue = self.queue.lock();
            queue.push_for_log(&header, &data, 0, true);
            queue.copied = queue.end;
        }
        let queue = self.queue.lock();
        Ok(queue.logs[&id].entries_after(applied).map(|entry| entry.at).fold(queue.end, Ord::min))
    }

    /// The first file that is needed once these logs need only the records from these positions
    /// on, or none at all.
    pub fn first_needed_file(&self, pins: &BTreeMap<LogId, Option<Position>>) -> u32 {
        let first = self.files.lock().first();
        let (written, synced) = *self.progress.lock();
        let queue = self.queue.lock();
        if queue.copied > synced {
            return first;
        }
        let pin = |(id, log): (&LogId, &LogIndex)| match pins.get(id) {
            Some(needed) => log.pin_after((*needed)?),
            None => log.pin,
        };
        let needed = queue.logs.iter().filter_map(pin).fold(written, Ord::min).file;
        let keeps_history = self.keeps_history.load(SeqCst) && !self.health.is_full();
        if keeps_history { needed.min(queue.overdue_before) } else { needed }.max(first)
    }

    /// Notes that `count` checkpoints of a log are durable, the last of them needing `pin`.
    pub fn finish_checkpoints(&self, id: LogId, count: u64, pin: Position) {
        let mut queue = self.queue.lock();
        let limit = queue.overdue_before;
        let Some(log) = queue.logs.get_mut(&id) else { return };
        let (before, status) = (log.pin, log.status.clone());
        log.pin = log.pin_after(pin);
        // A checkpoint that freed nothing is not repeated until the limit moves again.
        let is_overdue = log.pin != before && log.pin.is_some_and(|pin| pin.file < limit);
        status.is_overdue.store(is_overdue, SeqCst);
        status.pending_checkpoints.fetch_sub(count, SeqCst);
        drop(queue);
        status.wake();
    }

    /// Forgets a log whose deletion is durable in the catalog.
    pub fn finish_deletion(&self, id: LogId) {
        let log = self.queue.lock().logs.remove(&id);
        if let Some(log) = log {
            log.status.has_uncommitted.store(false, SeqCst);
            log.status.wake();
        }
    }

    /// Records that the catalog has reached `round`, so that a loss of its end is noticed.
    pub fn note_round(&self, round: u64) {
        self.queue.lock().push(&Header::bare(Kind::Round, round), &[]);
    }

    /// Starts a new file and asks for the checkpoints that free all earlier ones. Gives its number.
    pub fn start_afresh(&self) -> u32 {
        let (mut queue, mut woken) = (self.queue.lock(), Vec::new());
        queue.end_file();
        let file = queue.end.file;
        queue.demand_checkpoints(file, &mut woken);
        drop(queue);
        woken.iter().for_each(|log| log.wake());
        file
    }

    /// Retires the files before `first_file`, overwriting those before `wipe_before`.
    pub fn retire(&self, first_file: u32, wipe_before: u32) -> Result<()> {
        let files = self.files.lock().first()..first_file;
        if files.is_empty() {
            return Ok(());
        }
        self.queue.lock().logs.values_mut().for_each(|log| log.forget_before(first_file));
        self.writer.lock().unsynced_files.retain(|(number, _)| *number >= first_file);
        for number in files {
            if number < wipe_before
                && let Some(file) = self.folder.open(Name::Journal(number))?
            {
                folder::wipe(&file)?;
            }
            let unwanted = self.files.lock().retire_first(!self.health.is_full())?;
            unwanted.map_or(Ok(()), |name| self.folder.remove(name))?;
        }
        Ok(())
    }

    pub fn ensure_spare(&self) -> Result<()> {
        self.files.lock().ensure_spare()
    }

    pub fn has_surplus_files(&self) -> bool {
        self.files.lock().has_surplus()
    }

    pub fn remove_surplus_files(&self) -> Result<()> {
        while self.files.lock().remove_surplus()? {}
        Ok(())
    }

    pub fn wipe_spares(&self) -> Result<()> {
        while self.files.lock().wipe_spare()? {}
        Ok(())
    }
}
