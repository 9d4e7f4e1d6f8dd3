//! Whether a stream takes a message: its size, its publisher's expectations, and room.
//!
//! Nothing here changes the stream, so a refused message leaves no trace.

use midge_proto::Filter;
use midge_store::{Error, Selector};

use super::command::{Ceilings, Published};
use super::contents::Contents;
use super::directives::{self, Directives, Rollup};
use crate::jetstream::error::ApiError;
use crate::jetstream::stream_config::{Discard, StreamConfig, limit};

const MAX_HEADERS: usize = u16::MAX as usize;
/// The largest header block of a key's deletion that may go into a full bucket.
const MAX_DELETION_HEADERS: usize = 256;

const TOO_MANY: ApiError = ApiError::fixed(503, 10077, "maximum messages exceeded");
const TOO_MANY_BYTES: ApiError = ApiError::fixed(503, 10077, "maximum bytes exceeded");
const SUBJECT_FULL: ApiError = ApiError::fixed(503, 10077, "maximum messages per subject exceeded");

/// Why a message was not stored.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] Error),
}

/// One message, and the stream as it is before that message.
pub(super) struct Candidate<'a> {
    pub message: &'a Published<'a>,
    pub config: &'a StreamConfig,
    pub contents: &'a Contents,
}

/// Stored messages that a new one replaces.
#[derive(Default)]
struct Displaced {
    messages: u64,
    bytes: u64,
}

