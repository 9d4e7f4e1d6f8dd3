//! JetStream's side of the broker: mailboxes that receive, and a port that sends.
//!
//! No other file of this folder opens a broker's batch.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use bytes::Bytes;
use midge_proto::{Filter, Message, Subject, Word};

use super::flusher::Flusher;
use super::network::Network;
use super::output::{Outgoing, Output};
use crate::broker::{
    Account, Attachment, Batch, Broker, Endpoint, Inbound, Mailbox, MailboxOwner, Principal,
    SubSpec,
};
use crate::transport::Congestion;

/// The bytes of requests that may wait in a port before their senders are paced.
const PORT_CAPACITY: usize = 4 << 20;

/// Direct gets are taken in a queue group, since a stream and its mirrors may all answer them.
pub(crate) const DIRECT_GET_PREFIX: &str = "$JS.API.DIRECT.GET.";
const DIRECT_GET_GROUP: &str = "_sys_";

/// A mailbox in one account. Its subscriptions end when it is dropped.
pub(crate) struct Receiver {
    broker: Arc<Broker>,
    mailbox: Arc<Mailbox>,
    /// `None` only after [`Self::detach`].
    attachment: Option<Attachment>,
}

impl Receiver {
    pub fn new(link: &Link, owner: MailboxOwner, capacity: usize) -> Self {
        Self::attach(&link.sender.broker, &link.account, owner, capacity)
    }

    fn attach(
        broker: &Arc<Broker>,
        account: &Arc<Account>,
        owner: MailboxOwner,
        capacity: usize,
    ) -> Self {
        let mailbox = broker.mailbox(owner, capacity);
        let endpoint = Endpoint::Internal(mailbox.clone());
        let attachment = Some(broker.attach(account, endpoint, Principal::node()));
        Self { broker: broker.clone(), mailbox, attachment }
    }

