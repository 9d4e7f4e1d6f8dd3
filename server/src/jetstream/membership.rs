//! A node's place in its cluster, as its API, its streams and monitoring see it.
//!
//! `cluster` keeps it up to date, and carries out the tasks that are left here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::Deserialize;

use super::error::ApiError;
use super::json;
use super::meta::{self, Greeting, Message, MetaState};
use super::port::Link;
use super::raft::{Consensus, GroupHandle, NodeId, Status};
use super::request::Request;
use super::stream_config::{Placement, StreamConfig};

/// How long calls wait for an election before they are refused.
pub(crate) const ELECTION_PATIENCE: Duration = Duration::from_secs(3);

/// A call that the meta leader answers. Most hold the name of a stream.
pub(crate) enum MetaCall {
    AccountInfo,
    Names,
    List,
    Create(Box<StreamConfig>),
    Update {
        group: u64,
        config: Box<StreamConfig>,
        leader: String,
    },
    Delete(String),
    ReplacePeer(String),
    CancelMove {
        account: String,
        stream: String,
    },
    Move {
        account: String,
        stream: String,
    },
    PurgeAccount(String),
    RemoveServer,
    EvacuateServer,
    StepDown,
    /// Every node answers this one.
    Rescue,
}

pub(crate) struct Task {
    pub call: MetaCall,
    pub request: Request,
    pub account: String,
    /// Where the reply goes.
    pub link: Arc<Link>,
}

pub(crate) struct Membership {
    pub name: String,
    pub cluster: String,
    pub consensus: Consensus,
    pub meta: GroupHandle,
    pub state: RwLock<MetaState>,
    /// This node's tags and limits, which a reload may change.
    pub profile: Mutex<meta::Member>,
    /// Whether `state` has been as new as the leader's, once since the node started. Until then it
    /// may lack any number of changes, and no copy is made or deleted on its word.
    pub is_caught_up: AtomicBool,
    /// Whether the copies that `state` then assigned to this node have been started.
    pub has_all_copies: AtomicBool,
    /// Set on the meta leader. Every node hears each request, and this one answers those that no
    /// stream does.
    pub is_leader: AtomicBool,
    /// Set on one node of those that have long been without a meta leader, to say so.
    pub reports_outage: AtomicBool,
    /// Set while the node's peers have a meta leader and it has none, as after its removal.
    pub is_outsider: AtomicBool,
    /// Set in lame duck mode and at a shutdown.
    pub is_leaving: AtomicBool,
    pub tasks: Mutex<Vec<Task>>,
    pub waker: Waker,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepDownRequest {
    placement: Placement,
}

impl Membership {
    pub fn submit(&self, task: Task) {
        self.tasks.lock().push(task);
        self.waker.wake_by_ref();
    }

    /// Whether this node answers the requests that are refused before anybody acts on them.
    pub fn is_spokesman(&self) -> bool {
        self.is_leader.load(Relaxed) || self.reports_outage.load(Relaxed)
    }

    pub fn send(&self, to: NodeId, message: &Message) -> bool {
        self.consensus.send(to, json::to_vec(message).into())
    }

    pub fn send_to_leader(&self, message: &Message) -> bool {
        self.meta.status().leader.is_some_and(|leader| self.send(leader, message))
    }

    /// This node and the peers that it reaches.
    pub fn live_nodes(&self) -> Vec<NodeId> {
        let peers = self.consensus.peers().into_iter().filter(|peer| peer.is_live);
        peers.map(|peer| peer.id).chain([self.consensus.id()]).collect()
    }

    /// The names of the nodes that are members or have been heard from.
    pub fn names(&self) -> Vec<String> {
        let heard = self.consensus.peers().into_iter().map(|peer| peer.name.to_string());
        let state = self.state.read();
        let known = state.members.keys().chain(state.removed.keys()).cloned();
        known.chain(heard).chain([self.name.clone()]).collect()
    }

    /// The voter that a step-down request hands a group to. `None` if there is only one.
    pub fn choose_heir(
        &self,
        group: &Status,
        request: &Request,
    ) -> Result<Option<NodeId>, ApiError> {
        let StepDownRequest { placement: Placement { cluster, tags, preferred } } =
            request.parse()?;
        let own = self.consensus.id();
        if !cluster.is_empty() && cluster != self.cluster {
            return Err(meta::no_peers([format!("no cluster is called '{cluster}'")]));
        } else if preferred == self.name {
            return Err(meta::no_peers([format!(
                "preferred server '{preferred}' is already leader"
            )]));
        } else if group.members.len() == 1 && preferred.is_empty() {
            return Ok(None);
        }
        let (peers, state) = (self.consensus.peers(), self.state.read());
        let is_fit = |id: NodeId| {
            peers.iter().find(|peer| peer.id == id).is_some_and(|peer| {
                let name: &str = &peer.name;
                let has_tags = |it: &meta::Member| meta::has_tags(&it.tags, &tags).is_ok();
                (preferred.is_empty() || preferred == name)
                    && state.members.get(name).is_some_and(has_tags)
                    && !peer.is_full
                    && !greeting(&peer.greeting).is_some_and(|it| it.is_leaving)
            })
        };
        let voters = group.members.iter().filter(|it| it.id != own && it.is_voter && it.is_live);
        match voters.filter(|it| is_fit(it.id)).max_by_key(|it| (it.is_current, it.matched)) {
            Some(heir) => Ok(Some(heir.id)),
            None if preferred.is_empty() => Err(meta::no_peers(["no other peer can lead"])),
            None => Err(meta::no_peers([format!("preferred server '{preferred}' cannot lead")])),
        }
    }
}

pub(crate) fn greeting(sent: &[u8]) -> Option<Greeting> {
    serde_json::from_slice(sent).ok()
}
