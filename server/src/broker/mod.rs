//! Who is subscribed to what, and the delivery of messages to them.
//!
//! A session opens a [`Batch`] for each read, runs that read's operations on it, and flushes what
//! it returns. The broker owns no socket and no task, and never waits while it holds its lock.
//!
//! A message goes to three kinds of sink: a [`Client`], a [`Route`], or a channel in this process.

mod accounts;
mod barrier;
mod batch;
mod client;
mod delivery;
mod inspect;
mod lookahead;
mod lookup;
mod peers;
mod queue;
mod repeats;
mod replies;
mod route;
mod services;
mod sinks;
mod subscriptions;
mod tables;
mod tally;

use std::sync::Arc;

use bytes::Bytes;
use midge_proto::Message;
use parking_lot::RwLock;
use rand::distr::{Alphanumeric, SampleString};

pub(crate) use barrier::Barrier;
pub(crate) use batch::Batch;
#[cfg(test)]
pub(crate) use batch::seed_queue_choice;
pub(crate) use client::{Client, Closed, Profile, Rights};
pub(crate) use delivery::{Arrival, Publisher};
pub(crate) use inspect::SubscriptionView;
pub(crate) use peers::SnapshotCursor;
pub(crate) use route::{Change, ChangeKind, Crossing, Dialect, Pick, Relay, Route};
pub(crate) use services::REQUEST_INFO;
pub(crate) use subscriptions::{Refusal, Wanted};
use tables::Tables;
pub(crate) use tables::{AccountId, Received, RouteId};

use crate::transport::Budget;

/// The queue name that servers keep for themselves. No client may join it.
pub(crate) const RESERVED_QUEUE: &[u8] = b"_sys_";

/// How the reply subject of an imported request starts. No client may send such a one.
pub(crate) const IMPORTED_REPLY: &str = "_R_.";

pub(crate) struct Broker {
    tables: RwLock<Tables>,
    budget: Arc<Budget>,
    server_name: String,
    /// `_R_.<random>`: replies to this node's imported requests come back under it.
    reply_prefix: String,
}

impl Broker {
    /// A broker with only the global account. [`Broker::configure`] adds the others.
    pub(crate) fn new(server_name: String, budget: Arc<Budget>) -> Self {
        let reply_prefix =
            format!("{IMPORTED_REPLY}{}", Alphanumeric.sample_string(&mut rand::rng(), 8));
        Self { tables: RwLock::new(Tables::new()), budget, server_name, reply_prefix }
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Runs `work` as a batch of its own, and writes what that produced.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        let mut batch = self.batch(Bytes::new(), None);
        let result = work(&mut batch);
        batch.finish().flush();
        result
    }

    /// Repeats `step` until it returns `true`, each time in a new batch, so that other
    /// connections get their turns in between.
    pub(crate) async fn run_in_steps(&self, mut step: impl FnMut(&mut Batch<'_>) -> bool) {
        while !self.run(&mut step) {
            tokio::task::yield_now().await;
        }
    }

    /// Publishes for the node itself. Returns whether anybody was interested.
    pub(crate) fn publish(&self, account: AccountId, message: Message<'_>) -> bool {
        self.run(|batch| batch.publish(&Publisher::node(account), &message))
    }
}
