//! Carries pacing across a route between midge nodes. The route itself never waits.
//!
//! A node whose reader is far behind sends `INFO {"pace":{"account":..,"filter":..,"pause":true}}`,
//! and the same with `false` once the reader has room or has stopped reading. Meanwhile the peer's
//! clients wait after each batch that matches the filter. Both names are percent-encoded.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use midge_proto::{Control, Filter, ParseError, Word};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::broker::{CongestedReaders, Interest, Link};

/// How often congested readers are looked at.
const CHECK_EVERY: Duration = Duration::from_millis(2);

/// Pauses are sent again this often, so that the peer keeps hearing from this node.
const REPEAT_EVERY: Duration = Duration::from_millis(100);

/// All pauses end once the peer has sent nothing for this long, so a frozen node holds nobody.
const LEASE: Duration = Duration::from_millis(500);

/// Longer names would not fit into a route's line once they are encoded.
const MAX_NAMES_LEN: usize = 16 << 10;

const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Notice {
    Pace { account: String, filter: String, pause: bool },
}

pub(super) struct RoutePacing {
    link: Arc<Link>,
    /// Filled by the batches that deliver the peer's messages.
    pub readers: CongestedReaders,
    /// What the peer has been asked to pause.
    requested: HashSet<Interest>,
    check_at: Instant,
    repeat_at: Instant,
    heard_at: Instant,
}

impl RoutePacing {
    pub(super) fn new(now: Instant, link: Arc<Link>) -> Self {
        let (readers, requested) = Default::default();
        Self { link, readers, requested, check_at: now, repeat_at: now, heard_at: now }
    }

    /// Whether an INFO's `json` is for [`RoutePacing::apply`].
    pub(super) fn is_notice(json: &[u8]) -> bool {
        json.starts_with(br#"{"pace":"#)
    }

    pub(super) fn apply(&self, json: &[u8]) -> Result<(), ParseError> {
        let (interest, pause) = parse(json).ok_or(ParseError::MalformedArguments)?;
        if pause {
            self.link.paused.pause(interest);
        } else {
            self.link.paused.resume(&interest);
        }
        Ok(())
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// When [`RoutePacing::wake`] is next due, if at all.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let lease_end = self.link.paused.is_any().then(|| self.heard_at + LEASE);
        lease_end.into_iter().chain((!self.readers.is_empty()).then_some(self.check_at)).min()
    }

    pub(super) fn wake(&mut self, now: Instant) {
        if self.link.paused.is_any() && now >= self.heard_at + LEASE {
            self.link.paused.resume_all();
        }
        if self.readers.is_empty() || now < self.check_at {
            return;
        }
        self.check_at = now + CHECK_EVERY;
        let is_repeat = now >= self.repeat_at;
        if is_repeat {
            self.repeat_at = now + REPEAT_EVERY;
        }
        let current: HashSet<_> = self.readers.current().cloned().collect();
        // Pauses go first, so that a wildcard is in force before the filters that it replaces end.
        let paused = current.iter().filter(|it| is_repeat || !self.requested.contains(*it));
        paused.for_each(|interest| self.send(interest, true));
        self.requested.difference(&current).for_each(|interest| self.send(interest, false));
        self.requested = current;
    }

    fn send(&self, (account, filter): &Interest, pause: bool) {
        let names = [account.as_bytes(), filter.as_bytes()];
        if names[0].len() + names[1].len() <= MAX_NAMES_LEN {
            let [account, filter] = names.map(|name| percent_encode(name, ENCODED).to_string());
            let json = serde_json::to_vec(&Notice::Pace { account, filter, pause });
            self.link.outbox.send(&Control::Info(&json.expect("plain fields always serialise")));
        }
    }
}

impl Drop for RoutePacing {
    fn drop(&mut self) {
        self.link.paused.resume_all();
    }
}

fn parse(json: &[u8]) -> Option<(Interest, bool)> {
    let Notice::Pace { account, filter, pause } = serde_json::from_slice(json).ok()?;
    let decode = |name: &str| percent_decode_str(name).collect::<Vec<_>>();
    let account = Word::new(decode(&account).into()).ok()?;
    Some(((account, Filter::new(decode(&filter).into()).ok()?), pause))
}
