//! Whether the store can take more, and the signals that wake its threads.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::Thread;

use crate::options::Sizes;
use crate::{Error, Result};

pub struct Health {
    sizes: Sizes,
    failure: OnceLock<Arc<str>>,
    is_full: AtomicBool,
    /// Bytes appended to the journal and not yet written.
    pub journal_backlog: AtomicU64,
    /// Bytes of blocks that are queued for segments.
    pub segment_backlog: AtomicU64,
    pub journal_thread: Signal,
    pub writeback_thread: Signal,
}

impl Health {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            failure: OnceLock::new(),
            is_full: AtomicBool::new(false),
            journal_backlog: AtomicU64::new(0),
            segment_backlog: AtomicU64::new(0),
            journal_thread: Signal::default(),
            writeback_thread: Signal::default(),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.check_running()?;
        if self.is_full() { Err(Error::Full) } else { Ok(()) }
    }

    pub fn check_running(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |reason| Err(Error::Failed(reason.clone())))
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(SeqCst)
    }

    pub fn clear_full(&self) {
        self.is_full.store(false, SeqCst);
    }

    /// Records an error from writing, and gives it as callers will see it. Only a lack of room or
    /// of file descriptors can pass; writes are refused meanwhile.
    pub fn report(&self, error: Error) -> Error {
        use rustix::io::Errno;
        let reason = match &error {
            Error::Io(io)
                if matches!(Errno::from_io_error(io), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                return self.report(Error::Full);
            }
            Error::Full => {
                if !self.is_full.swap(true, SeqCst) {
                    self.writeback_thread.raise();
                }
                return error;
            }
            Error::Failed(reason) => reason.clone(),
            _ => error.to_string().into(),
        };
        Error::Failed(self.failure.get_or_init(|| reason).clone())
    }

    /// Whether writers should wait. A store that refuses writes does not also hold them up.
    ///
    /// The journal's limit is half a file, so that all it has accepted fits its spare file.
    pub fn is_congested(&self) -> bool {
        let is_behind = self.journal_backlog.load(SeqCst) > self.sizes.files(1) / 2
            || self.segment_backlog.load(SeqCst) > self.sizes.files(8);
        is_behind && self.check().is_ok()
    }
}

/// Wakes a parked thread. A store without threads has nobody to wake.
#[derive(Default)]
pub struct Signal(OnceLock<Thread>);

impl Signal {
    pub fn connect(&self, thread: &Thread) {
        self.0.get_or_init(|| thread.clone());
    }

    pub fn raise(&self) {
        if let Some(thread) = self.0.get() {
            thread.unpark();
        }
    }
}
