//! What the loops of one replica, its request handlers and its owner share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::{self, Either};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::{Instant, timeout};

use crate::jetstream::raft::ids::{GroupId, Lineage, NodeId, RunId};
use crate::jetstream::raft::net::{Condition, Frame, Network, Notice, Reply, Report, Request};
use crate::jetstream::raft::storage::{Adapter, Storage};
use crate::jetstream::raft::types::{self, LogId, StoredMembership, Types, Version};

/// One openraft instance.
pub(super) type Raft = openraft::Raft<Types, Adapter>;

/// A vote or a report that takes longer is not counted.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// When an empty replica may begin a group's history.
#[derive(Debug, Clone)]
pub(crate) enum Founding {
    /// `members` is every node that may hold a copy. The run `founder` needs a majority of them to
    /// be empty. Any other run needs all of them to be, since it cannot know that the group is new.
    Members { members: Vec<NodeId>, founder: Option<RunId> },
    /// A majority of the `expected` nodes must be there, and every node that is must be empty.
    Cluster { expected: usize },
}

pub(in crate::jetstream::raft) struct Replica {
    pub id: GroupId,
    pub network: Arc<Network>,
    pub storage: Arc<Storage>,
    pub state: Mutex<State>,
    pub has_proposals: Notify,
    pub has_reads: Notify,
    pub(super) founding: Founding,
    pub(super) members_changed: Notify,
    pub(super) recovery_changed: Notify,
    /// Held for as long as an instance is open.
    pub(super) running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(in crate::jetstream::raft) struct State {
    pub raft: Option<Raft>,
    /// The members as of the last instance, for the time between two.
    pub(super) membership: Option<Arc<StoredMembership>>,
    /// The leader whose entries were last accepted.
    pub(super) followed: Option<Followed>,
    /// The latest term that each node has said it does not lead. Another node may lead in it.
    pub(super) resigned: BTreeMap<NodeId, u64>,
    /// On a leader: the connection over which each follower last said that it is complete.
    pub(super) complete: BTreeMap<NodeId, u64>,
    pub leader_since: Option<SystemTime>,
    /// A peer that has this group with another lineage.
    pub stranger: Option<NodeId>,

    /// The owner's proposals, and the term in which it made them.
    pub proposals: (u64, Vec<Bytes>),
    pub last_read: u64,
    pub wanted_members: Option<(Version, BTreeSet<NodeId>)>,
    /// The voter that the owner wants to lead.
    pub successor: Option<NodeId>,
    /// How many survivors an operator will settle for, and until when.
    pub rescue: Option<(usize, Instant)>,
    pub is_deleted: bool,
    pub is_stopped: bool,

    pub(super) wants_pause: bool,
    /// Whether this run may still found the group with a mere majority.
    pub(super) is_founder: bool,
    /// Whether this replica has just founded the group, and so campaigns first.
    pub(super) has_founded: bool,
    /// The founder that this replica is kept for, and until when.
    pub(super) reservation: Option<(NodeId, Instant)>,
    /// Nodes that have shown that they have this group.
    pub(super) contacts: BTreeSet<NodeId>,
    /// What a recovering replica has learned from its peers.
    pub(super) admission: Option<Admission>,
    /// The index at or after which the leader wants this replica to fetch a state.
    pub(super) restore_index: u64,
}

impl State {
    pub fn is_wanted(&self) -> bool {
        !self.is_stopped && !self.is_deleted
    }
}

#[derive(Clone, Copy)]
pub(super) struct Followed {
    pub node: NodeId,
    pub term: u64,
    /// The connection that it was heard on.
    pub serial: u64,
    /// How far its log was known to reach when it was first heard there.
    pub first_index: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Admission {
    /// A log that reaches this far has all that the replica can have acknowledged.
    pub required: Option<LogId>,
    /// Whether every other voter was heard.
    pub is_complete: bool,
}

impl Replica {
    pub fn new(network: Arc<Network>, storage: Storage, founding: Founding) -> Self {
        let id = storage.log.lock().header.id;
        let is_founder =
            matches!(founding, Founding::Members { founder, .. } if founder == Some(network.run));
        Self {
            id,
            network,
            storage: Arc::new(storage),
            state: Mutex::new(State { is_founder, ..State::default() }),
            has_proposals: Notify::new(),
            has_reads: Notify::new(),
            founding,
            members_changed: Notify::new(),
            recovery_changed: Notify::new(),
            running: tokio::sync::Mutex::new(()),
        }
    }

    /// Has each loop look at the state again.
    pub fn poke(&self) {
        self.storage.changed.notify_one();
        self.members_changed.notify_one();
        self.recovery_changed.notify_one();
    }

    pub fn node(&self) -> NodeId {
        self.network.id
    }

    pub fn raft(&self) -> Option<Raft> {
        self.state.lock().raft.clone()
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.storage.log.lock().header.lineage
    }

    pub fn is_recovering(&self) -> bool {
        self.storage.log.lock().header.is_recovering
    }

    pub fn condition(&self) -> Condition {
        self.storage.events.lock().condition
    }

    /// Whether it has its state and its vote.
    pub fn is_complete(&self) -> bool {
        !self.is_recovering() && self.condition() == Condition::Whole
    }

    /// The newest members that the log names.
    pub fn membership(&self) -> Option<Arc<StoredMembership>> {
        let known = {
            let state = self.state.lock();
            let current = |raft: &Raft| raft.metrics().borrow_watched().membership_config.clone();
            state
                .raft
                .as_ref()
                .map(current)
                .filter(|it| it.log_id().is_some())
                .or(state.membership.clone())
        };
        known
            .or_else(|| Some(self.storage.events.lock().queued.as_ref()?.membership.clone().into()))
    }

