//! Keeps a thread awake for a moment when an answer is about to arrive.
//!
//! A lone request's round trip is nearly all the cost of waking threads. Polling saves that, but
//! burns CPU, so it happens only after a request, only while the recent gaps between reads were
//! short enough for it to pay, and on one thread at a time.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// The longest that a thread polls after a read.
const WINDOW: Duration = Duration::from_micros(100);

/// Polling is tried while the mean gap between batches is at most this.
const PROMISING_GAP: Duration = Duration::from_micros(75);

/// Polling has to bring the mean gap down to this. A request is two gaps, and so costs about as
/// much CPU as it does in nats-server. With slower clients, waking up is little of the round trip.
const PAYING_GAP: Duration = Duration::from_micros(45);

/// A longer gap counts as this, so that one hiccup is soon forgotten.
const LONGEST_GAP: Duration = Duration::from_micros(400);

/// Polling stops after this many batches in a row for which it has not paid.
const MAX_FAILURES: u16 = 32;

/// How many batches go by before polling is tried again.
const BACKOFF: u16 = 2048;

static IS_ANY_THREAD_POLLING: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy)]
struct BatchTiming {
    last_batch: Option<Instant>,
    last_request: Option<Instant>,
    mean_gap: Duration,
    failures: u16,
    backoff: u16,
}

impl BatchTiming {
    const NEW: Self = Self {
        last_batch: None,
        last_request: None,
        mean_gap: LONGEST_GAP,
        failures: 0,
        backoff: 0,
    };

    fn note(&mut self, now: Instant, is_request: bool) {
        let gap = self.last_batch.replace(now).map_or(LONGEST_GAP, |last| now - last);
        self.mean_gap = (7 * self.mean_gap + gap.min(LONGEST_GAP)) / 8;
        if is_request {
            self.last_request = Some(now);
        }
        self.backoff = self.backoff.saturating_sub(1);
        if self.mean_gap <= PAYING_GAP {
            self.failures = 0;
        } else if self.is_worth_polling(now) {
            self.failures += 1;
            if self.failures == MAX_FAILURES {
                (self.failures, self.backoff) = (0, BACKOFF);
            }
        }
    }

    /// A request is followed by its answer, and that by the next request: a window for each.
    fn is_worth_polling(&self, now: Instant) -> bool {
        self.backoff == 0
            && self.mean_gap <= PROMISING_GAP
            && self.last_request.is_some_and(|last| now < last + 2 * WINDOW)
            && self.last_batch.is_some_and(|last| now < last + WINDOW)
    }
}

thread_local! {
    static TIMING: Cell<BatchTiming> = const { Cell::new(BatchTiming::NEW) };
    static POLLER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

pub(in crate::transport) fn note_batch(now: Instant, is_request: bool) {
    let mut timing = TIMING.get();
    timing.note(now, is_request);
    TIMING.set(timing);
    if timing.is_worth_polling(now)
        && let Some(poller) = POLLER.take()
    {
        poller.wake();
    }
}

/// The task that keeps its thread checking for input instead of sleeping.
pub(super) async fn run() {
    let is_worth_it = || TIMING.get().is_worth_polling(Instant::now());
    loop {
        poll_fn(|cx| {
            if is_worth_it() && !IS_ANY_THREAD_POLLING.swap(true, Relaxed) {
                return Poll::Ready(());
            }
            POLLER.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
        let _permit = PollingPermit;
        while is_worth_it() {
            let last_batch = TIMING.get().last_batch;
            tokio::task::yield_now().await;
            if TIMING.get().last_batch == last_batch {
                // The process that owes the answer may be waiting for this very core.
                std::thread::yield_now();
            }
        }
    }
}

/// The right to poll, given back even if the runtime stops in the middle.
struct PollingPermit;

impl Drop for PollingPermit {
    fn drop(&mut self) {
        IS_ANY_THREAD_POLLING.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After what share of batches the thread polls. `gap_micros` is told the batch's number, and
    /// whether the thread was polling for it.
    fn polled_share(
        gap_micros: impl Fn(u64, bool) -> u64,
        is_request: impl Fn(u64) -> bool,
    ) -> f64 {
        const BATCHES: u64 = 10_000;
        let (mut timing, mut now) = (BatchTiming::NEW, Instant::now());
        let would_poll = |&n: &u64| {
            now += Duration::from_micros(gap_micros(n, timing.is_worth_polling(now)));
            timing.note(now, is_request(n));
            timing.is_worth_polling(now)
        };
        (0..BATCHES).filter(would_poll).count() as f64 / BATCHES as f64
    }

    fn every_other(n: u64) -> bool {
        n.is_multiple_of(2)
    }

    #[test]
    fn quick_callers_are_polled_for_in_spite_of_hiccups() {
        let gap = |n, is_polling| {
            if n % 100 == 0 {
                5000
            } else if is_polling {
                30
            } else {
                60
            }
        };
        assert!(polled_share(|_, is_polling| gap(1, is_polling), every_other) > 0.99);
        assert!(polled_share(gap, every_other) > 0.9);
    }

    #[test]
    fn callers_that_gain_little_are_hardly_ever_polled_for() {
        assert!(polled_share(|_, is_polling| if is_polling { 60 } else { 70 }, every_other) < 0.02);
        assert_eq!(polled_share(|_, _| 100, every_other), 0.0);
    }

    #[test]
    fn occasional_requests_and_one_way_traffic_are_not() {
        assert_eq!(polled_share(|n, _| if every_other(n) { 1000 } else { 20 }, every_other), 0.0);
        assert_eq!(polled_share(|_, _| 10, |_| false), 0.0);
    }
}
