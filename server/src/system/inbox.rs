//! Bounded queues of the messages that the node listens for in the system account.
//!
//! Any client can send such requests, and a route cannot wait for them to be answered. So the
//! mailbox is emptied at once, and a request that finds its queue full is told so.

use std::sync::Arc;

use bytes::Bytes;
use midge_proto::{HeadersBuf, Message, Subject, Word};
use tokio::sync::mpsc;

use crate::broker::{Account, Broker, Endpoint, Mail, MailboxOwner, Principal, SubSpec};

const MAILBOX_BYTES: usize = 1 << 20;

/// The queues count messages, so they take only short ones.
const MAX_MESSAGE_BYTES: usize = 32 << 10;

#[derive(Debug, Clone)]
pub(super) struct Received {
    pub subject: Subject,
    pub reply: Option<Subject>,
    pub headers: Option<Bytes>,
    pub payload: Bytes,
    /// Whether it was published on this node.
    pub is_local: bool,
}

/// One queue for the messages on all of `filters`, filled for as long as the current runtime runs.
pub(super) fn listen(
    broker: &Arc<Broker>,
    account: &Arc<Account>,
    filters: impl IntoIterator<Item = String>,
    backlog: usize,
) -> mpsc::Receiver<Received> {
    let mailbox = broker.mailbox(MailboxOwner::System, MAILBOX_BYTES);
    let attachment = broker.attach(account, Endpoint::Internal(mailbox.clone()), Principal::node());
    for (sid, filter) in filters.into_iter().enumerate() {
        let sid = sid.to_string();
        let subject = Subject::parse(&filter).expect("made of constants and the server id");
        let spec = SubSpec { subject, queue: None, sid: Word::parse(&sid).expect("a number") };
        broker.run(|batch| batch.subscribe(&attachment, spec)).expect("the node has no limits");
    }

    let (broker, (sender, receiver)) = (broker.clone(), mpsc::channel(backlog));
    tokio::spawn(async move {
        let no_responders = HeadersBuf::with_status(503);
        loop {
            for mail in mailbox.take().await.iter() {
                let Mail::Message { message, is_local, .. } = mail else { continue };
                let slot =
                    sender.try_reserve().ok().filter(|_| message.size() <= MAX_MESSAGE_BYTES);
                if let Some(slot) = slot {
                    slot.send(Received {
                        subject: message.subject.to_storage(),
                        reply: message.reply.as_ref().map(Subject::to_storage),
                        headers: message.headers.map(Bytes::copy_from_slice),
                        payload: Bytes::copy_from_slice(message.payload),
                        is_local,
                    });
                } else if let Some(reply) = message.reply.filter(|_| is_local) {
                    let headers = Some(no_responders.as_bytes());
                    let refusal = Message { headers, ..Message::new(reply, b"") };
                    _ = broker.run(|batch| batch.publish(&attachment, &refusal));
                }
            }
            tokio::task::yield_now().await;
        }
    });
    receiver
}
