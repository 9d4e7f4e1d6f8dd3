//! The types that midge gives openraft.

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;
use openraft::impls::{OneshotResponder, leader_id_std};
use openraft::type_config::alias;

use super::ids::NodeId;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Command,
        R = (),
        NodeId = NodeId,
        Node = Version,
        LeaderId = leader_id_std::LeaderId<u64, NodeId>,
        Responder<T> = OneshotResponder<Self, T>,
);

/// The version of the owner's list of members that brought a node into its group.
pub(super) type Version = u64;

pub(super) type Entry = alias::EntryOf<Types>;
pub(super) type LogId = alias::LogIdOf<Types>;
pub(super) type Membership = alias::MembershipOf<Types>;
pub(super) type Payload = alias::PayloadOf<Types>;
pub(super) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(super) type Vote = alias::VoteOf<Types>;

/// An owner's proposal.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Command(pub Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A place in a log, and the members that the entries up to it name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Position {
    pub log_id: LogId,
    pub membership: StoredMembership,
}

impl Position {
    /// Where a group begins that has these voters.
    pub fn first(index: u64, voters: BTreeSet<NodeId>) -> Self {
        let log_id = log_id(0, index);
        let membership = Membership::new_with_defaults(vec![voters], []);
        Self { log_id, membership: StoredMembership::new(Some(log_id), membership) }
    }

    pub fn index(&self) -> u64 {
        self.log_id.index
    }

    pub fn advance(&mut self, entry: &Entry) {
        self.log_id = entry.log_id;
        if let Payload::Membership(membership) = &entry.payload {
            self.membership = StoredMembership::new(Some(entry.log_id), membership.clone());
        }
    }
}

pub(super) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(term.into(), index)
}

pub(super) fn term_of(log_id: LogId) -> u64 {
    log_id.leader_id.term
}

/// About how much memory an entry holds.
pub(super) fn size_of_entry(entry: &Entry) -> usize {
    match &entry.payload {
        Payload::Normal(command) => size_of::<Entry>() + command.0.len(),
        Payload::Blank | Payload::Membership(_) => size_of::<Entry>(),
    }
}

pub(super) fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// Whether the voters that `is_in` picks are a majority, of both sets during a joint change.
pub(super) fn is_quorum(membership: &Membership, is_in: impl Fn(NodeId) -> bool) -> bool {
    let has_majority = |voters: &BTreeSet<NodeId>| {
        voters.iter().filter(|&&voter| is_in(voter)).count() >= majority(voters.len())
    };
    membership.get_joint_config().iter().all(has_majority)
}

pub(super) fn is_voter(membership: &Membership, node: NodeId) -> bool {
    membership.get_joint_config().iter().any(|voters| voters.contains(&node))
}
