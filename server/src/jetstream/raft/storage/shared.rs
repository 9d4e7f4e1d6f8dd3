//! The log and the events of one replica, as the Raft thread and the owner share them.
//!
//! Where both are locked, the log is locked first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Wake, Waker};

use midge_store::{Error, Log};
use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::events::Events;
use super::log::RaftLog;
use crate::jetstream::raft::types::{Position, Types};

/// Has the store commit what is queued. The simulation decides for itself when that happens.
pub(in crate::jetstream::raft) type Flush = Arc<dyn Fn() + Send + Sync>;

pub(in crate::jetstream::raft) struct Storage {
    pub log: Mutex<RaftLog>,
    pub events: Mutex<Events>,
    /// Wakes the replica's supervisor: the vote, the log's extent or its health has changed.
    pub changed: Notify,
    /// Wakes all who wait for the disk, or for room among the events.
    pub progress: Notify,
    /// Counts the instances that have been closed. What an earlier one still asks is refused.
    pub(super) generation: AtomicU64,
    /// The appends that openraft waits for, by their last index.
    pub(super) unsynced: Mutex<VecDeque<(u64, IOFlushed<Types>)>>,
    store_signal: Arc<Signal>,
    flush: Flush,
}

#[derive(Default)]
struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Storage {
    pub fn new(log: RaftLog, position: Option<Position>, flush: Flush) -> Self {
        let store_signal = Arc::<Signal>::default();
        log.disk.iter().for_each(|disk| disk.set_waker(Waker::from(store_signal.clone())));
        Self {
            log: Mutex::new(log),
            events: Mutex::new(Events::new(position)),
            changed: Notify::new(),
            progress: Notify::new(),
            generation: AtomicU64::new(0),
            unsynced: Mutex::default(),
            store_signal,
            flush,
        }
    }

    pub fn start_flush(&self) {
        if !self.log.lock().is_settled() {
            (self.flush)();
        }
    }

    /// Changes the events, and wakes the owner.
    pub fn tell_owner<T>(&self, change: impl FnOnce(&mut Events) -> T) -> T {
        let mut events = self.events.lock();
        let (result, waker) = (change(&mut events), events.waker.clone());
        drop(events);
        waker.wake();
        result
    }

    pub fn trim(&self) {
        let mut log = self.log.lock();
        let applied = self.events.lock().applied_index();
        log.trim(applied);
    }

    /// Cuts the open instance off from this storage.
    pub fn close_instance(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.unsynced.lock().clear();
        self.log.lock().wanted.clear();
        self.tell_owner(Events::stop_leading);
        self.progress.notify_waiters();
    }

    /// Waits until `is_done`, or until the store has failed.
    pub async fn wait_for(&self, is_done: impl Fn(&RaftLog) -> bool) -> Result<(), Error> {
        loop {
            let progress = self.progress.notified();
            {
                let log = self.log.lock();
                log.failure().map_or(Ok(()), Err)?;
                if is_done(&log) {
                    return Ok(());
                }
            }
            progress.await;
        }
    }

    /// Waits until all that has been written is durable. A checkpoint counts too, if no entries
    /// lead up to it.
    pub async fn sync(&self) -> Result<(), Error> {
        self.start_flush();
        self.wait_for(|log| {
            let has_base = log.gone == 0 || !log.disk.as_ref().is_some_and(Log::checkpoint_pending);
            log.is_settled() && has_base
        })
        .await
    }

    /// Passes on what the store says, for ever.
    pub async fn follow_store(&self) {
        let mut was_healthy = true;
        loop {
            self.store_signal.0.notified().await;
            let (synced, is_healthy, is_overdue, is_recovering) = {
                let log = self.log.lock();
                let is_overdue = log.disk.as_ref().is_some_and(Log::is_checkpoint_overdue);
                (log.synced(), log.health().is_ok(), is_overdue, log.header.is_recovering)
            };
            while let Some((_, done)) = self.unsynced.lock().pop_front_if(|(at, _)| *at <= synced) {
                done.io_completed(Ok(()));
            }
            self.progress.notify_waiters();
            let has_new_health = std::mem::replace(&mut was_healthy, is_healthy) != is_healthy;
            if has_new_health || is_recovering {
                self.changed.notify_one();
            }
            let is_awaited = std::mem::take(&mut self.events.lock().awaits_store);
            if has_new_health || is_overdue || is_awaited {
                self.tell_owner(|events| events.has_changed |= has_new_health);
            }
        }
    }
}
