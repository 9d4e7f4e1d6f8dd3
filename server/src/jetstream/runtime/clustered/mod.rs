//! A stream on a clustered node. It applies what its group commits, and runs the same session as
//! on a single node for as long as it leads.
//!
//! A stream with one copy has no group, and commits to the journal directly. It gets one when it
//! is first scaled or moved.

mod desk;
mod leadership;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::session::{Ending, Session};
use super::status::Status;
use super::stream::{State, Stream};
use super::turn::{Turn, Waiter};
use crate::jetstream::account::StreamAccount;
use crate::jetstream::group_log::Tenure;
use crate::jetstream::group_view::{GroupView, Order};
use crate::jetstream::handle::StreamHandle;
use crate::jetstream::machine::Command;
use crate::jetstream::meta::{Assignment, Message};
use crate::jetstream::raft::{Event, GroupId};
use crate::jetstream::replica::Replica;
use crate::jetstream::scheduler::{Actor, Next};
use desk::Desk;
use leadership::Leadership;

/// The most entries that one turn applies.
const ENTRIES_PER_TURN: usize = 64;
/// How long a session that is ending waits for its last proposals to commit.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);
/// How often a stream looks again while it waits for other nodes.
const RECHECK: Duration = Duration::from_millis(100);

pub(crate) fn spawn(
    account: &Arc<StreamAccount>,
    view: Arc<GroupView>,
    replica: Replica,
) -> Arc<StreamHandle> {
    account.node.scheduler.spawn(|waker| {
        let mut handle = StreamHandle::new(waker.clone());
        handle.group = Some(view.clone());
        let handle = Arc::new(handle);
        replica.log.set_waker(waker);
        view.group.store(replica.log.group().map(|log| Arc::new(log.group.handle())));
        let mut status =
            Status::new(account.clone(), handle.clone(), replica.machine.config.storage);
        status.admitted = Some(Vec::new());
        status.publish(&replica);
        let copy = Clustered {
            stream: Stream::new(replica, status),
            desk: Desk::new(view.clone()),
            leadership: Leadership::new(view.clone()),
            view,
            followed: 0,
            configured: 0,
            closing_since: None,
            is_deleted: false,
        };
        (copy, handle)
    })
}

struct Clustered {
    stream: Stream,
    view: Arc<GroupView>,
    desk: Desk,
    leadership: Leadership,
    /// The revision whose peers the group has been given.
    followed: u64,
    /// The revision whose config this session has proposed.
    configured: u64,
    closing_since: Option<Instant>,
    is_deleted: bool,
}

impl Actor for Clustered {
    fn turn(&mut self, waker: &Waker) -> Next {
        let now = Instant::now();
        self.take_orders(now, waker);
        if self.is_deleted {
            return self.delete(waker);
        }
        let assignment = self.view.assignment.load_full();
        let mut has_more = self.follow_log(waker);
        self.follow_assignment(&assignment, waker);
        self.leadership.step(&mut self.stream, now);
        if assignment.transition.is_some() && self.view.node.is_caught_up.load(Relaxed) {
            self.leadership.outlive_removals();
        }
        self.stream.may_serve = self.may_serve(&assignment);
        self.desk.work(&mut self.stream, &mut self.leadership, now, waker);
        self.stream.may_serve &= !self.leadership.is_yielding();
        self.watch_closing(now, waker);

        let was_serving = self.is_serving();
        if let Some(log) = self.stream.replica.log.group_mut().filter(|_| !was_serving) {
            log.tenure = if self.stream.may_serve { Tenure::Serving } else { Tenure::None };
        }
        let next = self.stream.turn(waker);
        let is_serving = self.is_serving();
        if !is_serving {
            (self.configured, self.closing_since) = (0, None);
            if let Some(log) = self.stream.replica.log.group_mut() {
                log.tenure = Tenure::None;
            }
            self.stream.status.publish(&self.stream.replica);
        }
        self.view.is_serving.store(is_serving, Relaxed);
        if is_serving && !was_serving {
            self.stream.with_session(waker, |_, turn| self.leadership.announce_election(turn));
        }
        has_more |= is_serving != was_serving;
        let is_waiting = assignment.transition.is_some()
            || self.closing_since.is_some()
            || self.desk.is_waiting()
            || self.leadership.is_yielding();
        let deadline = is_waiting.then(|| now + RECHECK).or(self.leadership.deadline());
        match (next, deadline) {
            (Next::Done, _) => Next::Done,
            _ if has_more => Next::Again,
            (Next::WhenWoken, Some(deadline)) => Next::At(deadline),
            (Next::At(one), Some(other)) => Next::At(one.min(other)),
            (next, _) => next,
        }
    }
}

