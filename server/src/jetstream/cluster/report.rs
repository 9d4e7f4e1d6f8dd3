//! The meta group and the streams' groups, as `/jsz`, `/raftz` and `/healthz` show them.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::jetstream::account::Accounts;
use crate::jetstream::group_view::{ClusterInfo, PeerInfo};
use crate::jetstream::json::is_default;
use crate::jetstream::membership::Membership;
use crate::jetstream::raft::{NodeId, Role, Status};
use crate::jetstream::time::{Nanos, Timestamp};

const META_GROUP: &str = "_meta_";

#[derive(Serialize)]
pub(crate) struct MetaCluster {
    name: String,
    #[serde(skip_serializing_if = "is_default")]
    leader: String,
    /// The leader's id.
    #[serde(skip_serializing_if = "is_default")]
    peer: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replicas: Vec<PeerInfo>,
    cluster_size: usize,
    quorum_needed: usize,
    pending: usize,
}

pub(crate) fn meta_cluster(node: &Membership) -> MetaCluster {
    let status = node.meta.status();
    let members: Vec<_> = node.state.read().members.keys().cloned().collect();
    let ClusterInfo { name, leader, mut replicas, .. } =
        ClusterInfo::of_group(node, &status, &members);
    replicas.retain(|peer| peer.name != node.name);
    MetaCluster {
        name,
        leader,
        peer: status.leader.map(|leader| leader.to_string()),
        replicas,
        cluster_size: status.members.iter().filter(|member| member.is_voter).count(),
        quorum_needed: status.quorum_needed,
        pending: node.tasks.lock().len(),
    }
}

/// Why this node is not a current member of the meta group, if it is not.
pub(crate) fn check_health(node: &Membership) -> Result<(), String> {
    let status = node.meta.status();
    let problem = if node.state.read().removed.contains_key(&node.name) {
        "this node has been removed from its JetStream cluster"
    } else if status.leader.is_none() && status.stranger.is_some() {
        "JetStream's peers belong to another cluster than this node's store does"
    } else if status.leader.is_none() {
        "JetStream has not established contact with a meta leader"
    } else if !status.is_current || !node.has_all_copies.load(Relaxed) {
        "JetStream is not current with the meta leader"
    } else {
        return Ok(());
    };
    Err(problem.into())
}

/// Which groups `/raftz` shows. Without an account that is the meta group.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RaftzOptions {
    pub account: String,
    pub group: String,
}

pub(crate) fn raftz(
    node: &Membership,
    accounts: &Accounts,
    system_account: &str,
    options: &RaftzOptions,
) -> Value {
    let account = if options.account.is_empty() { system_account } else { &options.account };
    let mut groups = Vec::new();
    if account == system_account {
        groups.push((META_GROUP.to_owned(), node.meta.status()));
    } else if let Some(account) = accounts.lock().get(account) {
        let views: Vec<_> =
            account.catalog.lock().iter().filter_map(|(_, it)| it.group.clone()).collect();
        let named =
            views.iter().filter_map(|it| Some((it.assignment.load().group_name(), it.status()?)));
        groups.extend(named);
    }
    groups.retain(|(name, _)| options.group.is_empty() || *name == options.group);
    let groups: Map<_, _> =
        groups.into_iter().map(|(name, it)| (name, describe(node, &it))).collect();
    if groups.is_empty() { json!({}) } else { json!({account: groups}) }
}

fn describe(node: &Membership, status: &Status) -> Value {
    let (own, peers, names) = (node.consensus.id(), node.consensus.peers(), node.names());
    let others = status.members.iter().filter(|member| member.id != own).map(|member| {
        let mut shown = json!({
            "name": names.iter().find(|name| NodeId::of(name) == member.id),
            "known": true,
            "last_replicated_index": member.matched,
        });
        if let Some(peer) = peers.iter().find(|peer| peer.id == member.id) {
            shown["last_seen"] = Nanos::from(peer.silence).to_string().into();
        }
        (member.id.to_string(), shown)
    });
    let text = |id: Option<NodeId>| id.map(|id| id.to_string()).unwrap_or_default();
    json!({
        "id": own.to_string(),
        "state": match status.role {
            Role::Leader => "LEADER",
            Role::Follower => "FOLLOWER",
            Role::Candidate => "CANDIDATE",
        },
        "size": status.members.iter().filter(|member| member.is_voter).count(),
        "quorum_needed": status.quorum_needed,
        "committed": status.committed,
        "applied": status.applied,
        "leader": text(status.leader),
        "leader_since": status.leader_since.map(Timestamp::from),
        "ever_had_leader": status.ever_had_leader,
        "term": status.term,
        "voted_for": text(status.voted_for),
        "pterm": status.last_term,
        "pindex": status.last_index,
        "wal": {
            "messages": (status.last_index + 1).saturating_sub(status.first_index),
            "first_seq": status.first_index,
            "last_seq": status.last_index,
        },
        "peers": others.collect::<Map<_, _>>(),
    })
}
