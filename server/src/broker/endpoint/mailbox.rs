//! Messages for a task inside the node.
//!
//! A mailbox is an outbox without a socket. Publishers stage records for it as they stage frames
//! for a client, and are paced while it holds more than its capacity. It never drops a message.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use midge_proto::{Buffer, Encode, Message, Subject};

use crate::transport::{CloseReason, Outbox, Taken};

/// Whose mailbox it is, which decides how a trace names it.
#[derive(Debug, Clone)]
pub(crate) enum MailboxOwner {
    System,
    JetStream,
    Stream(Arc<str>),
}

pub(crate) struct Mailbox {
    pub(in crate::broker) outbox: Arc<Outbox>,
    pub(in crate::broker) owner: MailboxOwner,
}

impl Mailbox {
    /// Everything that has arrived. It counts against the capacity until it is dropped.
    pub(crate) fn poll_take(&self, cx: &mut Context<'_>) -> Poll<Inbound> {
        self.outbox.poll_take(cx).map(Inbound)
    }

    /// Frees publishers that are being paced, and takes no more. Call it when its task ends.
    pub(crate) fn close(&self) {
        self.outbox.close(CloseReason::Shutdown);
    }

    pub(crate) async fn take(&self) -> Inbound {
        poll_fn(|cx| self.poll_take(cx)).await
    }
}

/// The contents of a [`Mailbox`] at one moment.
pub(crate) struct Inbound(Taken);

impl Inbound {
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Mail<'_>> {
        self.0.runs().flat_map(|mut run| std::iter::from_fn(move || Mail::decode(&mut run)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mail<'a> {
    Message {
        sid: &'a [u8],
        message: Message<'a>,
        /// The id of the client that published it, if that is on this node.
        client: Option<u64>,
        /// Whether it was published on this node.
        is_local: bool,
    },
    /// Interest in a watched subject has come or gone.
    InterestChanged { sid: &'a [u8] },
}

/// A record starts with the publisher's id, the lengths of its five parts, and its kind.
const PREFIX_LEN: usize = 8 + 5 * 4 + 1;

/// [`Encode`] ends every payload with CRLF.
const SUFFIX_LEN: usize = 2;

const LOCAL_MESSAGE: u8 = 0;
const REMOTE_MESSAGE: u8 = 1;
const INTEREST_CHANGED: u8 = 2;

impl Encode for Mail<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        let (kind, client, parts): (_, _, [&[u8]; 5]) = match *self {
            Self::Message { sid, message, client, is_local } => {
                let reply = message.reply.map_or(&[][..], Subject::into_bytes);
                let (subject, headers) = (message.subject.into_bytes(), message.headers);
                let parts = [sid, subject, reply, headers.unwrap_or_default(), message.payload];
                (if is_local { LOCAL_MESSAGE } else { REMOTE_MESSAGE }, client, parts)
            }
            Self::InterestChanged { sid } => (INTEREST_CHANGED, None, [sid, &[], &[], &[], &[]]),
        };
        let mut prefix = [kind; PREFIX_LEN];
        prefix[..8].copy_from_slice(&client.unwrap_or(0).to_le_bytes());
        for (length, part) in prefix[8..].as_chunks_mut().0.iter_mut().zip(parts) {
            *length = (part.len() as u32).to_le_bytes();
        }
        out.put(&prefix);
        let [head @ .., payload] = parts;
        head.into_iter().for_each(|part| out.put(part));
        Some(payload)
    }
}

impl<'a> Mail<'a> {
    /// Takes the first record off `run`, which holds whole records.
    #[inline(always)]
    fn decode(run: &mut &'a [u8]) -> Option<Self> {
        let (prefix, mut rest) = run.split_first_chunk::<PREFIX_LEN>()?;
        let (client, lengths) = prefix.split_first_chunk()?;
        let [sid, subject, reply, headers, payload] = std::array::from_fn(|index| {
            let length = u32::from_le_bytes(lengths.as_chunks().0[index]);
            rest.split_off(..length as usize).expect("records are whole")
        });
        *run = &rest[SUFFIX_LEN..];
        let kind = prefix[PREFIX_LEN - 1];
        if kind == INTEREST_CHANGED {
            return Some(Self::InterestChanged { sid });
        }
        let message = Message {
            subject: Subject::new(subject).expect("it was a subject when it was written"),
            reply: Subject::new(reply).ok(),
            headers: Some(headers).filter(|block| !block.is_empty()),
            payload,
        };
        let client = Some(u64::from_le_bytes(*client)).filter(|&id| id != 0);
        Some(Self::Message { sid, message, client, is_local: kind == LOCAL_MESSAGE })
    }
}
