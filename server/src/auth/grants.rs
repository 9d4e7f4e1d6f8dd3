//! The reply subjects that one connection may publish to, under `allow_responses`.
//!
//! Requesters decide how many grants there are, so their memory is bounded.

use std::time::Instant;

use midge_proto::Subject;
use parking_lot::Mutex;

use crate::config::AllowResponses;
use crate::two_generation_map::TwoGenerationMap;

/// Enough for about 100,000 unanswered requests.
const GENERATION_BYTES: usize = 12 << 20;
/// What a grant costs beside its subject.
const OVERHEAD_BYTES: usize = 80;

/// Publishers on any thread add grants; the connection's own task spends them.
#[derive(Debug)]
pub(crate) struct ResponseGrants {
    limits: AllowResponses,
    grants: Mutex<TwoGenerationMap<Box<[u8]>, Grant>>,
}

#[derive(Debug)]
struct Grant {
    given: Instant,
    spent: u32,
}

impl ResponseGrants {
    pub fn new(limits: AllowResponses) -> Self {
        let grants = TwoGenerationMap::<Box<[u8]>, _>::new(GENERATION_BYTES, |key| {
            key.len() + OVERHEAD_BYTES
        });
        Self { limits, grants: Mutex::new(grants) }
    }

    /// Records that a message with this reply was delivered. A repeat renews the grant.
    pub fn grant(&self, reply: Subject<&[u8]>, now: Instant) {
        let mut grants = self.grants.lock();
        if let Some(lifetime) = self.limits.expires {
            grants.age(now, lifetime);
        }
        grants.insert(reply.as_bytes().into(), Grant { given: now, spent: 0 });
    }

    /// Whether a response to `subject` is left.
    pub fn has(&self, subject: Subject<&[u8]>, now: Instant) -> bool {
        let mut grants = self.grants.lock();
        grants.get_mut(subject.as_bytes()).is_some_and(|grant| !self.has_expired(grant.given, now))
    }

    /// Uses up one response to `subject`, if one is left.
    pub fn spend(&self, subject: Subject<&[u8]>, now: Instant) -> bool {
        let mut grants = self.grants.lock();
        let Some(grant) = grants.get_mut(subject.as_bytes()) else { return false };
        let has_room = |grant: &Grant| self.limits.max.is_none_or(|max| grant.spent < max);
        let is_valid = has_room(grant) && !self.has_expired(grant.given, now);
        grant.spent = grant.spent.saturating_add(1);
        if !is_valid || !has_room(grant) {
            grants.remove(subject.as_bytes());
        }
        is_valid
    }

    fn has_expired(&self, since: Instant, now: Instant) -> bool {
        self.limits.expires.is_some_and(|lifetime| now.duration_since(since) > lifetime)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn subject(text: &str) -> Subject<&[u8]> {
        Subject::parse(text).unwrap()
    }

    #[test]
    fn a_grant_is_good_for_max_responses_and_a_second_delivery_renews_it() {
        let (grants, now) =
            (ResponseGrants::new(AllowResponses { max: Some(2), expires: None }), Instant::now());
        grants.grant(subject("r"), now);
        assert!(!grants.spend(subject("other"), now));
        assert!(grants.spend(subject("r"), now));
        grants.grant(subject("r"), now);
        assert_eq!([(); 3].map(|()| grants.spend(subject("r"), now)), [true, true, false]);
    }

    #[test]
    fn a_grant_lasts_its_own_lifetime_whatever_its_generation() {
        let grants = ResponseGrants::new(AllowResponses {
            max: None,
            expires: Some(Duration::from_secs(10)),
        });
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (reply, seconds) in [("early", 0), ("middle", 9), ("late", 11)] {
            grants.grant(subject(reply), at(seconds));
        }
        assert!(!grants.spend(subject("early"), at(11)));
        assert!(grants.spend(subject("middle"), at(19)));
        assert!(!grants.spend(subject("middle"), at(20)));
    }

    #[test]
    fn unanswered_requests_push_out_the_oldest_grants() {
        let (grants, now) = (ResponseGrants::new(AllowResponses::default()), Instant::now());
        let reply = |n: usize| format!("{n:04000}");
        let count = 2 * GENERATION_BYTES / 4000 + 1;
        (0..=count).for_each(|n| grants.grant(subject(&reply(n)), now));
        assert!(!grants.spend(subject(&reply(0)), now));
        assert!(grants.spend(subject(&reply(count - 1000)), now));
    }
}
