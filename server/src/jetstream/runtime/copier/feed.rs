//! The copying from one origin.
//!
//! Whatever goes wrong, the feed drops its consumer, lets its commands settle, and asks for a new
//! consumer from the stored position. It asks for the last copied message again, and so notices
//! an origin that has been replaced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batcher::Batcher;
use super::protocol::{self, Start};
use super::rewrite::Rewrite;
use super::subscription::{Event, Failure, Plan, Subscription};
use crate::broker::{Inbound, Mail};
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Copied, MIRROR_KEY, Outcome, Position};
use crate::jetstream::origin_config::{OriginConfig, OriginInfo};
use crate::jetstream::runtime::turn::{Copies, Turn};
use crate::jetstream::stream_config::{Retention, StreamConfig};
use crate::jetstream::time::{Nanos, Timestamp};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Less than the time for which an origin keeps the last consumer, and the messages that it needs.
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// An origin answers at once, and sends a heartbeat every second.
const SILENCE: Duration = Duration::from_secs(5);

const REPLACED: ApiError = ApiError::fixed(
    500,
    10029,
    "the origin has been replaced or has lost messages that the mirror holds, so copying has stopped",
);

enum State {
    /// Until it is time to ask.
    Waiting(Instant),
    Subscribed(Box<Subscription>),
    /// The stream is sealed, or is the mirror of a stream that has been replaced.
    Stopped,
}

pub(super) struct Feed {
    pub info: Arc<OriginInfo>,
    /// Whether the stream has been as current as its origin allows.
    pub has_caught_up: bool,
    state: State,
    rewrite: Rewrite,
    batcher: Batcher,
    /// The messages that the origin has yet to deliver.
    pending: u64,
    retry: Duration,
    /// The last consumer that was given up. It is deleted once it has a successor.
    abandoned: Option<String>,
    /// Whether the stream has refused a copy, and stored none since.
    is_blocked: bool,
    /// Whether the stored position's sequence means nothing to the origin any more.
    has_diverged: bool,
}

impl Feed {
    pub fn new(key: &str, origin: &OriginConfig, config: &StreamConfig, now: Instant) -> Self {
        Self {
            info: Arc::new(OriginInfo { config: origin.clone(), health: Default::default() }),
            has_caught_up: false,
            state: if config.sealed { State::Stopped } else { State::Waiting(now) },
            rewrite: Rewrite::new(origin, config),
            batcher: Batcher::new(key),
            pending: 0,
            retry: FIRST_RETRY,
            abandoned: None,
            is_blocked: false,
            has_diverged: false,
        }
    }

    /// The feed to go on with after an update, given the one that the new config would start.
    pub fn succeeded_by(mut self, mut fresh: Self) -> Self {
        if self.info.config == fresh.info.config && !matches!(fresh.state, State::Stopped) {
            // The update may have made room.
            if let (State::Waiting(_), State::Waiting(_)) = (&self.state, &fresh.state) {
                self.state = fresh.state;
            }
            return Self { rewrite: fresh.rewrite, ..self };
        }
        fresh.batcher.unsettled = self.batcher.unsettled;
        fresh
    }

    /// Deletes the consumer of an origin that the config no longer has.
    pub fn end(self) {
        if let State::Subscribed(subscription) = &self.state {
            let subject = protocol::delete_subject(&self.info.config, &subscription.names.consumer);
            subscription.request(&subject, b"");
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Waiting(until) => (self.batcher.unsettled == 0).then_some(*until),
            State::Subscribed(subscription) => Some(subscription.heard + SILENCE),
            State::Stopped => None,
        }
    }

    /// Says whether it must be polled again before it is woken.
    pub fn poll(&mut self, has_room: bool, incoming: &mut u64, turn: &mut Turn<'_>) -> bool {
        let is_due = self.deadline().is_some_and(|deadline| deadline <= turn.instant);
        let result = match &mut self.state {
            State::Waiting(_) if is_due => self.ask(turn),
            State::Waiting(_) | State::Stopped => return false,
            State::Subscribed(subscription) if !has_room => {
                subscription.heard = turn.instant;
                return false;
            }
            State::Subscribed(subscription) => match subscription.receiver.take(turn.waker) {
                Some(inbound) => self.read(&inbound, incoming, turn),
                None if is_due => Err(Failure::Unavailable("the origin does not answer")),
                None => return false,
            },
        };
        self.batcher.propose(turn);
        if let Err(failure) = result {
            self.fail(failure, turn);
        }
        self.show_lag(turn);
        true
    }

