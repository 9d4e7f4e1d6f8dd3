//! One consumer of an origin: the request for it, and the order of its deliveries.
//!
//! Each has a mailbox of its own, so nothing that an earlier consumer sent can reach it.

use std::time::Instant;

use midge_proto::{Message, Subject};

use super::protocol::{self, Created, Delivery, Names, Start};
use crate::broker::MailboxOwner;
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::Position;
use crate::jetstream::origin_config::OriginConfig;
use crate::jetstream::port::Receiver;
use crate::jetstream::runtime::turn::Turn;
use crate::jetstream::time::Timestamp;

/// What to ask an origin for.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub start: Start,
    /// The last message that is not to be copied. If it has a time, the origin's must match.
    pub after: Position,
    /// Whether the origin removes what is consumed, so that copies are acknowledged once stored.
    pub is_acked: bool,
    /// When the origin was created, if that is known.
    pub origin_created: Timestamp,
}

/// Why a consumer is given up.
pub(super) enum Failure {
    Refused(ApiError),
    /// The origin cannot be reached, or has ended the consumer.
    Unavailable(&'static str),
    /// A delivery was lost on the way.
    Gap,
    /// The origin no longer has the history that was copied.
    Diverged,
}

/// What a message from the origin comes to.
pub(super) enum Event {
    /// The consumer exists, and has this many messages to deliver.
    Created(u64),
    Delivered(Delivery),
    /// The origin has nothing more to send.
    Idle,
    Nothing,
}

pub(super) struct Subscription {
    pub receiver: Receiver,
    pub names: Names,
    pub plan: Plan,
    pub is_created: bool,
    /// When the origin was asked, or last heard.
    pub heard: Instant,
    consumer_seq: u64,
}

impl Subscription {
    pub fn ask(origin: &OriginConfig, plan: Plan, turn: &Turn<'_>) -> Result<Self, Failure> {
        let names = Names::random(origin, turn.replica.machine.config.mirror.is_some());
        let (link, capacity) = (&turn.connection.port.link, turn.connection.scope.max_buffered);
        let receiver = Receiver::new(link, MailboxOwner::JetStream, capacity);
        receiver.subscribe(&names.inbox, &names.inbox);
        let (subject, body) = protocol::create_request(origin, &names, plan.start, plan.is_acked);
        let heard = turn.instant;
        let asked = Self { receiver, names, plan, is_created: false, heard, consumer_seq: 0 };
        match asked.request(&subject, &body) {
            true => Ok(asked),
            false => Err(Failure::Unavailable("no responders for the origin's API")),
        }
    }

    /// Says whether anybody took the request.
    pub fn request(&self, subject: &str, body: &[u8]) -> bool {
        let reply = Subject::parse(&self.names.inbox).ok();
        Subject::parse(subject).is_ok_and(|subject| {
            self.receiver.call_origin(&Message { reply, ..Message::new(subject, body) })
        })
    }

    /// Sends the empty message that is an ack, or the answer to flow control.
    pub fn confirm(&self, subject: &[u8]) {
        if let Ok(subject) = Subject::new(subject) {
            self.receiver.call_origin(&Message::new(subject, b""));
        }
    }

    #[inline]
    pub fn receive(&mut self, sid: &[u8], message: &Message<'_>) -> Result<Event, Failure> {
        if sid == self.names.inbox.as_bytes() {
            return if self.is_created { Ok(Event::Nothing) } else { self.created(message) };
        }
        let Some(delivery) = message.reply.and_then(|it| Delivery::parse(it.as_bytes())) else {
            return self.status(message);
        };
        self.consumer_seq += 1;
        let after = self.plan.after;
        if delivery.consumer_seq != self.consumer_seq {
            Err(Failure::Gap)
        } else if delivery.seq == after.seq && after.count > 0 && delivery.time != after.time {
            Err(Failure::Diverged)
        } else {
            Ok(Event::Delivered(delivery))
        }
    }

    fn created(&mut self, reply: &Message<'_>) -> Result<Event, Failure> {
        let created = Created::parse(reply.payload)
            .ok_or(Failure::Unavailable("the reply is not from a JetStream API"))?
            .map_err(Failure::Refused)?;
        let Plan { start, after, .. } = self.plan;
        if after.count > 0
            && matches!(start, Start::Sequence(seq) if created.delivered.stream_seq < seq - 1)
        {
            return Err(Failure::Diverged);
        }
        (self.is_created, self.names.consumer) = (true, created.name);
        // Only now, so that the reply shows the consumer before its first delivery.
        self.receiver.subscribe(&self.names.deliver, "deliveries");
        Ok(Event::Created(created.num_pending))
    }

    /// Handles flow control, heartbeats and the end of the consumer.
    fn status(&self, message: &Message<'_>) -> Result<Event, Failure> {
        let fields = message.header_fields();
        match fields.status() {
            Some(100) => {}
            Some(409) => return Err(Failure::Unavailable("the origin has ended its consumer")),
            _ => return Ok(Event::Nothing),
        }
        let last = fields.get("Nats-Last-Consumer").and_then(protocol::number);
        if last.is_some_and(|last| last != self.consumer_seq) {
            return Err(Failure::Gap);
        }
        let flow = message.reply.map(Subject::into_bytes).or(fields.get("Nats-Consumer-Stalled"));
        let Some(flow) = flow else { return Ok(Event::Idle) };
        // The sender chooses this subject, and must not be able to have the node publish elsewhere.
        if flow.starts_with(b"$JS.FC.") {
            self.confirm(flow);
        }
        Ok(Event::Nothing)
    }
}
