//! The meta group's record of one stream. Nodes are known by their `server_name`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::jetstream::raft::{NodeId, RunId};
use crate::jetstream::stream_config::{Assigned, Placement, Storage, StreamConfig};
use crate::jetstream::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub account: String,
    pub created: Timestamp,
    pub config: Arc<StreamConfig>,
    /// The nodes that should be the group's voters.
    pub peers: Vec<String>,
    /// Set until the group has committed `peers` as its voters.
    pub transition: Option<Transition>,
    /// The one process that may start the group. Other copies begin empty and without a vote, so a
    /// node that has lost its store never starts it a second time.
    pub founder: Option<RunId>,
}

/// A scaling or a move that is under way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transition {
    pub started: Timestamp,
    /// The peers before it began, to which a cancellation returns.
    pub origin: Vec<String>,
    pub origin_placement: Placement,
    /// Nodes that are not among the peers, and keep their copies until the transition ends.
    pub leaving: Vec<String>,
}

impl Assignment {
    pub fn group(&self) -> u64 {
        self.config.assigned.group
    }

    pub fn revision(&self) -> u64 {
        self.config.assigned.revision
    }

    pub fn voters(&self) -> Vec<NodeId> {
        self.peers.iter().map(|name| NodeId::of(name)).collect()
    }

    /// Whether the stream has one copy and is to keep it, so that it needs no consensus.
    pub fn is_solitary(&self) -> bool {
        self.peers.len() == 1 && self.transition.is_none()
    }

    /// Every node that should have a copy.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.peers.iter().chain(self.transition.iter().flat_map(|it| &it.leaving))
    }

    pub fn is_hosted_by(&self, node: &str) -> bool {
        self.hosts().any(|host| host == node)
    }

    pub fn is_scaling(&self) -> bool {
        self.transition.as_ref().is_some_and(|it| it.origin.len() != self.peers.len())
    }

    pub fn is_moving(&self) -> bool {
        self.transition.is_some() && !self.is_scaling()
    }

    /// The group's name in infos and monitoring.
    pub fn group_name(&self) -> String {
        let storage = if self.config.storage == Storage::File { 'F' } else { 'M' };
        format!("S-R{}{storage}-{:08x}", self.peers.len(), self.group() as u32)
    }

    /// The next revision, with this config on these nodes.
    pub fn revised(&self, config: &StreamConfig, mut peers: Vec<String>, now: Timestamp) -> Self {
        peers.sort_unstable();
        let assigned = Assigned { group: self.group(), revision: self.revision() + 1 };
        let config = StreamConfig { assigned, ..config.clone() };
        let (mut transition, mut founder) = (self.transition.clone(), self.founder);
        if peers != self.peers {
            founder = None;
            let transition = transition.get_or_insert_with(|| Transition {
                started: now,
                origin: self.peers.clone(),
                origin_placement: self.config.placement.clone(),
                leaving: Vec::new(),
            });
            transition.leaving = self.hosts().filter(|it| !peers.contains(it)).cloned().collect();
        }
        Self { config: Arc::new(config), peers, transition, founder, ..self.clone() }
    }
}
