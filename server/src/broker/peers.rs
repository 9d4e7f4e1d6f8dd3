//! Routes, and the interest that each has brought.

use std::hash::BuildHasher;
use std::mem;
use std::sync::Arc;

use midge_proto::{Filter, Subject, Word};
use midge_sublist::{Index, Key};

use super::subscriptions::Editor;
use super::tables::{AccountId, Peer, RemoteInterest, RouteId, Tables};
use super::{Batch, Broker, Change, ChangeKind, Route};
use crate::auth::{Permissions, Publish};

/// A listed subscription uses up as much of a batch as this many bytes of output.
const LISTING_COST: usize = 32;

/// How far the snapshot for a new route has got.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SnapshotCursor {
    account: usize,
    set: usize,
}

/// What identifies a piece of a peer's interest: its sid if the dialect has them, else what it is.
#[derive(Clone, Copy, Hash)]
enum Name<'a> {
    Sid(Word<&'a [u8]>),
    Set(AccountId, Filter<&'a [u8]>, Option<Word<&'a [u8]>>),
}

impl Broker {
    /// From now on the route is told of every change of local interest. What was there before
    /// follows through [`Batch::send_snapshot`]; the two may overlap, which does no harm.
    pub(crate) fn add_route(&self, route: Arc<Route>) -> RouteId {
        RouteId(self.tables.write().peers.insert(Peer { route, keys: Index::default() }) as u32)
    }

    /// Forgets a route and its interest, a batch at a time. Its outbox must be closed already,
    /// which is what keeps messages from it meanwhile.
    pub(crate) async fn remove_route(&self, id: RouteId) {
        let mut keys = self.run(|batch| {
            let peer = &mut batch.edit().tables.peers[id.0 as usize];
            peer.route.barrier.lift();
            mem::take(&mut peer.keys).into_values()
        });
        let step = |batch: &mut Batch<'_>| {
            while !batch.is_full() {
                let tables = batch.edit().tables;
                let Some((account, key)) = keys.next() else {
                    tables.peers.remove(id.0 as usize);
                    return true;
                };
                tables.remove_remote(account, key);
            }
            false
        };
        self.run_in_steps(step).await;
    }

    /// Sets what may cross routes: `import` as the publish side, `export` as the subscribe side.
    /// Peers are told of the interest that this newly allows or forbids.
    pub(crate) fn set_route_permissions(&self, permissions: Option<Arc<Permissions>>) {
        self.run(|batch| {
            let mut editor = batch.edit();
            editor.announce_forbidden_by(permissions.as_deref(), ChangeKind::Removed);
            let old = mem::replace(&mut editor.tables.route_permissions, permissions);
            editor.announce_forbidden_by(old.as_deref(), ChangeKind::Added);
        });
    }
}

impl Editor<'_> {
    /// Adds or removes, member by member, the interest that the permissions in force allow and
    /// `other` does not.
    fn announce_forbidden_by(&mut self, other: Option<&Permissions>, kind: ChangeKind) {
        let Some(other) = other else { return };
        for (id, account) in (0..).map(AccountId).zip(&self.tables.accounts) {
            for set in account.local.sets().filter(|set| !other.may_import(set.filter)) {
                for (index, sink) in set.members.iter().enumerate() {
                    let Some(change) = self.tables.change(kind, id, set, sink) else { break };
                    let members = if kind == ChangeKind::Removed {
                        change.members - index
                    } else {
                        index + 1
                    };
                    for (_, Peer { route, .. }) in &self.tables.peers {
                        route.dialect.announce(
                            &Change { members, ..change },
                            &mut self.staging.to(&route.outbox).0,
                        );
                    }
                }
            }
        }
    }
}

