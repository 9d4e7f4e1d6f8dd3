//! A stream's copy on a clustered node, as other threads see it: its assignment, its Raft group,
//! and the `cluster` member of infos.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::json::is_default;
use super::membership::Membership;
use super::meta::{Assignment, Occasion};
use super::raft::{GroupHandle, NodeId, Status};
use super::request::Request;
use super::time::{Nanos, Timestamp};

/// What only a clustered stream is asked to do.
pub(crate) enum Order {
    /// Answer a request that the meta leader has carried out.
    Reply(Occasion, Request),
    /// Hand over the lead. The request may name the stream by one of its consumers.
    StepDown(Option<String>, Request),
    /// Delete the copy. `true` if the stream itself is deleted, and has not just moved away.
    Delete(bool),
}

pub(crate) struct GroupView {
    pub node: Arc<Membership>,
    pub assignment: ArcSwap<Assignment>,
    /// Absent for as long as the stream has only ever had one copy.
    pub group: ArcSwapOption<GroupHandle>,
    pub is_serving: AtomicBool,
    pub has_ended: AtomicBool,
    pub orders: Mutex<Vec<Order>>,
}

impl fmt::Debug for GroupView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.assignment.fmt(f)
    }
}

/// The `cluster` member of an info.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct ClusterInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub raft_group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub leader: String,
    #[serde(skip_serializing_if = "is_default")]
    pub leader_since: Option<Timestamp>,
    /// Every peer but the leader.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<PeerInfo>,
    #[serde(skip_serializing_if = "is_default")]
    pub desired: Option<Value>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct PeerInfo {
    pub name: String,
    pub current: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub offline: bool,
    /// The time since the peer's node was heard.
    pub active: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub lag: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub pending: bool,
    pub peer: String,
}

impl ClusterInfo {
    /// For a node without a cluster.
    pub fn alone(server_name: &str) -> Self {
        Self { leader: server_name.into(), ..Self::default() }
    }

    /// Describes a group that should have the voters `wanted`.
    pub fn of_group(node: &Membership, status: &Status, wanted: &[String]) -> Self {
        let (peers, names) = (node.consensus.peers(), node.names());
        let name_of = |id: NodeId| {
            let name = wanted.iter().chain(&names).find(|name| NodeId::of(name) == id);
            name.cloned().unwrap_or_else(|| id.to_string())
        };
        let wanted: Vec<_> = wanted.iter().map(|name| NodeId::of(name)).collect();
        let mut ids: Vec<_> = status.members.iter().map(|it| it.id).chain(wanted.clone()).collect();
        ids.sort_unstable();
        ids.dedup();
        let describe = |id: NodeId| {
            let member = status.members.iter().find(|it| it.id == id);
            let peer = peers.iter().find(|it| it.id == id);
            PeerInfo {
                name: name_of(id),
                current: member.is_some_and(|it| it.is_current),
                offline: id != node.consensus.id() && !peer.is_some_and(|it| it.is_live),
                active: peer.map_or(Nanos::ZERO, |it| it.silence.into()),
                lag: member.map_or(0, |it| it.lag),
                pending: !wanted.contains(&id) || !member.is_some_and(|it| it.is_voter),
                peer: id.to_string(),
            }
        };
        let followers = ids.into_iter().filter(|id| Some(*id) != status.leader);
        let mut replicas: Vec<_> = followers.map(describe).collect();
        replicas.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Self {
            name: node.cluster.clone(),
            leader: status.leader.map(name_of).unwrap_or_default(),
            leader_since: status.leader_since.map(Timestamp::from),
            replicas,
            ..Self::default()
        }
    }
}

impl GroupView {
    pub fn new(node: Arc<Membership>, assignment: Arc<Assignment>) -> Self {
        let (group, is_serving, has_ended, orders) = Default::default();
        Self { node, assignment: assignment.into(), group, is_serving, has_ended, orders }
    }

    pub fn status(&self) -> Option<Status> {
        self.group.load().as_ref().map(|group| group.status())
    }

    /// Whether the copy is a voter that has all that is committed.
    pub fn is_current(&self) -> bool {
        self.status().map_or_else(|| self.is_serving.load(Relaxed), |status| status.is_current)
    }

    pub fn describe(&self) -> ClusterInfo {
        let stream = self.assignment.load();
        let status = self.status().filter(|it| !stream.is_solitary() || it.members.len() > 1);
        let info = match status {
            None => ClusterInfo::alone(&self.node.name),
            Some(status) => ClusterInfo {
                raft_group: stream.group_name(),
                ..ClusterInfo::of_group(&self.node, &status, &stream.peers)
            },
        };
        let cluster = &self.node.cluster;
        let desired = stream.transition.as_ref().map(|transition| {
            let peer = |name: &String| json!({"name": name, "peer": NodeId::of(name).to_string()});
            json!({
                "created": transition.started,
                "name": cluster,
                "replicas": stream.peers.iter().map(peer).collect::<Vec<_>>(),
                "origin": {
                    "replicas": transition.origin.len(),
                    "placement": transition.origin_placement,
                },
            })
        });
        ClusterInfo { name: cluster.clone(), desired, ..info }
    }
}
