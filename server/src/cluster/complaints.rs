//! Keeps a peer that fails again and again, or a stranger on the route port, from flooding the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The same complaint is logged once in this time.
const QUIET: Duration = Duration::from_secs(30);

/// So many different ones are logged in that time; they can be made up at will.
const MAX_DISTINCT: usize = 64;

#[derive(Default)]
pub struct Complaints {
    logged_at: Mutex<HashMap<String, Instant>>,
}

impl Complaints {
    /// Logs a warning, or a debug line if the same was said recently.
    pub fn warn(&self, now: Instant, complaint: impl Display) {
        let text = complaint.to_string();
        if self.is_news(now, &text) {
            tracing::warn!("{text}");
        } else {
            tracing::debug!("{text}");
        }
    }

    fn is_news(&self, now: Instant, text: &str) -> bool {
        let mut logged_at = self.logged_at.lock();
        logged_at.retain(|_, at| now < *at + QUIET);
        let is_news = logged_at.len() < MAX_DISTINCT && !logged_at.contains_key(text);
        if is_news {
            logged_at.insert(text.into(), now);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_is_repeated_only_after_a_while() {
        let (complaints, now) = (Complaints::default(), Instant::now());
        assert!(complaints.is_news(now, "one") && complaints.is_news(now, "two"));
        assert!(!complaints.is_news(now + QUIET / 2, "one"));
        assert!(complaints.is_news(now + QUIET, "one"));
    }

    #[test]
    fn varying_the_text_does_not_flood_the_log() {
        let (complaints, now) = (Complaints::default(), Instant::now());
        let logged = (0..1000).filter(|n| complaints.is_news(now, &n.to_string())).count();
        assert_eq!(logged, MAX_DISTINCT);
    }
}
