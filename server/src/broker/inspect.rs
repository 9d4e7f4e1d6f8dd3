//! Read-only views of the tables, for monitoring. Each holds the read lock only briefly.

use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Filter, Subject, Word};
use midge_sublist::Set;

use super::tables::{Account, Sink, Subscriber, Subscription};
use super::{AccountId, Broker, RouteId};

/// One client's subscription.
#[derive(Debug, Clone)]
pub(crate) struct SubscriptionView {
    pub client: u64,
    pub sid: Word,
    pub filter: Filter,
    pub queue: Option<Word>,
    pub delivered: u64,
    pub max: Option<u64>,
}

impl SubscriptionView {
    fn new(set: Set<'_, Sink>, subscription: &Subscription) -> Self {
        Self {
            client: subscription.client.id,
            sid: subscription.sid.to_storage(),
            filter: set.filter.to_storage(),
            queue: set.queue.as_ref().map(Word::to_storage),
            delivered: subscription.delivered.load(Relaxed),
            max: Some(subscription.max).filter(|&max| max != 0),
        }
    }
}

impl Account {
    fn len(&self) -> usize {
        self.local.len() + self.remote.len()
    }
}

impl Broker {
    /// Entries in one account or all: clients' subscriptions, the node's own, and peers' interest.
    pub(crate) fn subscription_total(&self, account: Option<AccountId>) -> usize {
        let tables = self.tables.read();
        account.map_or_else(
            || tables.accounts.iter().map(Account::len).sum(),
            |id| tables.account(id).len(),
        )
    }

    /// The number of subscriptions of each of `clients`, in the same order.
    pub(crate) fn subscription_counts(&self, clients: impl Iterator<Item = u64>) -> Vec<usize> {
        let tables = self.tables.read();
        clients.map(|client| tables.subscription_count(client)).collect()
    }

    pub(crate) fn subscriptions_of(&self, client: u64) -> Vec<SubscriptionView> {
        let tables = self.tables.read();
        let Some(Subscriber { account, keys }) = tables.subscribers.get(&client) else {
            return Vec::new();
        };
        let account = tables.account(*account);
        let view = |key| {
            Some(SubscriptionView::new(account.local.set_of(key)?, account.subscription(key)?))
        };
        keys.iter().filter_map(|&(_, key)| view(key)).collect()
    }

    /// The subscriptions of local clients that a message on `subject` could reach.
    pub(crate) fn subscriptions_matching(
        &self,
        account: AccountId,
        subject: Subject<&[u8]>,
    ) -> Vec<SubscriptionView> {
        let tables = self.tables.read();
        let (local, mut matches) = (&tables.account(account).local, Default::default());
        local.matches(subject, &mut matches);
        let views = matches.sets().map(|id| local.set(id)).flat_map(|set| {
            set.members.iter().filter_map(move |sink| match sink {
                Sink::Client(subscription) => Some(SubscriptionView::new(set, subscription)),
                Sink::StandIn { .. } | Sink::Replies | Sink::InProcess(_) => None,
            })
        });
        views.collect()
    }

    /// How much interest a route has brought.
    pub(crate) fn interest_count(&self, route: RouteId) -> usize {
        self.tables.read().peers.get(route.0 as usize).map_or(0, |peer| peer.keys.len())
    }

    /// That interest: account, filter, queue and weight.
    pub(crate) fn interest_of(&self, route: RouteId) -> Vec<(Word, Filter, Option<Word>, u32)> {
        let tables = self.tables.read();
        let keys = tables.peers.get(route.0 as usize).into_iter().flat_map(|peer| &peer.keys);
        let views = keys.filter_map(|&(_, account, key)| {
            let Account { name, remote, .. } = tables.account(account);
            let (set, weight) = (remote.set_of(key)?, remote.get(key)?.weight);
            Some((
                name.clone(),
                set.filter.to_storage(),
                set.queue.as_ref().map(Word::to_storage),
                weight,
            ))
        });
        views.collect()
    }
}
