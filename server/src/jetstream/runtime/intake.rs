//! Turns the messages on a stream's subjects into batches for its log.
//!
//! While the disk or a receiver of republished copies is behind, they stay in the mailbox, which
//! paces their publishers.

use midge_proto::{Headers, Message, Subject};

use super::scratch::Scratch;
use super::turn::{Publishers, Turn, Waiter};
use crate::auth::CALLOUT_SUBJECT;
use crate::broker::{Inbound, Mail, MailboxOwner, REQUEST_INFO};
use crate::config::Transform;
use crate::jetstream::codec::Put;
use crate::jetstream::config_rules;
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Command, MAX_BATCH, Published};
use crate::jetstream::port::Receiver;
use crate::jetstream::proposals::Ticket;
use crate::jetstream::stream_config::StreamConfig;

/// A batch ends at about this size, so that it is applied while it is still in the CPU's cache.
pub(super) const BATCH_BYTES: usize = 256 * 1024;

pub(super) struct Intake {
    receiver: Receiver,
    transform: Option<Transform>,
    /// The messages that are proposed and not yet applied.
    pub incoming: u64,
    /// The last batch with a message whose publisher gets no ack. Such a publisher cannot tell
    /// when to read, so reads wait for that batch.
    pub last_unacknowledged: Ticket,
}

impl Intake {
    pub fn new(turn: &Turn<'_>) -> Self {
        let (config, connection) = (&turn.replica.machine.config, &turn.connection);
        let owner = MailboxOwner::Stream(config.name.as_str().into());
        let receiver = Receiver::new(&connection.port.link, owner, connection.scope.max_buffered);
        let mut intake =
            Self { receiver, transform: None, incoming: 0, last_unacknowledged: Ticket::default() };
        intake.configure(&StreamConfig::default(), config);
        intake
    }

    pub fn configure(&mut self, old: &StreamConfig, new: &StreamConfig) {
        self.receiver.replace(&old.subjects, &new.subjects);
        self.transform = config_rules::subject_transform(new).unwrap_or_default();
    }

    /// Whether the stream can take more messages now.
    pub fn has_room(turn: &Turn<'_>) -> bool {
        turn.status.incoming < turn.connection.scope.max_buffered as u64
            && !turn.connection.port.are_copies_behind()
            && !turn.replica.log.is_congested()
    }

    /// Proposes what has arrived, if there is room, and says whether there was anything.
    pub fn poll(&mut self, has_room: bool, turn: &mut Turn<'_>) -> bool {
        let inbound = has_room.then(|| self.receiver.take(turn.waker)).flatten();
        inbound.map(|inbound| self.propose(&inbound, turn)).is_some()
    }

    /// Stops listening, and proposes what had arrived.
    pub fn close(&mut self, turn: &mut Turn<'_>) {
        self.receiver.detach();
        if let Some(inbound) = self.receiver.take(turn.waker) {
            self.propose(&inbound, turn);
        }
    }

    /// Notes that a batch has been applied or has failed.
    pub fn settled(&mut self, publishers: &Publishers, turn: &mut Turn<'_>) {
        self.incoming -= publishers.messages;
        turn.status.incoming -= publishers.bytes;
    }

    fn propose(&mut self, inbound: &Inbound, turn: &mut Turn<'_>) {
        let messages = inbound.iter().filter_map(|mail| match mail {
            // A callout request holds a password, and is for the service alone.
            Mail::Message { message, .. }
                if message.subject.as_bytes() == CALLOUT_SUBJECT.as_bytes() =>
            {
                None
            }
            Mail::Message { message, .. } => Some(message),
            _ => None,
        });
        let mut messages = messages.peekable();
        while messages.peek().is_some() {
            let ceilings = turn.status.ceilings(turn.replica.machine.config.num_replicas);
            let batch = turn.replica.machine.new_batch(self.incoming, ceilings);
            let mut entry = turn.encode(&Command::Publish(batch));
            let mut publishers =
                Publishers { replies: turn.scratch.take_buffer(), messages: 0, bytes: 0 };
            let (machine, mut is_acknowledged) = (&turn.replica.machine, true);
            for message in messages.by_ref() {
                if let Some(reply) = message.reply.filter(|it| it.as_bytes().ends_with(b".$FI")) {
                    refuse_fast_batch(reply, &machine.config.name, turn.scratch);
                    continue;
                }
                let published = self.prepare(&message, turn.scratch);
                published.encode(&mut entry);
                let reply = message.reply.filter(|reply| {
                    // A consumer's delivery asks for the consumer's ack, not for a stream's.
                    !machine.config.no_ack && !reply.as_bytes().starts_with(b"$JS.ACK.")
                });
                is_acknowledged &= reply.is_some();
                publishers.replies.put_bytes(reply.map_or(&[][..], |reply| reply.into_bytes()));
                publishers.messages += 1;
                publishers.bytes += machine.contents.size_of(&published);
                if publishers.messages == MAX_BATCH || entry.len() >= BATCH_BYTES {
                    break;
                }
            }
            self.incoming += publishers.messages;
            turn.status.incoming += publishers.bytes;
            let ticket = turn.propose_entry(entry, Waiter::Publishers(publishers));
            if !is_acknowledged {
                self.last_unacknowledged = ticket;
            }
        }
    }

    /// The message as it is stored. The transform runs here and not in the state machine, since
    /// it may be random.
    #[inline]
    fn prepare<'a>(&self, message: &Message<'a>, scratch: &'a mut Scratch) -> Published<'a> {
        let mut subject = message.subject.into_bytes();
        if let Some(transform) = &self.transform
            && transform.source().matches(message.subject)
        {
            scratch.text.clear();
            transform.apply(message.subject, &mut scratch.text);
            subject = &scratch.text;
        }
        let mut headers = message.headers.unwrap_or_default();
        if headers.len() > REQUEST_INFO.len()
            && Headers::lenient(headers).get(REQUEST_INFO).is_some()
        {
            scratch.headers.copy_without(Headers::lenient(headers), &[REQUEST_INFO]);
            headers = scratch.headers.as_bytes();
            if Headers::lenient(headers).iter().next().is_none() {
                headers = &[];
            }
        }
        Published { subject, headers, payload: message.payload }
    }
}

/// A fast batch shows only in its reply subjects, which the log does not keep.
#[cold]
fn refuse_fast_batch(reply: Subject<&[u8]>, stream: &str, scratch: &mut Scratch) {
    let error = ApiError::fixed(400, 10205, "midge does not support fast batches");
    let ack = serde_json::json!({"error": error, "stream": stream, "seq": 0}).to_string();
    scratch.output.publish(&Message::new(reply, ack.as_bytes()));
}
