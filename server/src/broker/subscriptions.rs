//! Changes to this node's own subscriptions, each announced to every peer as it happens.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use midge_proto::{Filter, Subject, Word};
use midge_sublist::{Index, Key, Set};
use tokio::sync::mpsc;

use super::tables::{AccountId, Received, Sink, Subscriber, Subscription, Tables};
use super::tally::Tally;
use super::{Batch, Broker, Change, ChangeKind, Client, Rights};
use crate::transport::Staging;

/// What a SUB asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub subject: Subject<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    pub sid: Word<&'a [u8]>,
}

/// Why a subscription was not made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    TooMany,
    InvalidFilter,
}

/// The tables under the write lock, and the output for peers.
pub(super) struct Editor<'a> {
    pub tables: &'a mut Tables,
    pub staging: &'a mut Staging<Tally>,
}

impl Rights {
    fn guard(&self, filter: Filter<&[u8]>, queue: Option<Word<&[u8]>>) -> bool {
        self.grants.is_some() || self.permissions.needs_delivery_check(filter, queue)
    }
}

impl Batch<'_> {
    /// Adds a subscription, unless the client already has one with this sid.
    pub(crate) fn subscribe(
        &mut self,
        account: AccountId,
        client: &Arc<Client>,
        Wanted { subject, queue, sid }: Wanted<'_>,
        rights: Option<&Rights>,
        limit: Option<usize>,
    ) -> Result<(), Refusal> {
        let mut editor = self.edit();
        let hash = editor.tables.hash_sid(sid);
        let mut existing = editor.tables.find_hashed(client.id, sid, hash);
        if existing.is_some() && editor.remove_if_spent(client.id, sid) {
            existing = None;
        }
        if limit.is_some_and(|limit| editor.tables.subscription_count(client.id) >= limit) {
            return Err(Refusal::TooMany);
        } else if existing.is_some() {
            return Ok(());
        }
        let filter = subject.into_filter().map_err(|_| Refusal::InvalidFilter)?;
        let subscription = Subscription {
            client: client.clone(),
            sid: sid.to_storage(),
            delivered: 0.into(),
            max: 0,
            is_guarded: rights.is_some_and(|rights| rights.guard(filter, queue)),
        };
        let key = editor.add(account, filter, queue, Sink::Client(subscription));
        let subscribers = editor.tables.subscribers.entry(client.id);
        let keys =
            &mut subscribers.or_insert_with(|| Subscriber { account, keys: Index::default() }).keys;
        keys.insert(hash, key);
        if !editor.tables.account(account).streams.is_empty() {
            editor.add_stand_ins(account, key);
        }
        Ok(())
    }

    /// Ends a subscription now, or after `max` messages counted from its start.
    pub(crate) fn unsubscribe(&mut self, client: u64, sid: Word<&[u8]>, max: Option<u64>) {
        let mut editor = self.edit();
        let hash = editor.tables.hash_sid(sid);
        let Some((account, key)) = editor.tables.find_hashed(client, sid, hash) else { return };
        if let Some(max) = max
            && let Some(subscription) = editor.tables.account_mut(account).subscription_mut(key)
            && !subscription.is_spent()
            && *subscription.delivered.get_mut() < max
        {
            subscription.max = max;
        } else {
            editor.remove_subscription(client, hash, key);
        }
    }

    /// Gives a client new rights, and ends the subscriptions that those forbid. `revoked` is told
    /// of each.
    pub(crate) fn set_rights(
        &mut self,
        client: &Client,
        rights: Option<Arc<Rights>>,
        mut revoked: impl FnMut(Filter<&[u8]>, Option<Word<&[u8]>>, Word<&[u8]>),
    ) {
        let mut editor = self.edit();
        client.rights.store(rights.clone());
        let Some(Subscriber { account, keys }) = editor.tables.subscribers.get(&client.id) else {
            return;
        };
        let (id, keys) = (*account, keys.iter().collect::<Vec<_>>());
        for (hash, key) in keys {
            let account = editor.tables.account_mut(id);
            let Some(Set { filter, queue, .. }) = account.local.set_of(key) else { continue };
            let is_guarded = rights.as_ref().is_some_and(|rights| rights.guard(filter, queue));
            if rights
                .as_ref()
                .is_some_and(|it| !it.permissions.may_subscribe(filter.as_subject(), queue))
            {
                account.subscription(key).inspect(|it| revoked(filter, queue, it.sid.borrowed()));
                editor.remove_subscription(client.id, hash, key);
            } else if let Some(subscription) = account.subscription_mut(key) {
                subscription.is_guarded = is_guarded;
            }
        }
    }
}

