//! What a client sends to a server.

use crate::cursor::{Cursor, Stop};
use crate::encode::{self, Buffer, Encode};
use crate::{Control, Limits, Message, Side, Subject, Word};

/// The side that sends [`ClientOp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Client;

/// An operation from a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientOp<'a> {
    /// `PUB`, or `HPUB` if the message has headers.
    Pub(Message<'a>),
    /// `SUB subject [queue] sid`
    Sub {
        /// Not yet a filter, since a bad one is no fatal error: see [`Subject::into_filter`].
        subject: Subject<&'a [u8]>,
        /// The queue group to join.
        queue: Option<Word<&'a [u8]>>,
        /// The client's name for the subscription.
        sid: Word<&'a [u8]>,
    },
    /// `UNSUB sid [max]`
    Unsub {
        /// The subscription to end.
        sid: Word<&'a [u8]>,
        /// Ends it only after this many messages since its `SUB`. Not a number counts as absent.
        max: Option<u64>,
    },
    /// `CONNECT`, `PING` and the like.
    Control(Control<'a>),
}

impl Side for Client {
    type Op<'a> = ClientOp<'a>;

    const LIMITS: Limits = Limits { max_control_line: 4096, max_payload: 1 << 20 };

    const VERBS: &[&str] = &["PUB", "HPUB", "SUB", "UNSUB"];

    #[inline(always)]
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>> {
        if let ClientOp::Pub(message) = op { Some(*message) } else { None }
    }

    #[inline(always)]
    fn parse_message<'a>(cursor: &mut Cursor<'a>) -> Result<Option<ClientOp<'a>>, Stop> {
        let is_pub = cursor.verb(b"PUB");
        if !is_pub && !cursor.verb(b"HPUB") {
            return Ok(None);
        }
        let subject = cursor.subject()?;
        Ok(Some(ClientOp::Pub(cursor.message(subject, !is_pub)?)))
    }

    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<ClientOp<'a>, Stop> {
        if cursor.verb(b"SUB") {
            parse_sub(cursor).map(|(subject, queue, sid)| ClientOp::Sub { subject, queue, sid })
        } else if cursor.verb(b"UNSUB") {
            parse_unsub(cursor).map(|(sid, max)| ClientOp::Unsub { sid, max })
        } else {
            Control::parse(cursor).map(ClientOp::Control)
        }
    }
}

type SubArguments<'a> = (Subject<&'a [u8]>, Option<Word<&'a [u8]>>, Word<&'a [u8]>);

#[inline]
pub(crate) fn parse_sub<'a>(cursor: &mut Cursor<'a>) -> Result<SubArguments<'a>, Stop> {
    let (subject, second, third) = (cursor.word()?, cursor.word()?, cursor.optional_word()?);
    cursor.end()?;
    Ok((Subject(subject), third.map(|_| Word(second)), Word(third.unwrap_or(second))))
}

#[inline]
pub(crate) fn parse_unsub<'a>(
    cursor: &mut Cursor<'a>,
) -> Result<(Word<&'a [u8]>, Option<u64>), Stop> {
    let (sid, max) = (cursor.word()?, cursor.optional_word()?);
    cursor.end()?;
    Ok((Word(sid), max.and_then(|max| str::from_utf8(max).ok()?.parse().ok())))
}

impl Encode for ClientOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match self {
            Self::Pub(message) => {
                if message.headers.is_some() {
                    out.put(b"H");
                }
                out.put(b"PUB ");
                out.put(message.subject.0);
                message.encode_reply(out);
                message.encode_sizes_and_headers(out);
                return Some(message.payload);
            }
            Self::Sub { subject, queue, sid } => {
                encode::line(out, b"SUB", &[Some(subject.0), queue.map(|q| q.0), Some(sid.0)]);
            }
            Self::Unsub { sid, max } => {
                let mut digits = itoa::Buffer::new();
                let max = max.map(|max| digits.format(max).as_bytes());
                encode::line(out, b"UNSUB", &[Some(sid.0), max]);
            }
            Self::Control(control) => return control.encode_head(out),
        }
        None
    }
}
