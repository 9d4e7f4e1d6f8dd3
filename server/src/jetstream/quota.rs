//! The bytes that streams use and reserve, against an account's limits and the node's.

use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::stream_config::Storage;

/// One kind of storage, of one account or of the whole node.
pub(crate) struct Quota {
    limit: AtomicU64,
    /// Includes messages that are on their way into a stream.
    used: AtomicU64,
    /// The sum of the streams' `max_bytes`.
    reserved: AtomicU64,
    /// What an account uses on the other nodes of a cluster, as they last said.
    elsewhere: AtomicU64,
}

impl Default for Quota {
    fn default() -> Self {
        Self { limit: u64::MAX.into(), used: 0.into(), reserved: 0.into(), elsewhere: 0.into() }
    }
}

impl Quota {
    pub fn limit(&self) -> Option<u64> {
        Some(self.limit.load(Relaxed)).filter(|limit| *limit != u64::MAX)
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(u64::MAX), Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub fn set_elsewhere(&self, bytes: u64) {
        self.elsewhere.store(bytes, Relaxed);
    }

    /// Replaces one stream's share of the use.
    pub fn change_use(&self, old: u64, new: u64) {
        self.used.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// The bytes that a stream may hold, whose own share of the use is `own`.
    pub fn ceiling(&self, own: u64) -> u64 {
        let others =
            || self.used().saturating_sub(own).saturating_add(self.elsewhere.load(Relaxed));
        self.limit().map_or(u64::MAX, |limit| limit.saturating_sub(others()))
    }

    /// Replaces one stream's reservation, whatever the limit.
    pub fn change_reservation(&self, old: u64, new: u64) {
        self.reserved.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// The same, unless that grows the reservations past the limit. The error is what is left.
    pub fn try_change_reservation(&self, old: u64, new: u64) -> Result<(), u64> {
        let limit = self.limit.load(Relaxed);
        let change = |reserved: u64| {
            (reserved - old).checked_add(new).filter(|total| new <= old || *total <= limit)
        };
        let changed = self.reserved.try_update(Relaxed, Relaxed, change);
        changed.map(drop).map_err(|reserved| limit.saturating_sub(reserved - old))
    }
}

#[derive(Default)]
pub(crate) struct Quotas {
    pub memory: Quota,
    pub file: Quota,
}

impl Index<Storage> for Quotas {
    type Output = Quota;

    fn index(&self, storage: Storage) -> &Quota {
        match storage {
            Storage::Memory => &self.memory,
            Storage::File => &self.file,
        }
    }
}
