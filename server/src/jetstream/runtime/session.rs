//! A stream at work in its account: it takes publishes, requests and jobs, and answers them.
//!
//! Reads see only what is applied. A job also waits for all that was proposed before it arrived,
//! so a client that publishes and then asks for the stream's info finds its message counted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::acks::{AckFormat, Acknowledger};
use super::copier::Copier;
use super::expirer::Expirer;
use super::intake::Intake;
use super::turn::{Turn, Waiter};
use super::{calls, direct};
use crate::broker::{Inbound, Mail};
use crate::jetstream::codec::Reader;
use crate::jetstream::consumer::ConsumerRuntime;
use crate::jetstream::context::Stop;
use crate::jetstream::error::ApiError;
use crate::jetstream::handle::{Call, Job};
use crate::jetstream::port::Port;
use crate::jetstream::proposals::Ticket;
use crate::jetstream::raft::ReadTicket;
use crate::jetstream::replica::Settled;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::{Storage, StreamConfig};

/// Why a session takes no more input.
pub(super) enum Ending {
    /// The node is stopping, or the account has lost JetStream.
    Shutdown,
    Delete(Option<Request>),
    /// The command that would have made the stream could not be committed.
    NotCreated(Request, ApiError),
}

enum Phase {
    /// Input waits until the stream exists, and what expired during a stop is gone.
    Starting,
    Open,
    /// The last proposals are being settled.
    Closing(Box<Ending>),
}

pub(super) struct Session {
    phase: Phase,
    /// The config that the subscriptions and `format` were made for.
    config: Arc<StreamConfig>,
    intake: Intake,
    copier: Copier,
    format: AckFormat,
    consumers: ConsumerRuntime,
    expirer: Expirer,
    /// Gets, pulls and acks, and the proposal that they wait for.
    requests: Option<(Ticket, Inbound)>,
    /// What the gets among `requests` wait for too, if the stream is replicated.
    read: Option<ReadTicket>,
    /// Each with the proposal that it waits for.
    jobs: VecDeque<(Ticket, Job)>,
    /// The last proposal that a job made. The next job waits for it too.
    last_job: Ticket,
}

impl Session {
    /// Subscribes to the subjects of the stream and of its consumers.
    pub fn start(turn: &mut Turn<'_>) -> Self {
        let config = turn.replica.machine.config.clone();
        turn.connection.port.requests.replace(&[], &direct::subjects(&config));
        let mut runtime = ConsumerRuntime::default();
        turn.with_consumers(|consumers, cx| runtime.start(consumers, cx));
        Self {
            phase: Phase::Starting,
            intake: Intake::new(turn),
            copier: Copier::new(turn),
            format: AckFormat::new(&config, turn.connection.scope.domain.as_deref()),
            config,
            consumers: runtime,
            expirer: Expirer::default(),
            requests: None,
            read: None,
            jobs: VecDeque::new(),
            last_job: Ticket::default(),
        }
    }

    /// Does what can be done now, and returns when there will be more.
    pub fn run(&mut self, turn: &mut Turn<'_>) -> Option<Instant> {
        if matches!(self.phase, Phase::Starting) {
            self.settle(turn);
            self.expirer.poll(turn);
            if matches!(self.phase, Phase::Starting) && turn.replica.is_idle() {
                self.phase = Phase::Open;
            }
        }
        let deadline = match self.phase {
            Phase::Open => self.serve(turn),
            _ => self.settle(turn).then_some(turn.instant),
        };
        turn.commit();
        turn.flush();
        let has_more = turn.connection.port.poll_receivers(turn.waker) | turn.repair();
        if has_more || turn.replica.can_settle() { Some(turn.instant) } else { deadline }
    }

