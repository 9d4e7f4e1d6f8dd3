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

use super::{dialogue, let_ready_tasks_run};

/// The longest that a thread polls after a read.
const WINDOW: Duration = Duration::from_micros(100);

/// Gaps up to this long would fit the window if nobody had to be woken.
const SHORT_GAP: Duration = Duration::from_micros(200);

/// Short gaps in a row before polling starts. A long one takes back half as many.
const TRUST_NEEDED: u8 = 8;

/// During a steady dialogue, all other sockets are checked once in this many rounds.
const CHECK_ALL_EVERY: usize = 4;

static IS_ANY_THREAD_POLLING: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, Default)]
struct Rhythm {
    last_batch: Option<Instant>,
    last_request: Option<Instant>,
    trust: u8,
}

impl Rhythm {
    fn note(&mut self, now: Instant, is_request: bool) {
        let is_short = self.last_batch.replace(now).is_some_and(|last| now - last <= SHORT_GAP);
        self.trust = match is_short {
            true => (self.trust + 1).min(2 * TRUST_NEEDED),
            false => self.trust.saturating_sub(TRUST_NEEDED / 2),
        };
        if is_request {
            self.last_request = Some(now);
        }
    }

    /// A request is followed by its answer, and that by the next request: a window for each.
    fn is_worth_polling(&self, now: Instant) -> bool {
        self.trust >= TRUST_NEEDED
            && self.last_request.is_some_and(|last| now < last + 2 * WINDOW)
            && self.last_batch.is_some_and(|last| now < last + WINDOW)
    }
}

thread_local! {
    static RHYTHM: Cell<Rhythm> = Cell::default();
    static POLLER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

pub(super) fn note_batch(now: Instant, is_request: bool) {
    let mut rhythm = RHYTHM.get();
    rhythm.note(now, is_request);
    RHYTHM.set(rhythm);
    if rhythm.is_worth_polling(now)
        && let Some(poller) = POLLER.take()
    {
        poller.wake();
    }
}

/// The task that keeps its thread checking for input instead of sleeping.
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
        for round in (0..CHECK_ALL_EVERY).cycle().take_while(|_| is_worth_it()) {
            look_for_input(round == 0).await;
        }
    }
}

async fn look_for_input(must_check_all: bool) {
    let (before, is_dialogue) = (dialogue::inputs(), dialogue::is_steady());
    if must_check_all || !is_dialogue {
        tokio::task::yield_now().await;
    } else {
        let_ready_tasks_run().await;
    }
    if dialogue::inputs() != before || is_dialogue && dialogue::await_prompt_speaker().await {
        return;
    }
    // The process that owes the answer may be waiting for this very core.
    std::thread::yield_now();
    if is_dialogue {
        dialogue::try_expected_speaker().await;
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
