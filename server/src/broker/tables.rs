//! The data behind the broker's lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use midge_proto::{Subject, Word};
use midge_sublist::{Index, Key, Sublist};
use parking_lot::Mutex;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::mpsc;

use super::replies::ReplyPaths;
use super::services::Service;
use super::{Client, Route};
use crate::auth::Permissions;
use crate::config::{GLOBAL_ACCOUNT, Mapping, Transform};

/// Stays valid for the life of the node, whatever reloads do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct AccountId(pub(super) u32);

impl AccountId {
    pub(crate) const GLOBAL: Self = Self(0);
}

/// Valid until [`Broker::remove_route`](super::Broker::remove_route). Each link has its own, so
/// that a late close cannot erase the interest of its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RouteId(pub(super) u32);

pub(super) type Sid = Word<SmallVec<[u8; 16]>>;

#[cfg(not(test))]
type TextHasher = std::hash::RandomState;

/// The order of a hash table shows in queue choices, which a simulation must be able to replay.
#[cfg(test)]
type TextHasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;

pub(super) struct Tables {
    pub accounts: Vec<Account>,
    account_ids: HashMap<Box<[u8]>, AccountId>,
    /// By client id, those clients that have subscribed.
    pub subscribers: hashbrown::HashMap<u64, Subscriber>,
    pub peers: Slab<Peer>,
    /// For the indexes inside `subscribers` and `peers`, whose keys are outsiders' text.
    pub hasher: TextHasher,
    pub route_permissions: Option<Arc<Permissions>>,
    pub has_configured_services: bool,
}

/// One subject space.
///
/// Local and remote interest are kept apart: a routed message looks at the first only, and the
/// size of a local set is the very count that peers are told.
pub(super) struct Account {
    pub name: Word,
    /// Peers may announce interest in accounts that this node does not have, or not yet.
    pub is_configured: bool,
    pub local: Sublist<Sink>,
    pub remote: Sublist<RemoteInterest>,
    /// How many entries have left those two.
    pub removed: usize,
    /// With each mapping's place in the config, which settles overlaps.
    pub mappings: Sublist<(usize, Mapping)>,
    pub streams: Vec<(AccountId, Arc<Transform>)>,
    /// By subscription, its stand-ins in the accounts that `streams` come from.
    pub stand_ins: HashMap<Key, Vec<(AccountId, Key)>>,
    pub services: Sublist<Service>,
    /// Whether `services` has any beside those under `$SYS`, which every account gets.
    pub has_own_services: bool,
    /// The ways back for requests that this account sent to others.
    pub reply_paths: Mutex<ReplyPaths>,
    /// The [`Sink::Replies`] of an account that serves others.
    pub reply_sink: Option<Key>,
}

pub(super) enum Sink {
    Client(Subscription),
    /// Stands in for a subscription of an account that imports these subjects.
    StandIn {
        account: AccountId,
        key: Key,
        transform: Arc<Transform>,
    },
    /// Leads responses back to the accounts that asked.
    Replies,
    InProcess(mpsc::Sender<Received>),
}

pub(super) struct Subscription {
    pub client: Arc<Client>,
    pub sid: Sid,
    pub delivered: AtomicU64,
    /// The message after which it ends, or 0.
    pub max: u64,
    /// Whether the client's [`Rights`](super::Rights) have a say in each delivery.
    pub is_guarded: bool,
}

impl Subscription {
    pub(super) fn is_spent(&self) -> bool {
        self.max != 0 && self.delivered.load(Relaxed) >= self.max
    }
}

/// A message for a subscriber inside this process.
#[derive(Debug, Clone)]
pub(crate) struct Received {
    pub subject: Subject,
    pub reply: Option<Subject>,
    pub headers: Option<Bytes>,
    pub payload: Bytes,
    /// Whether it was published on this node.
    pub is_local: bool,
}

pub(super) struct Subscriber {
    pub account: AccountId,
    /// By sid.
    pub keys: Index<Key>,
}

/// Subscribers behind a route.
pub(super) struct RemoteInterest {
    pub route: RouteId,
    /// How many queue members it stands for.
    pub weight: u32,
    /// The peer's name for it, in a dialect that has one.
    pub sid: Option<Word>,
}

pub(super) struct Peer {
    pub route: Arc<Route>,
    pub keys: Index<(AccountId, Key)>,
}

impl Tables {
    pub(super) fn new() -> Self {
        let mut tables = Self {
            accounts: Vec::new(),
            account_ids: HashMap::new(),
            subscribers: hashbrown::HashMap::new(),
            peers: Slab::new(),
            hasher: TextHasher::default(),
            route_permissions: None,
            has_configured_services: false,
        };
        let global = tables.intern(Word::parse(GLOBAL_ACCOUNT).expect("a valid name"));
        tables.account_mut(global).is_configured = true;
        tables
    }

    #[inline]
    pub(super) fn account(&self, id: AccountId) -> &Account {
        &self.accounts[id.0 as usize]
    }

    pub(super) fn account_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.accounts[id.0 as usize]
    }

    #[inline]
    pub(super) fn route(&self, id: RouteId) -> &Arc<Route> {
        &self.peers[id.0 as usize].route
    }

    #[inline]
    pub(super) fn find_account(&self, name: &[u8]) -> Option<AccountId> {
        if name == GLOBAL_ACCOUNT.as_bytes() && !self.accounts.is_empty() {
            return Some(AccountId::GLOBAL);
        }
        self.account_ids.get(name).copied()
    }

    /// The account of this name, which is created empty if need be.
    pub(super) fn intern(&mut self, name: Word<&[u8]>) -> AccountId {
        self.find_account(name.as_bytes()).unwrap_or_else(|| {
            let id = AccountId(self.accounts.len() as u32);
            self.account_ids.insert(name.as_bytes().into(), id);
            self.accounts.push(Account {
                name: name.to_storage(),
                is_configured: false,
                local: Sublist::new(),
                remote: Sublist::new(),
                removed: 0,
                mappings: Sublist::new(),
                streams: Vec::new(),
                stand_ins: HashMap::new(),
                services: Sublist::new(),
                has_own_services: false,
                reply_paths: Mutex::default(),
                reply_sink: None,
            });
            id
        })
    }
}

impl Account {
    pub(super) fn remove_local(&mut self, key: Key) {
        self.removed += usize::from(self.local.remove(key).is_some());
    }

    pub(super) fn remove_remote(&mut self, key: Key) {
        self.removed += usize::from(self.remote.remove(key).is_some());
    }

    pub(super) fn subscription(&self, key: Key) -> Option<&Subscription> {
        match self.local.get(key)? {
            Sink::Client(subscription) => Some(subscription),
            Sink::StandIn { .. } | Sink::Replies | Sink::InProcess(_) => None,
        }
    }

    pub(super) fn subscription_mut(&mut self, key: Key) -> Option<&mut Subscription> {
        match self.local.get_mut(key)? {
            Sink::Client(subscription) => Some(subscription),
            Sink::StandIn { .. } | Sink::Replies | Sink::InProcess(_) => None,
        }
    }
}
