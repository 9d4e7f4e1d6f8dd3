//! A replica's storage, in the shape of openraft's traits.
//!
//! The state machine that openraft sees only queues entries for the owner. Its snapshots have no
//! data: a replica that needs one is asked to fetch the state from a peer.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{LogState, RaftLogReader, RaftSnapshotBuilder};

use super::events::Events;
use super::shared::Storage;
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::types::{
    Entry, LogId, Position, StoredMembership, Types, Vote, size_of_entry,
};

/// A request to a follower ends with the entry that takes it past this size.
const MAX_REQUEST: usize = 512 << 10;

/// One openraft instance's access to the storage.
#[derive(Clone)]
pub(in crate::jetstream::raft) struct Adapter {
    storage: Arc<Storage>,
    node: NodeId,
    generation: u64,
    /// Where the log began when the instance was opened.
    purged: LogId,
    /// The vote that the instance started with. It did not win that term's election itself.
    first_vote: Vote,
}

impl Adapter {
    /// `None` if the replica has no state.
    pub fn new(storage: &Arc<Storage>, node: NodeId) -> Option<Self> {
        let log = storage.log.lock();
        let purged = log.purged(storage.events.lock().queued.as_ref()?.log_id);
        let generation = storage.generation.load(SeqCst);
        Some(Self {
            storage: storage.clone(),
            node,
            generation,
            purged,
            first_vote: log.header.vote,
        })
    }

    fn storage(&self) -> io::Result<&Storage> {
        let is_open = self.storage.generation.load(SeqCst) == self.generation;
        is_open.then_some(&*self.storage).ok_or_else(|| io::Error::other("the instance is closed"))
    }

    fn position(&self) -> io::Result<Position> {
        let position = self.storage()?.events.lock().queued.clone();
        position.ok_or_else(|| io::Error::other("the replica has no state"))
    }

    async fn settle(&self) -> io::Result<()> {
        self.storage()?.start_flush();
        let settled = self.storage.wait_for(|log| log.is_settled() || self.storage().is_err());
        settled.await.map_err(io::Error::other)?;
        self.storage().map(drop)
    }

    /// Reads consecutive entries until they exceed `limit` bytes. A failure is noted in the log.
    fn read(&self, start: u64, end: u64, limit: usize) -> io::Result<Vec<Entry>> {
        let storage = self.storage()?;
        let mut log = storage.log.lock();
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for index in start..end.min(log.last.map_or(0, |last| last.index + 1)) {
            let entry = log.read(index).map_err(|error| {
                if storage.events.lock().queued.as_ref().is_some_and(|it| index <= it.index()) {
                    log.gone = index.max(log.first_index() - 1);
                } else {
                    log.is_broken = true;
                }
                storage.changed.notify_one();
                io::Error::other(error)
            })?;
            bytes += size_of_entry(&entry);
            entries.push(entry);
            if bytes > limit {
                break;
            }
        }
        Ok(entries)
    }

    fn snapshot(&self) -> io::Result<SnapshotOf<Types, ()>> {
        let Position { log_id, membership } = self.position()?;
        let meta =
            SnapshotMetaOf::<Types> { last_log_id: Some(log_id), last_membership: membership };
        Ok(SnapshotOf::<Types, ()> { meta, snapshot: () })
    }
}

impl RaftLogReader<Types> for Adapter {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => self.purged.index + 1,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index + 1,
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX)
    }

    /// An entry that has left the log gives an empty request, which the client turns into an error
    /// for that follower alone. An error here would stop the whole instance.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        match self.read(start, end, MAX_REQUEST) {
            Err(_) if start <= self.storage()?.log.lock().gone => Ok(Vec::new()),
            read => read,
        }
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Some(self.storage()?.log.lock().header.vote))
    }
}

impl RaftLogStorage<Types> for Adapter {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.storage()?.log.lock().last;
        Ok(LogState { last_purged_log_id: Some(self.purged), last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let storage = self.storage()?;
        storage.tell_owner(Events::stop_leading);
        {
            let mut log = storage.log.lock();
            log.wanted.clear();
            log.edit_header(|header| header.vote = *vote).map_err(io::Error::other)?;
        }
        storage.changed.notify_one();
        self.settle().await
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let storage = self.storage()?;
        let mut log = storage.log.lock();
        entries.into_iter().try_for_each(|entry| log.append(entry)).map_err(io::Error::other)?;
        match log.last.filter(|_| log.disk.is_some()) {
            Some(last) => storage.unsynced.lock().push_back((last.index, done)),
            None => done.io_completed(Ok(())),
        }
        if log.header.is_recovering {
            storage.changed.notify_one();
        }
        drop(log);
        storage.start_flush();
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        // Appends are reported by index, so none may be open when its index is given anew.
        self.settle().await?;
        self.storage.unsynced.lock().drain(..).for_each(|(_, done)| done.io_completed(Ok(())));
        let last = last.ok_or_else(|| io::Error::other("the first entry is never truncated"))?;
        self.storage.log.lock().truncate_after(last).map_err(io::Error::other)
    }

    /// Only entries that are gone already are ever purged.
    async fn purge(&mut self, _: LogId) -> io::Result<()> {
        Ok(())
    }
}

impl RaftStateMachine<Types> for Adapter {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.position().map(|position| (Some(position.log_id), position.membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            if self.storage.events.lock().is_full() {
                self.storage.tell_owner(|_| ());
                let has_room = |_: &_| !self.storage.events.lock().is_full();
                let room = self.storage.wait_for(|log| has_room(log) || self.storage().is_err());
                room.await.map_err(io::Error::other)?;
            }
            let vote = self.storage()?.log.lock().header.vote;
            let leads =
                vote.committed && vote.leader_id.voted_for == self.node && vote != self.first_vote;
            self.storage.events.lock().push(entry, leads.then_some(vote.leader_id.term));
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        self.storage.tell_owner(|_| ());
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other("a state is installed only while no instance is open"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        self.snapshot().map(Some)
    }
}

impl RaftSnapshotBuilder<Types> for Adapter {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        self.snapshot()
    }
}
