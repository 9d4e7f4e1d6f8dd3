//! A group's records in the store. `docs/store-format.md` describes them.

use std::collections::BTreeSet;

use bytes::Bytes;
use midge_store::{Error, Log, Recovered};

use crate::jetstream::codec::Malformed;
use crate::jetstream::raft::encoding::{Encoded, Input, encode_struct};
use crate::jetstream::raft::ids::{GroupId, Lineage, NodeId};
use crate::jetstream::raft::types::{Command, Entry, Payload, Position, Vote, log_id, term_of};

/// Begins a group's vote record and its checkpoints. No stream's checkpoint begins with it.
const MAGIC: [u8; 2] = [0xff, 1];

/// What a replica keeps in its log's vote record.
#[derive(Debug, Clone)]
pub(in crate::jetstream::raft) struct Header {
    pub id: GroupId,
    pub lineage: Option<Lineage>,
    pub vote: Vote,
    /// Whether votes or entries may have been forgotten, so that the replica must not vote yet.
    pub is_recovering: bool,
    /// The first voters, if this replica is one of them.
    pub founders: Option<BTreeSet<NodeId>>,
}
encode_struct!(Header { id, lineage, vote, is_recovering, founders });

impl Header {
    /// That of a replica which knows nothing.
    pub fn empty(id: GroupId) -> Self {
        let vote = Vote::new(0, NodeId::NOBODY);
        Self { id, lineage: None, vote, is_recovering: true, founders: None }
    }

    pub(super) fn to_record(&self) -> Vec<u8> {
        [&MAGIC[..], &self.to_bytes()].concat()
    }
}

/// What precedes the owner's state in a checkpoint.
pub(in crate::jetstream::raft) struct Checkpoint {
    pub id: GroupId,
    pub lineage: Option<Lineage>,
    /// `None` if the replica has no state yet.
    pub position: Option<Position>,
}
encode_struct!(Checkpoint { id, lineage, position });

impl Checkpoint {
    pub fn with_state(&self, state: &[u8]) -> Vec<u8> {
        [&MAGIC[..], &self.to_bytes(), state].concat()
    }
}

/// A group's replica, as a start finds it.
pub(crate) struct StoredGroup {
    pub(in crate::jetstream::raft) header: Header,
    pub(in crate::jetstream::raft) position: Option<Position>,
    /// Its `state` is the owner's alone, and empty if there is none.
    pub(in crate::jetstream::raft) recovered: Recovered,
}

impl StoredGroup {
    /// Gives back a log that is not a group's, or that this version cannot read.
    pub fn sort(mut recovered: Recovered) -> Result<Self, Box<Recovered>> {
        let header = read_record::<Header>(&recovered.log.vote()).map(|(header, _)| header);
        let (checkpoint, state) = read_record::<Checkpoint>(&recovered.state).unzip();
        let header = match (header, &checkpoint) {
            (_, None) if !recovered.state.is_empty() => return Err(recovered.into()),
            (None, None) => return Err(recovered.into()),
            (Some(header), _) => header,
            // A log that has just become a group's has no vote record yet.
            (None, &Some(Checkpoint { id, lineage, .. })) => {
                Header { lineage, is_recovering: false, ..Header::empty(id) }
            }
        };
        let saved = checkpoint.filter(|it| it.lineage == header.lineage).and_then(|it| it.position);
        recovered.state = state.filter(|_| saved.is_some()).unwrap_or_default();
        let position = saved.or_else(|| Some(Position::first(0, header.founders.clone()?)));
        Ok(Self { header, position, recovered })
    }

    pub fn id(&self) -> GroupId {
        self.header.id
    }

    pub fn delete(mut self) -> Result<(), Error> {
        self.recovered.log.delete()?;
        self.recovered.log.start_flush();
        Ok(())
    }
}

/// A record's value, and the bytes after it.
fn read_record<T: Encoded>(record: &[u8]) -> Option<(T, Vec<u8>)> {
    let record = Bytes::copy_from_slice(record.strip_prefix(&MAGIC)?);
    let mut input = Input::new(&record);
    Some((input.take().ok()?, input.rest().into()))
}

/// The journal holds an owner's command as it is, under twice its term. An odd number marks one
/// of Raft's own entries. So the log of a stream on one node is a group's log of term 0.
pub(super) fn append_entry(log: &mut Log, entry: &Entry) -> Result<u64, Error> {
    let term = 2 * term_of(entry.log_id);
    match &entry.payload {
        Payload::Normal(command) => log.append_reserved(term, &command.0),
        own => log.append_reserved(term + 1, &own.to_bytes()),
    }
}

pub(super) fn read_entry(log: &Log, index: u64) -> Result<Entry, Error> {
    let midge_store::Entry { term, data } = log.read(index)?;
    let payload = match term % 2 {
        0 => Payload::Normal(Command(data.into())),
        _ => Payload::from_bytes(&data.into())
            .map_err(|Malformed| Error::Damaged { first: index, last: index })?,
    };
    Ok(Entry { log_id: log_id(term / 2, index), payload })
}
