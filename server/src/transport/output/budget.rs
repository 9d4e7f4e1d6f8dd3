//! `max_total_pending`: the memory that the node may hold for all of its peers together.
//!
//! Backlogs, input that has not been acted on, unfinished handshakes and the threads' buffer pools
//! are charged. Bytes that go straight out to a socket are not.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use slab::Slab;

/// The buffer pools of all threads may take one part in this many of the limit.
const POOL_SHARE: usize = 8;

/// A connection that holds charged memory, and can be ended to free it.
pub(in crate::transport) trait Holder: Send + Sync {
    fn holding(&self, now: Instant) -> Holding;

    /// Ends the connection. A first call may keep a little, for a last message to the peer.
    fn evict(self: Arc<Self>);
}

/// What a [`Holder`] holds. The greatest is evicted first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::transport) struct Holding {
    pub activity: Activity,
    pub bytes: usize,
}

/// What a holder is doing. The later ones have less to lose by an eviction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::transport) enum Activity {
    /// Its memory is about to be freed anyway.
    Moving,
    /// It is in a handshake.
    Connecting,
    /// Its peer has stopped reading, or stopped in the middle of a message.
    Stalled,
    /// It has been cut already, or is stuck in a handshake.
    Expendable,
}

/// One holder's entry in the budget.
#[derive(Debug, Default)]
pub(in crate::transport) struct Entry {
    bytes: usize,
    /// The length of its backlog, while that is being read.
    draining: usize,
    /// Its key among the holders, while it has a charge.
    key: Option<usize>,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    pooled: AtomicUsize,
    /// The length of all backlogs that are being read.
    draining: AtomicUsize,
    peak: AtomicUsize,
    holders: Mutex<Slab<Weak<dyn Holder>>>,
    /// Held while evicting, so that two threads do not both evict for one excess.
    enforcing: Mutex<()>,
    pacings: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let (used, pooled, draining, peak, holders, enforcing, pacings) = Default::default();
        Arc::new(Self { limit, used, pooled, draining, peak, holders, enforcing, pacings })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// The bytes held for peers. The pools count towards the limit too, but are not in this.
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

    /// Whether `bytes` more would leave half of the limit free.
    pub(in crate::transport) fn can_spare(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.limit / 2
    }

    /// Whether publishers should wait for even a short backlog, so that no reader has to be cut.
    /// Waiting frees only memory that is being read, so stalled readers alone never cause it.
    pub(super) fn is_tight(&self) -> bool {
        !self.can_spare(0) && self.draining.load(Relaxed) > self.limit / 8
    }

    /// Sets the charge of `holder`, whose entry is `entry`.
    pub(in crate::transport) fn recharge(
        &self,
        holder: &Arc<impl Holder + 'static>,
        entry: &mut Entry,
        bytes: usize,
        draining: usize,
    ) {
        if bytes > 0 && entry.key.is_none() {
            let holder: Weak<_> = Arc::downgrade(holder);
            entry.key = Some(self.holders.lock().insert(holder));
        }
        self.set_entry(entry, bytes, draining);
    }

    /// Ends the charge of a holder that is going away.
    pub(in crate::transport) fn discharge(&self, entry: &mut Entry) {
        self.set_entry(entry, 0, 0);
    }

    fn set_entry(&self, entry: &mut Entry, bytes: usize, draining: usize) {
        if bytes != entry.bytes {
            let before = self.used.fetch_add(bytes.wrapping_sub(entry.bytes), Relaxed);
            self.peak.fetch_max(before, Relaxed);
        }
        if draining != entry.draining {
            self.draining.fetch_add(draining.wrapping_sub(entry.draining), Relaxed);
        }
        (entry.bytes, entry.draining) = (bytes, draining);
        if let Some(key) = entry.key.take_if(|_| bytes == 0) {
            self.holders.lock().remove(key);
        }
    }

    /// Charges memory that belongs to no single holder.
    pub(super) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    /// Charges memory that the caller can do without, if the budget can spare it.
    pub(super) fn try_charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        self.can_spare(bytes).then(|| self.charge(bytes))
    }

    /// Sets `bytes` aside for a thread's buffer pool, if the pools' share allows it.
    pub(super) fn reserve_for_pool(&self, bytes: usize) -> bool {
        let grow = |pooled| Some(pooled + bytes).filter(|&sum| sum <= self.limit / POOL_SHARE);
        self.pooled.try_update(Relaxed, Relaxed, grow).is_ok()
    }

    pub(super) fn release_from_pool(&self, bytes: usize) {
        self.pooled.fetch_sub(bytes, Relaxed);
    }

    /// Evicts holders until the total fits: stalled ones before others, and among those the
    /// largest first. The caller must hold no holder's lock.
    pub(in crate::transport) fn enforce(&self) {
        let is_exceeded = || self.used() + self.pooled.load(Relaxed) > self.limit;
        let Some(_alone) = is_exceeded().then(|| self.enforcing.try_lock()).flatten() else {
            return;
        };
        let now = Instant::now();
        let mut holders: Vec<_> =
            self.holders.lock().iter().filter_map(|(_, holder)| holder.upgrade()).collect();
        holders.sort_by_cached_key(|holder| holder.holding(now));
        // Each is evicted a second time if needed, so that its last message costs nobody else.
        let evictions = holders.into_iter().rev().flat_map(|holder| [holder.clone(), holder]);
        evictions.take_while(|_| is_exceeded()).for_each(Holder::evict);
    }
}

/// Bytes that count towards the limit until this is dropped.
pub(in crate::transport) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
