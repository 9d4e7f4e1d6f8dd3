//! `max_total_pending`: the memory that all backlogs and half-received messages may hold together.
//!
//! Bytes that go straight out are not charged, unless a payload is large enough to pin its buffer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::transport::{CloseReason, Outbox};

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    peak: AtomicUsize,
    /// The outboxes with a charge, by slot.
    holders: Mutex<HashMap<usize, Weak<Outbox>>>,
    /// Held while cutting, so that two threads do not both cut for one excess.
    enforcing: Mutex<()>,
    pacings: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let (used, peak, holders, enforcing, pacings) = Default::default();
        Arc::new(Self { limit, used, peak, holders, enforcing, pacings })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The most that was in use since the last call.
    pub(crate) fn take_peak(&self) -> usize {
        self.peak.swap(0, Relaxed)
    }

    /// How often a publisher has had to wait for a receiver.
    pub(crate) fn pacings(&self) -> u64 {
        self.pacings.load(Relaxed)
    }

    pub(in crate::transport) fn count_pacing(&self) {
        self.pacings.fetch_add(1, Relaxed);
    }

    /// Whether publishers should wait for any backlog at all, so that nobody has to be cut.
    pub(super) fn is_tight(&self) -> bool {
        self.used() > self.limit() / 2
    }

    pub(super) fn recharge(&self, outbox: &Arc<Outbox>, old: usize, new: usize) {
        self.peak.fetch_max(self.used.fetch_add(new.wrapping_sub(old), Relaxed), Relaxed);
        if old == 0 {
            self.holders.lock().insert(outbox.slot(), Arc::downgrade(outbox));
        } else if new == 0 {
            self.holders.lock().remove(&outbox.slot());
        }
    }

    /// Charges `payload` once, for as long as any outbox holds the result.
    pub(super) fn share(self: &Arc<Self>, payload: Bytes) -> Bytes {
        self.used.fetch_add(payload.len(), Relaxed);
        Bytes::from_owner(Charged { payload, budget: self.clone() })
    }

    /// Cuts the largest holders until the total fits. The caller must hold no outbox's lock.
    pub(super) fn enforce(&self) {
        let is_exceeded = || self.used() > self.limit();
        let Some(_alone) = is_exceeded().then(|| self.enforcing.try_lock()).flatten() else {
            return;
        };
        let mut holders: Vec<_> = self.holders.lock().values().filter_map(Weak::upgrade).collect();
        holders.sort_by_cached_key(|outbox| outbox.held());
        while is_exceeded()
            && let Some(largest) = holders.pop()
        {
            largest.cut(CloseReason::MemoryBudget);
        }
    }
}

struct Charged {
    payload: Bytes,
    budget: Arc<Budget>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.payload.len(), Relaxed);
    }
}
