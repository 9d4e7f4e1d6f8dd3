//! A replica's log: its entries in the journal, and the newest of them in memory. The log of a
//! memory stream has only the second part.
//!
//! The journal frees entries without asking. That is noticed when one is wanted, and only then is
//! openraft told to purge.

use std::collections::{BTreeMap, VecDeque};

use midge_store::{Error, Log, MessageLog};

use super::record::{Checkpoint, Header, append_entry, read_entry};
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::types::{Entry, LogId, Position, Vote, log_id, size_of_entry, term_of};

/// The most that is kept in memory for a follower that is behind.
const MAX_CACHE: usize = 16 << 20;
/// What a log in memory keeps of its applied entries, so that a new leader seldom needs a snapshot.
const MEMORY_TAIL: usize = 32 << 10;

pub(in crate::jetstream::raft) struct RaftLog {
    pub disk: Option<Log>,
    pub header: Header,
    /// `None` until the replica has a state.
    pub last: Option<LogId>,
    /// The entries up to this index cannot be read any more.
    pub gone: u64,
    /// Whether an entry that is not yet applied may be unreadable.
    pub is_broken: bool,
    /// The next entry that each follower is to be sent.
    pub wanted: BTreeMap<NodeId, u64>,
    /// Consecutive, and ending with the last entry.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
}

impl RaftLog {
    pub fn new(disk: Option<Log>, header: Header, position: Option<&Position>) -> Self {
        disk.iter().for_each(Log::keep_history);
        let (gone, is_broken, wanted, cache, cache_bytes) = Default::default();
        let last = position.map(|position| position.log_id);
        let mut log = Self { disk, header, last, gone, is_broken, wanted, cache, cache_bytes };
        if let Some(index) = log.disk.as_ref().map(Log::last_index)
            && last.is_some_and(|applied| applied.index < index)
        {
            match log.read(index) {
                Ok(entry) => log.last = Some(entry.log_id),
                Err(_) => log.is_broken = true,
            }
        }
        log
    }

    pub fn term(&self) -> u64 {
        self.header.vote.leader_id.term
    }

    /// Whether the replica has voted, followed a leader or been given a state.
    pub fn has_history(&self) -> bool {
        self.header.lineage.is_some() && (self.term() > 0 || self.header.founders.is_none())
    }

    /// The change is durable once [`Self::is_settled`].
    pub fn edit_header(&mut self, edit: impl FnOnce(&mut Header)) -> Result<(), Error> {
        edit(&mut self.header);
        self.disk.iter_mut().try_for_each(|disk| disk.save_vote(&self.header.to_record()))
    }

    /// Rules out voting in `term` and following a leader of an earlier one.
    pub fn use_up_term(&mut self, term: u64) -> Result<(), Error> {
        if term <= self.term() {
            return Ok(());
        }
        self.edit_header(|header| header.vote = Vote::new(term, NodeId::NOBODY))
    }

    pub fn is_settled(&self) -> bool {
        self.disk.as_ref().is_none_or(Log::is_settled)
    }

    /// The index up to which entries are durable.
    pub fn synced(&self) -> u64 {
        self.disk.as_ref().map_or(u64::MAX, Log::committed)
    }

    pub fn health(&self) -> Result<(), Error> {
        self.disk.as_ref().map_or(Ok(()), Log::health)
    }

    /// Why nothing more will be written.
    pub fn failure(&self) -> Option<Error> {
        self.health().err().filter(|error| !matches!(error, Error::Full))
    }

    pub fn append(&mut self, entry: Entry) -> Result<(), Error> {
        if self.last.map(|last| last.index + 1) != Some(entry.log_id.index) {
            return Err(Error::Invalid("an entry does not follow the last one"));
        }
        self.disk.iter_mut().try_for_each(|disk| append_entry(disk, &entry).map(drop))?;
        self.last = Some(entry.log_id);
        self.cache_bytes += size_of_entry(&entry);
        self.cache.push_back(entry);
        Ok(())
    }

    pub fn truncate_after(&mut self, last: LogId) -> Result<(), Error> {
        self.truncate_from(last.index + 1)?;
        self.last = Some(last);
        Ok(())
    }