    fn run<T: Default>(&self, work: impl FnOnce(&mut Batch<'_>, &Attachment) -> T) -> T {
        let attachment = self.attachment.as_ref();
        attachment.map(|by| self.broker.run(|batch| work(batch, by))).unwrap_or_default()
    }

    /// Swaps subscriptions in one step, so that no message is missed or taken twice. The sid of
    /// each is its filter.
    pub fn replace(&self, old: &[String], new: &[String]) {
        let [old, new] = [old, new].map(|filters| filters.iter().collect::<HashSet<_>>());
        self.run(|batch, by| {
            for sid in old.difference(&new).flat_map(Word::parse) {
                batch.unsubscribe(by, sid, None);
            }
            for filter in new.difference(&old) {
                subscribe(batch, by, filter.as_bytes(), filter.as_bytes());
            }
        });
    }

    pub fn subscribe(&self, filter: &str, sid: &str) {
        self.run(|batch, by| subscribe(batch, by, filter.as_bytes(), sid.as_bytes()));
    }

    pub fn unsubscribe(&self, sid: &str) {
        if let Ok(sid) = Word::parse(sid) {
            self.run(|batch, by| batch.unsubscribe(by, sid, None));
        }
    }

    /// Sends a copier's message to its origin, and says whether anybody took it.
    pub fn call_origin(&self, message: &Message<'_>) -> bool {
        self.run(|batch, by| batch.call_origin(by, message).is_taken)
    }

    /// All that has arrived. `waker` is woken when more does.
    pub fn take(&self, waker: &Waker) -> Option<Inbound> {
        match self.mailbox.poll_take(&mut task::Context::from_waker(waker)) {
            Poll::Ready(inbound) => Some(inbound),
            Poll::Pending => None,
        }
    }

    /// Ends the subscriptions. What has arrived can still be taken.
    pub fn detach(&mut self) {
        if let Some(attachment) = self.attachment.take() {
            self.broker.detach(attachment);
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.detach();
        self.mailbox.close();
    }
}

fn subscribe(batch: &mut Batch<'_>, by: &Attachment, filter: &[u8], sid: &[u8]) {
    let (Ok(subject), Ok(sid)) = (Subject::new(filter), Word::new(sid)) else { return };
    let is_direct_get = filter.starts_with(DIRECT_GET_PREFIX.as_bytes());
    let queue = Word::parse(DIRECT_GET_GROUP).ok().filter(|_| is_direct_get);
    if let Err(denied) = batch.subscribe(by, SubSpec { subject, queue, sid }) {
        tracing::warn!("JetStream cannot subscribe to {subject:?}: {denied:?}");
    }
}

/// JetStream's presence in one account of the broker.
pub(crate) struct Link {
    pub account: Arc<Account>,
    /// Everything is sent by this attachment, which subscribes to nothing. An attachment never
    /// hears itself, and a stream may want to store its own advisories.
    sender: Receiver,
    flusher: Flusher,
}

impl Link {
    pub fn new(broker: &Arc<Broker>, account: Arc<Account>, flusher: Flusher) -> Self {
        Self {
            sender: Receiver::attach(broker, &account, MailboxOwner::JetStream, 0),
            account,
            flusher,
        }
    }
}

/// Where one stream, or one account's API, takes requests and sends its output.
pub(crate) struct Port {
    pub link: Arc<Link>,
    pub requests: Receiver,
    behind: Vec<Behind>,
}

/// The receivers that were behind at one send, until they have caught up.
#[derive(Default)]
struct Behind {
    /// The subjects that deliveries to them were routed by.
    deliveries: HashSet<Box<[u8]>>,
    /// Whether one of them gets republished messages.
    has_copies: bool,
    congestion: Congestion,
}

impl Port {
    pub fn new(link: Arc<Link>) -> Self {
        let requests = Receiver::new(&link, MailboxOwner::JetStream, PORT_CAPACITY);
        Self { link, requests, behind: Vec::new() }
    }

    /// The tag of a subscription or watch that was made through [`Network`].
    pub fn tag_of(sid: &[u8]) -> Option<u32> {
        sid.iter().try_fold(0u32, |tag, byte| {
            tag.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?)
        })
    }

    /// Hands `output` to the broker and empties it.
    pub fn send(&mut self, output: &mut Output) {
        let Receiver { broker, attachment: Some(by), .. } = &self.link.sender else { return };
        let mut messages = output.iter().peekable();
        while messages.peek().is_some() {
            let (mut batch, mut behind) = (broker.batch(Bytes::new(), None), Behind::default());
            for Outgoing { to, message, is_copy } in messages.by_ref() {
                if let Some(to) = to {
                    let is_behind = batch.deliver_as(by, to, &message).is_behind;
                    if is_behind && !behind.deliveries.contains(to.as_bytes()) {
                        behind.deliveries.insert(to.as_bytes().into());
                    }
                } else if batch.publish(by, &message).is_ok_and(|outcome| outcome.is_behind) {
                    behind.has_copies |= is_copy;
                }
                if batch.is_full() {
                    break;
                }
            }
            if behind.deliveries.is_empty() && !behind.has_copies {
                self.link.flusher.write(batch.finish());
            } else {
                self.behind.push(Behind { congestion: batch.finish().flush_paced(), ..behind });
            }
        }
        drop(messages);
        output.clear();
    }

    /// Forgets the receivers that have caught up, and says whether there were any. `waker` is
    /// woken when another does.
    pub fn poll_receivers(&mut self, waker: &Waker) -> bool {
        let (before, cx) = (self.behind.len(), &mut task::Context::from_waker(waker));
        self.behind.retain_mut(|behind| behind.congestion.poll_room(cx).is_pending());
        self.behind.len() < before
    }

    /// Whether a receiver of republished messages has yet to catch up.
    pub fn are_copies_behind(&self) -> bool {
        self.behind.iter().any(|behind| behind.has_copies)
    }

    fn with_sid(&self, tag: u32, work: impl FnOnce(&mut Batch<'_>, &Attachment, Word<&[u8]>)) {
        if let Ok(sid) = Word::parse(itoa::Buffer::new().format(tag)) {
            self.requests.run(|batch, by| work(batch, by, sid));
        }
    }
}

impl Network for Port {
    fn subscribe(&mut self, filter: Filter<&[u8]>, tag: u32) {
        self.with_sid(tag, |batch, by, sid| {
            subscribe(batch, by, filter.as_bytes(), sid.as_bytes());
        });
    }

    fn unsubscribe(&mut self, tag: u32) {
        self.with_sid(tag, |batch, by, sid| batch.unsubscribe(by, sid, None));
    }

    fn has_interest(&mut self, subject: Subject<&[u8]>) -> bool {
        self.link.sender.run(|batch, by| batch.has_interest(by, subject))
    }

    fn has_exact_interest(&mut self, subject: Subject<&[u8]>, group: Option<&[u8]>) -> bool {
        let Ok(group) = group.map(Word::new).transpose() else { return false };
        self.link.sender.run(|batch, by| batch.has_exact_interest(by, subject, group))
    }

    fn is_behind(&self, subject: Subject<&[u8]>) -> bool {
        self.behind.iter().any(|behind| behind.deliveries.contains(subject.as_bytes()))
    }

    fn watch(&mut self, subject: Subject<&[u8]>, tag: u32) {
        self.with_sid(tag, |batch, by, sid| batch.watch_interest(by, subject, sid));
    }

    fn unwatch(&mut self, subject: Subject<&[u8]>, tag: u32) {
        self.with_sid(tag, |batch, by, sid| batch.unwatch_interest(by, subject, sid));
    }
}