impl Candidate<'_> {
    #[inline]
    pub fn check_size(&self) -> Result<(), ApiError> {
        let Published { headers, payload, .. } = self.message;
        if self.config.sealed {
            Err(ApiError::SEALED)
        } else if (headers.len() + payload.len()) as u64 > limit(self.config.max_msg_size.into()) {
            Err(ApiError::fixed(400, 10054, "message size exceeds maximum allowed"))
        } else if headers.len() > MAX_HEADERS {
            Err(ApiError::fixed(400, 10097, "header size exceeds maximum allowed of 64k"))
        } else {
            Ok(())
        }
    }

    pub fn check_stream(&self, directives: &Directives<'_>) -> Result<(), ApiError> {
        if directives.expected_stream.is_some_and(|name| name != self.config.name.as_bytes()) {
            return Err(ApiError::fixed(400, 10060, "expected stream does not match"));
        }
        directives.refusal.cloned().map_or(Ok(()), Err)
    }

    pub fn check_expectations(
        &self,
        directives: &Directives<'_>,
        last_id: &[u8],
    ) -> Result<(), Rejection> {
        let expect = |expected, actual: u64| match directives::sequence(expected) {
            Some(expected) if expected == actual => Ok(()),
            _ => Err(ApiError::new(400, 10071, format_args!("wrong last sequence: {actual}"))),
        };
        if let Some(expected) = directives.expected_subject_seq {
            expect(expected, self.last_of(directives.expected_subject)?)?;
        } else if directives.expected_subject.is_some() {
            let missing = "missing sequence for expected last sequence per subject";
            return Err(ApiError::fixed(400, 10193, missing).into());
        }
        if let Some(expected) = directives.expected_last_seq {
            expect(expected, self.contents.log.state().last_seq)?;
        }
        if directives.expected_last_id.is_some_and(|expected| expected != last_id) {
            let actual = String::from_utf8_lossy(last_id);
            let wrong = ApiError::new(400, 10070, format_args!("wrong last msg ID: {actual}"));
            return Err(wrong.into());
        }
        Ok(())
    }

    /// The newest sequence under `filter`, or else on the message's subject; 0 if there is none.
    fn last_of(&self, filter: Option<&[u8]>) -> Result<u64, Error> {
        let log = &self.contents.log;
        let last = match filter.map(|filter| Filter::new(Box::from(filter))) {
            None => log.subject(self.message.subject).map(|subject| subject.last),
            Some(Ok(filter)) => log.last_matching(&Selector::new([filter]), u64::MAX)?,
            Some(Err(_)) => None,
        };
        Ok(last.unwrap_or(0))
    }

    /// Whether the message is within every limit without displacing another.
    #[inline]
    pub fn fits_plainly(&self, ceilings: Ceilings) -> bool {
        let Self { config, contents, .. } = self;
        let (held, size) = (contents.bytes(), contents.size_of(self.message));
        let within_stream = match config.discard {
            Discard::Old => size <= limit(config.max_bytes),
            Discard::New => {
                !config.discard_new_per_subject
                    && contents.log.state().messages < limit(config.max_msgs)
                    && held + size <= limit(config.max_bytes)
            }
        };
        within_stream && held + size <= ceilings.account && held <= ceilings.server
    }

    /// The limits, counting what the message would displace.
    pub fn check_room(&self, ceilings: Ceilings, rollup: Option<Rollup>) -> Result<(), Rejection> {
        let Self { config, contents, .. } = self;
        let (held, size) = (contents.bytes(), contents.size_of(self.message));
        let (max_msgs, max_bytes) = (limit(config.max_msgs), limit(config.max_bytes));
        if size > max_bytes {
            return Err(TOO_MANY_BYTES.into());
        }
        let displaced = self.displaced(rollup)?;
        let messages = contents.log.state().messages + 1 - displaced.messages;
        let mut bytes = held + size - displaced.bytes;
        let refusal = match config.discard {
            Discard::Old => {
                if messages > max_msgs {
                    bytes = bytes.saturating_sub(self.size_at(contents.log.state().first_seq)?);
                }
                bytes = bytes.min(max_bytes);
                None
            }
            Discard::New if displaced.messages == 0 && messages > max_msgs => Some(TOO_MANY),
            Discard::New if bytes > max_bytes.max(held) => Some(TOO_MANY_BYTES),
            Discard::New => {
                let replaces = displaced.messages > 0 && rollup.is_none();
                (config.discard_new_per_subject && replaces).then_some(SUBJECT_FULL)
            }
        };
        let refusal = refusal
            .or((bytes > ceilings.account.max(held)).then_some(ApiError::ACCOUNT_FULL))
            .or((bytes > held && held > ceilings.server).then_some(ApiError::SERVER_FULL));
        match refusal {
            Some(refusal) if refusal == SUBJECT_FULL || !self.deletes_live_key()? => {
                Err(refusal.into())
            }
            _ => Ok(()),
        }
    }

    fn displaced(&self, rollup: Option<Rollup>) -> Result<Displaced, Error> {
        let Self { message, config, contents } = self;
        let log = &contents.log;
        if rollup == Some(Rollup::All) {
            return Ok(Displaced { messages: log.state().messages, bytes: contents.bytes() });
        }
        let count = log.subject(message.subject).map_or(0, |subject| subject.count);
        if rollup.is_none() && count < limit(config.max_msgs_per_subject) {
            return Ok(Displaced::default());
        }
        let Some(oldest) = log.first_of(message.subject)? else { return Ok(Displaced::default()) };
        let mut displaced = Displaced { messages: 1, bytes: self.size_at(oldest)? };
        if let (Some(_), Ok(filter)) = (rollup, Filter::new(Box::from(message.subject))) {
            let (selector, mut from) = (Selector::new([filter]), oldest + 1);
            while let Some(meta) = log.next_meta(&selector, from)? {
                if meta.subject == message.subject {
                    displaced.messages += 1;
                    displaced.bytes += contents.size_of_stored(&meta);
                }
                from = meta.seq + 1;
            }
        }
        Ok(displaced)
    }

    fn size_at(&self, seq: u64) -> Result<u64, Error> {
        Ok(self.contents.log.meta(seq)?.map_or(0, |meta| self.contents.size_of_stored(&meta)))
    }

    /// A full bucket must still let keys be deleted. Each live key can pass a limit only once,
    /// and only by a small marker.
    fn deletes_live_key(&self) -> Result<bool, Error> {
        let (Published { subject, headers, payload }, log) = (*self.message, &self.contents.log);
        let is_deletion = payload.is_empty()
            && headers.len() <= MAX_DELETION_HEADERS
            && Directives::read(headers).deletes_key();
        let Some(key) = log.subject(subject).filter(|_| is_deletion) else { return Ok(false) };
        Ok(log.get(key.last)?.is_some_and(|last| !Directives::read(last.headers()).deletes_key()))
    }
}
