//! Decides whether a receiver that has fallen behind is worth waiting for.
//!
//! A receiver earns patience with every byte that its socket takes: as much time as those bytes
//! may cost if its whole backlog is to clear within the write deadline. A steady reader never runs
//! out; one that trickles or has stopped does so within a fraction of a second, and from then on
//! holds nobody up.

use std::time::{Duration, Instant};

/// How long a receiver whose socket has just filled is waited for. A fast publisher fills an outbox
/// sooner than the kernel reports that even a good reader has made room.
const GRACE: Duration = Duration::from_millis(150);

/// The most patience that can be saved up, and so the longest that a dead reader is waited for.
const MAX_SAVED: Duration = Duration::from_millis(500);

/// How well a receiver is keeping up, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    /// Its socket takes what is offered.
    Clear,
    /// Its socket is full, but it is reading at a useful rate.
    Behind,
    /// Its socket is full, and it reads too little to be waited for.
    Stalled,
    /// It takes no more frames.
    Closed,
}

/// Whether a sender slows down for its receivers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// A client: it waits while a draining receiver is over its high-water mark.
    ByReceivers,
    /// A route whose peer has its own clients wait. The route does not wait, and what is still on
    /// its way does not cut a draining receiver.
    ByPeer,
    /// Any other route. It carries everybody's traffic, so a receiver that it takes past its limit
    /// is cut.
    Never,
    /// The node itself: its PINGs and INFOs neither wait nor cut a receiver that others wait for.
    Incidental,
}

/// The limits that an outbox works under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OutputLimits {
    pub max_pending: usize,
    pub write_deadline: Duration,
}

impl OutputLimits {
    /// The backlog above which publishers wait. Smaller bursts slow nobody down.
    pub(super) fn high_water(&self) -> usize {
        self.max_pending / 2
    }
}

/// The record of a receiver since its socket filled up.
#[derive(Debug, Clone, Copy)]
pub(super) struct Progress {
    last_write: Instant,
    patient_until: Instant,
    /// Only a write that finds the socket still full sets this, and not the clock alone, so that a
    /// reader is not blamed when the node's own thread was kept from running.
    is_stalled: bool,
}

impl Progress {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_write: now, patient_until: now + GRACE, is_stalled: false }
    }

    /// Notes that a write to the socket took `written` bytes, leaving `backlog`.
    pub(super) fn record(
        &mut self,
        now: Instant,
        written: usize,
        backlog: usize,
        limits: OutputLimits,
    ) {
        if written > 0 {
            let share = written as f64 / backlog.max(limits.high_water()).max(written) as f64;
            let earned = limits.write_deadline.mul_f64(share).min(MAX_SAVED);
            self.patient_until = (self.patient_until.max(now) + earned).min(now + MAX_SAVED);
            self.last_write = now;
        }
        self.is_stalled = now >= self.patient_until;
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// When the receiver is cut, unless it takes more.
    pub(super) fn deadline(&self, limits: OutputLimits) -> Instant {
        self.last_write + limits.write_deadline
    }

    /// The next time at which the receiver's standing changes, unless it takes more.
    pub(super) fn next_check(&self, limits: OutputLimits) -> Instant {
        let deadline = self.deadline(limits);
        if self.is_stalled { deadline } else { self.patient_until.min(deadline) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const LIMITS: OutputLimits =
        OutputLimits { max_pending: 64 * MIB, write_deadline: Duration::from_secs(10) };

    /// The milliseconds out of 10,000 in which a publisher would wait for this reader.
    fn waited(bytes: usize, every_ms: u64) -> usize {
        let start = Instant::now();
        let mut progress = Progress::new(start);
        let waits = |&ms: &u64| {
            let now = start + Duration::from_millis(ms);
            progress.record(now, if ms % every_ms == 0 { bytes } else { 0 }, 32 * MIB, LIMITS);
            !progress.is_stalled() && progress.next_check(LIMITS) > now + Duration::from_micros(500)
        };
        (1..=10_000).filter(waits).count()
    }

    #[test]
    fn a_reader_that_would_clear_its_backlog_in_time_is_always_waited_for() {
        assert_eq!(waited(MIB / 2, 125), 10_000);
    }

    #[test]
    fn a_stuck_reader_gets_only_the_first_grace() {
        assert_eq!(waited(0, 1), 149);
    }

    #[test]
    fn a_trickle_buys_next_to_nothing() {
        assert!(waited(100, 1) < 160);
    }

    #[test]
    fn a_fast_past_does_not_excuse_a_long_stop() {
        let start = Instant::now();
        let mut progress = Progress::new(start);
        (0..100).for_each(|_| progress.record(start, 30 * MIB, MIB, LIMITS));
        assert_eq!(progress.next_check(LIMITS), start + MAX_SAVED);
    }

    #[test]
    fn any_progress_moves_the_write_deadline() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut progress = Progress::new(start);
        progress.record(start + second, 1, MIB, LIMITS);
        progress.record(start + 2 * second, 0, MIB, LIMITS);
        assert_eq!(progress.deadline(LIMITS), start + 11 * second);
    }
}
