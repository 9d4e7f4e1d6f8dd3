//! Copies messages into a mirror, or into a stream with sources.
//!
//! Every origin is read in the same way, through a push consumer that its API makes, so it may be
//! on this node or another, in another account or domain, and on midge or nats-server. Nothing
//! here must survive: copying always resumes from the position in the stream's machine.
//!
//! | File | Job |
//! |---|---|
//! | `feed` | One origin: when to ask, from where, and what to do when copying fails |
//! | `subscription` | One consumer of an origin, and its deliveries |
//! | `batcher` | Turns deliveries into commands |
//! | `rewrite` | The subject and headers of a copy |
//! | `protocol` | Requests, replies and ack subjects |

mod batcher;
mod feed;
mod protocol;
mod rewrite;
mod subscription;

use std::collections::BTreeMap;
use std::time::Instant;

use super::direct;
use super::turn::{Copies, Turn};
use crate::jetstream::machine::{MIRROR_KEY, Outcome};
use crate::jetstream::origin_config::OriginInfos;
use feed::Feed;

/// The sids under which a mirror takes the direct gets that are addressed to its origin.
const DIRECT_SIDS: [&str; 2] = ["origin", "origin-key"];

#[derive(Default)]
pub(super) struct Copier {
    /// By the keys of their positions.
    feeds: BTreeMap<String, Feed>,
    answers_for_origin: bool,
}

impl Copier {
    pub fn new(turn: &mut Turn<'_>) -> Self {
        let mut copier = Self::default();
        copier.configure(turn);
        copier
    }

    /// Follows the stream's config. The origins that it keeps are not interrupted.
    pub fn configure(&mut self, turn: &mut Turn<'_>) {
        let config = turn.replica.machine.config.clone();
        let (mut old, mut infos) = (std::mem::take(&mut self.feeds), Vec::new());
        for origin in config.origins() {
            let key = if config.mirror.is_some() { MIRROR_KEY.into() } else { origin.key() };
            let fresh = Feed::new(&key, origin, &config, turn.instant);
            let feed = match old.remove(&key) {
                Some(feed) => feed.succeeded_by(fresh),
                None => fresh,
            };
            infos.push(feed.info.clone());
            self.feeds.insert(key, feed);
        }
        old.into_values().for_each(Feed::end);
        let mirror = infos.pop_if(|_| config.mirror.is_some());
        let sources = (!infos.is_empty()).then(|| infos.into());
        turn.status.origins = OriginInfos { mirror, sources };
        self.offer_direct_gets(turn);
    }

    /// Proposes what has arrived if the stream `has_room`, and says whether there was anything.
    /// `incoming` counts the stream's messages that are proposed and not yet applied.
    #[inline]
    pub fn poll(&mut self, has_room: bool, incoming: &mut u64, turn: &mut Turn<'_>) -> bool {
        let mut took_mail = false;
        for feed in self.feeds.values_mut() {
            took_mail |= feed.poll(has_room, incoming, turn);
        }
        self.offer_direct_gets(turn);
        took_mail
    }

    /// When [`Self::poll`] has something to do even if nothing arrives.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.feeds.values().filter_map(Feed::deadline).min()
    }

    /// Notes that a batch has been applied, wholly or in part, or has failed.
    pub fn settled(&mut self, copies: &Copies, outcome: Outcome, turn: &mut Turn<'_>) {
        if let Some(feed) = self.feeds.get_mut(&copies.key) {
            feed.settled(copies, outcome, turn);
        }
        self.offer_direct_gets(turn);
    }

    /// Stops reading. The consumers are left to expire, since an origin with interest retention
    /// keeps its messages for them across a restart or a change of leader.
    pub fn close(&mut self) {
        self.feeds.clear();
    }

    /// A mirror of only a part would deny messages that the origin has, so it never answers.
    fn offer_direct_gets(&mut self, turn: &Turn<'_>) {
        let is_wanted = turn.replica.machine.config.mirror_direct;
        let feed = self.feeds.get(MIRROR_KEY).filter(|feed| is_wanted && feed.has_caught_up);
        let origin = feed.map(|feed| &feed.info.config).filter(|origin| origin.is_whole());
        if std::mem::replace(&mut self.answers_for_origin, origin.is_some()) == origin.is_some() {
            return;
        }
        let requests = &turn.connection.port.requests;
        match origin {
            Some(origin) => (direct::subjects_of(&origin.name).iter().zip(DIRECT_SIDS))
                .for_each(|(filter, sid)| requests.subscribe(filter, sid)),
            None => DIRECT_SIDS.into_iter().for_each(|sid| requests.unsubscribe(sid)),
        }
    }
}