impl Broker {
    /// Ends all of a client's subscriptions, a batch at a time, and returns how many there were.
    pub(crate) async fn unsubscribe_all(&self, client: u64) -> usize {
        let Some(Subscriber { account, keys }) =
            self.run(|batch| batch.edit().tables.subscribers.remove(&client))
        else {
            return 0;
        };
        let (count, mut keys) = (keys.len(), keys.into_values());
        let step = |batch: &mut Batch<'_>| {
            while !batch.is_full()
                && let Some(key) = keys.next()
            {
                batch.edit().remove(account, key);
            }
            keys.len() == 0
        };
        self.run_in_steps(step).await;
        count
    }

    /// Subscribes a task of this process, for the life of the node. What does not fit into
    /// `channel` is dropped.
    pub(crate) fn subscribe_in_process(
        &self,
        account: AccountId,
        filter: Filter<&[u8]>,
        channel: mpsc::Sender<Received>,
    ) {
        self.run(|batch| batch.edit().add(account, filter, None, Sink::InProcess(channel)));
    }
}

impl Editor<'_> {
    pub(super) fn add(
        &mut self,
        account: AccountId,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        sink: Sink,
    ) -> Key {
        let key = self.tables.account_mut(account).local.insert(filter, queue, sink);
        self.announce(ChangeKind::Added, account, key);
        key
    }

    pub(super) fn remove(&mut self, account: AccountId, key: Key) {
        self.announce(ChangeKind::Removed, account, key);
        self.tables.account_mut(account).remove_local(key);
        if !self.tables.account(account).stand_ins.is_empty() {
            self.remove_stand_ins(account, key);
        }
    }

    /// Returns whether there was such a subscription and it had reached its limit.
    pub(super) fn remove_if_spent(&mut self, client: u64, sid: Word<&[u8]>) -> bool {
        let hash = self.tables.hash_sid(sid);
        let spent = self.tables.find_hashed(client, sid, hash).filter(|&(account, key)| {
            self.tables.account(account).subscription(key).is_some_and(Subscription::is_spent)
        });
        spent.inspect(|&(_, key)| self.remove_subscription(client, hash, key)).is_some()
    }

    fn remove_subscription(&mut self, client: u64, hash: u32, key: Key) {
        let Some(Subscriber { account, keys }) = self.tables.subscribers.get_mut(&client) else {
            return;
        };
        keys.remove(hash, key);
        let account = *account;
        self.remove(account, key);
    }

    #[inline]
    fn announce(&mut self, kind: ChangeKind, account: AccountId, key: Key) {
        if self.tables.peers.is_empty() {
            return;
        }
        let local = &self.tables.account(account).local;
        let change = local.set_of(key).zip(local.get(key));
        if let Some(change) =
            change.and_then(|(set, sink)| self.tables.change(kind, account, set, sink))
        {
            for (_, peer) in &self.tables.peers {
                peer.route.dialect.announce(&change, &mut self.staging.to(&peer.route.outbox).0);
            }
        }
    }
}

impl Tables {
    /// What peers are told of `sink`, unless route permissions keep it from them. A sink that is
    /// being removed must still be in `set`.
    pub(super) fn change<'a>(
        &'a self,
        kind: ChangeKind,
        account: AccountId,
        set: Set<'a, Sink>,
        sink: &'a Sink,
    ) -> Option<Change<'a>> {
        self.may_import(set.filter).then(|| Change {
            kind,
            account: self.account(account).name.borrowed(),
            filter: set.filter,
            queue: set.queue,
            members: set.members.len() - usize::from(kind == ChangeKind::Removed),
            subscriber: match sink {
                Sink::Client(subscription) => {
                    Some((subscription.client.id, subscription.sid.borrowed()))
                }
                Sink::StandIn { .. } | Sink::Replies | Sink::InProcess(_) => None,
            },
        })
    }

    pub(super) fn subscription_count(&self, client: u64) -> usize {
        self.subscribers.get(&client).map_or(0, |subscriber| subscriber.keys.len())
    }

    pub(super) fn find_subscription(
        &self,
        client: u64,
        sid: Word<&[u8]>,
    ) -> Option<(AccountId, Key)> {
        self.find_hashed(client, sid, self.hash_sid(sid))
    }

    fn hash_sid(&self, sid: Word<&[u8]>) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(sid.as_bytes());
        hasher.finish() as u32
    }

    fn find_hashed(&self, client: u64, sid: Word<&[u8]>, hash: u32) -> Option<(AccountId, Key)> {
        let Subscriber { account, keys } = self.subscribers.get(&client)?;
        let has_sid =
            |key| self.account(*account).subscription(key).is_some_and(|it| it.sid == sid);
        keys.find(hash, has_sid).map(|key| (*account, key))
    }
}