    fn serve(&mut self, turn: &mut Turn<'_>) -> Option<Instant> {
        // Taken before the publishes, so that no publish that came before them is left behind.
        let jobs = turn.status.take_jobs();
        let port = &mut turn.connection.port;
        port.poll_receivers(turn.waker);
        let requests = self.requests.is_none().then(|| port.requests.take(turn.waker)).flatten();
        // Asked once, so that publishers and origins cannot crowd each other out.
        let has_room = Intake::has_room(turn);
        let mut took_mail = self.intake.poll(has_room, turn);
        took_mail |= self.copier.poll(has_room, &mut self.intake.incoming, turn);
        // Committed first, so that the disk works on this batch while the last one is applied.
        if took_mail {
            turn.commit();
        }
        if let Some(requests) = requests {
            let is_get =
                |mail| matches!(mail, Mail::Message { sid, .. } if Port::tag_of(sid).is_none());
            let log = &mut turn.replica.log;
            let has_gets = log.group().is_some() && requests.iter().any(is_get);
            self.read = has_gets.then(|| log.begin_read()).flatten();
            self.requests = Some((self.intake.last_unacknowledged, requests));
        }
        let had_backlog = turn.status.incoming >= turn.connection.scope.max_buffered as u64;
        took_mail |= self.settle(turn) && had_backlog;
        let (proposals, is_readable) =
            (&turn.connection.proposals, turn.replica.log.is_readable(self.read));
        if let Some((_, requests)) =
            self.requests.take_if(|(after, _)| is_readable && proposals.is_applied(*after))
        {
            self.receive(&requests, true, turn);
            took_mail = true;
        }
        let mut deadline = self.run_consumers(turn);
        let after = turn.connection.proposals.last();
        self.jobs.extend(jobs.into_iter().map(|job| (after, job)));
        if self.run_jobs(turn) {
            deadline = Some(turn.instant);
        }
        let expiry = self.expirer.poll(turn).map(|due| turn.instant_of(due));
        let deadline = deadline.into_iter().chain(self.copier.deadline());
        // A mailbox registers the waker only when it is found empty.
        took_mail.then_some(turn.instant).into_iter().chain(deadline).chain(expiry).min()
    }

    fn run_consumers(&mut self, turn: &mut Turn<'_>) -> Option<Instant> {
        turn.with_consumers(|consumers, cx| self.consumers.run(consumers, cx))
    }

    fn receive(&mut self, requests: &Inbound, answers_gets: bool, turn: &mut Turn<'_>) {
        for mail in requests.iter() {
            match mail {
                Mail::Message { sid, message, .. } => match Port::tag_of(sid) {
                    Some(tag) => turn.with_consumers(|consumers, cx| {
                        self.consumers.receive(consumers, cx, tag, &message);
                    }),
                    None if answers_gets => direct::answer(&message, turn),
                    None => {}
                },
                Mail::InterestChanged { sid } => {
                    let Some(tag) = Port::tag_of(sid) else { continue };
                    turn.with_consumers(|consumers, cx| {
                        self.consumers.interest_changed(consumers, cx, tag);
                    });
                }
            }
            if turn.scratch.output.is_full() {
                turn.flush();
            }
        }
    }

    /// Applies the proposals that are committed and answers their waiters. Says if there were any.
    pub fn settle(&mut self, turn: &mut Turn<'_>) -> bool {
        let last = turn.connection.proposals.last();
        let mut has_settled = false;
        while turn.replica.can_settle()
            && let Some((ticket, waiter)) =
                turn.connection.waiters.pop_front_if(|(it, _)| *it <= last)
        {
            let replies = match &waiter {
                Waiter::Publishers(publishers) => Reader::new(&publishers.replies),
                _ => Reader::new(&[]),
            };
            let mut acks = Acknowledger { format: &self.format, replies, scratch: turn.scratch };
            let settled = turn.replica.settle_next(&mut acks).expect("it can settle");
            if let Err(error) = &settled.outcome {
                acks.refuse_rest(error);
            }
            turn.connection.proposals.mark_applied(ticket);
            self.answer(ticket, waiter, settled, turn);
            has_settled = true;
            if turn.scratch.output.is_full() {
                turn.flush();
            }
        }
        has_settled
    }

    fn answer(&mut self, ticket: Ticket, waiter: Waiter, settled: Settled, turn: &mut Turn<'_>) {
        let Settled { outcome, is_applied, entry } = settled;
        turn.scratch.return_buffer(entry);
        match waiter {
            Waiter::Create(request) => match outcome {
                Ok(_) => calls::created(turn, request),
                Err(error) => self.close(Ending::NotCreated(request, error), turn),
            },
            Waiter::Update(request) => {
                self.follow_config(turn);
                calls::updated(turn, request, outcome);
            }
            Waiter::Assignment => self.follow_config(turn),
            Waiter::Purge(request) => calls::purged(turn, request, outcome),
            Waiter::DeleteMessage(request) => calls::deleted_message(turn, request, outcome),
            Waiter::Publishers(publishers) => {
                self.intake.settled(&publishers, turn);
                if self.config.storage == Storage::File {
                    let scope = &turn.connection.scope;
                    turn.status.account.node.note_write(&self.config.name, is_applied, scope);
                }
                turn.scratch.return_buffer(publishers.replies);
            }
            Waiter::Copies(copies) => {
                self.intake.incoming -= copies.messages;
                turn.status.incoming -= copies.bytes;
                self.copier.settled(&copies, outcome, turn);
            }
            Waiter::Expiry => self.expirer.settled(is_applied),
            Waiter::Consumers => turn.with_consumers(|consumers, cx| match &outcome {
                Ok(_) => self.consumers.applied(consumers, cx, ticket),
                Err(error) => self.consumers.failed(consumers, cx, ticket, error),
            }),
        }
    }

