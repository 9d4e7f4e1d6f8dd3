//! Read-only views of the accounts, for monitoring.
//!
//! A writer that waits for an account's lock holds up its publishers, so long listings are read
//! in steps. One that is taken while its owner subscribes or unsubscribes may miss or repeat entries.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Filter, Subject, Word};
use midge_sublist::{Key, Set};

use super::account::{Account, Directory, KeyIndex, Sink, Subscription, Tables};
use super::endpoint::{Client, Link};

/// Entries read under one hold of a lock.
const STEP: usize = 512;

/// The filter, queue and weight of a link's interest.
type Entry<'a> = (Filter<&'a [u8]>, Option<Word<&'a [u8]>>, u32);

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

impl<'a> SubscriptionView<'a> {
    fn new(account: &'a Account, set: Set<'a, Sink>, of: &'a Subscription) -> Self {
        Self {
            account: account.key.borrowed(),
            client: of.subscriber.id,
            sid: of.sid.borrowed(),
            filter: set.filter,
            queue: set.queue,
            delivered: of.delivered.load(Relaxed),
            max: Some(of.max.load(Relaxed)).filter(|&max| max != 0),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Inspector<'a>(pub(super) &'a Directory);

impl Inspector<'_> {
    /// The accounts in memory, configured or not.
    pub(crate) fn accounts(self) -> usize {
        self.0.len()
    }

    /// Clients' subscriptions, the node's own, and peers' interest, in all accounts.
    pub(crate) fn subscriptions(self) -> usize {
        self.0.subscriptions()
    }

    /// How many of those have come and gone.
    pub(crate) fn subscriptions_removed(self) -> usize {
        self.0.subscriptions_removed()
    }

    /// Shows `visit` each subscription of `client`, until it fails. It runs under a lock.
    pub(crate) fn visit_subscriptions<E>(
        self,
        client: &Client,
        mut visit: impl FnMut(SubscriptionView<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let name = client.profile.lock().account.clone();
        let Some(account) = name.and_then(|name| self.0.find(name.as_bytes())) else {
            return Ok(());
        };
        read_in_steps(
            &account,
            |tables| tables.by_subscriber.get(&client.id),
            |tables, key| {
                let found = tables.local.set_of(key).zip(tables.subscription(key));
                found.map_or(Ok(()), |(set, it)| visit(SubscriptionView::new(&account, set, it)))
            },
        )
    }

    /// Shows `visit` the subscriptions of local clients that a message on `subject` could reach.
    /// This holds the account's lock for as long as delivering that message would.
    pub(crate) fn visit_matching(
        self,
        account: &Account,
        subject: Subject<&[u8]>,
        mut visit: impl FnMut(SubscriptionView<'_>),
    ) {
        let (tables, mut matches) = (account.tables.read(), Default::default());
        tables.local.matches(subject, &mut matches);
        for set in matches.sets().map(|id| tables.local.set(id)) {
            let subscriptions = set.members.iter().filter_map(Sink::subscription);
            for subscription in subscriptions.filter(|it| it.subscriber.client().is_some()) {
                visit(SubscriptionView::new(account, set, subscription));
            }
        }
    }

    /// The interest that a link has brought: account, filter, queue and weight.
    pub(crate) fn interest_of(self, link: &Link) -> Vec<(Word, Filter, Option<Word>, u32)> {
        self.0.all().iter().flat_map(|account| self.interest_in(account, link)).collect()
    }

    /// The same within one account.
    pub(crate) fn interest_in(
        self,
        account: &Account,
        link: &Link,
    ) -> Vec<(Word, Filter, Option<Word>, u32)> {
        let mut interest = Vec::new();
        let mut add = |found: Option<Entry<'_>>| {
            interest.extend(found.map(|(filter, queue, weight)| {
                (
                    account.key.to_storage(),
                    filter.to_storage(),
                    queue.as_ref().map(Word::to_storage),
                    weight,
                )
            }));
            Ok::<_, Infallible>(())
        };
        let Ok(()) = read_in_steps(
            account,
            |tables| tables.by_link.get(&link.id),
            |Tables { remote, .. }, key| {
                add(remote
                    .set_of(key)
                    .zip(remote.get(key))
                    .map(|(set, it)| (set.filter, set.queue, it.weight)))
            },
        );
        let Ok(()) = read_in_steps(
            account,
            |tables| tables.leaves.by_link.get(&link.id),
            |Tables { leaves, .. }, key| {
                let own = leaves.interest.get(key).filter(|it| it.import().is_none());
                add(leaves
                    .interest
                    .set_of(key)
                    .zip(own)
                    .map(|(set, it)| (set.filter, set.queue, it.weight)))
            },
        );
        interest
    }
}

/// Shows `visit` every key of the index that `select` finds, giving up the lock between steps.
fn read_in_steps<E>(
    account: &Account,
    select: impl Fn(&Tables) -> Option<&KeyIndex>,
    mut visit: impl FnMut(&Tables, Key) -> Result<(), E>,
) -> Result<(), E> {
    for start in (0..).step_by(STEP) {
        let tables = account.tables.read();
        let Some(index) = select(&tables).filter(|index| start < index.buckets()) else { break };
        index.keys_at(start..start + STEP).try_for_each(|key| visit(&tables, key))?;
    }
    Ok(())
}