    fn is_mirror(&self) -> bool {
        self.batcher.key == MIRROR_KEY
    }

    fn position(&self, turn: &Turn<'_>) -> Position {
        turn.replica.machine.positions.get(&self.batcher.key)
    }

    fn ask(&mut self, turn: &Turn<'_>) -> Result<(), Failure> {
        let position = self.position(turn);
        self.pending = self.lag(position);
        self.batcher.count = position.count;
        let subscription = Subscription::ask(&self.info.config, self.plan(position, turn)?, turn)?;
        self.state = State::Subscribed(subscription.into());
        Ok(())
    }

    fn plan(&self, position: Position, turn: &Turn<'_>) -> Result<Plan, Failure> {
        let origin = &self.info.config;
        let (origin_created, retention) = describe_local(origin, turn);
        let is_consumed = retention.is_some_and(|retention| retention != Retention::Limits);
        // An origin on another node may be a work queue too. An external one may not get acks.
        let is_acked = origin.is_local() && retention != Some(Retention::Limits);
        let is_replaced = ![origin_created, position.origin_created].contains(&Timestamp::UNSET)
            && origin_created != position.origin_created;
        let configured = match (origin.opt_start_seq, origin.opt_start_time) {
            (0, Timestamp::UNSET) => Start::First,
            (0, time) => Start::Time(time),
            (seq, _) => Start::Sequence(seq),
        };
        let nothing = Position::default();
        let (start, after) = if position.count == 0 {
            // An origin that has not reached the start yet delivers from its end.
            (configured, Position { seq: origin.opt_start_seq.saturating_sub(1), ..nothing })
        } else if is_replaced && self.is_mirror() {
            return Err(Failure::Diverged);
        } else if is_replaced {
            (Start::First, nothing)
        } else if self.has_diverged {
            (Start::Time(position.time + Nanos(1)), nothing)
        } else if is_consumed && origin.opt_start_seq <= position.seq {
            // What was stored and not acknowledged must come again, to be acknowledged.
            (configured, position)
        } else {
            (Start::Sequence(position.seq), position)
        };
        Ok(Plan { start, after, is_acked, origin_created })
    }

    fn read(
        &mut self,
        inbound: &Inbound,
        incoming: &mut u64,
        turn: &mut Turn<'_>,
    ) -> Result<(), Failure> {
        let State::Subscribed(subscription) = &mut self.state else { return Ok(()) };
        subscription.heard = turn.instant;
        let (origin, plan) = (&self.info.config, subscription.plan);
        let mut last_repeat = &[][..];
        for mail in inbound.iter() {
            let Mail::Message { sid, message, .. } = mail else { continue };
            match subscription.receive(sid, &message)? {
                Event::Created(_) if describe_local(origin, turn).0 != plan.origin_created => {
                    return Err(Failure::Gap);
                }
                Event::Created(pending) => {
                    self.pending = pending;
                    if let Some(consumer) = self.abandoned.take() {
                        subscription.request(&protocol::delete_subject(origin, &consumer), b"");
                    }
                }
                Event::Delivered(delivery) => {
                    self.pending = delivery.pending;
                    let ack = message.reply.filter(|_| plan.is_acked);
                    let ack = ack.map_or(&[][..], |ack| ack.into_bytes());
                    if delivery.seq <= plan.after.seq {
                        last_repeat = ack;
                    } else if let Some(message) = self.rewrite.apply(&message, delivery.seq) {
                        let copy = Copied { seq: delivery.seq, time: delivery.time, message };
                        self.batcher.add(&copy, (ack, plan.origin_created), incoming, turn);
                    }
                }
                Event::Idle => (self.pending, self.is_blocked) = (0, false),
                Event::Nothing => {}
            }
        }
        if plan.after.count > 0 {
            subscription.confirm(last_repeat);
        }
        let mut health = self.info.health.lock();
        health.heard = Some(turn.instant);
        if !self.is_blocked {
            (health.error, self.retry) = (None, FIRST_RETRY);
        }
        Ok(())
    }