    fn follow_config(&mut self, turn: &mut Turn<'_>) {
        let old = std::mem::replace(&mut self.config, turn.replica.machine.config.clone());
        let (new, connection) = (&self.config, &turn.connection);
        self.intake.configure(&old, new);
        connection.port.requests.replace(&direct::subjects(&old), &direct::subjects(new));
        self.format = AckFormat::new(new, connection.scope.domain.as_deref());
        self.copier.configure(turn);
    }

    /// Runs the jobs whose time has come, and says whether there were any.
    fn run_jobs(&mut self, turn: &mut Turn<'_>) -> bool {
        let mut has_run = false;
        while matches!(self.phase, Phase::Open)
            && let Some((_, job)) = self.jobs.pop_front_if(|(after, _)| {
                turn.connection.proposals.is_applied(self.last_job.max(*after))
            })
        {
            let before = turn.connection.proposals.last();
            self.run_job(job, turn);
            let last = turn.connection.proposals.last();
            if last != before {
                self.last_job = last;
            }
            has_run = true;
            if turn.scratch.output.is_full() {
                turn.flush();
            }
        }
        has_run
    }

    fn run_job(&mut self, job: Job, turn: &mut Turn<'_>) {
        let contents = &turn.replica.machine.contents;
        match job {
            Job::Call(Call::Create(config), request) => calls::create_again(turn, request, &config),
            Job::Call(Call::Update(config), request) => calls::update(turn, request, config),
            Job::Call(Call::Info, request) => calls::info(turn, request),
            Job::Call(Call::Purge, request) => calls::purge(turn, request),
            Job::Call(Call::GetMessage, request) => calls::get_message(turn, request),
            Job::Call(Call::DeleteMessage, request) => calls::delete_message(turn, request),
            Job::Call(Call::Consumer(call), request) => turn.with_consumers(|consumers, cx| {
                self.consumers.call(consumers, cx, *call, request);
            }),
            Job::Delete(request) => match (turn.replica.log.failure(), request) {
                (None, request) => self.close(Ending::Delete(request), turn),
                (Some(why), Some(request)) => {
                    turn.responder().refuse(request, ApiError::store_failed(why));
                }
                (Some(_), None) => {}
            },
            Job::ListConsumers(asker) => {
                _ = asker.send(self.consumers.infos(&self.config.name, &contents.log, turn.now));
            }
            Job::HasConsumer(name, asker) => {
                _ = asker.send(self.consumers.contains(&name));
            }
        }
    }

    /// Stops taking input. What had arrived is still stored and answered.
    pub fn close(&mut self, ending: Ending, turn: &mut Turn<'_>) {
        if matches!(self.phase, Phase::Closing(_)) {
            return;
        }
        self.copier.close();
        if !matches!(ending, Ending::NotCreated(..)) {
            self.intake.close(turn);
        }
        // A replicated stream may have a new leader already, with writes that a get here would miss.
        let is_alone = turn.replica.log.group().is_none();
        let stop = match ending {
            Ending::Shutdown if is_alone => Stop::Shutdown,
            Ending::Shutdown => Stop::LeaderChange,
            Ending::Delete(_) | Ending::NotCreated(..) => Stop::Deleted,
        };
        let held = self.requests.take().map(|(_, requests)| requests);
        for requests in held.into_iter().chain(turn.connection.port.requests.take(turn.waker)) {
            self.receive(&requests, is_alone, turn);
        }
        turn.with_consumers(|consumers, cx| self.consumers.stop(consumers, cx, stop));
        turn.connection.port.requests.detach();
        self.phase = Phase::Closing(Box::new(ending));
    }

    pub fn has_consumer(&self, name: &str) -> bool {
        self.consumers.contains(name)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing(_))
    }

    /// Why a session that is closing ended, and the jobs that it did not get to.
    pub fn finish(self) -> (Ending, Vec<Job>) {
        let ending = match self.phase {
            Phase::Closing(ending) => *ending,
            Phase::Starting | Phase::Open => Ending::Shutdown,
        };
        (ending, self.jobs.into_iter().map(|(_, job)| job).collect())
    }
}