impl Batch<'_> {
    /// Tells a route of as much existing interest as fits this batch. Returns whether that was
    /// the last of it.
    pub(crate) fn send_snapshot(&mut self, id: RouteId, cursor: &mut SnapshotCursor) -> bool {
        let (courier, _) = self.courier();
        let (tables, staging) = (courier.tables, &mut courier.work.staging);
        let route = tables.route(id);
        while let Some(account) = tables.accounts.get(cursor.account) {
            for (next, set) in account.local.sets_from(cursor.set) {
                for (index, sink) in set.members.iter().enumerate() {
                    let kind = ChangeKind::Listed { is_first: index == 0 };
                    if let Some(change) =
                        tables.change(kind, AccountId(cursor.account as u32), set, sink)
                    {
                        route.dialect.announce(&change, &mut staging.to(&route.outbox).0);
                    }
                    staging.spend(LISTING_COST);
                }
                cursor.set = next;
                if staging.is_full() {
                    return false;
                }
            }
            *cursor = SnapshotCursor { account: cursor.account + 1, set: 0 };
        }
        true
    }

    /// Records that a peer has `weight` subscribers of a filter and queue; 0 means none any more.
    pub(crate) fn set_interest(
        &mut self,
        route: RouteId,
        account: Word<&[u8]>,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        weight: u32,
    ) {
        let tables = self.edit().tables;
        let account = match weight {
            0 => tables.find_account(account.as_bytes()),
            _ => Some(tables.intern_for_peer(account)),
        };
        let Some(account) = account else { return };
        let name = Name::Set(account, filter, queue);
        let hash = tables.hasher.hash_one(name) as u32;
        match tables.find_interest(route, name, hash) {
            Some((_, key)) if weight == 0 => tables.remove_interest(route, hash, account, key),
            Some((_, key)) => {
                if let Some(interest) = tables.account_mut(account).remote.get_mut(key) {
                    interest.weight = weight;
                }
            }
            None if weight == 0 => {}
            None => tables.add_interest(
                hash,
                account,
                filter,
                queue,
                RemoteInterest { route, weight, sid: None },
            ),
        }
    }

    /// Records one subscription of a peer's client in the global account, unless the sid is taken.
    pub(crate) fn add_peer_subscription(
        &mut self,
        route: RouteId,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        sid: Word<&[u8]>,
    ) {
        let tables = self.edit().tables;
        let hash = tables.hasher.hash_one(Name::Sid(sid)) as u32;
        if tables.find_interest(route, Name::Sid(sid), hash).is_none() {
            let interest = RemoteInterest { route, weight: 1, sid: Some(sid.to_storage()) };
            tables.add_interest(hash, AccountId::GLOBAL, filter, queue, interest);
        }
    }

    pub(crate) fn remove_peer_subscription(&mut self, route: RouteId, sid: Word<&[u8]>) {
        let tables = self.edit().tables;
        let hash = tables.hasher.hash_one(Name::Sid(sid)) as u32;
        if let Some((account, key)) = tables.find_interest(route, Name::Sid(sid), hash) {
            tables.remove_interest(route, hash, account, key);
        }
    }
}

impl Tables {
    /// Whether local interest in `filter` is announced.
    #[inline]
    pub(super) fn may_import(&self, filter: Filter<&[u8]>) -> bool {
        self.route_permissions.as_ref().is_none_or(|it| it.may_import(filter))
    }

    /// Whether a peer's message may enter. A wildcard that is announced must not widen an import.
    #[inline]
    pub(super) fn may_enter(&self, subject: Subject<&[u8]>) -> bool {
        self.route_permissions.as_ref().is_none_or(|it| it.may_publish(subject) == Publish::Allowed)
    }

    /// Whether a message may leave this node. Asking per message, not per interest, means that a
    /// wildcard cannot widen an export, and that a reload needs nothing from the peers.
    #[inline]
    pub(super) fn may_export(&self, subject: Subject<&[u8]>) -> bool {
        self.route_permissions.as_ref().is_none_or(|it| it.may_receive(subject, None))
    }

    fn find_interest(&self, route: RouteId, name: Name<'_>, hash: u32) -> Option<(AccountId, Key)> {
        let has_name = |(id, key): (AccountId, Key)| {
            let remote = &self.account(id).remote;
            match name {
                Name::Sid(sid) => {
                    remote.get(key).and_then(|it| it.sid.as_ref()).is_some_and(|it| *it == sid)
                }
                Name::Set(account, filter, queue) => {
                    account == id
                        && remote
                            .set_of(key)
                            .is_some_and(|set| set.filter == filter && set.queue == queue)
                }
            }
        };
        self.peers[route.0 as usize].keys.find(hash, has_name)
    }

    fn add_interest(
        &mut self,
        hash: u32,
        account: AccountId,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        interest: RemoteInterest,
    ) {
        let route = interest.route;
        let key = self.account_mut(account).remote.insert(filter, queue, interest);
        self.peers[route.0 as usize].keys.insert(hash, (account, key));
    }

    fn remove_interest(&mut self, route: RouteId, hash: u32, account: AccountId, key: Key) {
        self.remove_remote(account, key);
        self.peers[route.0 as usize].keys.remove(hash, (account, key));
    }
}
