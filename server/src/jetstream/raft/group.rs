//! A replica as its owner drives it. No call here blocks on a peer or waits for the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;
use midge_store::{Error, Log, MessageLog};
use tracing::{error, warn};

use super::copy;
use super::handle::GroupHandle;
use super::net::{Chunk, Condition, Cursor, Tail};
use super::replica::Replica;
use super::storage::{Item, Job};
use super::types::{Payload, is_quorum};

/// With this many bytes proposed and not yet committed, the group is congested.
const MAX_UNSETTLED: usize = 8 << 20;

/// The state that a group keeps the same on all its replicas.
pub(crate) trait Replicated {
    fn messages(&mut self) -> &mut MessageLog;
    /// All of it but the messages.
    fn save(&mut self) -> Vec<u8>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReadTicket(u64);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// A committed command. Between `Leading` and `Following` it is the owner's oldest unsettled
    /// proposal.
    Entry(Bytes),
    /// This replica leads, and has been handed every earlier entry.
    Leading,
    /// The unsettled proposals may or may not commit. If they do, they come as any other entry.
    Following,
    /// The reads up to this ticket may be served.
    Readable(ReadTicket),
    /// The reads up to this ticket have failed.
    Unreadable(ReadTicket),
    /// The messages are damaged or being replaced, so the state must not be used.
    Restoring,
    /// The messages have been replaced, and this is what a peer saved beside them.
    Restored(Vec<u8>),
    /// No peer has a better copy. The owner discards the damage and goes on with its state.
    Unrepairable,
    /// Something in the group's status has changed.
    Changed,
}

/// Dropping it stops the replica and keeps its data.
pub(crate) struct Group {
    replica: Arc<Replica>,
    /// Events that come before anything in the replica's queue.
    urgent: VecDeque<Event>,
    led_term: Option<u64>,
    unsettled_bytes: usize,
    applied: u64,
    is_whole: bool,
    /// How many messages were known to be lost at the last look. Any more is new damage.
    lost: Option<u64>,
    /// Whether the next copy must begin with no messages.
    is_tainted: bool,
    /// The newest entry that the messages reflect, which during a copy is one of the source's.
    reflected: u64,
    is_deleted: bool,
}

impl Group {
    pub(super) fn new(replica: Arc<Replica>) -> Self {
        let applied = replica.storage.events.lock().applied_index();
        Self {
            replica,
            urgent: VecDeque::new(),
            led_term: None,
            unsettled_bytes: 0,
            applied,
            is_whole: true,
            lost: None,
            is_tainted: false,
            reflected: 0,
            is_deleted: false,
        }
    }

    pub fn handle(&self) -> GroupHandle {
        GroupHandle::new(self.replica.clone())
    }

    pub fn set_waker(&self, waker: &Waker) {
        self.replica.storage.tell_owner(|events| events.waker = waker.clone());
    }

    /// The next event. Each must have been handled before the next call.
    pub fn poll(&mut self, state: &mut impl Replicated) -> Option<Event> {
        while !self.is_deleted {
            if let Some(event) = self.urgent.pop_front() {
                return Some(event);
            }
            if self.is_whole && self.finds_damage(state.messages()) {
                self.report_damage();
                continue;
            }
            // A follower's messages must not outrun its disk. A leader stops proposing instead.
            let is_held = self.led_term.is_none() && self.is_store_congested();
            let mut events = self.replica.storage.events.lock();
            if let Some(job) = events.jobs.pop_front_if(|_| !is_held) {
                drop(events);
                self.run(job, state);
                continue;
            }
            let is_due = |(_, index): &mut (u64, Option<u64>)| {
                !self.is_whole || index.is_none_or(|index| index <= self.applied)
            };
            if let Some((ticket, index)) = events.reads.pop_front_if(is_due) {
                let is_readable = self.is_whole && index.is_some();
                let event = if is_readable { Event::Readable } else { Event::Unreadable };
                return Some(event(ReadTicket(ticket)));
            }
            let was_full = events.is_full();
            let Some(item) = (!is_held).then(|| events.pop()).flatten() else {
                let has_changed = std::mem::take(&mut events.has_changed);
                drop(events);
                self.replica.storage.trim();
                return has_changed.then_some(Event::Changed);
            };
            drop(events);
            if was_full {
                self.replica.storage.progress.notify_waiters();
                self.replica.storage.trim();
            }
            if let Some(event) = self.take(item) {
                return Some(event);
            }
        }
        None
    }

