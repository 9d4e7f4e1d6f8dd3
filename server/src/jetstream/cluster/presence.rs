//! What this node tells its peers of itself, and what it concludes from what they tell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use serde_json::json;

use crate::jetstream::account::{Accounts, NodeContext};
use crate::jetstream::group_view::ClusterInfo;
use crate::jetstream::json;
use crate::jetstream::membership::{self, ELECTION_PATIENCE, Membership};
use crate::jetstream::meta::Greeting;
use crate::jetstream::raft::{NodeId, RunId};

pub(super) struct Presence {
    node: Arc<Membership>,
    context: Arc<NodeContext>,
    accounts: Arc<Accounts>,
    pub greeting: Greeting,
    /// The meta leader.
    pub leader: Option<NodeId>,
    /// Whether there is no leader, and has not been for so long that calls are refused.
    pub is_electing: bool,
    leaderless_since: Option<Instant>,
    /// The live peers as of the last update, as they greeted and as that reads.
    heard: Vec<(NodeId, RunId, Bytes)>,
    peers: Vec<(NodeId, Greeting)>,
}

impl Presence {
    pub fn new(node: Arc<Membership>, context: Arc<NodeContext>, accounts: Arc<Accounts>) -> Self {
        let (greeting, leader, is_electing, leaderless_since, heard, peers) = Default::default();
        Self {
            node,
            context,
            accounts,
            greeting,
            leader,
            is_electing,
            leaderless_since,
            heard,
            peers,
        }
    }

    /// Says whether any node's greeting has changed. Usage is counted only if `is_tick`.
    pub fn update(&mut self, now: Instant, is_tick: bool) -> bool {
        let status = self.node.meta.status();
        self.leader = status.leader;
        let live = self.node.consensus.peers().into_iter().filter(|peer| peer.is_live);
        let heard: Vec<_> = live.map(|peer| (peer.id, peer.run, peer.greeting)).collect();
        let has_news = heard != self.heard;
        if has_news {
            let read = |(id, _, sent): &(_, _, Bytes)| Some((*id, membership::greeting(sent)?));
            self.peers = heard.iter().filter_map(read).collect();
            self.heard = heard;
        }
        self.judge_outage(now);
        let greeting = Greeting {
            member: self.node.profile.lock().clone(),
            cluster_id: status.lineage,
            knows_leader: self.leader.is_some(),
            is_leaving: self.node.is_leaving.load(Relaxed),
            usage: if is_tick { self.share_usage() } else { self.greeting.usage.clone() },
        };
        let has_changed = greeting != self.greeting;
        if has_changed {
            self.node.consensus.set_greeting(json::to_vec(&greeting).into());
            self.greeting = greeting;
        }
        has_news || has_changed
    }

    fn judge_outage(&mut self, now: Instant) {
        self.leaderless_since = self.leader.is_none().then(|| self.leaderless_since.unwrap_or(now));
        let is_outage = self.leaderless_since.is_some_and(|since| now >= since + ELECTION_PATIENCE);
        self.is_electing = self.leader.is_none() && !is_outage;
        let is_outsider = is_outage && self.peers.iter().any(|(_, peer)| peer.knows_leader);
        let is_first = self.peers.iter().all(|(id, _)| *id > self.node.consensus.id());
        self.node.is_outsider.store(is_outsider, Relaxed);
        self.node.reports_outage.store(is_outage && !is_outsider && is_first, Relaxed);
    }

    /// Counts what the peers hold against each account's limits, and returns what this node holds.
    fn share_usage(&self) -> BTreeMap<String, (u64, u64)> {
        let mut usage = BTreeMap::new();
        for (name, account) in self.accounts.lock().iter() {
            let (memory, file) = (&account.quotas.memory, &account.quotas.file);
            if memory.limit().is_some() || file.limit().is_some() {
                let elsewhere = self.peers.iter().filter_map(|(_, peer)| peer.usage.get(name));
                memory.set_elsewhere(elsewhere.clone().map(|it| it.0).fold(0, u64::saturating_add));
                file.set_elsewhere(elsewhere.map(|it| it.1).fold(0, u64::saturating_add));
                usage.insert(name.clone(), (memory.used(), file.used()));
            }
        }
        usage
    }

    pub fn announce_election(&self) {
        let Some(link) = self.context.system.load_full() else { return };
        let Some(account) = self.accounts.lock().get(link.account.name()).cloned() else { return };
        let members: Vec<_> = self.node.state.read().members.keys().cloned().collect();
        let info = ClusterInfo::of_group(&self.node, &self.node.meta.status(), &members);
        let leader = self.node.consensus.id().to_string();
        account.respond_in(link, |responder| {
            responder.advise(
                format_args!("ADVISORY.DOMAIN.LEADER_ELECTED"),
                "advisory.v1.domain_leader_elected",
                || json!({"leader": leader, "replicas": info.replicas, "cluster": info.name}),
            );
        });
    }
}
