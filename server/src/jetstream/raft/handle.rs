//! What any thread may ask of a replica: its figures, and changes of leader and members.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, ServerState};
use tokio::time::Instant;

use super::ids::NodeId;
use super::replica::Replica;
use super::types::{is_voter, majority, term_of};

const RESCUE_WINDOW: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Leader,
    Follower,
    Candidate,
}

/// A group as one of its replicas sees it.
#[derive(Debug, Clone)]
pub(crate) struct Status {
    /// Random for each founding. That of the meta group is the cluster's id.
    pub lineage: Option<u64>,
    pub role: Role,
    /// `None` unless the leader is live.
    pub leader: Option<NodeId>,
    pub leader_since: Option<SystemTime>,
    pub ever_had_leader: bool,
    pub term: u64,
    pub voted_for: Option<NodeId>,
    pub committed: u64,
    pub applied: u64,
    pub first_index: u64,
    pub last_index: u64,
    pub last_term: u64,
    pub quorum_needed: usize,
    /// Whether a majority of the voters is live.
    pub has_quorum: bool,
    /// Whether this replica is a complete voter with a working disk, and has caught up with its
    /// leader.
    pub is_current: bool,
    /// A live peer that has this group with another lineage.
    pub stranger: Option<NodeId>,
    /// Whether a change of members has yet to commit.
    pub is_changing: bool,
    /// Sorted by id, with this node among them.
    pub members: Vec<Member>,
}

/// Only a leader knows how far the others are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Member {
    pub id: NodeId,
    pub is_voter: bool,
    pub is_live: bool,
    /// Whether it is a live and complete voter that holds all that is committed.
    pub is_current: bool,
    pub matched: u64,
    pub lag: u64,
}

impl Status {
    /// Whether exactly these nodes are members, and all of them vote.
    pub fn is_settled_on(&self, wanted: &[NodeId]) -> bool {
        !self.is_changing
            && self.members.iter().all(|member| member.is_voter && wanted.contains(&member.id))
            && wanted.iter().all(|&id| self.members.iter().any(|member| member.id == id))
    }
}

#[derive(Clone)]
pub(crate) struct GroupHandle(Arc<Replica>);

impl GroupHandle {
    pub(super) fn new(replica: Arc<Replica>) -> Self {
        Self(replica)
    }

    pub fn status(&self) -> Status {
        let replica = &*self.0;
        let (node, leader, stored) = (replica.node(), replica.leader(), replica.membership());
        let metrics = replica.raft().map(|raft| raft.metrics().borrow_watched().clone());
        let role = match metrics.as_ref().map(|metrics| metrics.state) {
            Some(ServerState::Leader) => Role::Leader,
            Some(ServerState::Candidate) => Role::Candidate,
            _ => Role::Follower,
        };
        let (header, first_index, last, is_healthy) = {
            let log = replica.storage.log.lock();
            (log.header.clone(), log.first_index(), log.last, log.health().is_ok())
        };
        let (applied, applied_members) = {
            let events = replica.storage.events.lock();
            (events.applied_index(), events.applied.as_ref().and_then(|it| *it.membership.log_id()))
        };
        let (leader_since, stranger) = {
            let state = replica.state.lock();
            (state.leader_since, state.stranger)
        };
        let committed = metrics.and_then(|it| it.local_committed.index()).unwrap_or(0).max(applied);
        let last_index = last.index().unwrap_or(0);
        let membership = stored.as_ref().map(|stored| stored.membership());
        let votes = |id| membership.is_some_and(|membership| is_voter(membership, id));
        let is_current =
            votes(node) && is_healthy && replica.is_complete() && replica.has_caught_up();
        let describe = |(&id, _): (&NodeId, _)| {
            let (is_voter, is_live) = (votes(id), replica.network.is_live(id));
            let (matched, is_current) = if id == node {
                (last_index, is_current)
            } else if role == Role::Leader {
                let matched = replica.matched(id).unwrap_or(0);
                (matched, is_voter && replica.is_peer_complete(id) && matched >= committed)
            } else {
                (committed, is_voter && is_live && leader.is_some())
            };
            let lag = committed.saturating_sub(matched);
            Member { id, is_voter, is_live, is_current, matched, lag }
        };
        let voter_sets = membership.map_or(&[][..], |membership| membership.get_joint_config());
        Status {
            lineage: header.lineage,
            role,
            leader,
            leader_since: leader.and(leader_since),
            ever_had_leader: leader.is_some() || leader_since.is_some(),
            term: header.vote.leader_id.term,
            voted_for: Some(header.vote.leader_id.voted_for).filter(|&id| id != NodeId::NOBODY),
            committed,
            applied,
            first_index,
            last_index,
            last_term: last.map_or(0, term_of),
            quorum_needed: voter_sets.last().map_or(0, |voters| majority(voters.len())),
            has_quorum: replica.has_live_quorum(),
            is_current,
            stranger: stranger.filter(|&peer| replica.network.is_live(peer)),
            is_changing: voter_sets.len() > 1
                || stored.as_ref().is_some_and(|stored| *stored.log_id() > applied_members),
            members: membership.into_iter().flat_map(|it| it.nodes()).map(describe).collect(),
        }
    }

    /// Names the voters that the group should have. Whichever replica leads works towards them.
    /// `version` must rise with each change, so that a leader with an old list leaves things alone.
    pub fn set_members(&self, version: u64, members: Vec<NodeId>) {
        let wanted = (!members.is_empty()).then(|| (version, members.into_iter().collect()));
        if std::mem::replace(&mut self.0.state.lock().wanted_members, wanted.clone()) != wanted {
            self.0.poke();
        }
    }

    /// Hands the leadership to a voter, or to the best one. False if this replica does not lead,
    /// or there is no such live and complete voter.
    pub fn transfer(&self, to: Option<NodeId>) -> bool {
        let successors = if self.0.is_leader() { self.0.successors() } else { Vec::new() };
        let successor = successors.into_iter().rfind(|&voter| to.is_none_or(|to| to == voter));
        if successor.is_some() {
            self.0.state.lock().successor = successor;
            self.0.poke();
        }
        successor.is_some()
    }

    /// For the next five minutes, lets this many survivors go on without the other voters. It can
    /// lose acknowledged writes, and split the group if those voters are still running.
    pub fn rescue(&self, quorum_needed: usize) {
        self.0.state.lock().rescue = Some((quorum_needed, Instant::now() + RESCUE_WINDOW));
        self.0.poke();
    }
}
