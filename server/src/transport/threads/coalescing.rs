//! Lets a fast stream of tiny writes gather, as a network card does with its interrupts.
//!
//! A thread that takes each small write as it comes spends its whole core on system calls. So
//! while many messages come in brief turns, it pauses between turns. Senders that wait for their
//! own messages would be slowed by that: the pauses end once the rate falls.

use std::cell::RefCell;
use std::mem;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_micros(40);

/// Below this many deliveries a second there are no pauses: latency counts for more than CPU.
const MIN_RATE: f64 = 120_000.0;

/// Pauses are tried if turns take less than this on average, the wait for input included.
const BRIEF_TURN: Duration = Duration::from_micros(20);

/// No pause follows a turn that took longer than this, including its own pause.
const LONG_TURN: Duration = Duration::from_micros(120);

/// How many turns are judged together.
const SPAN: u32 = 64;

/// The share of the rate that pauses have to keep.
const RATE_KEPT: f64 = 0.85;

/// The most spans between tries, so that senders who cannot gain are hardly ever held up.
const MAX_REST: u32 = 2048;

#[derive(Debug, Clone, Copy)]
enum Mode {
    /// No pauses are tried for `rest` more spans.
    Prompt {
        rest: u32,
    },
    Pausing {
        rate_needed: f64,
    },
}

#[derive(Debug)]
struct Coalescer {
    mode: Mode,
    /// Doubles with each span of pauses that fails, and halves with each that does not.
    next_rest: u32,
    turn_start: Instant,
    span_start: Instant,
    turns: u32,
    deliveries: u64,
}

impl Coalescer {
    fn new(now: Instant) -> Self {
        let mode = Mode::Prompt { rest: 0 };
        Self { mode, next_rest: 1, turn_start: now, span_start: now, turns: 0, deliveries: 0 }
    }

    /// Returns whether to pause before the next turn.
    fn end_turn(&mut self, now: Instant) -> bool {
        self.turns += 1;
        if self.turns == SPAN {
            self.end_span(now);
        }
        let turn = now - mem::replace(&mut self.turn_start, now);
        matches!(self.mode, Mode::Pausing { .. }) && turn < LONG_TURN
    }

    fn end_span(&mut self, now: Instant) {
        let elapsed = now - mem::replace(&mut self.span_start, now);
        let rate = mem::take(&mut self.deliveries) as f64 / elapsed.as_secs_f64();
        self.turns = 0;
        match self.mode {
            Mode::Prompt { rest: 0 } if elapsed < SPAN * BRIEF_TURN && rate >= MIN_RATE => {
                self.mode = Mode::Pausing { rate_needed: MIN_RATE.max(RATE_KEPT * rate) };
            }
            Mode::Prompt { rest } => self.mode = Mode::Prompt { rest: rest.saturating_sub(1) },
            Mode::Pausing { rate_needed } if rate >= rate_needed => {
                self.next_rest = self.next_rest.div_ceil(2);
            }
            Mode::Pausing { .. } => {
                self.mode = Mode::Prompt { rest: self.next_rest };
                self.next_rest = MAX_REST.min(2 * self.next_rest);
            }
        }
    }
}

thread_local! {
    static COALESCER: RefCell<Coalescer> = RefCell::new(Coalescer::new(Instant::now()));
}

pub(in crate::transport) fn note_deliveries(count: u64) {
    COALESCER.with_borrow_mut(|coalescer| coalescer.deliveries += count);
}

/// Call this when the thread has nothing left to do.
pub(super) fn end_turn() {
    if COALESCER.with_borrow_mut(|coalescer| coalescer.end_turn(Instant::now())) {
        std::thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of turns that are followed by a pause, if each takes `work_micros` without one
    /// and delivers what `arrived` makes of its whole length.
    fn paused_share(work_micros: u64, arrived: impl Fn(u64) -> u64) -> f64 {
        const TURNS: usize = 2_000_000;
        let mut now = Instant::now();
        let (mut coalescer, mut is_pausing) = (Coalescer::new(now), false);
        let turn = |_: &usize| {
            let micros = work_micros + u64::from(is_pausing) * PAUSE.as_micros() as u64;
            now += Duration::from_micros(micros);
            coalescer.deliveries += arrived(micros);
            is_pausing = coalescer.end_turn(now);
            is_pausing
        };
        (0..TURNS).filter(turn).count() as f64 / TURNS as f64
    }

    #[test]
    fn a_fast_stream_of_tiny_writes_is_gathered() {
        assert!(paused_share(10, |micros| micros / 5) > 0.99);
    }

    #[test]
    fn a_slower_stream_and_large_writes_are_not() {
        assert_eq!(paused_share(10, |micros| micros / 10), 0.0);
        assert_eq!(paused_share(50, |micros| micros * 10), 0.0);
    }

    #[test]
    fn senders_that_wait_for_their_messages_are_hardly_ever_held_up() {
        for window in [2, 8, 64] {
            assert!(paused_share(15, |_| window) < 0.001);
        }
    }
}
