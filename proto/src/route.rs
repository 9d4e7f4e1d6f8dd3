//! What servers send each other, in the dialects of nats-server 2.x and gnatsd 1.x.
//!
//! No verb means different things in the two, so one parser reads both.

use bytes::BufMut;

use crate::encode::{self, Encode};
use crate::line::{self, Line};
use crate::parser::{Body, Stop};
use crate::{Control, Limits, Message, ParseError, Side, Subject, Word, client, server};

/// The side that sends [`RouteOp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route;

/// An operation on a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RouteOp<'a> {
    /// 2.x: `RMSG`, or `HMSG` if the message has headers.
    Rmsg {
        /// The account that it was published in.
        account: Word<&'a [u8]>,
        /// The queue groups for which the receiver picks a member.
        groups: Groups<'a>,
        /// The message.
        message: Message<'a>,
    },
    /// 2.x: `RS+ account subject [queue weight]`
    Interest {
        /// The account of the subscribers.
        account: Word<&'a [u8]>,
        /// Their filter.
        subject: Subject<&'a [u8]>,
        /// Their queue group, and how many members the sender has in it.
        queue: Option<(Word<&'a [u8]>, u32)>,
    },
    /// 2.x: `RS- account subject [queue]`
    NoInterest {
        /// The account of the subscribers.
        account: Word<&'a [u8]>,
        /// Their filter.
        subject: Subject<&'a [u8]>,
        /// Their queue group.
        queue: Option<Word<&'a [u8]>>,
    },
    /// 1.x: `MSG subject sid [reply] size`. The dialect has no headers, so none are written.
    Msg {
        /// `RSID:<cid>:<sid>`, or `QRSID:<cid>:<sid>` for a queue member.
        sid: Word<&'a [u8]>,
        /// The message.
        message: Message<'a>,
    },
    /// 1.x: `SUB subject [queue] sid`
    Sub {
        /// The subscription's filter.
        subject: Subject<&'a [u8]>,
        /// Its queue group.
        queue: Option<Word<&'a [u8]>>,
        /// As in [`RouteOp::Msg`].
        sid: Word<&'a [u8]>,
    },
    /// 1.x: `UNSUB sid`
    Unsub {
        /// As in [`RouteOp::Msg`].
        sid: Word<&'a [u8]>,
    },
    /// `CONNECT`, `INFO`, `PING` and the like.
    Control(Control<'a>),
}

/// The queue groups that a routed message lists.
#[derive(Debug, Clone, Copy, Default)]
pub struct Groups<'a> {
    /// One of the two is empty: a parser has text, and a sender has names.
    text: &'a [u8],
    names: &'a [Word<&'a [u8]>],
}

impl<'a> Groups<'a> {
    /// A list to send.
    #[inline]
    pub fn new(names: &'a [Word<&'a [u8]>]) -> Self {
        Self { text: &[], names }
    }

    /// Whether no group is listed.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.names.is_empty()
    }

    /// The names, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Word<&'a [u8]>> + Clone + use<'a> {
        let parsed = self.text.split(line::is_blank).filter(|name| !name.is_empty());
        parsed.map(Word).chain(self.names.iter().copied())
    }
}

impl PartialEq for Groups<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Groups<'_> {}

impl Side for Route {
    type Op<'a> = RouteOp<'a>;

    const LIMITS: Limits = Limits { max_control_line: 64 << 10, max_payload: usize::MAX };

    const VERBS: &[&str] = &["RMSG", "HMSG", "RS+", "RS-", "MSG", "SUB", "UNSUB"];

    #[inline(always)]
    fn parse<'a>(line: &Line<'a>, body: &mut Body<'a>) -> Result<RouteOp<'a>, Stop> {
        let is_rmsg = line.is(b"RMSG");
        if is_rmsg || line.is(b"HMSG") {
            parse_rmsg(line, body, !is_rmsg)
        } else if line.is(b"MSG") {
            let (sid, message) = server::parse_msg(line, body, false)?;
            Ok(RouteOp::Msg { sid, message })
        } else {
            Ok(parse_line(line)?)
        }
    }
}

