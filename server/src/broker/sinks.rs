//! Giving one message to one sink on this node.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use midge_proto::{Message, ServerOp, Subject, Word};

use super::delivery::Courier;
use super::tables::{Received, Sink, Subscription};
use super::tally::{Place, Whereabouts};
use crate::transport::{Condition, Output};

/// What came of offering a message to a sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Offer {
    Taken,
    /// It could have taken it, in this condition.
    Withheld(Condition),
    /// It is closed, at its limit, or the publisher's own.
    Unable,
    /// Its permissions forbid the subject.
    Denied,
}

/// A sink is given the message if its condition is better than this.
pub(super) const ANY_OPEN_SINK: Condition = Condition::Closed;

/// The node's own subscribers take only short requests, and their queues count messages.
const MAX_IN_PROCESS_SIZE: usize = 32 << 10;

impl Courier<'_> {
    /// Gives the message to `sink`, if that is in a better condition than `worst`.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        sink: &Sink,
        place: Place,
        message: &Message<'_>,
        worst: Condition,
    ) -> Offer {
        let tables = self.tables;
        let queue = || tables.account(place.account).local.set(place.set).queue;
        match sink {
            Sink::Client(client) => {
                self.offer_to_client(client, Whereabouts::At(place), queue, message, worst)
            }
            other => self.offer_to_other(other, place, queue(), message, worst),
        }
    }

    #[inline(never)]
    fn offer_to_other(
        &mut self,
        sink: &Sink,
        place: Place,
        queue: Option<Word<&[u8]>>,
        message: &Message<'_>,
        worst: Condition,
    ) -> Offer {
        let is_taken = match sink {
            Sink::StandIn { account, key, transform } => {
                let mut renamed = mem::take(&mut self.work.subject);
                renamed.clear();
                transform.apply(message.subject, &mut renamed);
                let offer = match (
                    self.tables.account(*account).subscription(*key),
                    Subject::new(&renamed[..]),
                ) {
                    (Some(importer), Ok(subject)) => self.offer_to_client(
                        importer,
                        Whereabouts::Under(*account, *key),
                        || queue,
                        &Message { subject, ..*message },
                        worst,
                    ),
                    _ => Offer::Unable,
                };
                self.work.subject = renamed;
                return offer;
            }
            Sink::Replies => self.return_reply(place.account, message),
            Sink::InProcess(_) if message.size() > MAX_IN_PROCESS_SIZE => false,
            Sink::InProcess(channel) => channel.try_reserve().is_ok_and(|slot| {
                slot.send(Received {
                    subject: message.subject.to_storage(),
                    reply: message.reply.as_ref().map(Subject::to_storage),
                    headers: message.headers.map(Bytes::copy_from_slice),
                    payload: Bytes::copy_from_slice(message.payload),
                    is_local: self.hops == 0,
                });
                true
            }),
            Sink::Client(_) => false,
        };
        self.work.staging.discard_recording();
        if is_taken { Offer::Taken } else { Offer::Unable }
    }

    /// Every published message that reaches a client passes through here, whichever way it came.
    #[inline(always)]
    pub(super) fn offer_to_client<'q>(
        &mut self,
        subscription: &Subscription,
        whereabouts: Whereabouts,
        queue: impl FnOnce() -> Option<Word<&'q [u8]>>,
        message: &Message<'_>,
        worst: Condition,
    ) -> Offer {
        let client = &*subscription.client;
        let condition = client.outbox.condition();
        if condition == Condition::Closed || client.id == self.skipped_client {
            return Offer::Unable;
        }
        let is_special = subscription.is_guarded || subscription.max != 0;
        if is_special {
            match self.admit(subscription, queue(), message, condition < worst) {
                Offer::Taken => {}
                Offer::Withheld(_) => return Offer::Withheld(condition),
                refusal => return refusal,
            }
        } else if condition >= worst {
            return Offer::Withheld(condition);
        }

        let (output, tally) = self.work.staging.to(&client.outbox);
        if tally.is_for(subscription) {
            tally.add(1);
        } else if subscription.max == 0 {
            self.work.shelf.switch(tally, (subscription, whereabouts), self.tables);
        }
        subscription.frame(message, output);
        Offer::Taken
    }

    /// Applies a subscription's permissions and limit. Only if `is_wanted` does the message count.
    #[inline(never)]
    fn admit(
        &mut self,
        subscription: &Subscription,
        queue: Option<Word<&[u8]>>,
        message: &Message<'_>,
        is_wanted: bool,
    ) -> Offer {
        let rights = subscription.is_guarded.then(|| subscription.client.rights.load());
        let rights = rights.as_ref().and_then(|rights| rights.as_deref());
        if rights.is_some_and(|rights| !rights.permissions.may_receive(message.subject, queue)) {
            return Offer::Denied;
        } else if subscription.is_spent() {
            return Offer::Unable;
        } else if !is_wanted {
            return Offer::Withheld(Condition::Clear);
        }
        if subscription.max != 0 {
            self.work.staging.discard_recording();
            let number = subscription.delivered.fetch_add(1, Relaxed) + 1;
            if number > subscription.max {
                return Offer::Unable;
            } else if number == subscription.max {
                self.work.spent.push((subscription.client.id, subscription.sid.clone()));
            }
        }
        if let (Some(grants), Some(reply)) =
            (rights.and_then(|rights| rights.grants.as_ref()), message.reply)
        {
            grants.grant(reply, self.now);
        }
        Offer::Taken
    }
}

impl Subscription {
    #[inline(always)]
    fn frame(&self, message: &Message<'_>, mut output: Output<'_>) {
        let headers =
            message.headers.filter(|it| !it.is_empty() && self.client.takes_headers.load(Relaxed));
        let message = Message { headers, ..*message };
        output.message(ServerOp::Msg { sid: self.sid.borrowed(), message }, message.size());
    }
}
