//! Connection counts by account, which nodes share so that an account's limit spans the cluster.
//!
//! A peer's counts last only as long as the route to it. When a node dies, its clients must find
//! room on the others at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::client::System;
use crate::cluster::{Cluster, ServerId};
use crate::snapshot::{AccountStats, Observer};

/// Changes within this time of an announcement share the next, so a storm of clients causes few.
const MIN_GAP: Duration = Duration::from_millis(5);

/// Large, because a peer announces all its accounts at once.
const BACKLOG: usize = 16 << 10;

pub(super) async fn announce_changes(system: Arc<System>) {
    loop {
        for account in system.changes.take().await {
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

/// The fields of a peer's announcement that are used here.
#[derive(Deserialize)]
struct Count {
    server: Sender,
    acc: String,
    #[serde(default)]
    conns: u32,
    #[serde(default)]
    leafnodes: u32,
}

#[derive(Deserialize)]
struct Sender {
    id: ServerId,
}

struct PeerCounts {
    node: Arc<Observer>,
    peers: watch::Receiver<Vec<ServerId>>,
    /// By account, each peer's clients and leaf links.
    counts: HashMap<String, HashMap<ServerId, [u32; 2]>>,
}

impl PeerCounts {
    /// Takes counts from present peers only. It keeps those of accounts that this node has not
    /// loaded, since their first login here must see them, and drops those that fall to 0.
    fn record(&mut self, announcement: &[u8]) {
        let Ok(Count { server, acc, conns, leafnodes }) = serde_json::from_slice(announcement)
        else {
            return;
        };
        let may_exist = self.node.context.logins.resolver.get().is_some()
            || self.node.context.broker.account(&acc).is_some();
        if may_exist && self.peers.borrow().contains(&server.id) {
            let counts = self.counts.entry(acc.clone()).or_default();
            counts.insert(server.id, [conns, leafnodes]);
            publish(&self.node, &acc, counts);
            if counts.values().all(|count| *count == [0; 2]) {
                self.counts.remove(&acc);
            }
        }
    }

    fn forget_lost_peers(&mut self) {
        let peers = self.peers.borrow_and_update().clone();
        for (account, counts) in &mut self.counts {
            counts.retain(|peer, _| peers.contains(peer));
            publish(&self.node, account, counts);
        }
    }
}

/// Makes the peers' sums count towards the account's limits.
fn publish(node: &Observer, account: &str, counts: &HashMap<ServerId, [u32; 2]>) {
    let sum = |kind: usize| counts.values().map(|count| count[kind] as usize).sum();
    node.context.registry.set_remote_connections(account, sum(0));
    node.leaves.set_remote_count(account, sum(1));
}

pub(super) fn follow_peers(system: &System, cluster: &Cluster) {
    let mut announcements = system.listen(["$SYS.SERVER.ACCOUNT.*.CONNS".into()], BACKLOG);
    let mut peer_counts =
        PeerCounts { node: system.node.clone(), peers: cluster.peers(), counts: HashMap::new() };
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = peer_counts.peers.changed() => peer_counts.forget_lost_peers(),
                Some(announcement) = announcements.recv() => peer_counts.record(&announcement.payload),
                else => return,
            }
        }
    });
}
