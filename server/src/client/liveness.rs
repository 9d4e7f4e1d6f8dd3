//! When to ping a client, and when to give up on it. No I/O.

use std::time::{Duration, Instant};

/// The first PING comes early, to measure the round trip.
const FIRST_PING: Duration = Duration::from_secs(2);

/// Even a busy client is pinged this often, so that its round trip stays current.
const REMEASURE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Wait,
    Ping,
    Stale,
}

pub(super) struct Liveness {
    pub next_check: Instant,
    last_activity: Instant,
    last_ping: Option<Instant>,
    unanswered: u32,
}

impl Liveness {
    pub(super) fn new(now: Instant, interval: Duration) -> Self {
        Self { next_check: now + interval, last_activity: now, last_ping: None, unanswered: 0 }
    }

    /// The jitter keeps clients that reconnected together from being pinged together for ever.
    pub(super) fn note_connect(&mut self, now: Instant, interval: Duration) {
        self.next_check = now + interval.min(FIRST_PING).mul_f64(rand::random_range(1.0..1.2));
    }

    pub(super) fn note_activity(&mut self, now: Instant) {
        self.last_activity = now;
    }

    /// Skips a check of a client that is alive, but whose PING or PONG would wait behind other
    /// bytes. Its round trip would measure that wait.
    pub(super) fn postpone(&mut self, now: Instant, interval: Duration) {
        let delay = if self.last_ping.is_some() { interval } else { interval.min(FIRST_PING) };
        self.next_check = now + delay;
    }

    /// Returns the round trip, if the PONG answers the latest PING.
    pub(super) fn note_pong(&mut self, now: Instant) -> Option<Duration> {
        let is_answer = std::mem::take(&mut self.unanswered) == 1;
        self.last_ping.filter(|_| is_answer).map(|sent| now - sent)
    }

    pub(super) fn check(
        &mut self,
        now: Instant,
        interval: Duration,
        max_unanswered: u32,
    ) -> Verdict {
        self.next_check = now + interval;
        let is_measured = self.last_ping.is_some_and(|sent| now - sent < REMEASURE);
        if is_measured && now - self.last_activity < interval {
            Verdict::Wait
        } else if self.unanswered >= max_unanswered.max(1) {
            Verdict::Stale
        } else {
            (self.last_ping, self.unanswered) = (Some(now), self.unanswered + 1);
            Verdict::Ping
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Ping, Stale, Wait};
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(10);

    fn verdicts(mut between: impl FnMut(&mut Liveness, Instant)) -> [Verdict; 3] {
        let mut liveness = Liveness::new(Instant::now(), INTERVAL);
        [(); 3].map(|()| {
            let now = liveness.next_check;
            between(&mut liveness, now - INTERVAL / 2);
            liveness.check(now, INTERVAL, 2)
        })
    }

    #[test]
    fn a_silent_client_sees_ping_max_pings_and_is_then_stale() {
        assert_eq!(verdicts(|_, _| {}), [Ping, Ping, Stale]);
    }

    #[test]
    fn a_client_that_answers_stays() {
        assert_eq!(verdicts(|liveness, now| _ = liveness.note_pong(now)), [Ping; 3]);
    }

    #[test]
    fn a_busy_client_is_pinged_only_to_measure_its_round_trip() {
        assert_eq!(verdicts(Liveness::note_activity), [Ping, Wait, Wait]);
    }
}
