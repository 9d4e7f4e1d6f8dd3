//! Messages that wait to be handed to the broker.
//!
//! A stream fills this buffer while it reads its disk, and takes the broker's lock only to empty
//! it. The messages keep their order.

use midge_proto::{Message, Subject};

/// Enough to spread the cost of a hand-over, and small enough to stay in the CPU's cache.
const FULL: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Output {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

/// The lengths of one message's parts, in the order in which they are stored. An absent part is empty.
#[derive(Debug, Clone, Copy)]
struct Entry {
    to: u32,
    subject: u32,
    reply: u32,
    headers: u32,
    payload: u32,
    is_copy: bool,
}

/// A buffered message, and the subject that routes it if that is not its own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub to: Option<Subject<&'a [u8]>>,
    pub message: Message<'a>,
    /// Whether it is republished, so that its receivers pace the stream's publishers.
    pub is_copy: bool,
}

impl Output {
    #[inline]
    pub fn publish(&mut self, message: &Message<'_>) {
        self.push(&[], message, false);
    }

    /// Publishes the copy of a message that has just been stored.
    pub fn republish(&mut self, message: &Message<'_>) {
        self.push(&[], message, true);
    }

    /// Sends `message` to the subscribers of `to`, who see it under its own subject.
    #[inline]
    pub fn deliver(&mut self, to: Subject<&[u8]>, message: &Message<'_>) {
        self.push(to.as_bytes(), message, false);
    }

    #[inline]
    fn push(&mut self, to: &[u8], message: &Message<'_>, is_copy: bool) {
        let mut put = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            part.len() as u32
        };
        let entry = Entry {
            to: put(to),
            subject: put(message.subject.as_bytes()),
            reply: put(message.reply.map_or(&[][..], Subject::into_bytes)),
            headers: put(message.headers.unwrap_or_default()),
            payload: put(message.payload),
            is_copy,
        };
        self.entries.push(entry);
    }

    /// Whether work that can wait should stop until the buffer has been emptied.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL
    }

    pub fn iter(&self) -> impl Iterator<Item = Outgoing<'_>> {
        let mut rest = &self.bytes[..];
        self.entries.iter().filter_map(move |entry| {
            let mut take = |length: u32| rest.split_off(..length as usize).unwrap_or_default();
            let to = Subject::new(take(entry.to)).ok();
            let subject = Subject::new(take(entry.subject));
            let reply = Subject::new(take(entry.reply)).ok();
            let headers = Some(take(entry.headers)).filter(|block| !block.is_empty());
            let payload = take(entry.payload);
            Some(Outgoing {
                to,
                message: Message { subject: subject.ok()?, reply, headers, payload },
                is_copy: entry.is_copy,
            })
        })
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.bytes.shrink_to(8 * FULL);
    }
}
