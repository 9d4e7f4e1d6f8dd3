//! A stream's states, from its creation or recovery until it is deleted or the node stops.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::calls;
use super::scratch::Scratch;
use super::session::{Ending, Session};
use super::status::Status;
use super::turn::{Connection, Turn, Waiter};
use crate::jetstream::account::StreamAccount;
use crate::jetstream::error::ApiError;
use crate::jetstream::handle::{Job, StreamHandle};
use crate::jetstream::port::{Link, Port};
use crate::jetstream::proposals::Proposals;
use crate::jetstream::replica::Replica;
use crate::jetstream::request::Request;
use crate::jetstream::responder::SUCCESS;
use crate::jetstream::scheduler::{Actor, Next};
use crate::jetstream::time::Timestamp;

/// How long a stream must be quiet to count as idle, which is a good time for a checkpoint.
const QUIET: Duration = Duration::from_secs(1);
const COMPACTION_PAUSE: Duration = Duration::from_millis(10);

/// Starts a stream. It has its subscriptions when this returns, if there is a `link`.
/// `creation` is the request that a new stream's first proposal answers.
pub(crate) fn spawn(
    account: &Arc<StreamAccount>,
    link: Option<Arc<Link>>,
    replica: Replica,
    creation: Option<Request>,
) -> Arc<StreamHandle> {
    account.node.scheduler.spawn(|waker| {
        let handle = Arc::new(StreamHandle::new(waker.clone()));
        replica.log.set_waker(waker);
        let mut status =
            Status::new(account.clone(), handle.clone(), replica.machine.config.storage);
        status.publish(&replica);
        let mut stream = Stream::new(replica, status);
        if let Some(link) = link {
            stream.state = Scratch::lend(|scratch| stream.connect(link, creation, scratch, waker));
        }
        (stream, handle)
    })
}

pub(super) struct Stream {
    pub replica: Replica,
    pub status: Status,
    pub state: State,
    /// False while a clustered stream is not led by this node.
    pub may_serve: bool,
    upkeep: Option<Upkeep>,
    /// How far the log had been applied when the stream was last found idle.
    idle_at: u64,
}

/// When to look after the store next, and how far the log had been applied when that was planned.
struct Upkeep {
    due: Instant,
    applied: u64,
}

pub(super) enum State {
    /// The account does not have JetStream now, or another node leads. The data stays.
    Dormant,
    Connected(Box<(Session, Connection)>),
    /// The store is recording the deletion, which is then announced through the connection.
    Deleting(Option<Box<Farewell>>),
    Ended,
}

/// Those who are told when a stream is gone.
pub(super) struct Farewell {
    connection: Connection,
    request: Option<Request>,
    jobs: Vec<Job>,
}

impl Actor for Stream {
    fn turn(&mut self, waker: &Waker) -> Next {
        Scratch::lend(|scratch| {
            let (state, deadline) = match std::mem::replace(&mut self.state, State::Ended) {
                State::Dormant => self.lie_dormant(scratch, waker),
                State::Connected(connected) => self.serve(connected, scratch, waker),
                State::Deleting(farewell) => self.await_deletion(farewell, scratch, waker),
                State::Ended => (State::Ended, None),
            };
            self.state = state;
            let now = Instant::now();
            let upkeep = match self.state {
                State::Ended => return Next::Done,
                State::Deleting(_) => None,
                State::Dormant | State::Connected(_) => self.look_after_store(now),
            };
            match deadline.into_iter().chain(upkeep).min() {
                None => Next::WhenWoken,
                Some(deadline) if deadline <= now => Next::Again,
                Some(deadline) => Next::At(deadline),
            }
        })
    }
}

impl Stream {
    pub fn new(replica: Replica, status: Status) -> Self {
        Self { replica, status, state: State::Dormant, may_serve: true, upkeep: None, idle_at: 0 }
    }

