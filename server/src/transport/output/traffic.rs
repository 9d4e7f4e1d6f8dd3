//! Counts of messages and their bytes, headers included.

use std::ops::{Add, AddAssign};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwapOption;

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

/// One connection's running total, which monitoring can read at any time. Add to it per batch,
/// not per message.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    own: Counter,
    group: ArcSwapOption<GroupMeter>,
}

impl Meter {
    pub(crate) fn add(&self, traffic: Traffic) {
        if traffic.msgs > 0 {
            self.own.add(traffic);
            if let Some(group) = &*self.group.load() {
                group.0[LANE.with(|&lane| lane)].0.add(traffic);
            }
        }
    }

    pub(crate) fn read(&self) -> Traffic {
        self.own.read()
    }

    /// Counts all further traffic in `group` too.
    pub(crate) fn join(&self, group: &Arc<GroupMeter>) {
        self.group.store(Some(group.clone()));
    }
}

/// The total of many meters, which can be read without visiting them.
///
/// Each thread adds to a lane of its own, so that threads do not fight over a cache line.
#[derive(Debug, Default)]
pub(crate) struct GroupMeter([Lane; LANES]);

impl GroupMeter {
    pub(crate) fn read(&self) -> Traffic {
        self.0.iter().map(|lane| lane.0.read()).fold(Traffic::default(), Add::add)
    }
}

/// Further threads share lanes.
const LANES: usize = 16;

thread_local! {
    static LANE: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % LANES
    };
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Lane(Counter);

#[derive(Debug, Default)]
struct Counter {
    msgs: AtomicU64,
    bytes: AtomicU64,
}

impl Counter {
    fn add(&self, traffic: Traffic) {
        self.msgs.fetch_add(traffic.msgs, Relaxed);
        self.bytes.fetch_add(traffic.bytes, Relaxed);
    }

    fn read(&self) -> Traffic {
        Traffic { msgs: self.msgs.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}
