//! `/connz`: which clients a request is about. Only those on the requested page become rows.

mod options;
mod order;
mod row;

use std::sync::Arc;

use midge_proto::Filter;
use serde::Serialize;

pub(crate) use self::options::{ConnzOptions, State};
use self::order::Order;
use self::row::Rows;
use super::format::Clock;
use super::page::Page;
use super::{BadOption, Observer, Stamp};
use crate::broker::Client;

#[derive(Serialize)]
struct Connz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    num_connections: usize,
    total: usize,
    #[serde(flatten)]
    page: Page,
    connections: Rows<'a>,
}

impl Observer {
    pub(crate) fn connz(&self, options: ConnzOptions) -> Result<impl Serialize, BadOption> {
        let order = Order::parse(&options.sort, options.state)?;
        let (page, broker) = (Page::new(options.offset, options.limit), &self.context.broker);
        let chosen = self.choose_clients(&options)?;
        let (total, clients) = (chosen.len(), order.page_of(&chosen, page));
        let (num_connections, clock) = (clients.len(), Clock::read());
        let connections = Rows { clients, broker, clock, options };
        Ok(Connz { stamp: self.stamp(), num_connections, total, page, connections })
    }

    fn choose_clients(&self, options: &ConnzOptions) -> Result<Vec<Arc<Client>>, BadOption> {
        let ConnzOptions { cid, state, user, acc, .. } = options;
        let (registry, filter) = (&self.context.registry, subject_filter(options)?);
        let mut clients = match (state, cid) {
            (State::Closed, _) => Vec::new(),
            (_, 0) => registry.open(),
            (_, &cid) => registry.find(cid).into_iter().collect(),
        };
        if *state != State::Closed {
            let leaves = self.leaves.links().into_iter().map(|peer| peer.client.clone());
            let listed = clients.len();
            clients.extend(leaves.filter(|client| *cid == 0 || client.id == *cid));
            if clients.len() > listed {
                clients.sort_by_key(|client| client.id);
            }
        }
        if *state != State::Open {
            let closed = registry.closed().into_iter();
            clients.extend(closed.filter(|client| *cid == 0 || client.id == *cid));
            // A client that closed just now is in both lists.
            clients.sort_by_cached_key(|client| client.id);
            clients.dedup_by(|one, other| Arc::ptr_eq(one, other));
        }
        if !user.is_empty() || !acc.is_empty() {
            let fits =
                |wanted: &str, actual: Option<&str>| wanted.is_empty() || actual == Some(wanted);
            clients.retain(|client| {
                let profile = client.profile.lock();
                fits(user, profile.user.as_deref()) && fits(acc, profile.account.as_deref())
            });
        }
        if let Some(filter) = filter {
            clients.retain(|client| self.subscribes_within(client, &filter));
        }
        Ok(clients)
    }

    fn subscribes_within(&self, client: &Client, filter: &Filter) -> bool {
        let search = self.context.broker.inspect().visit_subscriptions(client, |subscription| {
            filter.intersection(subscription.filter).map_or(Ok(()), Err)
        });
        search.is_err()
    }
}

fn subject_filter(options: &ConnzOptions) -> Result<Option<Filter>, BadOption> {
    let refuse = |problem: &dyn ToString| {
        BadOption::new("filter_subject", &options.filter_subject, problem.to_string())
    };
    match options.filter_subject.as_str() {
        "" | ">" => Ok(None),
        _ if options.acc.is_empty() => Err(refuse(&"needs acc")),
        subject => subject.parse::<Filter>().map(Some).map_err(|error| refuse(&error)),
    }
}
