//! What nodes say to each other on a Raft connection.

use std::collections::BTreeSet;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, ConflictHint, TransferLeaderRequest, VoteRequest,
    VoteResponse,
};

use crate::jetstream::codec::Malformed;
use crate::jetstream::raft::encoding::{Encoded, Input, encode_enum, encode_struct};
use crate::jetstream::raft::ids::{GroupId, Lineage, NodeId, RunId};
use crate::jetstream::raft::types::{Entry, LogId, Membership, Position, Types, log_id, term_of};

/// The most entries in one request.
const MAX_ENTRIES: u64 = 4096;
const MAX_HINTS: u64 = 64;

#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) enum Frame {
    /// Each side's first frame.
    Hello(Hello),
    /// Sent twice a second, as the sign of life for all groups.
    Ping(Availability),
    Greeting(Bytes),
    /// From one node's owner to another's.
    Message(Bytes),
    /// Its number comes back in the reply.
    Request(u64, GroupId, Option<Lineage>, Request),
    Reply(u64, Reply),
    Notice(GroupId, Option<Lineage>, Notice),
}
encode_enum!(Frame {
    0 => Hello(hello),
    1 => Ping(availability),
    2 => Greeting(greeting),
    3 => Message(message),
    4 => Request(number, group, lineage, request),
    5 => Reply(number, reply),
    6 => Notice(group, lineage, notice),
});

#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) struct Hello {
    pub name: String,
    pub run: RunId,
    pub availability: Availability,
    pub greeting: Bytes,
}
encode_struct!(Hello { name, run, availability, greeting });

/// Reasons for a node not to lead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::jetstream::raft) struct Availability {
    /// Its disk is full or has failed.
    pub is_full: bool,
    pub is_leaving: bool,
}
encode_struct!(Availability { is_full, is_leaving });

impl Availability {
    pub fn is_fit_to_lead(self) -> bool {
        self == Self::default()
    }
}

#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Asks the leader for an index that covers every acknowledged write.
    ReadIndex,
    /// Asks for a [`Report`].
    Inspect,
    /// The same, and keeps a replica without history for the sender to enlist.
    Reserve,
    /// Makes a reserved replica one of these first voters, in the request's lineage.
    Enlist(BTreeSet<NodeId>),
    /// The leader no longer has the entries up to this index, so the replica must fetch the state.
    Restore(u64),
    Fetch(Cursor),
}
encode_enum!(Request {
    0 => Append(request),
    1 => PreVote(request),
    2 => Vote(request),
    3 => Transfer(request),
    4 => ReadIndex,
    5 => Inspect,
    6 => Reserve,
    7 => Enlist(voters),
    8 => Restore(index),
    9 => Fetch(cursor),
});

#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) enum Reply {
    /// The node has no such group, or cannot do that now.
    Refused,
    Done,
    /// The error if there was one, and whether the replica is complete and may vote.
    Appended(Option<AppendError<Types>>, bool),
    Voted(VoteResponse<Types>),
    ReadIndex(u64),
    Report(Report),
    Chunk(Chunk),
}
encode_enum!(Reply {
    0 => Refused,
    1 => Done,
    2 => Appended(error, is_complete),
    3 => Voted(response),
    4 => ReadIndex(index),
    5 => Report(report),
    6 => Chunk(chunk),
});

/// Takes the place of the heartbeats that an idle group does not send.
#[derive(Debug, Clone, Copy)]
pub(in crate::jetstream::raft) enum Notice {
    /// The sender has stopped leading in this term.
    Resigned(u64),
    /// The sender has started or changed, and wants to hear from the leader.
    Ready,
}
encode_enum!(Notice { 0 => Resigned(term), 1 => Ready });

/// What a replica has, for peers that found, refill or rescue their group.
#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) struct Report {
    /// `None` if it has never voted or followed a leader.
    pub lineage: Option<Lineage>,
    pub term: u64,
    pub is_leader: bool,
    /// Whether it may have forgotten votes or entries.
    pub is_recovering: bool,
    pub condition: Condition,
    pub last_log_id: Option<LogId>,
    pub applied: u64,
    pub membership: Option<Membership>,
}
encode_struct!(Report {
    lineage,
    term,
    is_leader,
    is_recovering,
    condition,
    last_log_id,
    applied,
    membership
});

