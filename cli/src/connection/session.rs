//! A client's subscriptions and unconfirmed messages. They outlive a lost connection.

use std::collections::VecDeque;

use midge_proto::{ClientOp, Control, Filter, Info, Message, Printable, ServerOp, Word};

use super::wire::Outgoing;
use super::{ClientError, PublishError};

/// The server hangs up after an `-ERR` that starts like one of these, yet another try may work.
const TRANSIENT_ERRORS: [&str; 5] = [
    "stale connection",
    "slow consumer",
    "authorization violation",
    "user authentication",
    "maximum connections",
];

/// An `-ERR` that starts like one of these may have been caused by one message.
const MESSAGE_ERRORS: [&str; 3] =
    ["permissions violation for publish", "maximum control line", "maximum payload"];

/// The sid of a subscription, and a message that it brought.
pub(super) type Delivery<'a> = (Word<&'a [u8]>, Message<'a>);

#[derive(Default)]
pub(super) struct Session {
    pub(super) info: Info,
    pub(super) outgoing: Outgoing,
    /// A subscription's index is its sid.
    subscriptions: Vec<(Filter, Option<Word>)>,
    /// How many more messages are wanted, over all subscriptions.
    pub(super) quota: Option<u64>,
    pub(super) published: u64,
    /// This many of `published` are either accepted or counted in `in_doubt`.
    settled: u64,
    /// Messages that were under way when a connection broke.
    pub(super) in_doubt: u64,
    /// For each unanswered `PING`, the value of `published` that its `PONG` will confirm.
    pings: VecDeque<u64>,
    pub(super) pongs: u64,
    /// The latest transient `-ERR`, which says why the server is about to hang up.
    pub(super) last_error: Option<String>,
}

impl Session {
    pub(super) fn new(info: Info) -> Self {
        Self { info, ..Self::default() }
    }

    #[inline]
    pub(super) fn publish(&mut self, message: Message<'_>) -> Result<(), PublishError> {
        if message.size() > self.info.max_payload {
            return Err(PublishError::TooLarge { limit: self.info.max_payload });
        } else if message.headers.is_some() && !self.info.headers {
            return Err(PublishError::HeadersUnsupported);
        }
        self.outgoing.push(ClientOp::Pub(message));
        self.published += 1;
        Ok(())
    }

    pub(super) fn subscribe(&mut self, filter: Filter, queue: Option<Word>) -> Word {
        let index = self.subscriptions.len();
        self.subscriptions.push((filter, queue));
        self.send_subscription(index);
        sid(index)
    }

    fn send_subscription(&mut self, index: usize) {
        let ((filter, queue), sid) = (&self.subscriptions[index], sid(index));
        let (queue, sid) = (queue.as_ref().map(Word::borrowed), sid.borrowed());
        self.outgoing.push(ClientOp::Sub { subject: filter.as_subject(), queue, sid });
        // Told the quota, the server leaves a queue group's further work to other members.
        if self.quota.is_some() {
            self.outgoing.push(ClientOp::Unsub { sid, max: self.quota });
        }
    }

    pub(super) fn unsubscribe_all(&mut self) {
        for index in 0..std::mem::take(&mut self.subscriptions).len() {
            self.outgoing.push(ClientOp::Unsub { sid: sid(index).borrowed(), max: None });
        }
    }

    pub(super) fn ping(&mut self) {
        self.outgoing.push(Control::Ping);
        self.pings.push_back(self.published);
    }

    pub(super) fn awaits_pong(&self) -> bool {
        !self.pings.is_empty()
    }

    /// Whether messages were published that no `PING` follows yet.
    pub(super) fn needs_ping(&self) -> bool {
        self.published > *self.pings.back().unwrap_or(&self.settled)
    }

    /// Returns the message of `op` if it is wanted, and deals with anything else.
    #[inline]
    pub(super) fn receive<'a>(
        &mut self,
        op: ServerOp<'a>,
    ) -> Result<Option<Delivery<'a>>, ClientError> {
        match op {
            ServerOp::Msg { .. } if self.quota == Some(0) => Ok(None),
            ServerOp::Msg { sid, message } => {
                self.quota = self.quota.map(|quota| quota - 1);
                Ok(Some((sid, message)))
            }
            ServerOp::Control(control) => self.handle_control(control).map(|()| None),
        }
    }

    fn handle_control(&mut self, control: Control<'_>) -> Result<(), ClientError> {
        match control {
            Control::Ping => self.outgoing.push(Control::Pong),
            Control::Pong => {
                self.settled = self.pings.pop_front().unwrap_or(self.settled);
                self.pongs += 1;
            }
            Control::Info(json) => {
                if let Ok(info) = Info::parse(json) {
                    self.info = info;
                }
            }
            Control::Err(text) => {
                let text = Printable::line(text).to_string();
                let lower_case = text.to_lowercase();
                let is_among =
                    |errors: &[&str]| errors.iter().any(|start| lower_case.starts_with(start));
                if is_among(&MESSAGE_ERRORS) {
                    return Err(ClientError::MessageRefused(text));
                } else if !is_among(&TRANSIENT_ERRORS) {
                    return Err(ClientError::Refused(text));
                }
                self.last_error = Some(text);
            }
            Control::Ok | Control::Connect(_) => {}
        }
        Ok(())
    }

    /// Forgets what was under way. Sending it again could deliver it twice.
    pub(super) fn disconnect(&mut self) {
        self.in_doubt += self.published - self.settled;
        self.settled = self.published;
        self.pings.clear();
        self.outgoing = Outgoing::default();
    }

    /// Subscribes afresh and pings, ahead of whatever was published while disconnected.
    pub(super) fn resume(&mut self, info: Info) {
        self.info = info;
        let held_back = std::mem::take(&mut self.outgoing);
        if self.quota != Some(0) {
            (0..self.subscriptions.len()).for_each(|index| self.send_subscription(index));
        }
        self.outgoing.push(Control::Ping);
        self.pings.push_front(self.settled);
        self.outgoing.append(held_back);
    }
}

fn sid(index: usize) -> Word {
    index.to_string().parse().expect("digits are a word")
}

#[cfg(test)]
mod tests {
    use midge_proto::Subject;

    use super::*;

    #[test]
    fn only_messages_that_no_pong_followed_are_in_doubt() {
        let mut session = Session::new(Info { max_payload: 1, ..Info::default() });
        let message = Message::new(Subject::parse("a").unwrap(), b"");
        for batch in [2, 3, 4] {
            (0..batch).for_each(|_| session.publish(message).unwrap());
            session.ping();
        }
        session.handle_control(Control::Pong).unwrap();
        session.disconnect();
        assert_eq!(session.in_doubt, 7);

        // The PONG that ends a reconnection says nothing about what was held back.
        session.publish(message).unwrap();
        session.resume(Info::default());
        session.handle_control(Control::Pong).unwrap();
        session.disconnect();
        assert_eq!(session.in_doubt, 8);
    }
}
