//! What a client sends to a server.

use bytes::BufMut;

use crate::encode::{self, Encode};
use crate::line::Line;
use crate::parser::{Body, Stop};
use crate::{Control, Limits, Message, ParseError, Side, Subject, Word};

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
    fn parse<'a>(line: &Line<'a>, body: &mut Body<'a>) -> Result<ClientOp<'a>, Stop> {
        let is_pub = line.is(b"PUB");
        if is_pub || line.is(b"HPUB") {
            let [subject, rest @ ..] = line.arguments()? else {
                return Err(ParseError::MalformedArguments.into());
            };
            Ok(ClientOp::Pub(body.message(subject, rest, !is_pub)?))
        } else if line.is(b"SUB") {
            let (subject, queue, sid) = parse_sub(line)?;
            Ok(ClientOp::Sub { subject, queue, sid })
        } else if line.is(b"UNSUB") {
            let (sid, max) = parse_unsub(line)?;
            Ok(ClientOp::Unsub { sid, max })
        } else {
            Ok(ClientOp::Control(Control::parse(line)?))
        }
    }
}

type SubArguments<'a> = (Subject<&'a [u8]>, Option<Word<&'a [u8]>>, Word<&'a [u8]>);

#[inline(always)]
pub(crate) fn parse_sub<'a>(line: &Line<'a>) -> Result<SubArguments<'a>, ParseError> {
    match *line.arguments()? {
        [subject, sid] => Ok((Subject(subject), None, Word(sid))),
        [subject, queue, sid] => Ok((Subject(subject), Some(Word(queue)), Word(sid))),
        _ => Err(ParseError::MalformedArguments),
    }
}

#[inline(always)]
pub(crate) fn parse_unsub<'a>(
    line: &Line<'a>,
) -> Result<(Word<&'a [u8]>, Option<u64>), ParseError> {
    match *line.arguments()? {
        [sid] => Ok((Word(sid), None)),
        [sid, max] => Ok((Word(sid), str::from_utf8(max).ok().and_then(|max| max.parse().ok()))),
        _ => Err(ParseError::MalformedArguments),
    }
}

impl Encode for ClientOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl BufMut) -> Option<&[u8]> {
        match self {
            Self::Pub(message) => {
                if message.headers.is_some() {
                    out.put_slice(b"H");
                }
                out.put_slice(b"PUB ");
                out.put_slice(message.subject.0);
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
