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

/// Gaps up to this long would fit the window if nobody had to be woken.
const SHORT_GAP: Duration = Duration::from_micros(200);

/// Short gaps in a row before polling starts. A long one takes back half as many.
const TRUST_NEEDED: u8 = 8;

static IS_ANY_THREAD_POLLING: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, Default)]
struct Rhythm {
    last_batch: Option<Instant>,
    trust: u8,
    /// A request is followed by its answer, and that by the next request.
    batches_expected: u8,
}

impl Rhythm {
    fn note(&mut self, now: Instant, is_request: bool) {
        let is_short = self.last_batch.replace(now).is_some_and(|last| now - last <= SHORT_GAP);
        self.trust = match is_short {
            true => (self.trust + 1).min(2 * TRUST_NEEDED),
            false => self.trust.saturating_sub(TRUST_NEEDED / 2),
        };
        self.batches_expected =
            if is_request { 2 } else { self.batches_expected.saturating_sub(1) };
    }

    fn is_worth_polling(&self, now: Instant) -> bool {
        let is_recent = self.last_batch.is_some_and(|last| now - last < WINDOW);
        is_recent && self.trust >= TRUST_NEEDED && self.batches_expected > 0
    }
}

thread_local! {
    static RHYTHM: Cell<Rhythm> = Cell::default();
    static IDLER: RefCell<Option<Waker>> = const { RefCell::new(None) };
    static POLLER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

pub(super) fn note_batch(now: Instant, is_request: bool) {
    let mut rhythm = RHYTHM.get();
    rhythm.note(now, is_request);
    RHYTHM.set(rhythm);
    if let Some(idler) = IDLER.take() {
        idler.wake();
    }
    if rhythm.is_worth_polling(now)
        && let Some(poller) = POLLER.take()
    {
        poller.wake();
    }
}

/// Waits until this thread has handled input and then none for `quiet`. A thread that stays idle
/// is not woken.
pub(super) async fn next_lull(quiet: Duration) {
    let mut seen = last_batch();
    poll_fn(|cx| {
        IDLER.set(Some(cx.waker().clone()));
        if last_batch() == seen { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
    while std::mem::replace(&mut seen, last_batch()) != seen {
        tokio::time::sleep(quiet).await;
    }
}

/// When this thread last handled input.
fn last_batch() -> Option<Instant> {
    RHYTHM.get().last_batch
}

/// The task that keeps its thread's runtime checking for input instead of sleeping.
pub(super) async fn run() {
    let is_worth_it = || RHYTHM.get().is_worth_polling(Instant::now());
    loop {
        poll_fn(|cx| {
            if is_worth_it() && !IS_ANY_THREAD_POLLING.swap(true, Relaxed) {
                return Poll::Ready(());
            }
            POLLER.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
        let _turn = Turn;
        while is_worth_it() {
            let before = last_batch();
            tokio::task::yield_now().await;
            if last_batch() == before {
                // The process that owes the answer may be waiting for this very core.
                std::thread::yield_now();
            }
        }
    }
}

/// The right to poll, given back even if the runtime stops in the middle.
struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        IS_ANY_THREAD_POLLING.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many of 100 batches the thread would poll.
    fn polls(gap_micros: impl Fn(u64) -> u64, is_request: impl Fn(u64) -> bool) -> usize {
        let (mut rhythm, mut now) = (Rhythm::default(), Instant::now());
        let would_poll = |&n: &u64| {
            now += Duration::from_micros(gap_micros(n));
            rhythm.note(now, is_request(n));
            rhythm.is_worth_polling(now)
        };
        (0..100).filter(would_poll).count()
    }

    #[test]
    fn back_to_back_requests_are_polled_for() {
        assert_eq!(polls(|_| 50, |n| n % 2 == 0), 92);
    }

    #[test]
    fn occasional_requests_and_one_way_traffic_are_not() {
        assert_eq!(polls(|n| if n % 2 == 0 { 1000 } else { 50 }, |n| n % 2 == 0), 0);
        assert_eq!(polls(|_| 10, |_| false), 0);
    }
}
