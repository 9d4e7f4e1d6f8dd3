//! Read-only views of the tables, for monitoring.
//!
//! A writer that waits for the lock holds up every publisher, so long listings are read in steps.
//! One that is taken while its owner subscribes or unsubscribes may miss or repeat entries.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Filter, Subject, Word};
use midge_sublist::Set;

use super::tables::{Account, Sink, Subscriber, Subscription, Tables};
use super::{AccountId, Broker, RouteId};

/// Entries read under one hold of the lock.
const STEP: usize = 512;

/// One client's subscription.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SubscriptionView<'a> {
    pub account: Word<&'a [u8]>,
    pub client: u64,
    pub sid: Word<&'a [u8]>,
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    pub delivered: u64,
    pub max: Option<u64>,
}

impl Account {
    fn len(&self) -> usize {
        self.local.len() + self.remote.len()
    }

    fn view<'a>(&'a self, set: Set<'a, Sink>, of: &'a Subscription) -> SubscriptionView<'a> {
        SubscriptionView {
            account: self.name.borrowed(),
            client: of.client.id,
            sid: of.sid.borrowed(),
            filter: set.filter,
            queue: set.queue,
            delivered: of.delivered.load(Relaxed),
            max: Some(of.max).filter(|&max| max != 0),
        }
    }
}

impl Tables {
    fn sum(&self, account: Option<AccountId>, count: impl Fn(&Account) -> usize) -> usize {
        match account {
            Some(id) => count(self.account(id)),
            None => self.accounts.iter().map(count).sum(),
        }
    }
}

impl Broker {
    /// Entries in one account or all: clients' subscriptions, the node's own, and peers' interest.
    pub(crate) fn subscription_total(&self, account: Option<AccountId>) -> usize {
        self.tables.read().sum(account, Account::len)
    }

    /// How many such entries have come and gone.
    pub(crate) fn subscriptions_removed(&self, account: Option<AccountId>) -> usize {
        let tables = self.tables.read();
        let from_vacant = if account.is_none() { tables.removed_from_vacant } else { 0 };
        from_vacant + tables.sum(account, |account| account.removed)
    }

    /// The number of subscriptions of each of `clients`, in the same order.
    pub(crate) fn subscription_counts(&self, clients: &[u64]) -> Vec<usize> {
        let mut counts = Vec::with_capacity(clients.len());
        for step in clients.chunks(STEP) {
            let tables = self.tables.read();
            counts.extend(step.iter().map(|&client| tables.subscription_count(client)));
        }
        counts
    }

    /// Shows `visit` each subscription of `client`, until it fails. It runs under the lock.
    pub(crate) fn visit_subscriptions<E>(
        &self,
        client: u64,
        mut visit: impl FnMut(SubscriptionView<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_in_steps(|tables, places| {
            let Some(Subscriber { account, keys }) = tables.subscribers.get(&client) else {
                return Ok(0);
            };
            let account = tables.account(*account);
            let view =
                |key| Some(account.view(account.local.set_of(key)?, account.subscription(key)?));
            keys.values_at(places).filter_map(view).try_for_each(&mut visit)?;
            Ok(keys.places())
        })
    }

    /// Shows `visit` the subscriptions of local clients that a message on `subject` could reach.
    /// This holds the lock for as long as delivering that message would.
    pub(crate) fn visit_matching(
        &self,
        account: AccountId,
        subject: Subject<&[u8]>,
        mut visit: impl FnMut(SubscriptionView<'_>),
    ) {
        let tables = self.tables.read();
        let (account, mut matches) = (tables.account(account), Default::default());
        account.local.matches(subject, &mut matches);
        for set in matches.sets().map(|id| account.local.set(id)) {
            for sink in set.members {
                if let Sink::Client(subscription) = sink {
                    visit(account.view(set, subscription));
                }
            }
        }
    }

    /// Whether a client here or on a peer, or a peer itself, listens to `subject`.
    pub(crate) fn has_outside_interest(&self, account: AccountId, subject: Subject<&[u8]>) -> bool {
        let tables = self.tables.read();
        let Account { local, remote, .. } = tables.account(account);
        remote.has_interest(subject)
            || local.matching(subject).any(|sink| !matches!(sink, Sink::InProcess(_)))
    }

    /// How much interest a route has brought.
    pub(crate) fn interest_count(&self, route: RouteId) -> usize {
        self.tables.read().peers.get(route.0 as usize).map_or(0, |peer| peer.keys.len())
    }

    /// That interest: account, filter, queue and weight.
    pub(crate) fn interest_of(&self, route: RouteId) -> Vec<(Word, Filter, Option<Word>, u32)> {
        let mut interest = Vec::new();
        let Ok(()) = self.read_in_steps(|tables, places| {
            let Some(peer) = tables.peers.get(route.0 as usize) else { return Ok(0) };
            interest.extend(peer.keys.values_at(places).filter_map(|(account, key)| {
                let Account { name, remote, .. } = tables.account(account);
                let (set, weight) = (remote.set_of(key)?, remote.get(key)?.weight);
                let queue = set.queue.as_ref().map(Word::to_storage);
                Some((name.clone(), set.filter.to_storage(), queue, weight))
            }));
            Ok::<_, std::convert::Infallible>(peer.keys.places())
        });
        interest
    }

    /// Gives `step` one range of an index's places after another. It returns their number.
    fn read_in_steps<E>(
        &self,
        mut step: impl FnMut(&Tables, Range<usize>) -> Result<usize, E>,
    ) -> Result<(), E> {
        let mut start = 0;
        while step(&self.tables.read(), start..start + STEP)? > start + STEP {
            start += STEP;
        }
        Ok(())
    }
}
