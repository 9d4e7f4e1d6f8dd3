//! What the two ends of a leaf link send each other: a route's frames, without the account.

use crate::cursor::{Cursor, Stop};
use crate::encode::{self, Buffer, Encode};
use crate::{Control, Groups, Limits, Message, Route, Side, Subject, Word, route};

/// The side that sends [`LeafOp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leaf;

/// An operation on a leaf link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeafOp<'a> {
    /// `LMSG`, or `HMSG` if the message has headers.
    Msg {
        /// The queue groups for which the receiver picks a member.
        groups: Groups<'a>,
        /// The message.
        message: Message<'a>,
    },
    /// `LS+ subject [queue weight]`
    Interest {
        /// The subscribers' filter.
        subject: Subject<&'a [u8]>,
        /// Their queue group, and how many members it has on the sender's side.
        queue: Option<(Word<&'a [u8]>, u32)>,
    },
    /// `LS- subject [queue]`
    NoInterest {
        /// The subscribers' filter.
        subject: Subject<&'a [u8]>,
        /// Their queue group.
        queue: Option<Word<&'a [u8]>>,
    },
    /// `CONNECT`, `INFO`, `PING` and the like.
    Control(Control<'a>),
}

impl Side for Leaf {
    type Op<'a> = LeafOp<'a>;

    const LIMITS: Limits = Route::LIMITS;

    const VERBS: &[&str] = &["LMSG", "HMSG", "LS+", "LS-"];

    #[inline(always)]
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>> {
        if let LeafOp::Msg { message, .. } = op { Some(*message) } else { None }
    }

    #[inline(always)]
    fn parse_message<'a>(cursor: &mut Cursor<'a>) -> Result<Option<LeafOp<'a>>, Stop> {
        let is_lmsg = cursor.verb(b"LMSG");
        if !is_lmsg && !cursor.verb(b"HMSG") {
            return Ok(None);
        }
        let (groups, message) = route::parse_with_groups(cursor, !is_lmsg)?;
        Ok(Some(LeafOp::Msg { groups, message }))
    }

    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<LeafOp<'a>, Stop> {
        if cursor.verb(b"LS+") {
            let subject = Subject(cursor.word()?);
            route::parse_weighted_queue(cursor).map(|queue| LeafOp::Interest { subject, queue })
        } else if cursor.verb(b"LS-") {
            let (subject, queue) = (Subject(cursor.word()?), cursor.optional_word()?.map(Word));
            cursor.end().map(|()| LeafOp::NoInterest { subject, queue })
        } else {
            Control::parse(cursor).map(LeafOp::Control)
        }
    }
}

impl Encode for LeafOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match *self {
            Self::Msg { groups, ref message } => {
                out.put(if message.headers.is_some() { b"HMSG" } else { b"LMSG" });
                route::encode_with_groups(out, groups, message);
                return Some(message.payload);
            }
            Self::Interest { subject, queue } => {
                route::encode_interest(out, b"LS+", [None, None, Some(subject.0)], queue);
            }
            Self::NoInterest { subject, queue } => {
                encode::line(out, b"LS-", &[Some(subject.0), queue.map(|queue| queue.0)]);
            }
            Self::Control(ref control) => return control.encode_head(out),
        }
        None
    }
}
