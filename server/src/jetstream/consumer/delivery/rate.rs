//! The two ways in which a config slows delivery down.

use crate::jetstream::time::{Nanos, Timestamp};

/// Timers fire late by about this much. Time lost within it is made up, or it would add up.
const TIMER_SLACK: Nanos = Nanos::from_millis(10);

/// `replay_policy: original`: messages keep the gaps with which they were stored.
#[derive(Debug, Default)]
pub(super) struct OriginalPace {
    /// When the last message was stored, and when it was sent.
    last: Option<(u64, Timestamp)>,
}

impl OriginalPace {
    /// When a message that was stored at `stored_at` may be sent.
    pub fn due(&self, stored_at: u64) -> Timestamp {
        self.last.map_or(Timestamp::UNSET, |(last_stored_at, sent_at)| {
            sent_at + Nanos(stored_at.saturating_sub(last_stored_at) as i64)
        })
    }

    pub fn sent(&mut self, stored_at: u64, now: Timestamp) {
        let due = self.due(stored_at);
        self.last = Some((stored_at, if now - due <= TIMER_SLACK { due } else { now }));
    }
}

/// `rate_limit_bps`: a token bucket that starts full.
#[derive(Debug, Default)]
pub(super) struct RateLimit {
    /// When all that has been sent will have been paid for.
    paid_until: Timestamp,
}

impl RateLimit {
    /// Pays for `bytes`, or says when that will be possible. A full bucket pays for any message.
    pub fn take(
        &mut self,
        bytes: u64,
        bits_per_second: u64,
        burst_bytes: u64,
        now: Timestamp,
    ) -> Result<(), Timestamp> {
        let time_for = |bytes: u64| Nanos((bytes as f64 * 8e9 / bits_per_second as f64) as i64);
        let (cost, burst) = (time_for(bytes), time_for(burst_bytes).max(TIMER_SLACK));
        let due = self.paid_until - Nanos((burst.0 - cost.0).max(0));
        if due > now {
            return Err(due);
        }
        self.paid_until = self.paid_until.max(now) + cost;
        Ok(())
    }
}
