//! Gathers the socket writes and journal commits of streams that take their turns together.
//!
//! One client often publishes to many streams. If each of them wrote that client's socket and
//! woke the journal by itself, the system calls would cost more than the messages. So while other
//! actors wait for a turn, a stream leaves both to this actor, which queues behind them.

use std::sync::Arc;
use std::task::Waker;

use midge_store::Store;
use parking_lot::Mutex;

use super::scheduler::{Actor, Next, Scheduler};
use crate::transport::Unflushed;

/// Output of this size is worth a system call of its own.
const LARGE_OUTPUT: usize = 32 * 1024;

#[derive(Clone)]
pub(crate) struct Flusher {
    scheduler: Scheduler,
    /// `None` once it has stopped, after which nothing is put off.
    deferred: Arc<Mutex<Option<Deferred>>>,
    waker: Waker,
}

#[derive(Default)]
struct Deferred {
    writes: Vec<Unflushed>,
    needs_commit: bool,
    is_last: bool,
}

struct Worker {
    store: Store,
    deferred: Arc<Mutex<Option<Deferred>>>,
}

impl Flusher {
    pub fn start(scheduler: &Scheduler, store: Store) -> Self {
        let deferred = Arc::new(Mutex::new(Some(Deferred::default())));
        let worker = Worker { store, deferred: deferred.clone() };
        let waker = scheduler.spawn(|waker| (worker, waker.clone()));
        Self { scheduler: scheduler.clone(), deferred, waker }
    }

    /// Writes sockets, now or after the waiting actors' turns.
    pub fn write(&self, output: Unflushed) {
        let (is_small, mut output) = (output.bytes < LARGE_OUTPUT, Some(output));
        if is_small && self.scheduler.has_backlog() {
            self.defer(|deferred| deferred.writes.extend(output.take()));
        }
        output.into_iter().for_each(Unflushed::flush);
    }

    /// Has the journal commit after the waiting actors' turns, and says whether any are waiting.
    pub fn commit_later(&self) -> bool {
        self.scheduler.has_backlog() && self.defer(|deferred| deferred.needs_commit = true)
    }

    pub fn stop(&self) {
        self.defer(|deferred| deferred.is_last = true);
    }

    fn defer(&self, add: impl FnOnce(&mut Deferred)) -> bool {
        let is_added = self.deferred.lock().as_mut().map(add).is_some();
        self.waker.wake_by_ref();
        is_added
    }
}

impl Actor for Worker {
    fn turn(&mut self, _: &Waker) -> Next {
        let deferred = match &mut *self.deferred.lock() {
            slot @ Some(Deferred { is_last: true, .. }) => slot.take(),
            slot => slot.as_mut().map(std::mem::take),
        };
        let Some(Deferred { writes, needs_commit, is_last }) = deferred else { return Next::Done };
        if needs_commit {
            self.store.start_flush();
        }
        writes.into_iter().for_each(Unflushed::flush);
        if is_last { Next::Done } else { Next::WhenWoken }
    }
}
