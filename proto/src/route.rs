//! What servers send each other, in the dialects of nats-server 2.x and gnatsd 1.x.
//!
//! No verb means different things in the two, so one parser reads both.

use crate::cursor::{self, Cursor, Stop};
use crate::encode::{self, Buffer, Encode};
use crate::{Control, Limits, Message, Side, Subject, Word, client, server};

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
        let (mut text, mut names) = (self.text, self.names.iter());
        std::iter::from_fn(move || {
            text = &text[text.iter().take_while(|byte| cursor::is_blank(byte)).count()..];
            let name;
            (name, text) =
                text.split_at(text.iter().take_while(|byte| !cursor::is_blank(byte)).count());
            if name.is_empty() { names.next().copied() } else { Some(Word(name)) }
        })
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
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>> {
        if let RouteOp::Rmsg { message, .. } | RouteOp::Msg { message, .. } = op {
            Some(*message)
        } else {
            None
        }
    }

    #[inline(always)]
    fn parse_message<'a>(cursor: &mut Cursor<'a>) -> Result<Option<RouteOp<'a>>, Stop> {
        let is_rmsg = cursor.verb(b"RMSG");
        if is_rmsg || cursor.verb(b"HMSG") {
            parse_rmsg(cursor, !is_rmsg).map(Some)
        } else if cursor.verb(b"MSG") {
            server::parse_msg(cursor, false)
                .map(|(sid, message)| Some(RouteOp::Msg { sid, message }))
        } else {
            Ok(None)
        }
    }

    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<RouteOp<'a>, Stop> {
        let is_interest = cursor.verb(b"RS+");
        if is_interest || cursor.verb(b"RS-") {
            let (account, subject) = (Word(cursor.word()?), Subject(cursor.word()?));
            let op = match cursor.optional_word()?.map(Word) {
                queue if !is_interest => RouteOp::NoInterest { account, subject, queue },
                None => RouteOp::Interest { account, subject, queue: None },
                Some(queue) => {
                    let weight = cursor::number(cursor.word()?)? as u32;
                    RouteOp::Interest { account, subject, queue: Some((queue, weight)) }
                }
            };
            cursor.end().map(|()| op)
        } else if cursor.verb(b"SUB") {
            client::parse_sub(cursor).map(|(subject, queue, sid)| RouteOp::Sub {
                subject,
                queue,
                sid,
            })
        } else if cursor.verb(b"UNSUB") {
            client::parse_unsub(cursor).map(|(sid, _)| RouteOp::Unsub { sid })
        } else {
            Control::parse(cursor).map(RouteOp::Control)
        }
    }
}

#[inline(always)]
fn parse_rmsg<'a>(cursor: &mut Cursor<'a>, has_headers: bool) -> Result<RouteOp<'a>, Stop> {
    let (account, subject) = (Word(cursor.word()?), cursor.subject()?);
    if let [marker @ (b'|' | b'+'), b' ' | b'\t', ..] = cursor.rest() {
        let mut list = *cursor;
        list.word()?;
        let reply = if *marker == b'+' { list.optional_word()? } else { None };
        let text = list.rest();
        // The last words seen, and how much of the input was left before each.
        let (mut words, mut count) = ([(&text[..0], 0); 2], 0);
        while let (left, Some(word)) = (list.rest().len(), list.optional_word()?) {
            (words, count) = ([words[1], (word, left)], count + 1);
        }
        // With fewer words the marker is itself the reply, as any single word there is.
        if count + usize::from(reply.is_some()) > 1 + usize::from(has_headers) {
            let (_, left) = words[usize::from(!has_headers)];
            let groups = Groups { text: &text[..text.len() - left], names: &[] };
            *cursor = list;
            let message = cursor.body(
                subject,
                reply,
                has_headers.then_some(words[0].0),
                cursor::number(words[1].0)?,
            )?;
            return Ok(RouteOp::Rmsg { account, groups, message });
        }
    }
    Ok(RouteOp::Rmsg {
        account,
        groups: Groups::default(),
        message: cursor.message(subject, has_headers)?,
    })
}

impl Encode for RouteOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match *self {
            Self::Rmsg { account, groups, ref message } => {
                out.put(if message.headers.is_some() { b"HMSG " } else { b"RMSG " });
                out.put(account.0);
                encode::argument(out, message.subject.0);
                if groups.is_empty() {
                    message.encode_reply(out);
                } else {
                    out.put(if message.reply.is_some() { b" +" } else { b" |" });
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
