//! The entries of a stream's log, and their stored form (`docs/store-format.md`).
//!
//! Every entry is a kind, a time and that kind's fields. A later release adds a kind or appends
//! fields; it never changes what existing bytes mean.

use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;

const CREATE: u8 = 1;
const CONFIGURE: u8 = 2;
const PUBLISH: u8 = 3;
const DELETE: u8 = 4;
const PURGE: u8 = 5;
const EXPIRE: u8 = 6;
const CONSUMERS: u8 = 7;
const COPY: u8 = 8;

/// The most messages that one entry may carry. Recovery skips this far past a lost entry.
pub(crate) const MAX_BATCH: u64 = 4096;

#[derive(Debug)]
pub(crate) enum Command<'a> {
    /// The first entry of every log.
    Create {
        account: &'a str,
        config: Box<StreamConfig>,
    },
    Configure(Box<StreamConfig>),
    Publish(Batch<'a>),
    Delete {
        seq: u64,
        erase: bool,
    },
    Purge(Purge<'a>),
    /// Removes some of what has expired by the entry's time.
    Expire,
    /// In the consumers' own format.
    Consumers(&'a [u8]),
    Copy(CopyBatch<'a>),
}

/// Messages from the stream's mirrored origin, or from one of its sources.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CopyBatch<'a> {
    /// Names the origin's position.
    pub key: &'a str,
    /// The position's count before these messages. With any other count they are ignored, since
    /// an earlier batch has failed or they have been copied already.
    pub follows: u64,
    /// When the origin was created, if that is known.
    pub origin_created: Timestamp,
    /// Its records are written by [`Copied::encode`].
    pub batch: Batch<'a>,
}

/// One message of a [`CopyBatch`], with the sequence and the time that it has at its origin.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Copied<'a> {
    pub seq: u64,
    pub time: Timestamp,
    pub message: Published<'a>,
}

impl<'a> Copied<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.seq);
        out.put_signed(self.time.0);
        self.message.encode(out);
    }

    #[inline]
    pub fn decode(stored: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (seq, time) = (stored.varint()?, Timestamp(stored.signed()?));
        Ok(Self { seq, time, message: Published::decode(stored)? })
    }
}

/// Published messages, with the facts from outside the stream that decide their fate.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Batch<'a> {
    /// The stream's last sequence if every earlier publish was stored. It keeps sequences apart
    /// after an entry is lost, and is otherwise ignored.
    pub last_seq_bound: u64,
    /// Whether a loss was known when the batch was proposed. A later recovery may not see it.
    pub follows_loss: bool,
    pub ceilings: Ceilings,
    /// Records written by [`Published::encode`]. They end the entry, so more may be appended.
    pub messages: &'a [u8],
}

impl<'a> Batch<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.last_seq_bound);
        out.push(u8::from(self.follows_loss));
        out.put_varint(self.ceilings.account.wrapping_add(1));
        out.put_varint(self.ceilings.server.wrapping_add(1));
        out.extend_from_slice(self.messages);
    }

    fn decode(stored: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            last_seq_bound: stored.varint()?,
            follows_loss: stored.byte()? != 0,
            ceilings: Ceilings {
                account: stored.varint()?.wrapping_sub(1),
                server: stored.varint()?.wrapping_sub(1),
            },
            messages: stored.rest(),
        })
    }
}

/// The bytes that the stream may hold, given what other streams use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ceilings {
    pub account: u64,
    pub server: u64,
}

impl Ceilings {
    pub const NONE: Self = Self { account: u64::MAX, server: u64::MAX };
}

/// Zero and empty fields are unset.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Purge<'a> {
    pub filter: &'a [u8],
    pub below: u64,
    pub keep: u64,
}

/// One message of a [`Batch`], under the subject that it will be stored with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Published<'a> {
    pub subject: &'a [u8],
    /// Empty if there are none.
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Published<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.subject);
        out.put_bytes(self.headers);
        out.put_bytes(self.payload);
    }

    #[inline]
    pub fn decode(stored: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { subject: stored.bytes()?, headers: stored.bytes()?, payload: stored.bytes()? })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.subject.len() + self.headers.len() + self.payload.len()
    }
}

impl<'a> Command<'a> {
    pub fn encode(&self, time: Timestamp, out: &mut Vec<u8>) {
        out.push(self.kind());
        out.put_signed(time.0);
        match self {
            Self::Create { account, config } => {
                out.put_bytes(account.as_bytes());
                out.put_json(config);
            }
            Self::Configure(config) => out.put_json(config),
            Self::Publish(batch) => batch.encode(out),
            Self::Copy(copies) => {
                out.put_bytes(copies.key.as_bytes());
                out.put_varint(copies.follows);
                out.put_signed(copies.origin_created.0);
                copies.batch.encode(out);
            }
            Self::Delete { seq, erase } => {
                out.put_varint(*seq);
                out.push(u8::from(*erase));
            }
            Self::Purge(purge) => {
                out.put_bytes(purge.filter);
                out.put_varint(purge.below);
                out.put_varint(purge.keep);
            }
            Self::Expire => {}
            Self::Consumers(command) => out.extend_from_slice(command),
        }
    }

    pub fn decode(entry: &'a [u8]) -> Result<(Timestamp, Self), Malformed> {
        let mut stored = Reader::new(entry);
        let (kind, time) = (stored.byte()?, Timestamp(stored.signed()?));
        let command = match kind {
            CREATE => Self::Create { account: stored.text()?, config: stored.json()? },
            CONFIGURE => Self::Configure(stored.json()?),
            PUBLISH => Self::Publish(Batch::decode(&mut stored)?),
            COPY => Self::Copy(CopyBatch {
                key: stored.text()?,
                follows: stored.varint()?,
                origin_created: Timestamp(stored.signed()?),
                batch: Batch::decode(&mut stored)?,
            }),
            DELETE => Self::Delete { seq: stored.varint()?, erase: stored.byte()? != 0 },
            PURGE => Self::Purge(Purge {
                filter: stored.bytes()?,
                below: stored.varint()?,
                keep: stored.varint()?,
            }),
            EXPIRE => Self::Expire,
            CONSUMERS => Self::Consumers(stored.rest()),
            _ => return Err(Malformed),
        };
        Ok((time, command))
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Create { .. } => CREATE,
            Self::Configure(_) => CONFIGURE,
            Self::Publish(_) => PUBLISH,
            Self::Delete { .. } => DELETE,
            Self::Purge(_) => PURGE,
            Self::Expire => EXPIRE,
            Self::Consumers(_) => CONSUMERS,
            Self::Copy(_) => COPY,
        }
    }
}

/// Whether an entry asks for more room. The others may use the disk's reserve when it is full.
pub(crate) fn needs_room(entry: &[u8]) -> bool {
    matches!(entry.first(), Some(&(CREATE | PUBLISH | COPY)))
}