    fn take(&mut self, item: Item) -> Option<Event> {
        match item {
            Item::Entry(entry) => {
                self.applied = entry.log_id.index;
                let Payload::Normal(command) = entry.payload else { return None };
                self.unsettled_bytes = self.unsettled_bytes.saturating_sub(command.0.len());
                Some(Event::Entry(command.0))
            }
            Item::Leading(term) => {
                self.led_term = Some(term);
                Some(Event::Leading)
            }
            Item::Following => {
                self.unsettled_bytes = 0;
                self.led_term.take().map(|_| Event::Following)
            }
        }
    }

    /// Queues a command, if this replica leads. [`Self::submit`] must follow.
    pub fn propose(&mut self, entry: Vec<u8>) -> bool {
        let Some(term) = self.led_term else { return false };
        self.unsettled_bytes += entry.len();
        let proposals = &mut self.replica.state.lock().proposals;
        if proposals.0 != term {
            *proposals = (term, Vec::new());
        }
        proposals.1.push(entry.into());
        true
    }

    /// Starts to commit what has been proposed.
    pub fn submit(&self) {
        if !self.replica.state.lock().proposals.1.is_empty() {
            self.replica.has_proposals.notify_one();
        }
    }

    /// Asks when the state will show every write that has been acknowledged by now.
    pub fn read(&mut self) -> ReadTicket {
        let mut state = self.replica.state.lock();
        state.last_read += 1;
        let ticket = ReadTicket(state.last_read);
        drop(state);
        self.replica.has_reads.notify_one();
        ticket
    }

    /// As of the events that have been polled.
    pub fn is_leading(&self) -> bool {
        self.led_term.is_some()
    }

    /// False from [`Event::Restoring`] until the state may be used again.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The index of the last entry that has been polled.
    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// Whether proposals should wait. If so, the owner is woken when that may have ended.
    pub fn is_congested(&self) -> bool {
        self.unsettled_bytes > MAX_UNSETTLED || self.is_store_congested()
    }

    fn is_store_congested(&self) -> bool {
        self.ask_store(Log::is_congested)
    }

    /// Asks whether the store must be waited for. If so, its next news wakes the owner.
    fn ask_store(&self, must_wait: impl Fn(&Log) -> bool) -> bool {
        let log = self.replica.storage.log.lock();
        let must_wait = log.disk.as_ref().is_some_and(must_wait);
        if must_wait {
            self.replica.storage.events.lock().awaits_store = true;
        }
        must_wait
    }

    pub fn health(&self) -> Result<(), Error> {
        self.replica.storage.log.lock().health()
    }

    pub fn is_checkpoint_due(&self, messages: &MessageLog, is_idle: bool) -> bool {
        let log = self.replica.storage.log.lock();
        self.is_whole && log.disk.as_ref().is_some_and(|it| it.checkpoint_due(messages, is_idle))
    }

    /// Saves the state as of the last event. A state that is not whole is never saved.
    pub fn checkpoint(&mut self, messages: &mut MessageLog, state: &[u8]) -> Result<(), Error> {
        if !self.is_whole || self.finds_damage(messages) {
            return Err(Error::Invalid("the replica is being restored"));
        }
        let storage = &self.replica.storage;
        let mut log = storage.log.lock();
        let position = storage.events.lock().applied.clone();
        log.header.lineage.map_or(Ok(()), |_| log.checkpoint(position, messages, state))
    }

    fn finds_damage(&mut self, messages: &MessageLog) -> bool {
        let lost = messages.lost().messages;
        messages.has_damage() || *self.lost.get_or_insert(lost) != lost
    }

    /// Has the state replaced with a peer's.
    pub fn report_damage(&mut self) {
        if !self.is_whole {
            return;
        }
        let (replica, node) = (&self.replica, self.replica.node());
        if replica.membership().is_some_and(|it| is_quorum(it.membership(), |id| id == node)) {
            self.lost = None;
            return self.urgent.extend([Event::Restoring, Event::Unrepairable]);
        }
        error!("This replica of the Raft group {} is damaged, and is refilled", replica.id);
        self.is_tainted = true;
        self.suspend(Condition::Damaged);
    }

    fn suspend(&mut self, condition: Condition) {
        {
            let mut events = self.replica.storage.events.lock();
            let position = events.applied.clone();
            events.restart_at(position, condition);
        }
        if std::mem::take(&mut self.is_whole) {
            let following = self.take(Item::Following);
            self.urgent.extend(following.into_iter().chain([Event::Restoring]));
            self.replica.storage.progress.notify_waiters();
            self.replica.poke();
        }
    }