impl Clustered {
    fn is_serving(&self) -> bool {
        matches!(self.stream.state, State::Connected(_))
    }

    fn may_serve(&self, assignment: &Assignment) -> bool {
        let replica = &self.stream.replica;
        // A quorum vouches for a replicated stream. A lone copy may be of one deleted meanwhile.
        let exists = assignment.peers.len() > 1 || self.view.node.is_caught_up.load(Relaxed);
        let is_ready = match replica.log.group() {
            None => assignment.is_solitary() && (self.is_serving() || replica.is_idle()),
            Some(log) => {
                log.group.is_leading()
                    && log.group.is_whole()
                    && log.is_created
                    && log.tenure != Tenure::Deposed
                    && (self.is_serving() || !log.has_proposals())
            }
        };
        exists && is_ready
    }

    fn take_orders(&mut self, now: Instant, waker: &Waker) {
        let orders = std::mem::take(&mut *self.view.orders.lock());
        for order in orders {
            match order {
                Order::Reply(occasion, request) => self.desk.add_reply(occasion, request, now),
                Order::StepDown(consumer, request) => {
                    self.desk.add_step_down(consumer, request, now);
                }
                Order::Delete(is_gone) => {
                    self.is_deleted = true;
                    self.depose(
                        if is_gone { Ending::Delete(None) } else { Ending::Shutdown },
                        waker,
                    );
                }
            }
        }
    }

    fn delete(&mut self, waker: &Waker) -> Next {
        self.stream.may_serve = false;
        if matches!(self.stream.state, State::Dormant) {
            self.stream.state = State::Deleting(None);
        }
        let next = self.stream.turn(waker);
        // The store could not record the deletion. It is made again after a restart.
        let is_stopping = self.stream.status.account.node.is_stopping.load(Relaxed);
        match self.stream.state {
            State::Dormant if is_stopping => Next::Done,
            State::Dormant => Next::At(Instant::now() + RECHECK),
            _ => next,
        }
    }

    /// Ends the session, if there is one, without waiting for its proposals.
    fn depose(&mut self, ending: Ending, waker: &Waker) {
        self.stream.with_session(waker, |session, turn| {
            if let Some(log) = turn.replica.log.group_mut() {
                log.tenure = Tenure::Deposed;
            }
            session.close(ending, turn);
            while session.settle(turn) {}
        });
    }

    fn watch_closing(&mut self, now: Instant, waker: &Waker) {
        let State::Connected(connected) = &self.stream.state else { return };
        let ends = connected.0.is_closing()
            || !self.stream.may_serve
            || !self.stream.status.account.is_enabled();
        if ends && now >= *self.closing_since.get_or_insert(now) + CLOSING_PATIENCE {
            self.depose(Ending::Shutdown, waker);
        }
    }

