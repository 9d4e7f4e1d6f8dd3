//! What is the same for every load of a run.

use std::time::Duration;

use crate::cores::Cores;

#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub(super) cores: Cores,
    pub(super) rounds: usize,
    pub(super) time: Duration,
    pub(super) window: Option<usize>,
}

impl Settings {
    /// The unmeasured time that fills caches and buffers, and lets the other side's work die down.
    pub(super) fn warm_up(self) -> Duration {
        (self.time / 4).min(Duration::from_millis(100))
    }

    /// For measuring idle servers: long enough to take in either one's periodic chores.
    pub(super) fn idle_time(self) -> Duration {
        self.time.max(Duration::from_secs(10))
    }
}