    /// The other voters and learners.
    pub fn peers(&self) -> BTreeSet<NodeId> {
        let membership = self.membership();
        let nodes = membership.iter().flat_map(|it| it.membership().nodes()).map(|(&id, _)| id);
        nodes.filter(|&id| id != self.node()).collect()
    }

    pub fn has_live_quorum(&self) -> bool {
        let is_live = |node| self.network.is_live(node);
        self.membership().is_some_and(|it| types::is_quorum(it.membership(), is_live))
    }

    pub fn is_leader(&self) -> bool {
        self.state.lock().raft.as_ref().is_some_and(Raft::is_leader)
    }

    /// The leader, while nothing suggests that it has stopped leading.
    pub fn leader(&self) -> Option<NodeId> {
        if self.is_leader() { Some(self.node()) } else { self.followed().map(|it| it.node) }
    }

    fn followed(&self) -> Option<Followed> {
        let term = self.storage.log.lock().term();
        let state = self.state.lock();
        let has_resigned = |node| state.resigned.get(&node).is_some_and(|last| *last >= term);
        let followed = state.followed.filter(|it| it.term == term && !has_resigned(it.node))?;
        (self.network.serial(followed.node) == Some(followed.serial)).then_some(followed)
    }

    /// Whether the owner has taken all that was committed when the leader was first heard.
    pub fn has_caught_up(&self) -> bool {
        let followed = self.followed();
        let events = self.storage.events.lock();
        events.leading.is_some()
            || followed.is_some_and(|it| events.applied_index() >= it.first_index)
    }

    /// On a leader: whether a follower is live, and has its state and its vote.
    pub fn is_peer_complete(&self, peer: NodeId) -> bool {
        let serial = self.state.lock().complete.get(&peer).copied();
        serial.is_some() && serial == self.network.serial(peer)
    }

    /// On a leader: the last entry that a member is known to have.
    pub fn matched(&self, node: NodeId) -> Option<u64> {
        let metrics = self.raft()?.metrics();
        let matched = (*metrics.borrow_watched().replication.as_ref()?.get(&node)?)?;
        Some(matched.index)
    }

    /// The complete voters that could lead instead of this node, the best last.
    pub fn successors(&self) -> Vec<NodeId> {
        let membership = self.membership();
        let voters = membership.iter().flat_map(|membership| membership.voter_ids());
        let mut voters: Vec<_> = voters.filter(|&voter| self.is_peer_complete(voter)).collect();
        voters.sort_by_cached_key(|&it| (self.is_fit_to_lead(it), self.matched(it), self.rank(it)));
        voters
    }

    pub fn is_fit_to_lead(&self, node: NodeId) -> bool {
        self.network.availability(node).is_some_and(|it| it.is_fit_to_lead())
    }

    /// An order of the nodes that is the same on all of them, and differs from group to group.
    pub(super) fn rank(&self, node: NodeId) -> u64 {
        (node.0 ^ self.id.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Sends a request at once.
    pub(super) fn call(
        &self,
        peer: NodeId,
        request: Request,
    ) -> impl Future<Output = Reply> + use<> {
        match self.network.link(peer) {
            Some(link) => Either::Left(link.call(self.id, self.lineage(), request)),
            None => Either::Right(future::ready(Reply::Refused)),
        }
    }

    pub(super) fn notify_peers(&self, notice: Notice) {
        let frame = Frame::Notice(self.id, self.lineage(), notice);
        let contacts = self.state.lock().contacts.clone();
        let peers = self.peers();
        peers
            .union(&contacts)
            .filter_map(|&it| self.network.link(it))
            .for_each(|it| it.send(&frame));
    }

    /// The reports of those `peers` that have the group and answer `request` in time.
    pub(super) async fn survey(&self, peers: &BTreeSet<NodeId>, request: Request) -> Reports {
        let ask = |&peer: &NodeId| {
            let reply = timeout(CALL_TIMEOUT, self.call(peer, request.clone()));
            async move {
                let Ok(Reply::Report(report)) = reply.await else { return None };
                Some((peer, report))
            }
        };
        let calls: Vec<_> = peers.iter().map(ask).collect();
        future::join_all(calls).await.into_iter().flatten().collect()
    }

    pub(super) fn report(&self) -> Report {
        let membership = self.membership().map(|it| it.membership().clone());
        let is_leader = self.is_leader();
        let log = self.storage.log.lock();
        let events = self.storage.events.lock();
        Report {
            lineage: log.header.lineage.filter(|_| log.has_history()),
            term: log.term(),
            is_leader,
            is_recovering: log.header.is_recovering,
            condition: events.condition,
            last_log_id: log.last,
            applied: events.applied_index(),
            membership,
        }
    }

    /// Closes the instance, and opens another when the guard is dropped.
    pub(super) async fn pause(&self) -> Pause<'_> {
        self.state.lock().wants_pause = true;
        self.storage.changed.notify_one();
        let running = self.running.lock().await;
        self.state.lock().wants_pause = false;
        Pause { replica: self, _running: running }
    }
}

pub(super) type Reports = BTreeMap<NodeId, Report>;

pub(super) struct Pause<'a> {
    replica: &'a Replica,
    _running: MutexGuard<'a, ()>,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.replica.poke();
    }
}

/// Pauses that double up to a limit.
pub(super) fn backoff(first: Duration, limit: Duration, attempt: u32) -> Duration {
    first.saturating_mul(1 << attempt.min(16)).min(limit)
}

/// Waits for `signal`, and for `limit` at most if there is one.
pub(super) async fn wait(signal: &Notify, limit: Option<Duration>) {
    match limit {
        Some(limit) => _ = timeout(limit, signal.notified()).await,
        None => signal.notified().await,
    }
}