    /// Runs one step on the session, if there is one, and sends its output.
    pub fn with_session<T>(
        &mut self,
        waker: &Waker,
        step: impl FnOnce(&mut Session, &mut Turn<'_>) -> T,
    ) -> Option<T> {
        let mut state = std::mem::replace(&mut self.state, State::Ended);
        let mut result = None;
        if let State::Connected(connected) = &mut state {
            result = Some(Scratch::lend(|scratch| {
                let mut turn = self.begin_turn(&mut connected.1, scratch, waker);
                let result = step(&mut connected.0, &mut turn);
                turn.flush();
                result
            }));
        }
        self.state = state;
        result
    }

    fn begin_turn<'a>(
        &'a mut self,
        connection: &'a mut Connection,
        scratch: &'a mut Scratch,
        waker: &'a Waker,
    ) -> Turn<'a> {
        let Self { replica, status, .. } = self;
        Turn {
            replica,
            status,
            connection,
            scratch,
            waker,
            now: Timestamp::now(),
            instant: Instant::now(),
        }
    }

    fn connect(
        &mut self,
        link: Arc<Link>,
        creation: Option<Request>,
        scratch: &mut Scratch,
        waker: &Waker,
    ) -> State {
        let mut proposals = Proposals::default();
        let waiters =
            VecDeque::from_iter(creation.map(|it| (proposals.issue(), Waiter::Create(it))));
        let scope = self.status.scope();
        let mut connection = Connection { port: Port::new(link), scope, proposals, waiters };
        let mut turn = self.begin_turn(&mut connection, scratch, waker);
        let session = Session::start(&mut turn);
        turn.flush();
        State::Connected(Box::new((session, connection)))
    }

    fn lie_dormant(&mut self, scratch: &mut Scratch, waker: &Waker) -> (State, Option<Instant>) {
        let account = self.status.account.clone();
        if account.node.is_stopping.load(Relaxed) {
            if self.replica.is_ahead_of_checkpoint() {
                self.replica.checkpoint();
            }
            (State::Ended, None)
        } else if let Some(link) = account.link.load_full().filter(|_| self.may_serve) {
            (self.connect(link, None, scratch, waker), Some(Instant::now()))
        } else if self.status.take_jobs().iter().any(|job| matches!(job, Job::Delete(_))) {
            self.await_deletion(None, scratch, waker)
        } else {
            (State::Dormant, None)
        }
    }

    fn serve(
        &mut self,
        mut connected: Box<(Session, Connection)>,
        scratch: &mut Scratch,
        waker: &Waker,
    ) -> (State, Option<Instant>) {
        let (session, connection) = &mut *connected;
        let account = &self.status.account;
        let is_current =
            account.link.load().as_ref().is_some_and(|it| Arc::ptr_eq(it, &connection.port.link));
        connection.scope = self.status.scope();
        let may_serve = self.may_serve;
        let mut turn = self.begin_turn(connection, scratch, waker);
        if !is_current || !may_serve {
            session.close(Ending::Shutdown, &mut turn);
        }
        let deadline = session.run(&mut turn);
        if !session.is_closing() || !self.replica.is_idle() {
            return (State::Connected(connected), deadline);
        }
        let (session, connection) = *connected;
        match session.finish() {
            (Ending::Shutdown, jobs) => {
                let mut farewell = Farewell { connection, request: None, jobs };
                self.refuse_jobs(&mut farewell, &ApiError::UNAVAILABLE, scratch, waker);
                (State::Dormant, Some(Instant::now()))
            }
            (Ending::Delete(request), jobs) => {
                let farewell = Box::new(Farewell { connection, request, jobs });
                self.await_deletion(Some(farewell), scratch, waker)
            }
            (Ending::NotCreated(request, error), jobs) => {
                let mut farewell = Farewell { connection, request: Some(request), jobs };
                self.withdraw(Some(&mut farewell));
                self.refuse_jobs(&mut farewell, &error, scratch, waker);
                (State::Ended, None)
            }
        }
    }

    fn await_deletion(
        &mut self,
        mut farewell: Option<Box<Farewell>>,
        scratch: &mut Scratch,
        waker: &Waker,
    ) -> (State, Option<Instant>) {
        match self.replica.log.poll_delete() {
            Poll::Pending => (State::Deleting(farewell), None),
            Poll::Ready(Ok(())) => {
                self.withdraw(farewell.as_deref_mut());
                if let Some(mut farewell) = farewell {
                    let mut turn = self.begin_turn(&mut farewell.connection, scratch, waker);
                    calls::announce(&mut turn, "DELETED", "delete");
                    if let Some(request) = farewell.request.take() {
                        turn.responder().respond(request, Ok(SUCCESS));
                    }
                    self.refuse_jobs(&mut farewell, &ApiError::STREAM_NOT_FOUND, scratch, waker);
                }
                (State::Ended, None)
            }
            Poll::Ready(Err(error)) => {
                if let Some(mut farewell) = farewell {
                    self.refuse_jobs(&mut farewell, &ApiError::store_failed(error), scratch, waker);
                }
                (State::Dormant, Some(Instant::now()))
            }
        }
    }

    /// Frees the stream's name, subjects and bytes. The jobs that came too late join the farewell.
    fn withdraw(&mut self, farewell: Option<&mut Farewell>) {
        self.status.withdraw(&self.replica.machine.config.name);
        let late = self.status.handle.close();
        if let Some(farewell) = farewell {
            farewell.jobs.extend(late);
        }
    }

    /// Answers all who still wait with `error`, and sends the output.
    fn refuse_jobs(
        &mut self,
        farewell: &mut Farewell,
        error: &ApiError,
        scratch: &mut Scratch,
        waker: &Waker,
    ) {
        let mut turn = self.begin_turn(&mut farewell.connection, scratch, waker);
        let waiting = farewell.jobs.drain(..).filter_map(Job::into_request);
        for request in farewell.request.take().into_iter().chain(waiting) {
            turn.responder().refuse(request, error.clone());
        }
        turn.send();
    }

    /// Makes checkpoints and compacts. Returns when to do that next, which for a stream that
    /// stays idle is never.
    fn look_after_store(&mut self, now: Instant) -> Option<Instant> {
        let applied = self.replica.applied();
        let (mut is_idle, mut has_more) = (false, false);
        if let Some(upkeep) = self.upkeep.take_if(|upkeep| upkeep.due <= now) {
            is_idle = upkeep.applied == applied;
            has_more = self.replica.machine.contents.log.maintain();
            self.idle_at = if is_idle { applied } else { self.idle_at };
        }
        self.replica.checkpoint_if_due(is_idle);
        if self.upkeep.is_none() && (has_more || applied != self.idle_at) {
            let pause = if has_more && is_idle { COMPACTION_PAUSE } else { QUIET };
            self.upkeep = Some(Upkeep { due: now + pause, applied });
        }
        self.upkeep.as_ref().map(|upkeep| upkeep.due)
    }
}
