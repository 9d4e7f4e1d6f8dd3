//! Charges a TLS handshake or a WebSocket upgrade to the budget until it is over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::output::budget::{Activity, Budget, Entry, Holder, Holding};

/// An estimate of what a handshake holds before its peer has sent anything.
const INITIAL_BYTES: usize = 8 << 10;

/// A handshake that has taken this long is evicted before any established connection.
const STALLS_AFTER: Duration = Duration::from_secs(1);

pub(super) struct HandshakeMemory {
    budget: Arc<Budget>,
    entry: Mutex<Entry>,
    started: Instant,
    eviction: Notify,
}

impl HandshakeMemory {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let (entry, eviction) = Default::default();
        let memory = Arc::new(Self { budget, entry, started: Instant::now(), eviction });
        memory.add(INITIAL_BYTES);
        memory
    }

    /// Charges input, which the handshake may keep until it is over.
    pub fn add(self: &Arc<Self>, bytes: usize) {
        let mut entry = self.entry.lock();
        let total = entry.bytes() + bytes;
        self.budget.recharge(self, &mut entry, total, 0);
        drop(entry);
        self.budget.enforce();
    }

    /// Returns once the handshake has to be given up.
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Holder for HandshakeMemory {
    fn holding(&self, now: Instant) -> Holding {
        let is_stalled = now > self.started + STALLS_AFTER;
        let activity = if is_stalled { Activity::Expendable } else { Activity::Connecting };
        Holding { activity, bytes: self.entry.lock().bytes() }
    }

    fn evict(self: Arc<Self>) {
        self.budget.discharge(&mut self.entry.lock());
        self.eviction.notify_one();
    }
}

impl Drop for HandshakeMemory {
    fn drop(&mut self) {
        self.budget.discharge(self.entry.get_mut());
    }
}
