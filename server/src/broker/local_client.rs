//! A client inside the node, for code that makes requests or serves a few subjects.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use midge_proto::{Message, Subject, Word};
use rand::distr::{Alphanumeric, SampleString};

use super::account::{Account, Attachment};
use super::endpoint::{Endpoint, Mail, Mailbox, MailboxOwner, Principal};
use super::handle::Broker;
use super::interest::SubSpec;

/// Publishers are paced while more than this waits.
const MAILBOX_BYTES: usize = 4 << 20;

/// How the reply subjects of a server's own requests start.
const SERVER_INBOX: &str = "$SYS._INBOX";

/// It does not hear its own messages, and its subscriptions end when it is dropped. The subjects
/// that it is given as text must be made of constants and checked names.
pub(crate) struct LocalClient {
    broker: Arc<Broker>,
    mailbox: Arc<Mailbox>,
    /// `None` only while it is being dropped.
    attachment: Option<Attachment>,
}

pub(crate) struct Delivery {
    pub subject: Subject,
    pub reply: Option<Subject>,
    pub payload: Bytes,
    /// Whether this node itself published it, and no client or peer.
    pub is_from_node: bool,
}

impl LocalClient {
    pub fn new(broker: &Arc<Broker>, account: &Arc<Account>) -> Self {
        let mailbox = broker.mailbox(MailboxOwner::System, MAILBOX_BYTES);
        let endpoint = Endpoint::Internal(mailbox.clone());
        let attachment = Some(broker.attach(account, endpoint, Principal::node()));
        Self { broker: broker.clone(), mailbox, attachment }
    }

    pub fn subscribe(&self, filter: &str, queue: Option<&str>) {
        let word = |text| Word::parse(text).expect("the caller vouches for it");
        let spec = SubSpec { subject: subject(filter), queue: queue.map(word), sid: word(filter) };
        let subscribed = self.broker.run(|batch| batch.subscribe(self.attachment(), spec));
        subscribed.expect("the node has no limits");
    }

    /// Subscribes to a new subject that nobody can guess.
    pub fn new_inbox(&self) -> String {
        let inbox = format!("{SERVER_INBOX}.{}", Alphanumeric.sample_string(&mut rand::rng(), 22));
        self.subscribe(&inbox, None);
        inbox
    }

    /// Whether a client or another node would get a message on `to`.
    pub fn has_outside_interest(&self, to: &str) -> bool {
        self.broker.run(|batch| batch.has_outside_interest(self.attachment(), subject(to)))
    }

    /// Returns whether anybody took the request.
    pub fn request(&self, to: &str, inbox: &str, headers: Option<&[u8]>, payload: &[u8]) -> bool {
        let message =
            Message { subject: subject(to), reply: Some(subject(inbox)), headers, payload };
        let outcome = self.broker.run(|batch| batch.publish(self.attachment(), &message));
        outcome.is_ok_and(|outcome| outcome.is_taken)
    }

    /// Answers `request`, and waits while its receiver is behind.
    pub async fn reply(&self, request: &Delivery, payload: &[u8]) {
        let Some(to) = &request.reply else { return };
        let mut congestion = {
            let mut batch = self.broker.batch(Bytes::new(), None);
            _ = batch.publish(self.attachment(), &Message::new(to.borrowed(), payload));
            batch.finish().flush_paced()
        };
        poll_fn(|cx| congestion.poll_room(cx)).await;
    }

    /// Waits for messages, and returns all that have arrived. It may be cancelled.
    pub async fn receive(&self) -> Vec<Delivery> {
        let inbound = self.mailbox.take().await;
        let deliveries = inbound.iter().filter_map(|mail| match mail {
            Mail::Message { message, client, is_local, .. } => Some(Delivery {
                subject: message.subject.to_storage(),
                reply: message.reply.as_ref().map(Subject::to_storage),
                payload: Bytes::copy_from_slice(message.payload),
                is_from_node: is_local && client.is_none(),
            }),
            Mail::InterestChanged { .. } => None,
        });
        deliveries.collect()
    }

    fn attachment(&self) -> &Attachment {
        self.attachment.as_ref().expect("it is taken only by `drop`")
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        self.mailbox.close();
        if let Some(attachment) = self.attachment.take() {
            self.broker.detach(attachment);
        }
    }
}

fn subject(text: &str) -> Subject<&[u8]> {
    Subject::parse(text).expect("the caller vouches for it")
}
