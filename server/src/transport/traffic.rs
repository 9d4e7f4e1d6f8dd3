//! Counts of messages and their bytes, headers included.

use std::ops::{Add, AddAssign};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Traffic {
    pub msgs: u64,
    pub bytes: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn count(&mut self, size: usize) {
        *self += Self { msgs: 1, bytes: size as u64 };
    }
}

impl Add for Traffic {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { msgs: self.msgs + other.msgs, bytes: self.bytes + other.bytes }
    }
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// A running total that monitoring can read at any time. Add to it per batch, not per message.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    msgs: AtomicU64,
    bytes: AtomicU64,
}

impl Meter {
    pub(crate) fn add(&self, traffic: Traffic) {
        if traffic.msgs > 0 {
            self.msgs.fetch_add(traffic.msgs, Relaxed);
            self.bytes.fetch_add(traffic.bytes, Relaxed);
        }
    }

    pub(crate) fn read(&self) -> Traffic {
        Traffic { msgs: self.msgs.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}
