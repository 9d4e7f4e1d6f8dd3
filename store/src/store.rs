//! The store and its two threads: one commits the journal, and one does the work behind it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::disk::RealDisk;
use crate::error::unless_full;
use crate::journal::Journal;
use crate::recovery::{self, Opened};
use crate::storage::Storage;
use crate::writeback::Writeback;
use crate::{Disk, Error, Log, LogId, MessageLog, Options, Recovered, Result};

/// How soon entries that committed unsynced are synced, unless the options give an interval.
const DEFAULT_SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How often a full disk is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// How long chores gather before they are done, at least.
const TIDY_INTERVAL: Duration = Duration::from_secs(3);

/// A folder of logs. Clones are the same store, and dropping the last one closes it.
#[derive(Clone)]
pub struct Store(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    storage: Arc<Storage>,
    journal: Arc<Journal>,
    writeback: Mutex<Writeback>,
    next_log: Arc<AtomicU64>,
    sync_interval: Option<Duration>,
    warnings: Vec<String>,
    is_closing: AtomicBool,
}

impl Store {
    /// Opens the store in the folder `path`, or makes one if the folder is missing or empty. Gives
    /// its logs, sorted by id.
    ///
    /// A folder that is in use, holds something else or has a newer format is left untouched.
    pub fn open(path: impl AsRef<Path>, options: Options) -> Result<(Self, Vec<Recovered>)> {
        let (store, logs) = Self::open_on(RealDisk::lock(path.as_ref())?, options)?;
        let health = &store.0.shared.storage.health;
        let threads = [
            ("store-journal", Shared::run_journal as fn(&Shared), &health.journal_thread),
            ("store-writeback", Shared::run_writeback, &health.writeback_thread),
        ];
        for (name, run, signal) in threads {
            let shared = store.0.shared.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| run(&shared))).is_err() {
                    shared.journal.report(Error::Failed(format!("{name} panicked").into()));
                }
            })?;
            signal.connect(thread.thread());
            signal.raise();
            store.0.threads.lock().push(thread);
        }
        Ok((store, logs))
    }

    /// Opens a store on any disk, without threads. Nothing is written but by [`Store::flush`],
    /// [`Store::write_behind`] and [`Store::close`], so dropping it is like a crash.
    pub fn open_on(disk: impl Disk, options: Options) -> Result<(Self, Vec<Recovered>)> {
        let Opened { storage, journal, catalog, next_log, logs, warnings } =
            recovery::open(disk, &options)?;
        let next_log = Arc::new(AtomicU64::new(next_log));
        let mut writeback =
            Writeback::new(storage.clone(), journal.clone(), catalog, next_log.clone());
        unless_full(writeback.run(false))?;
        let shared = Arc::new(Shared {
            storage,
            journal,
            writeback: Mutex::new(writeback),
            next_log,
            sync_interval: options.sync_interval,
            warnings,
            is_closing: AtomicBool::new(false),
        });
        Ok((Self(Arc::new(Owner { shared, threads: Mutex::default() })), logs))
    }

    /// Makes an empty log, without I/O. It survives a restart once an entry, a vote or a checkpoint
    /// of it is durable.
    pub fn create_log(&self) -> (Log, MessageLog) {
        let Shared { storage, journal, next_log, sync_interval, .. } = &*self.0.shared;
        let id = LogId(next_log.fetch_add(1, SeqCst));
        let log = Log::new(id, (journal.clone(), storage.clone()), sync_interval.is_none(), 0);
        (log, MessageLog::on_disk(id, storage.clone()))
    }

    /// Commits what all logs have appended, with one sync, on the calling thread.
    pub fn flush(&self) -> Result<()> {
        self.0.shared.journal.flush(false)
    }

    /// Has the store's thread do a [`Store::flush`], and returns at once.
    pub fn start_flush(&self) {
        self.0.shared.storage.health.journal_thread.raise();
    }

    /// Writes the queued segments and checkpoints, and frees what they release, on the calling
    /// thread. A store with threads does this by itself.
    pub fn write_behind(&self) -> Result<()> {
        self.0.shared.writeback.lock().run(true)
    }

    /// Gives [`Error::Full`] or [`Error::Failed`] while the store refuses entries.
    pub fn health(&self) -> Result<()> {
        self.0.shared.storage.health.check()
    }

    /// Whether the disk is behind, so that appends should wait.
    pub fn is_congested(&self) -> bool {
        self.0.shared.storage.health.is_congested()
    }

    /// Describes the damage that was found while opening.
    pub fn warnings(&self) -> &[String] {
        &self.0.shared.warnings
    }

    /// Finishes and syncs all that is queued, ends the threads and unlocks the folder.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

impl Owner {
    fn close(&self) -> Result<()> {
        let Shared { storage, journal, writeback, is_closing, .. } = &*self.shared;
        let mut threads = self.threads.lock();
        if is_closing.swap(true, SeqCst) {
            return Ok(());
        }
        for thread in threads.drain(..) {
            thread.thread().unpark();
            // A panic has been reported through the store's health.
            _ = thread.join();
        }
        let mut writeback = writeback.lock();
        let written = writeback.run(true);
        let synced = journal.flush(true);
        journal.report(Error::Failed("it was closed".into()));
        storage.folder.disk.unlock();
        synced.and(written)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.threads.get_mut().is_empty() {
            // Callers who want to hear of a failure use `Store::close`.
            _ = self.close();
        }
    }
}

impl Shared {
    fn run_journal(&self) {
        let interval = self.sync_interval.unwrap_or(DEFAULT_SYNC_INTERVAL);
        let mut unsynced_since: Option<Instant> = None;
        while !self.is_closing.load(SeqCst) {
            let is_due = unsynced_since.take_if(|since| since.elapsed() >= interval).is_some();
            match self.journal.flush(is_due) {
                Ok(()) if self.journal.has_unsynced() => {
                    let since = unsynced_since.get_or_insert_with(Instant::now);
                    thread::park_timeout(interval.saturating_sub(since.elapsed()));
                }
                Ok(()) => {
                    unsynced_since = None;
                    thread::park();
                }
                Err(Error::Full) => thread::park_timeout(RETRY_INTERVAL),
                Err(_) => return,
            }
        }
    }

    fn run_writeback(&self) {
        let (mut chores_since, mut interval) = (None::<Instant>, TIDY_INTERVAL);
        while !self.is_closing.load(SeqCst) {
            let tidy = chores_since.take_if(|since| since.elapsed() >= interval).is_some();
            let (started, mut writeback) = (Instant::now(), self.writeback.lock());
            let (result, has_chores) = (writeback.run(tidy), writeback.has_chores());
            drop(writeback);
            if tidy {
                // Segments wait meanwhile, so chores get a twentieth of the time at most.
                interval = TIDY_INTERVAL.max(20 * started.elapsed());
            }
            match result {
                Ok(()) if has_chores => {
                    let since = chores_since.get_or_insert_with(Instant::now);
                    thread::park_timeout(interval.saturating_sub(since.elapsed()));
                }
                Ok(()) => {
                    chores_since = None;
                    thread::park();
                }
                Err(Error::Full) => thread::park_timeout(RETRY_INTERVAL),
                Err(_) => return,
            }
        }
    }
}
