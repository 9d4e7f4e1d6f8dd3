//! The data behind an account's lock.
//!
//! Local and remote interest are kept apart: a message from a link looks at the first only, and
//! the size of a local set is the very count that peers are told.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use hashbrown::HashMap;
use midge_proto::{Filter, Subject, Word};
use midge_sublist::{Key, Sublist};

use super::key_index::KeyIndex;
use super::leaves::Leaves;
use super::rules::Rules;
use super::subscription::{Sink, Subscription};
use super::watches::Watches;
use crate::auth::{Permissions, Publish};
use crate::broker::endpoint::Link;

#[cfg(not(test))]
type TextHasher = ahash::RandomState;

/// The order of a hash table shows in queue choices, which a simulation must be able to replay.
#[cfg(test)]
type TextHasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;

pub(crate) struct Tables {
    pub local: Sublist<Sink>,
    pub remote: Sublist<RemoteInterest>,
    pub leaves: Leaves,
    /// How many entries have left those three.
    pub removed: usize,
    pub rules: Rules,
    /// What may cross links: the publish side rules what enters, the subscribe side what leaves.
    pub link_permissions: Option<Arc<Permissions>>,
    /// By subscriber id, the keys in `local`, found by sid.
    pub by_subscriber: HashMap<u64, KeyIndex>,
    /// By link id, the keys in `remote`, found by what the peer calls them.
    pub by_link: HashMap<u64, KeyIndex>,
    /// The keys of the shadows in `local`, by the addresses of their import and subscription.
    pub shadows: HashMap<usize, HashMap<usize, Key>>,
    pub has_response_sink: bool,
    pub watches: Watches,
    /// For the indexes, whose keys are outsiders' text.
    hasher: TextHasher,
}

/// Subscribers behind a link.
pub(crate) struct RemoteInterest {
    pub link: Arc<Link>,
    /// How many queue members it stands for.
    pub weight: u32,
    /// The peer's name for the subscription, in a dialect that has sids.
    pub sid: Option<Word>,
}

impl Tables {
    pub(super) fn new(link_permissions: Option<Arc<Permissions>>) -> Self {
        let (local, remote, rules, by_subscriber, by_link, shadows, watches, hasher) =
            Default::default();
        Self {
            local,
            remote,
            leaves: Leaves::default(),
            removed: 0,
            rules,
            link_permissions,
            by_subscriber,
            by_link,
            shadows,
            has_response_sink: false,
            watches,
            hasher,
        }
    }

    pub(crate) fn hash(&self, name: impl Hash) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    /// Skips the length prefix that `Hash` would write, which costs a round of the hash.
    pub(crate) fn hash_sid(&self, sid: Word<&[u8]>) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(sid.as_bytes());
        hasher.finish() as u32
    }

    pub(crate) fn subscription(&self, key: Key) -> Option<&Subscription> {
        self.local.get(key)?.subscription()
    }

    /// `hash` is that of `sid`.
    pub(crate) fn find_subscription(&self, id: u64, sid: Word<&[u8]>, hash: u32) -> Option<Key> {
        let has_sid = |key| self.subscription(key).is_some_and(|it| it.sid == sid);
        self.by_subscriber.get(&id)?.find(hash, has_sid)
    }

    /// Whether local interest in `filter` is announced.
    #[inline]
    pub(crate) fn may_announce(&self, filter: Filter<&[u8]>) -> bool {
        self.link_permissions.as_ref().is_none_or(|it| it.may_import(filter))
    }

    /// Whether a peer's message may enter. A wildcard that is announced must not widen an import.
    #[inline]
    pub(crate) fn may_enter(&self, subject: Subject<&[u8]>) -> bool {
        self.link_permissions.as_ref().is_none_or(|it| it.may_publish(subject) == Publish::Allowed)
    }

    /// Whether a message may leave this node. Asking for each message means that a wildcard
    /// cannot widen an export, and that a reload needs nothing from the peers.
    #[inline]
    pub(crate) fn may_leave(&self, subject: Subject<&[u8]>) -> bool {
        self.link_permissions.as_ref().is_none_or(|it| it.may_receive(subject, None))
    }
}
