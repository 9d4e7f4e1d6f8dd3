//! A message, as every side's operations carry it.

use std::fmt;

use crate::encode::{self, Buffer};
use crate::{Escaped, Headers, Subject};

/// A borrowed message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// Where it was published.
    pub subject: Subject<&'a [u8]>,
    /// Where answers should go.
    pub reply: Option<Subject<&'a [u8]>>,
    /// The raw header block, which [`Headers`] reads.
    pub headers: Option<&'a [u8]>,
    /// The body.
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// A message with no reply subject and no headers.
    #[inline]
    pub fn new(subject: Subject<&'a [u8]>, payload: &'a [u8]) -> Self {
        Self { subject, reply: None, headers: None, payload }
    }

    /// Headers plus payload: what `max_payload` limits.
    #[inline]
    pub fn size(&self) -> usize {
        self.headers.map_or(0, <[u8]>::len) + self.payload.len()
    }

    /// The header block, read [leniently](Headers::lenient). Without a block there are no fields.
    #[inline]
    pub fn header_fields(&self) -> Headers<'a> {
        self.headers.map_or_else(Headers::default, Headers::lenient)
    }

    /// Writes ` [reply]`.
    #[inline(always)]
    pub(crate) fn encode_reply(&self, out: &mut impl Buffer) {
        if let Some(reply) = self.reply {
            encode::argument(out, reply.0);
        }
    }

    /// Writes ` [header size] size`, the line end and the headers.
    #[inline(always)]
    pub(crate) fn encode_sizes_and_headers(&self, out: &mut impl Buffer) {
        if let Some(headers) = self.headers {
            encode::number(out, headers.len(), false);
        }
        encode::number(out, self.size(), true);
        if let Some(headers) = self.headers {
            out.put(headers);
        }
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("subject", &self.subject)
            .field("reply", &self.reply)
            .field("headers", &self.headers.map(Escaped))
            .field("payload", &Escaped(self.payload))
            .finish()
    }
}
