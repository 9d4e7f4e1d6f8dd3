//! Where a stream's commands commit. Nothing above this module knows how.

use std::task::{Poll, Waker};

use midge_store::{Error, Log, MessageLog};

use super::group_log::GroupLog;
use super::machine;
use super::raft::ReadTicket;

/// Raft's term for an entry. A stream on one node has no elections.
const TERM: u64 = 0;

pub(crate) enum CommandLog {
    /// For memory storage: a command is committed as soon as it is appended.
    Volatile { last_index: u64 },
    /// A command is committed once the node's journal has it on disk.
    Journal { log: Log, is_deleted: bool },
    /// A command is committed once a majority of the stream's copies has it.
    Group(Box<GroupLog>),
}

impl From<Log> for CommandLog {
    fn from(log: Log) -> Self {
        Self::Journal { log, is_deleted: false }
    }
}

impl CommandLog {
    /// Returns the entry's index, counted from 1.
    pub fn append(&mut self, entry: &[u8]) -> Result<u64, Error> {
        match self {
            Self::Volatile { last_index } => {
                *last_index += 1;
                Ok(*last_index)
            }
            Self::Journal { log, .. } if machine::needs_room(entry) => log.append(TERM, entry),
            Self::Journal { log, .. } => log.append_reserved(TERM, entry),
            Self::Group(log) => log.append(entry),
        }
    }

    /// Whether something that was appended is not yet committed.
    pub fn is_waiting(&self) -> bool {
        self.journal().is_some_and(|log| !log.is_settled())
    }

    /// Has the store's thread commit what was appended.
    pub fn start_commit(&self) {
        self.journal().inspect(|log| log.start_flush());
    }

    /// Commits it on this thread. A failure shows in [`Self::failure`].
    pub fn commit_now(&self) {
        if self.journal().is_some_and(|log| log.flush().is_err()) {
            // The store's thread tries again when a full disk has room.
            self.start_commit();
        }
    }

    /// The index up to which entries may be applied.
    pub fn committed(&self) -> u64 {
        match self {
            Self::Volatile { last_index } => *last_index,
            Self::Journal { log, .. } => log.committed(),
            Self::Group(log) => log.committed(),
        }
    }

    fn journal(&self) -> Option<&Log> {
        match self {
            Self::Volatile { .. } | Self::Group(_) => None,
            Self::Journal { log, .. } => Some(log),
        }
    }

    pub fn group(&self) -> Option<&GroupLog> {
        if let Self::Group(log) = self { Some(log) } else { None }
    }

    pub fn group_mut(&mut self) -> Option<&mut GroupLog> {
        if let Self::Group(log) = self { Some(log) } else { None }
    }

    /// Asks a group to confirm that this copy has every acknowledged write. Other logs need not.
    pub fn begin_read(&mut self) -> Option<ReadTicket> {
        self.group_mut().map(|log| log.group.read())
    }

    pub fn is_readable(&self, read: Option<ReadTicket>) -> bool {
        read.is_none() || read <= self.group().and_then(|log| log.readable)
    }

    /// `waker` is woken when the answer of any method here may have changed.
    pub fn set_waker(&self, waker: &Waker) {
        self.journal().inspect(|log| log.set_waker(waker.clone()));
        self.group().inspect(|log| log.group.set_waker(waker));
    }

    /// Why the entries that are not yet committed never will be.
    pub fn failure(&self) -> Option<Error> {
        if let Self::Group(log) = self {
            return log.failure();
        }
        self.journal()?.health().err().filter(|error| !matches!(error, Error::Full))
    }

    /// Whether publishers should wait for the disk.
    pub fn is_congested(&self) -> bool {
        self.journal().is_some_and(Log::is_congested)
            || self.group().is_some_and(|log| log.group.is_congested())
    }

    pub fn is_checkpoint_due(&self, messages: &MessageLog, is_idle: bool) -> bool {
        self.journal().is_some_and(|log| log.checkpoint_due(messages, is_idle))
            || self.group().is_some_and(|log| log.group.is_checkpoint_due(messages, is_idle))
    }

    /// Saves `messages` and `state` as of the entry `applied`, which frees the entries up to it.
    pub fn checkpoint(
        &mut self,
        messages: &mut MessageLog,
        applied: u64,
        state: &[u8],
    ) -> Result<(), Error> {
        match self {
            Self::Volatile { .. } => Ok(()),
            Self::Journal { log, .. } => log.checkpoint(messages, applied, state),
            Self::Group(log) if !log.group.is_whole() => Ok(()),
            Self::Group(log) => {
                log.group.checkpoint(messages, if log.is_created { state } else { &[] })
            }
        }
    }

    /// Deletes the log and its messages. Ready once a restart would not bring them back.
    pub fn poll_delete(&mut self) -> Poll<Result<(), Error>> {
        if let Self::Group(log) = self {
            return log.group.poll_delete();
        }
        let Self::Journal { log, is_deleted } = self else { return Poll::Ready(Ok(())) };
        if !*is_deleted {
            log.delete()?;
            log.start_flush();
            *is_deleted = true;
        }
        if log.is_settled() {
            return Poll::Ready(Ok(()));
        }
        self.failure().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }
}
