//! Connection counts by account, which nodes share so that an account's limit spans the cluster.
//!
//! A peer's counts last only as long as the route to it. When a node dies, its clients must find
//! room on the others at once.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::System;
use crate::client::Registry;
use crate::cluster::{Cluster, ServerId};
use crate::snapshot::AccountStats;

/// Changes within this time of an announcement share the next, so a storm of clients causes few.
const MIN_GAP: Duration = Duration::from_millis(5);

/// The accounts whose counts are to be announced.
#[derive(Default)]
pub(super) struct Changes {
    accounts: Mutex<HashSet<Arc<str>>>,
    wake: Notify,
}

impl Changes {
    pub(super) fn note(&self, accounts: impl IntoIterator<Item = Arc<str>>) {
        self.accounts.lock().extend(accounts);
        self.wake.notify_one();
    }
}

pub(super) async fn announce_changes(system: Arc<System>) {
    loop {
        system.changes.wake.notified().await;
        let changed = mem::take(&mut *system.changes.accounts.lock());
        for account in changed {
            let event = || system.count_event(system.node.account_stats(&account));
            // nats-server has both spellings, and its nodes listen to the first.
            system.announce(&format!("$SYS.SERVER.ACCOUNT.{account}.CONNS"), event);
            system.announce(&format!("$SYS.ACCOUNT.{account}.SERVER.CONNS"), event);
        }
        tokio::time::sleep(MIN_GAP).await;
    }
}

impl System {
    pub(super) fn count_event(&self, stats: AccountStats) -> impl Serialize {
        self.advisory("account_connections", stats)
    }
}

/// What matters of a peer's announcement.
#[derive(Deserialize)]
struct Count {
    server: Sender,
    acc: String,
    #[serde(default)]
    conns: u32,
}

#[derive(Deserialize)]
struct Sender {
    id: ServerId,
}

/// By account, each peer's connections.
#[derive(Default)]
struct Ledger(HashMap<String, HashMap<ServerId, u32>>);

impl Ledger {
    fn record(&mut self, Count { server, acc, conns }: Count, registry: &Registry) {
        let counts = self.0.entry(acc.clone()).or_default();
        counts.insert(server.id, conns);
        registry.set_remote_connections(&acc, sum(counts));
    }

    fn keep_only(&mut self, peers: &[ServerId], registry: &Registry) {
        for (account, counts) in &mut self.0 {
            counts.retain(|peer, _| peers.contains(peer));
            registry.set_remote_connections(account, sum(counts));
        }
    }
}

fn sum(counts: &HashMap<ServerId, u32>) -> usize {
    counts.values().map(|&count| count as usize).sum()
}

pub(super) fn follow_peers(system: &System, cluster: &Cluster) {
    let mut announcements = system.listen(["$SYS.SERVER.ACCOUNT.*.CONNS".into()]);
    let (hub, mut peers, mut ledger) =
        (system.node.hub.clone(), cluster.peers(), Ledger::default());
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = peers.changed() => ledger.keep_only(&peers.borrow_and_update().clone(), &hub.registry),
                Some(announcement) = announcements.recv() => {
                    let count = serde_json::from_slice::<Count>(&announcement.payload).ok().filter(|count| {
                        hub.broker.account(&count.acc).is_some() && peers.borrow().contains(&count.server.id)
                    });
                    count.into_iter().for_each(|count| ledger.record(count, &hub.registry));
                }
                else => return,
            }
        }
    });
}