    fn truncate_from(&mut self, index: u64) -> Result<(), Error> {
        while let Some(entry) = self.cache.pop_back_if(|entry| entry.log_id.index >= index) {
            self.cache_bytes -= size_of_entry(&entry);
        }
        let disk = self.disk.as_mut().filter(|disk| disk.last_index() >= index);
        disk.map_or(Ok(()), |disk| disk.truncate(index))
    }

    pub fn read(&self, index: u64) -> Result<Entry, Error> {
        let slot = self.cache.front().and_then(|first| index.checked_sub(first.log_id.index));
        match (slot.and_then(|slot| self.cache.get(slot as usize)), &self.disk) {
            (Some(entry), _) => Ok(entry.clone()),
            (None, Some(disk)) => read_entry(disk, index),
            (None, None) => Err(Error::Invalid("the entry has left the log")),
        }
    }

    /// The oldest entry that may still be there.
    pub fn first_index(&self) -> u64 {
        let first = match (&self.disk, self.cache.front()) {
            (Some(disk), _) => disk.first_index(),
            (None, Some(entry)) => entry.log_id.index,
            (None, None) => self.last.map_or(0, |last| last.index) + 1,
        };
        first.max(self.gone + 1)
    }

    /// The id of the entry after which all can be read. It is never beyond `applied`.
    pub fn purged(&self, applied: LogId) -> LogId {
        match self.first_index() {
            first if first > applied.index => applied,
            1 => log_id(0, 0),
            first => self.read(first).map_or(applied, |entry| entry.log_id),
        }
    }

    /// Frees the memory of the entries that nobody is about to read.
    pub fn trim(&mut self, applied: u64) {
        let wanted = self.wanted.values().copied().min().unwrap_or(u64::MAX);
        let tail = if self.disk.is_some() { 0 } else { MEMORY_TAIL };
        while let Some(index) = self.cache.front().map(|entry| entry.log_id.index) {
            let is_spare = if self.cache_bytes > MAX_CACHE {
                index <= self.disk.as_ref().map_or(applied, Log::committed)
            } else {
                index <= applied && index < wanted && self.cache_bytes > tail
            };
            let Some(entry) = self.cache.pop_front_if(|_| is_spare) else { break };
            self.cache_bytes -= size_of_entry(&entry);
        }
        if self.cache.is_empty() {
            self.cache.shrink_to(8);
        }
    }

    /// Cuts the log before the first unreadable entry after `applied`. The replica then has no
    /// vote until its peers have made up for what it may have acknowledged.
    pub fn cut_at_damage(&mut self, applied: LogId) -> Result<(), Error> {
        self.edit_header(|header| header.is_recovering = true)?;
        let readable = (applied.index + 1..).map_while(|index| self.read(index).ok());
        let last = readable.last().map_or(applied, |entry| entry.log_id);
        self.truncate_after(last)?;
        self.is_broken = false;
        Ok(())
    }

    /// Saves the state at `position`, which frees the entries up to there.
    pub fn checkpoint(
        &mut self,
        position: Option<Position>,
        messages: &mut MessageLog,
        state: &[u8],
    ) -> Result<(), Error> {
        let Some(disk) = &mut self.disk else { return Ok(()) };
        let index = position.as_ref().map_or(0, Position::index);
        let checkpoint = Checkpoint { id: self.header.id, lineage: self.header.lineage, position };
        disk.checkpoint(messages, index, &checkpoint.with_state(state))
    }

    /// Goes on from a peer's state, which is no older than the entry `applied`. The entries after
    /// that state are kept if they follow from it.
    pub fn install(
        &mut self,
        applied: Option<LogId>,
        position: &Position,
        messages: &mut MessageLog,
        state: &[u8],
    ) -> Result<(), Error> {
        let id = position.log_id;
        self.use_up_term(term_of(id))?;
        if applied != Some(id) && !self.read(id.index).is_ok_and(|entry| entry.log_id == id) {
            // Earlier entries stay on disk until the checkpoint is durable, since they may have
            // been acknowledged.
            self.truncate_from(id.index.max(1))?;
            (self.cache, self.cache_bytes) = Default::default();
            (self.last, self.gone, self.is_broken) = (Some(id), id.index, false);
        }
        self.checkpoint(Some(position.clone()), messages, state)
    }
}