    pub fn settled(&mut self, copies: &Copies, outcome: Outcome, turn: &Turn<'_>) {
        self.batcher.unsettled = self.batcher.unsettled.saturating_sub(1);
        let count = self.position(turn).count;
        if count > copies.count - copies.messages {
            (self.has_diverged, self.retry) = (false, FIRST_RETRY);
        }
        match (outcome, &self.state) {
            (Ok(_), State::Subscribed(subscription)) if count == copies.count => {
                subscription.confirm(&copies.ack);
                if std::mem::take(&mut self.is_blocked) {
                    self.info.health.lock().error = None;
                }
            }
            (Ok(_), State::Subscribed(_)) => self.fail(Failure::Gap, turn),
            (Err(error), State::Subscribed(_)) => {
                self.is_blocked = true;
                self.fail(Failure::Refused(error), turn);
            }
            // The feed has failed already, and will resume from the stored position.
            _ => {}
        }
        self.show_lag(turn);
    }

    fn fail(&mut self, failure: Failure, turn: &Turn<'_>) {
        let waiting = State::Waiting(turn.instant + self.retry);
        self.retry = (2 * self.retry).min(LONGEST_RETRY);
        if let State::Subscribed(subscription) = std::mem::replace(&mut self.state, waiting)
            && subscription.is_created
        {
            self.abandoned = Some(subscription.names.consumer);
        }
        let error = match failure {
            Failure::Gap => return,
            Failure::Diverged if !self.is_mirror() => return self.has_diverged = true,
            Failure::Diverged => {
                (self.state, self.has_caught_up) = (State::Stopped, false);
                REPLACED
            }
            Failure::Refused(error) => error,
            Failure::Unavailable(why) => {
                ApiError::fixed(500, if self.is_mirror() { 10029 } else { 10045 }, why)
            }
        };
        if matches!(self.state, State::Waiting(_)) && !self.is_blocked {
            self.has_caught_up |= self.position(turn).count > 0;
        }
        let mut health = self.info.health.lock();
        if health.error.as_ref() != Some(&error) {
            let (machine, origin) = (&turn.replica.machine, &self.info.config.name);
            let (name, account) = (&machine.config.name, &machine.account);
            if !self.is_blocked {
                let why = error.to_string();
                tracing::warn!("Stream {name:?} of {account:?} cannot copy {origin:?}: {why:?}");
            }
            health.error = Some(error);
        }
    }

    fn lag(&self, position: Position) -> u64 {
        self.pending.saturating_add(self.batcher.count.saturating_sub(position.count))
    }

    fn show_lag(&mut self, turn: &Turn<'_>) {
        let lag = self.lag(self.position(turn));
        let is_reading = matches!(&self.state, State::Subscribed(it) if it.is_created);
        self.has_caught_up |= is_reading && lag == 0;
        self.info.health.lock().lag = lag;
    }
}

/// When an origin was created, and its retention. Both are known only if it is on this node,
/// or in its cluster.
fn describe_local(origin: &OriginConfig, turn: &Turn<'_>) -> (Timestamp, Option<Retention>) {
    if let Some(node) = turn.status.account.node.cluster.get().filter(|_| origin.is_local()) {
        let state = node.state.read();
        let stream = state.stream(&turn.replica.machine.account, &origin.name);
        return stream.map_or_else(Default::default, |it| (it.created, Some(it.config.retention)));
    }
    let catalog = &turn.status.account.catalog;
    let stream = origin.is_local().then(|| catalog.lock().get(&origin.name).cloned()).flatten();
    stream.map_or_else(Default::default, |stream| {
        let summary = stream.summary.lock();
        (summary.created, Some(summary.config.retention))
    })
}
