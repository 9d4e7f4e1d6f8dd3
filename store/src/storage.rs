//! What the message logs of one store share: the folder, the caches and the queue of writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::folder::Folder;
use crate::health::Health;
use crate::jobs::Job;
use crate::options::Sizes;
use crate::{LogId, Options};

pub struct Storage {
    pub folder: Arc<Folder>,
    pub health: Arc<Health>,
    pub sizes: Sizes,
    /// Blocks just written have a cache of their own, so that publishing evicts nothing read.
    pub written: Cache,
    pub read: Cache,
    /// Bytes of full blocks that logs keep in memory, in case their messages are soon removed.
    pub held_bytes: AtomicU64,
    /// Whether a queued write is waiting for room on the disk.
    pub is_blocked: AtomicBool,
    pub jobs: Mutex<Vec<(LogId, Job)>>,
}

impl Storage {
    pub fn new(folder: Arc<Folder>, health: Arc<Health>, options: &Options) -> Self {
        let written = options.cache_bytes / 8;
        Self {
            folder,
            health,
            sizes: Sizes::of(options),
            written: Cache::new(written),
            read: Cache::new(options.cache_bytes - written),
            held_bytes: AtomicU64::new(0),
            is_blocked: AtomicBool::new(false),
            jobs: Mutex::default(),
        }
    }

    pub fn submit(&self, log: LogId, job: Job) {
        let is_urgent = match &job {
            // Writes gather first, since waking the thread for each costs more than the write.
            Job::Write(write) => {
                let len = write.block.shape().encoded_len() as u64;
                self.health.segment_backlog.fetch_add(len, SeqCst) + len > self.sizes.files(1) / 16
            }
            Job::Checkpoint(_) | Job::Delete => true,
        };
        self.jobs.lock().push((log, job));
        if is_urgent {
            self.health.writeback_thread.raise();
        }
    }

    /// Whether writes that nobody waits for, those of compaction, can be afforded now.
    pub fn has_capacity(&self) -> bool {
        self.health.segment_backlog.load(SeqCst) < self.sizes.files(4)
            && !self.is_blocked.load(SeqCst)
            && self.health.check_running().is_ok()
    }
}