/// The condition of a replica's state machine and messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::jetstream::raft) enum Condition {
    /// It has none.
    Empty,
    Whole,
    Damaged,
    /// Part of a peer's messages has been copied into it.
    Partial,
}
encode_enum!(Condition { 0 => Empty, 1 => Whole, 2 => Damaged, 3 => Partial });

/// How far a copy of the state has come.
#[derive(Debug, Clone, Copy)]
pub(in crate::jetstream::raft) struct Cursor {
    /// The sequence up to which no more messages are needed.
    pub last_seq: u64,
    /// The source must have applied this entry.
    pub min_index: u64,
}
encode_struct!(Cursor { last_seq, min_index });

/// The messages that follow a [`Cursor`].
#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) struct Chunk {
    /// The last entry that the source had applied.
    pub index: u64,
    pub messages: Bytes,
    /// Present if no message follows these.
    pub tail: Option<Tail>,
}
encode_struct!(Chunk { index, messages, tail });

/// All that a state has besides its messages.
#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) struct Tail {
    pub position: Position,
    /// Which sequences have a message.
    pub outline: Bytes,
    pub state: Bytes,
}
encode_struct!(Tail { position, outline, state });

encode_struct!(VoteRequest<Types> { vote, last_log_id, leadership_transfer_from });
encode_struct!(VoteResponse<Types> { vote, vote_granted, last_log_id });

impl Encoded for TransferLeaderRequest<Types> {
    fn write(&self, out: &mut Vec<u8>) {
        self.from_leader().write(out);
        self.to_node_id().write(out);
        self.last_log_id().copied().write(out);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        Ok(Self::new(input.take()?, input.take()?, input.take()?))
    }
}

/// Indexes are left out, so entries are consecutive by construction.
impl Encoded for AppendEntriesRequest<Types> {
    fn write(&self, out: &mut Vec<u8>) {
        self.vote.write(out);
        self.prev_log_id.write(out);
        self.leader_commit.write(out);
        (self.entries.len() as u64).write(out);
        for entry in &self.entries {
            term_of(entry.log_id).write(out);
            entry.payload.write(out);
        }
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let (vote, prev_log_id, leader_commit) = (input.take()?, input.take()?, input.take()?);
        let mut request = Self { vote, prev_log_id, leader_commit, entries: Vec::new() };
        let mut last = prev_log_id;
        for _ in 0..input.at_most(MAX_ENTRIES)? {
            let (previous, term) = (last.ok_or(Malformed)?, input.counter()?);
            if term < term_of(previous) {
                return Err(Malformed);
            }
            let log_id = log_id(term, previous.index + 1);
            request.entries.push(Entry { log_id, payload: input.take()? });
            last = Some(log_id);
        }
        let is_ahead_of_vote =
            last.max(leader_commit).is_some_and(|id| term_of(id) > vote.leader_id.term);
        if !vote.committed || is_ahead_of_vote { Err(Malformed) } else { Ok(request) }
    }
}

impl Encoded for AppendError<Types> {
    fn write(&self, out: &mut Vec<u8>) {
        matches!(self, Self::HigherVote(_)).write(out);
        match self {
            Self::HigherVote(vote) => vote.write(out),
            Self::Conflict { log_id, hint } => {
                log_id.write(out);
                hint.write(out);
            }
        }
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        if input.take()? {
            return Ok(Self::HigherVote(input.take()?));
        }
        Ok(Self::Conflict { log_id: input.take()?, hint: input.take()? })
    }
}

impl Encoded for ConflictHint<Types> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.log_ids.len() as u64).write(out);
        self.log_ids.iter().for_each(|log_id| log_id.write(out));
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        (0..input.at_most(MAX_HINTS)?)
            .map(|_| input.take())
            .collect::<Result<_, _>>()
            .map(Self::new)
    }
}
