//! One measured run: its settings, its running totals, its watchdog and its report.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::task::coop;

use super::LoadError;
use super::waiting::Waiting;

/// When senders stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// After this many messages between them.
    Messages(u64),
    /// After this long.
    Time(Duration),
}

/// How to drive a load.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Run {
    /// When to stop sending. The run ends once everything sent has arrived.
    pub limit: Limit,
    /// Publish this many messages a second, and time each from when it was due. Requests are
    /// never paced, and always timed.
    pub rate: Option<f64>,
    /// Without a rate, time the first message of each write.
    pub sample_latency: bool,
    /// Spend a system call on each message, as unbuffered clients do.
    pub one_per_write: bool,
    /// Never sleep, so that the generator's own wake-ups are no part of a round trip.
    pub busy_poll: bool,
    /// About how many published bytes may be on their way to a lone subscriber.
    pub window: usize,
    /// How long to wait for anything to move before calling the rest lost.
    pub patience: Duration,
}

impl Run {
    /// As fast as the server goes, until `limit`.
    pub fn new(limit: Limit) -> Self {
        Self {
            limit,
            rate: None,
            sample_latency: false,
            one_per_write: false,
            busy_poll: false,
            window: 4 << 20,
            patience: Duration::from_secs(5),
        }
    }
}

/// What a run did.
#[derive(Debug, Clone)]
pub struct Report {
    /// From the first send to the last arrival.
    pub elapsed: Duration,
    /// Messages or requests sent.
    pub sent: u64,
    /// Bytes of headers and payloads sent.
    pub sent_bytes: u64,
    /// Deliveries or replies that should have arrived.
    pub expected: u64,
    /// Bytes of headers and payloads that should have arrived.
    pub expected_bytes: u64,
    /// Deliveries or replies that arrived.
    pub received: u64,
    /// Bytes of headers and payloads that arrived.
    pub received_bytes: u64,
    /// Whether the run was given up, because nothing moved any more.
    pub stalled: bool,
    /// Nanoseconds from send to delivery, or from request to reply, of the timed messages.
    pub latency: Histogram<u64>,
}

impl Report {
    /// Fails unless exactly what was sent has arrived.
    pub fn check(&self) -> Result<(), LoadError> {
        let Self { expected, received, .. } = *self;
        if received < expected {
            Err(LoadError::Lost { missing: expected - received, expected })
        } else if received > expected {
            Err(LoadError::Surplus { surplus: received - expected, expected })
        } else if self.received_bytes != self.expected_bytes {
            Err(LoadError::Resized)
        } else if self.stalled {
            Err(LoadError::Stalled)
        } else {
            Ok(())
        }
    }
}

/// The totals of a run in progress, which all its connections share.
pub(super) struct Totals {
    pub(super) started: Cell<Instant>,
    limit: Cell<Limit>,
    report: RefCell<Report>,
}

impl Totals {
    pub(super) fn new(limit: Limit) -> Self {
        let report = Report {
            elapsed: Duration::ZERO,
            sent: 0,
            sent_bytes: 0,
            expected: 0,
            expected_bytes: 0,
            received: 0,
            received_bytes: 0,
            stalled: false,
            latency: Histogram::new_with_max(3_600_000_000_000, 3).expect("valid bounds"),
        };
        Self { started: Instant::now().into(), limit: limit.into(), report: report.into() }
    }

    pub(super) fn clock(&self) -> Duration {
        self.started.get().elapsed()
    }

    /// How many of `wanted` messages the limit still allows.
    pub(super) fn claim(&self, wanted: usize) -> usize {
        match self.limit.get() {
            Limit::Time(time) if self.clock() < time => wanted,
            Limit::Time(_) => 0,
            Limit::Messages(left) => {
                let granted = left.min(wanted as u64);
                self.limit.set(Limit::Messages(left - granted));
                granted as usize
            }
        }
    }

    pub(super) fn sent(&self, count: usize, bytes: usize, copies: u32) {
        let mut report = self.report.borrow_mut();
        report.sent += count as u64;
        report.sent_bytes += bytes as u64;
        report.expected += count as u64 * u64::from(copies);
        report.expected_bytes += bytes as u64 * u64::from(copies);
    }

    pub(super) fn received(&self, count: u64, size: usize) {
        let mut report = self.report.borrow_mut();
        report.received += count;
        report.received_bytes += size as u64;
    }

    /// Records the latency of something that was due at `due` on the run's clock.
    pub(super) fn time_since(&self, due: Duration) {
        let latency = self.clock().saturating_sub(due);
        self.report.borrow_mut().latency.saturating_record(latency.as_nanos() as u64);
    }

    /// Runs `senders` to their end while `receivers`, which end only by failing, serve them.
    /// Returns whether they got there.
    pub(super) async fn drive(
        &self,
        run: &Run,
        waiting: Waiting,
        senders: impl Future<Output = Result<(), LoadError>>,
        receivers: impl Future<Output = LoadError>,
        progress: impl FnMut(&Report) -> ControlFlow<()>,
    ) -> Result<bool, LoadError> {
        let senders = async {
            // By now every receiver has been polled once, which for thousands takes a while.
            self.started.set(Instant::now());
            senders.await
        };
        // Senders yield by themselves. A spent budget would only poll every receiver in vain.
        let idle = coop::unconstrained(waiting.drive(async {
            tokio::select! {
                biased;
                error = receivers => Err(error),
                result = senders => result.map(|()| None),
                idle = self.watch(run.patience, progress) => Ok(Some(idle)),
            }
        }))
        .await?;
        let mut report = self.report.borrow_mut();
        report.elapsed = self.clock().saturating_sub(idle.unwrap_or_default());
        report.stalled = idle.is_some();
        Ok(idle.is_none())
    }

    /// Reports progress until there has been none for `patience`, and returns for how long.
    async fn watch(
        &self,
        patience: Duration,
        mut progress: impl FnMut(&Report) -> ControlFlow<()>,
    ) -> Duration {
        let (mut total, mut changed) = (0, Instant::now());
        while changed.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let report = self.report.borrow();
            if progress(&report).is_break() {
                self.limit.set(Limit::Messages(0));
            }
            if report.sent + report.received != total {
                (total, changed) = (report.sent + report.received, Instant::now());
            }
        }
        changed.elapsed()
    }

    pub(super) fn report(&self) -> Report {
        self.report.borrow().clone()
    }
}