    /// Applies what has been committed, and says whether there may be more.
    fn follow_log(&mut self, waker: &Waker) -> bool {
        let is_serving = self.is_serving();
        if self.stream.replica.log.group().is_none() {
            if !is_serving {
                self.settle_creation();
            }
            return false;
        }
        let mut budget = ENTRIES_PER_TURN;
        while budget > 0 {
            let tenure = self.stream.replica.log.group().map(|log| log.tenure);
            let event = if tenure == Some(Tenure::Serving) {
                let apply = |session: &mut Session, turn: &mut Turn<'_>| loop {
                    match turn.replica.poll_group()? {
                        Event::Entry(_) => drop(session.settle(turn)),
                        other => return Some(other),
                    }
                    budget -= 1;
                    if budget == 0 {
                        return None;
                    }
                };
                self.stream.with_session(waker, apply).flatten()
            } else {
                budget -= 1;
                self.stream.replica.poll_group()
            };
            let Some(event) = event else { break };
            self.handle(event, waker);
        }
        budget == 0
    }

    /// Commits the first command of a stream that has no group.
    fn settle_creation(&mut self) {
        let replica = &mut self.stream.replica;
        if replica.log.is_waiting() {
            replica.log.start_commit();
        }
        if let Some(Err(error)) = replica.settle_next(&mut ()).map(|settled| settled.outcome) {
            let name = &replica.machine.config.name;
            tracing::error!("Stream {name:?} could not be created on this node: {error}");
            self.is_deleted = true;
            self.stream.status.handle.waker.wake_by_ref();
        }
    }

    fn handle(&mut self, event: Event, waker: &Waker) {
        if matches!(event, Event::Following | Event::Unreadable(_) | Event::Restoring) {
            self.depose(Ending::Shutdown, waker);
        }
        let replica = &mut self.stream.replica;
        let Some(log) = replica.log.group_mut() else { return };
        match event {
            Event::Entry(entry) => replica.follow(&entry),
            Event::Following => log.forget_proposals(),
            Event::Readable(ticket) => log.readable = Some(ticket),
            Event::Restored(state) => replica.restore(&state),
            Event::Unrepairable => replica.accept_damage(),
            Event::Leading | Event::Changed => self.leadership.note_change(),
            Event::Unreadable(_) | Event::Restoring => {}
        }
    }

    /// Brings the group's members and the stream's config in line with the meta group's record.
    fn follow_assignment(&mut self, assignment: &Assignment, waker: &Waker) {
        let (revision, is_serving) = (assignment.revision(), self.is_serving());
        let replica = &mut self.stream.replica;
        if replica.log.group().is_none() && !assignment.is_solitary() && !is_serving {
            replica.replicate(&self.view.node.consensus, GroupId(assignment.group()));
            replica.log.set_waker(waker);
            self.view.group.store(replica.log.group().map(|log| Arc::new(log.group.handle())));
            waker.wake_by_ref();
        }
        // A node whose meta state is behind the stream's own log must not undo a later change.
        let applied = replica.machine.config.assigned.revision;
        if let Some(log) = replica.log.group_mut() {
            if self.followed < revision && applied <= revision {
                log.group.handle().set_members(revision, assignment.voters());
                self.followed = revision;
            }
            if !log.is_created && log.group.is_leading() && !log.has_proposals() {
                let (mut entry, config) = (Vec::new(), Box::new((*assignment.config).clone()));
                Command::Create { account: &assignment.account, config }
                    .encode(assignment.created, &mut entry);
                _ = log.append(&entry);
                log.group.submit();
            }
        }
        if !is_serving {
            return;
        }
        if applied < revision && self.configured < revision {
            self.configured = revision;
            let command = Command::Configure(Box::new((*assignment.config).clone()));
            self.stream.with_session(waker, |_, turn| turn.propose(&command, Waiter::Assignment));
        } else if applied == revision && assignment.transition.is_some() {
            let is_settled = || {
                self.view.status().is_some_and(|status| status.is_settled_on(&assignment.voters()))
            };
            if self.leadership.may_report(RECHECK) && is_settled() {
                let settled = Message::Settled { group: assignment.group(), revision };
                self.view.node.send_to_leader(&settled);
            }
        }
    }
}

impl Drop for Clustered {
    fn drop(&mut self) {
        self.view.is_serving.store(false, Relaxed);
        self.view.has_ended.store(true, Relaxed);
        self.view.node.waker.wake_by_ref();
    }
}