    fn run(&mut self, job: Job, state: &mut impl Replicated) {
        match job {
            Job::Export(cursor, done) => {
                if let Some(chunk) = self.export(cursor, state) {
                    _ = done.send(chunk);
                }
            }
            Job::Import(None, done) => _ = done.send(self.cursor(state.messages())),
            Job::Import(Some(chunk), _) if chunk.index < self.applied.max(self.reflected) => {}
            // The owner must have heard `Restoring` before its messages change.
            Job::Import(chunk, done) if self.is_whole => {
                self.suspend(Condition::Partial);
                self.replica.storage.events.lock().jobs.push_front(Job::Import(chunk, done));
            }
            Job::Import(Some(chunk), done) => {
                self.suspend(Condition::Partial);
                let messages = state.messages();
                if std::mem::take(&mut self.is_tainted) {
                    messages.reset();
                }
                self.reflected = chunk.index;
                match copy::import(messages, &chunk.messages) {
                    Ok(()) => _ = done.send(self.cursor(messages)),
                    Err(error) => self.discard_copy(&error),
                }
            }
            Job::Install(tail, done) => match self.install(&tail, state.messages()) {
                Ok(()) => {
                    self.resume(Event::Restored(tail.state.into()));
                    _ = done.send(());
                }
                Err(error) => self.discard_copy(&error),
            },
            Job::KeepDamaged(done) => {
                self.replica.storage.events.lock().condition = Condition::Whole;
                self.resume(Event::Unrepairable);
                _ = done.send(());
            }
        }
    }

    fn cursor(&self, messages: &MessageLog) -> Cursor {
        let last_seq = if self.is_tainted { 0 } else { messages.state().last_seq };
        Cursor { last_seq, min_index: self.applied.max(self.reflected) }
    }

    fn export(&self, cursor: Cursor, state: &mut impl Replicated) -> Option<Chunk> {
        let position = self.replica.storage.events.lock().applied.clone();
        let position = position.filter(|it| self.is_whole && it.index() >= cursor.min_index)?;
        let (messages, is_last) = copy::export(state.messages(), cursor.last_seq).ok()?;
        let mut chunk = Chunk { index: position.index(), messages: messages.into(), tail: None };
        if is_last {
            let outline = copy::outline(state.messages()).ok()?.into();
            chunk.tail = Some(Tail { position, outline, state: state.save().into() });
        }
        Some(chunk)
    }

    fn install(&mut self, tail: &Tail, messages: &mut MessageLog) -> Result<(), copy::CopyError> {
        copy::trim_to(messages, &tail.outline)?;
        let mut log = self.replica.storage.log.lock();
        let applied = self.replica.storage.events.lock().applied.as_ref().map(|it| it.log_id);
        log.install(applied, &tail.position, messages, &tail.state)?;
        let position = Some(tail.position.clone());
        self.replica.storage.events.lock().restart_at(position, Condition::Whole);
        self.applied = tail.position.index();
        Ok(())
    }

    fn discard_copy(&mut self, error: &copy::CopyError) {
        warn!("The copy of the Raft group {} starts again: {error}", self.replica.id);
        self.is_tainted = true;
    }

    fn resume(&mut self, event: Event) {
        (self.is_whole, self.is_tainted, self.lost) = (true, false, None);
        self.urgent.push_back(event);
    }

    /// Stops the replica and deletes its data. Ready once a restart would not bring that back.
    pub fn poll_delete(&mut self) -> Poll<Result<(), Error>> {
        let storage = &self.replica.storage;
        if !std::mem::replace(&mut self.is_deleted, true) {
            (self.led_term, self.replica.state.lock().is_deleted) = (None, true);
            storage.close_instance();
            storage.log.lock().disk.iter_mut().try_for_each(Log::delete)?;
            storage.start_flush();
            self.replica.poke();
        }
        if !self.ask_store(|disk| !disk.is_settled()) {
            return Poll::Ready(Ok(()));
        }
        storage.log.lock().failure().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.replica.state.lock().is_stopped = true;
        self.replica.storage.close_instance();
        self.replica.storage.tell_owner(|events| {
            events.jobs.clear();
            events.waker = Waker::noop().clone();
        });
        self.replica.poke();
    }
}
