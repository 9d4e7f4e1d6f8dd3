//! The data behind the broker's lock.

use std::collections::HashMap;
use std::mem;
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

/// That of an account which was ever configured stays valid for the life of the node, whatever
/// reloads do. That of any other lasts as long as some peer's interest in it.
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
    /// Places in `accounts` whose names have been forgotten.
    vacant_accounts: Vec<AccountId>,
    /// The sum of their [`Account::removed`].
    pub removed_from_vacant: usize,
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
    /// Whether only peers have ever named it, so that nothing but their interest holds its id.
    is_foreign: bool,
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
            vacant_accounts: Vec::new(),
            removed_from_vacant: 0,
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

    /// The account of this name, which is created empty if need be, and kept for good.
    pub(super) fn intern(&mut self, name: Word<&[u8]>) -> AccountId {
        let id = self.intern_for_peer(name);
        self.account_mut(id).is_foreign = false;
        id
    }

    /// The same, but a new account goes again with the last remote interest in it.
    pub(super) fn intern_for_peer(&mut self, name: Word<&[u8]>) -> AccountId {
        self.find_account(name.as_bytes()).unwrap_or_else(|| {
            let id = self.vacant_accounts.pop().unwrap_or(AccountId(self.accounts.len() as u32));
            match self.accounts.get_mut(id.0 as usize) {
                Some(vacant) => *vacant = Account::foreign(name),
                None => self.accounts.push(Account::foreign(name)),
            }
            self.account_ids.insert(name.as_bytes().into(), id);
            id
        })
    }

    pub(super) fn remove_remote(&mut self, id: AccountId, key: Key) {
        let account = &mut self.accounts[id.0 as usize];
        if account.remote.remove(key).is_none() {
            return;
        }
        account.removed += 1;
        if account.is_foreign && account.remote.is_empty() {
            self.account_ids.remove(account.name.as_bytes());
            self.vacant_accounts.push(id);
            self.removed_from_vacant += mem::take(&mut account.removed);
        }
    }
}

impl Account {
    fn foreign(name: Word<&[u8]>) -> Self {
        Self {
            name: name.to_storage(),
            is_configured: false,
            is_foreign: true,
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
        }
    }

    pub(super) fn remove_local(&mut self, key: Key) {
        self.removed += usize::from(self.local.remove(key).is_some());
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

#[cfg(test)]
mod tests {
    use midge_proto::Filter;

    use super::*;

    fn announce(tables: &mut Tables, account: &str) -> (AccountId, Key) {
        let id = tables.intern_for_peer(Word::parse(account).unwrap());
        let interest = RemoteInterest { route: RouteId(0), weight: 1, sid: None };
        (id, tables.account_mut(id).remote.insert(Filter::parse("a").unwrap(), None, interest))
    }

    #[test]
    fn an_account_that_only_peers_named_goes_with_their_last_interest() {
        let mut tables = Tables::new();
        for name in (0..100).map(|number| format!("A{number}")) {
            let [(id, first), (_, second)] = [(); 2].map(|()| announce(&mut tables, &name));
            tables.remove_remote(id, first);
            assert_eq!(tables.find_account(name.as_bytes()), Some(id));
            tables.remove_remote(id, second);
            assert_eq!(tables.find_account(name.as_bytes()), None);
        }
        assert_eq!((tables.accounts.len(), tables.removed_from_vacant), (2, 200));
    }

    #[test]
    fn an_account_that_is_configured_later_stays() {
        let mut tables = Tables::new();
        let (id, key) = announce(&mut tables, "A");
        assert_eq!(tables.intern(Word::parse("A").unwrap()), id);
        tables.remove_remote(id, key);
        assert_eq!(tables.find_account(b"A"), Some(id));
        assert_ne!(announce(&mut tables, "B").0, id);
    }
}
