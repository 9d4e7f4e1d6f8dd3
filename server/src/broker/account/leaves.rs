//! An account's leaf links, and the interest that lies behind any leaf link of the cluster.
//!
//! It is kept apart from the cluster's own interest, so an account without leaves pays one check
//! for it, and queue choice can prefer the cluster's members.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use midge_proto::{Filter, Subject, Word};
use midge_sublist::Sublist;
use parking_lot::Mutex;

use super::key_index::KeyIndex;
use super::rules::StreamImport;
use crate::broker::endpoint::{Direction, Link, Zone};
use crate::two_generation_map::TwoGenerationMap;

/// After this long, a gateway has passed on the interest in a request's inbox.
const GATEWAY_REPLY_TIME: Duration = Duration::from_secs(2);

/// The bytes of one generation of gateway replies, and what each costs beside its subjects.
const GATEWAY_REPLY_BYTES: usize = 4 << 20;
const GATEWAY_REPLY_OVERHEAD: usize = 96;

#[derive(Default)]
pub(crate) struct Leaves {
    pub links: Vec<Arc<Link>>,
    pub interest: Sublist<LeafInterest>,
    /// By link id, the keys in `interest`.
    pub by_link: HashMap<u64, KeyIndex>,
    pub gateway_replies: GatewayReplies,
}

/// Subscribers behind a leaf link.
pub(crate) struct LeafInterest {
    /// That link, or the route to the node that has it.
    pub link: Arc<Link>,
    /// How many queue members it stands for.
    pub weight: u32,
    pub detour: Option<Box<Detour>>,
}

/// What lies between an account's table and the leaf link whose interest it lists.
pub(crate) enum Detour {
    /// A route, whose peer has named the leaf's cluster.
    Origin(Word),
    /// A stream import of the link's account, and the filter that the link announced there.
    Import(Arc<StreamImport>, Filter),
}

impl LeafInterest {
    #[inline]
    pub(crate) fn import(&self) -> Option<&Arc<StreamImport>> {
        if let Some(Detour::Import(import, _)) = self.detour.as_deref() {
            Some(import)
        } else {
            None
        }
    }

    /// An import leads into another account, where a message is new to every zone.
    #[inline]
    pub(crate) fn zone(&self) -> Option<Zone<'_>> {
        match self.detour.as_deref() {
            None => self.link.zone(),
            Some(Detour::Origin(name)) => Some(Zone::Cluster(name.as_bytes())),
            Some(Detour::Import(..)) => None,
        }
    }

    /// The leaf cluster that routes are told of.
    pub(crate) fn origin(&self) -> Option<Word<&[u8]>> {
        let Some(Zone::Cluster(name)) = self.zone() else { return None };
        Word::new(name).ok()
    }

    /// Whether a message from `direction` is sent towards these subscribers.
    #[inline]
    pub(crate) fn is_reached_from(&self, direction: Direction) -> bool {
        direction.connects(self.link.direction())
            || direction == Direction::Up && self.import().is_some()
    }
}

/// The prefixed reply subjects of recent requests from beyond a hub's gateways, by their inboxes.
/// The hub may not know an inbox yet, so a prompt reply goes up under the whole subject.
#[derive(Default)]
pub(crate) struct GatewayReplies {
    /// Lets messages skip the lock while there are none.
    is_any: AtomicBool,
    recent: Mutex<Option<Box<Recent>>>,
}

struct Recent {
    by_inbox: TwoGenerationMap<Subject, GatewayReply>,
    expires: Instant,
}

#[derive(Clone)]
pub(crate) struct GatewayReply {
    pub link: Arc<Link>,
    pub whole: Subject,
    expires: Instant,
}

impl GatewayReplies {
    pub(crate) fn remember(
        &self,
        [inbox, whole]: [Subject<&[u8]>; 2],
        link: &Arc<Link>,
        now: Instant,
    ) {
        let (expires, mut recent) = (now + GATEWAY_REPLY_TIME, self.recent.lock());
        let recent = recent.get_or_insert_with(|| {
            let cost = |inbox: &Subject| 2 * inbox.as_bytes().len() + GATEWAY_REPLY_OVERHEAD;
            Box::new(Recent { by_inbox: TwoGenerationMap::new(GATEWAY_REPLY_BYTES, cost), expires })
        });
        recent.expires = expires;
        recent.by_inbox.age(now, GATEWAY_REPLY_TIME);
        let reply = GatewayReply { link: link.clone(), whole: whole.to_storage(), expires };
        recent.by_inbox.insert(inbox.to_storage(), reply);
        self.is_any.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn find(&self, inbox: Subject<&[u8]>, now: Instant) -> Option<GatewayReply> {
        if !self.is_any.load(Relaxed) {
            return None;
        }
        let mut recent = self.recent.lock();
        if recent.take_if(|recent| recent.expires <= now).is_some() {
            self.is_any.store(false, Relaxed);
        }
        let reply = recent.as_mut()?.by_inbox.get_mut(&inbox.to_storage())?;
        (now < reply.expires).then(|| reply.clone())
    }
}
