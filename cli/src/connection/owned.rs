//! Received messages that are kept.

use midge_proto::{Message, Subject};

/// A message that outlives the read buffer.
pub(crate) struct OwnedMessage {
    pub(crate) subject: Subject,
    pub(crate) reply: Option<Subject>,
    pub(crate) headers: Option<Vec<u8>>,
    pub(crate) payload: Vec<u8>,
}

impl OwnedMessage {
    pub(crate) fn borrowed(&self) -> Message<'_> {
        Message {
            subject: self.subject.borrowed(),
            reply: self.reply.as_ref().map(Subject::borrowed),
            headers: self.headers.as_deref(),
            payload: &self.payload,
        }
    }
}

impl From<Message<'_>> for OwnedMessage {
    fn from(message: Message<'_>) -> Self {
        Self {
            subject: message.subject.to_storage(),
            reply: message.reply.map(|reply| reply.to_storage()),
            headers: message.headers.map(<[u8]>::to_vec),
            payload: message.payload.to_vec(),
        }
    }
}
