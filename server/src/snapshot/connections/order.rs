//! The orders in which `/connz` lists clients.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::options::State;
use super::row::subscription_count;
use crate::broker::Client;
use crate::snapshot::BadOption;
use crate::snapshot::page::Page;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Id,
    Uptime,
    Subscriptions,
    Pending,
    MessagesTo,
    MessagesFrom,
    BytesTo,
    BytesFrom,
    LastActivity,
    Idle,
    RoundTrip,
    Stop,
    Reason,
}

const NAMES: [(&str, Order); 14] = [
    ("cid", Order::Id),
    ("start", Order::Id),
    ("uptime", Order::Uptime),
    ("subs", Order::Subscriptions),
    ("pending", Order::Pending),
    ("msgs_to", Order::MessagesTo),
    ("msgs_from", Order::MessagesFrom),
    ("bytes_to", Order::BytesTo),
    ("bytes_from", Order::BytesFrom),
    ("last", Order::LastActivity),
    ("idle", Order::Idle),
    ("rtt", Order::RoundTrip),
    ("stop", Order::Stop),
    ("reason", Order::Reason),
];

impl Order {
    pub(super) fn parse(name: &str, state: State) -> Result<Self, BadOption> {
        match NAMES.into_iter().find(|&(known, _)| known == name) {
            None if name.is_empty() => Ok(Self::Id),
            None => {
                let names = NAMES.map(|(name, _)| name).join(", ");
                Err(BadOption::new("sort", name, format!("expected one of {names}")))
            }
            Some((_, Self::Stop | Self::Reason)) if state != State::Closed => {
                Err(BadOption::new("sort", name, "only closed connections can be sorted by it"))
            }
            Some((_, order)) => Ok(order),
        }
    }

    /// `clients` must be in the order of their ids, which also settles ties.
    pub(super) fn page_of(self, clients: &[Arc<Client>], page: Page) -> Vec<Arc<Client>> {
        let (now, ranking) = (Timestamp::now(), Ranking { clients, page });
        let closed = |client: &Client| client.profile.lock().closed;
        let activity = |client: &Client| client.profile.lock().last_activity;
        match self {
            Self::Id => clients[page.range(clients.len())].to_vec(),
            Self::Uptime => ranking.least(|client| {
                let end = closed(client).map_or(now, |closed| closed.stop);
                end.duration_since(client.start)
            }),
            Self::Subscriptions => ranking.most(subscription_count),
            Self::Pending => ranking.most(|client| client.outbox.pending()),
            Self::MessagesTo => ranking.most(|client| client.outbox.sent.read().msgs),
            Self::MessagesFrom => ranking.most(|client| client.received.read().msgs),
            Self::BytesTo => ranking.most(|client| client.outbox.sent.read().bytes),
            Self::BytesFrom => ranking.most(|client| client.received.read().bytes),
            Self::LastActivity => ranking.most(activity),
            Self::Idle => ranking.least(activity),
            Self::RoundTrip => ranking.most(|client| client.profile.lock().rtt),
            Self::Stop => ranking.most(|client| closed(client).map(|closed| closed.stop)),
            Self::Reason => {
                let mut texts = HashMap::<_, Arc<str>>::new();
                let mut text = |reason| {
                    texts.entry(reason).or_insert_with(|| format!("{reason}").into()).clone()
                };
                ranking.least(|client| closed(client).map(|closed| text(closed.reason)))
            }
        }
    }
}

/// Reads each client's key once: live counters would change in the middle of a sort.
struct Ranking<'a> {
    clients: &'a [Arc<Client>],
    page: Page,
}

impl Ranking<'_> {
    fn least<K: Ord>(&self, mut key: impl FnMut(&Client) -> K) -> Vec<Arc<Client>> {
        self.by(self.clients.iter().map(|client| key(client)))
    }

    fn most<K: Ord>(&self, key: impl Fn(&Client) -> K) -> Vec<Arc<Client>> {
        self.least(|client| Reverse(key(client)))
    }

    fn by<K: Ord>(&self, keys: impl Iterator<Item = K>) -> Vec<Arc<Client>> {
        let mut ranked: Vec<(K, usize)> = keys.zip(0..).collect();
        self.page.select(&mut ranked);
        ranked.into_iter().map(|(_, position)| self.clients[position].clone()).collect()
    }
}