#[inline(always)]
fn parse_rmsg<'a>(
    line: &Line<'a>,
    body: &mut Body<'a>,
    has_headers: bool,
) -> Result<RouteOp<'a>, Stop> {
    let [account, subject, rest @ ..] = line.arguments()? else {
        return Err(ParseError::MalformedArguments.into());
    };
    let (account, size_count) = (Word(*account), 1 + usize::from(has_headers));
    // A single word before the sizes is always a reply, even `|` or `+`.
    if rest.len() <= 1 + size_count {
        let message = body.message(subject, rest, has_headers)?;
        return Ok(RouteOp::Rmsg { account, groups: Groups::default(), message });
    }
    let (reply, mut list) = match *rest {
        [b"|", ..] => (None, line.after_arguments(3)),
        [b"+", reply, ..] => (Some(Subject(reply)), line.after_arguments(4)),
        _ => return Err(ParseError::MalformedArguments.into()),
    };
    let mut sizes: [&[u8]; 2] = [&[]; 2];
    for size in sizes[..size_count].iter_mut().rev() {
        let start = list.iter().rposition(line::is_blank).map_or(0, |blank| blank + 1);
        (list, *size) = (line::trim(&list[..start]), &list[start..]);
    }
    let message = Message { reply, ..body.message(subject, &sizes[..size_count], has_headers)? };
    Ok(RouteOp::Rmsg { account, groups: Groups { text: list, names: &[] }, message })
}

/// Parses the operations that have no payload.
fn parse_line<'a>(line: &Line<'a>) -> Result<RouteOp<'a>, ParseError> {
    if line.is(b"RS+") {
        let (account, subject, queue) = match *line.arguments()? {
            [account, subject] => (account, subject, None),
            [account, subject, queue, weight] => {
                (account, subject, Some((Word(queue), line::number(weight)? as u32)))
            }
            _ => return Err(ParseError::MalformedArguments),
        };
        Ok(RouteOp::Interest { account: Word(account), subject: Subject(subject), queue })
    } else if line.is(b"RS-") {
        let (account, subject, queue) = match *line.arguments()? {
            [account, subject] => (account, subject, None),
            [account, subject, queue] => (account, subject, Some(Word(queue))),
            _ => return Err(ParseError::MalformedArguments),
        };
        Ok(RouteOp::NoInterest { account: Word(account), subject: Subject(subject), queue })
    } else if line.is(b"SUB") {
        let (subject, queue, sid) = client::parse_sub(line)?;
        Ok(RouteOp::Sub { subject, queue, sid })
    } else if line.is(b"UNSUB") {
        Ok(RouteOp::Unsub { sid: client::parse_unsub(line)?.0 })
    } else {
        Control::parse(line).map(RouteOp::Control)
    }
}

impl Encode for RouteOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl BufMut) -> Option<&[u8]> {
        match *self {
            Self::Rmsg { account, groups, ref message } => {
                out.put_slice(if message.headers.is_some() { b"HMSG " } else { b"RMSG " });
                out.put_slice(account.0);
                encode::argument(out, message.subject.0);
                if groups.is_empty() {
                    message.encode_reply(out);
                } else {
                    out.put_slice(if message.reply.is_some() { b" +" } else { b" |" });
                    message.encode_reply(out);
                    groups.iter().for_each(|group| encode::argument(out, group.0));
                }
                message.encode_sizes_and_headers(out);
                return Some(message.payload);
            }
            Self::Msg { sid, message } => {
                server::encode_msg_head(out, sid, &Message { headers: None, ..message });
                return Some(message.payload);
            }
            Self::Interest { account, subject, queue } => {
                let mut digits = itoa::Buffer::new();
                let weight = queue.map(|(_, weight)| digits.format(weight).as_bytes());
                let queue = queue.map(|(queue, _)| queue.0);
                encode::line(out, b"RS+", &[Some(account.0), Some(subject.0), queue, weight]);
            }
            Self::NoInterest { account, subject, queue } => {
                encode::line(out, b"RS-", &[Some(account.0), Some(subject.0), queue.map(|q| q.0)]);
            }
            Self::Sub { subject, queue, sid } => {
                // gnatsd writes an absent group as an empty word, so two spaces.
                let queue = queue.map_or(&[][..], |queue| queue.0);
                encode::line(out, b"SUB", &[Some(subject.0), Some(queue), Some(sid.0)]);
            }
            Self::Unsub { sid } => encode::line(out, b"UNSUB", &[Some(sid.0)]),
            Self::Control(ref control) => return control.encode_head(out),
        }
        None
    }
}
