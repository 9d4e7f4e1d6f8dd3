//! A Raft group as a stream's command log.
//!
//! It counts entries by itself, since only the order of a leader's own proposals matters above it.

use midge_store::Error;

use super::machine;
use super::raft::{Group, ReadTicket};

/// What a session may do with the group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// There is no session. Committed entries are applied for nobody.
    None,
    /// Each committed entry is the session's oldest proposal.
    Serving,
    /// The session is ending. Its proposals fail here, though they may yet commit.
    Deposed,
}

pub(crate) struct GroupLog {
    pub group: Group,
    pub tenure: Tenure,
    /// Whether the stream's first command has been applied. Until then its machine is a stand-in.
    pub is_created: bool,
    /// Whether the group has been told of the machine's fault.
    pub knows_fault: bool,
    /// The newest read that may be served.
    pub readable: Option<ReadTicket>,
    proposed: u64,
    committed: u64,
}

impl GroupLog {
    pub fn new(group: Group, is_created: bool) -> Self {
        let (tenure, knows_fault, readable) = (Tenure::None, false, None);
        Self { group, tenure, is_created, knows_fault, readable, proposed: 0, committed: 0 }
    }

    pub fn append(&mut self, entry: &[u8]) -> Result<u64, Error> {
        if let Some(failure) = self.failure() {
            return Err(failure);
        } else if machine::needs_room(entry) {
            self.group.health()?;
        }
        if !self.group.propose(entry.into()) {
            return Err(not_leading());
        }
        self.proposed += 1;
        Ok(self.proposed)
    }

    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn note_commit(&mut self) {
        self.committed += 1;
        self.proposed = self.proposed.max(self.committed);
    }

    /// Notes that the open proposals will come back as another leader's entries, if at all.
    pub fn forget_proposals(&mut self) {
        self.proposed = self.committed;
    }

    pub fn has_proposals(&self) -> bool {
        self.proposed > self.committed
    }

    pub fn failure(&self) -> Option<Error> {
        (self.tenure == Tenure::Deposed).then(not_leading)
    }
}

fn not_leading() -> Error {
    Error::Failed("this node no longer leads the stream".into())
}
