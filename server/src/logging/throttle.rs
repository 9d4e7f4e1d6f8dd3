//! Keeps a peer that fails again and again, or a stranger on a port, from flooding the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The same warning is logged once in this time.
const INTERVAL: Duration = Duration::from_secs(30);

/// The most warnings in one interval, since a stranger can vary their text at will.
const MAX_DISTINCT: usize = 64;

/// Logs each warning once in a while, and its repeats at the debug level.
#[derive(Default)]
pub(crate) struct Throttle {
    logged_at: Mutex<HashMap<String, Instant>>,
}

impl Throttle {
    /// A repeat is a warning with the same text.
    pub fn warn(&self, now: Instant, warning: impl Display) {
        let text = warning.to_string();
        self.warn_by_key(now, &text, &text);
    }

    /// A repeat is a warning with the same `key`, which leaves out details such as a port.
    pub fn warn_by_key(&self, now: Instant, key: &str, warning: impl Display) {
        if self.admits(now, key) {
            tracing::warn!("{warning}");
        } else {
            tracing::debug!("{warning}");
        }
    }

    fn admits(&self, now: Instant, key: &str) -> bool {
        let mut logged_at = self.logged_at.lock();
        logged_at.retain(|_, at| now < *at + INTERVAL);
        let is_new = logged_at.len() < MAX_DISTINCT && !logged_at.contains_key(key);
        if is_new {
            logged_at.insert(key.into(), now);
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_repeated_only_after_a_while() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        assert!(throttle.admits(now, "one") && throttle.admits(now, "two"));
        assert!(!throttle.admits(now + INTERVAL / 2, "one"));
        assert!(throttle.admits(now + INTERVAL, "one"));
    }

    #[test]
    fn varying_the_text_does_not_flood_the_log() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let logged = (0..1000).filter(|n| throttle.admits(now, &n.to_string())).count();
        assert_eq!(logged, MAX_DISTINCT);
    }
}
