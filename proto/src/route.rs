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
#[non_exhaustive]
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
        /// The subscribers' filter.
        subject: Subject<&'a [u8]>,
        /// The subscribers' queue group, and how many members the sender has in it.
        queue: Option<(Word<&'a [u8]>, u32)>,
    },
    /// 2.x: `RS- account subject [queue]`
    NoInterest {
        /// The account of the subscribers.
        account: Word<&'a [u8]>,
        /// The subscribers' filter.
        subject: Subject<&'a [u8]>,
        /// The subscribers' queue group.
        queue: Option<Word<&'a [u8]>>,
    },
    /// 2.x: `LMSG`, a message that came from a leaf node. It always has both sizes.
    Lmsg {
        /// The name of the leaf node's cluster.
        origin: Word<&'a [u8]>,
        /// The account that it was published in.
        account: Word<&'a [u8]>,
        /// The queue groups for which the receiver picks a member.
        groups: Groups<'a>,
        /// The message. An empty header block is read as none.
        message: Message<'a>,
    },
    /// 2.x: `LS+ origin account subject [queue weight]`, interest behind a leaf node.
    LeafInterest {
        /// The name of the leaf node's cluster.
        origin: Word<&'a [u8]>,
        /// The account of the subscribers.
        account: Word<&'a [u8]>,
        /// The subscribers' filter.
        subject: Subject<&'a [u8]>,
        /// The subscribers' queue group, and how many members it has there.
        queue: Option<(Word<&'a [u8]>, u32)>,
    },
    /// 2.x: `LS- [origin] account subject [queue]`
    NoLeafInterest(LeafWithdrawal<'a>),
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
        /// The subscription's queue group.
        queue: Option<Word<&'a [u8]>>,
        /// The subscription's id, in the form of [`RouteOp::Msg`].
        sid: Word<&'a [u8]>,
    },
    /// 1.x: `UNSUB sid`
    Unsub {
        /// The subscription's id, in the form of [`RouteOp::Msg`].
        sid: Word<&'a [u8]>,
    },
    /// `CONNECT`, `INFO`, `PING` and the like.
    Control(Control<'a>),
}

/// The two to four words of `LS-`. Only the sender's INFO tells whether the first is an origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeafWithdrawal<'a>([Option<&'a [u8]>; 4]);

/// The interest that a [`LeafWithdrawal`] ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WithdrawnInterest<'a> {
    /// The name of the leaf node's cluster, if the sender gives it.
    pub origin: Option<Word<&'a [u8]>>,
    /// The account of the subscribers.
    pub account: Word<&'a [u8]>,
    /// The subscribers' filter.
    pub subject: Subject<&'a [u8]>,
    /// The subscribers' queue group.
    pub queue: Option<Word<&'a [u8]>>,
}

impl<'a> LeafWithdrawal<'a> {
    /// `has_origin` is the `lnocu` of the sender's INFO. `None` if the words do not fit that.
    pub fn resolve(self, has_origin: bool) -> Option<WithdrawnInterest<'a>> {
        let (origin, account, subject, queue) = match self.0 {
            [origin, account, subject, queue] if has_origin => (origin, account, subject, queue),
            [account, subject, queue, None] => (None, account, subject, queue),
            _ => return None,
        };
        let (account, subject) = (Word(account?), Subject(subject?));
        Some(WithdrawnInterest {
            origin: origin.map(Word),
            account,
            subject,
            queue: queue.map(Word),
        })
    }
}

impl<'a> From<WithdrawnInterest<'a>> for LeafWithdrawal<'a> {
    fn from(WithdrawnInterest { origin, account, subject, queue }: WithdrawnInterest<'a>) -> Self {
        let mut words =
            [origin.map(|it| it.0), Some(account.0), Some(subject.0), queue.map(|it| it.0)];
        words.rotate_left(usize::from(origin.is_none()));
        Self(words)
    }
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

    const VERBS: &[&str] =
        &["RMSG", "HMSG", "RS+", "RS-", "LMSG", "LS+", "LS-", "MSG", "SUB", "UNSUB"];

    #[inline(always)]
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>> {
        if let RouteOp::Rmsg { message, .. }
        | RouteOp::Lmsg { message, .. }
        | RouteOp::Msg { message, .. } = op
        {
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
        } else if cursor.verb(b"LMSG") {
            parse_lmsg(cursor).map(Some)
        } else {
            Ok(None)
        }
    }

    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<RouteOp<'a>, Stop> {
        if cursor.verb(b"RS+") {
            parse_interest(cursor, None)
        } else if cursor.verb(b"RS-") {
            let (account, subject) = (Word(cursor.word()?), Subject(cursor.word()?));
            let queue = cursor.optional_word()?.map(Word);
            cursor.end().map(|()| RouteOp::NoInterest { account, subject, queue })
        } else if cursor.verb(b"LS+") {
            let origin = Word(cursor.word()?);
            parse_interest(cursor, Some(origin))
        } else if cursor.verb(b"LS-") {
            let (first, second) = (Some(cursor.word()?), Some(cursor.word()?));
            let words = [first, second, cursor.optional_word()?, cursor.optional_word()?];
            cursor.end().map(|()| RouteOp::NoLeafInterest(LeafWithdrawal(words)))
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
    let account = Word(cursor.word()?);
    let (groups, message) = parse_with_groups(cursor, has_headers)?;
    Ok(RouteOp::Rmsg { account, groups, message })
}

/// Reads a message from its subject on.
#[inline(always)]
pub(crate) fn parse_with_groups<'a>(
    cursor: &mut Cursor<'a>,
    has_headers: bool,
) -> Result<(Groups<'a>, Message<'a>), Stop> {
    let subject = cursor.subject()?;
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
            return Ok((groups, message));
        }
    }
    Ok((Groups::default(), cursor.message(subject, has_headers)?))
}

#[inline(never)]
fn parse_lmsg<'a>(cursor: &mut Cursor<'a>) -> Result<RouteOp<'a>, Stop> {
    let origin = Word(cursor.word()?);
    let RouteOp::Rmsg { account, groups, mut message } = parse_rmsg(cursor, true)? else {
        return Err(Stop::Malformed);
    };
    message.headers = message.headers.filter(|block| !block.is_empty());
    Ok(RouteOp::Lmsg { origin, account, groups, message })
}

/// Reads `account subject [queue weight]` to the end of the line.
fn parse_interest<'a>(
    cursor: &mut Cursor<'a>,
    origin: Option<Word<&'a [u8]>>,
) -> Result<RouteOp<'a>, Stop> {
    let (account, subject) = (Word(cursor.word()?), Subject(cursor.word()?));
    let queue = parse_weighted_queue(cursor)?;
    Ok(match origin {
        Some(origin) => RouteOp::LeafInterest { origin, account, subject, queue },
        None => RouteOp::Interest { account, subject, queue },
    })
}

type WeightedQueue<'a> = Option<(Word<&'a [u8]>, u32)>;

/// Reads `[queue weight]` to the end of the line.
pub(crate) fn parse_weighted_queue<'a>(cursor: &mut Cursor<'a>) -> Result<WeightedQueue<'a>, Stop> {
    let queue = match cursor.optional_word()? {
        Some(queue) => Some((Word(queue), cursor::number(cursor.word()?)? as u32)),
        None => None,
    };
    cursor.end().map(|()| queue)
}

/// Writes what follows the verb and origin of a 2.x message, up to its payload.
#[inline(always)]
fn encode_routed(
    out: &mut impl Buffer,
    account: Word<&[u8]>,
    groups: Groups<'_>,
    message: &Message<'_>,
) {
    out.put(account.0);
    encode_with_groups(out, groups, message);
}

/// Writes a message from the blank before its subject up to its payload.
#[inline(always)]
pub(crate) fn encode_with_groups(out: &mut impl Buffer, groups: Groups<'_>, message: &Message<'_>) {
    encode::argument(out, message.subject.0);
    if groups.is_empty() {
        message.encode_reply(out);
    } else {
        out.put(if message.reply.is_some() { b" +" } else { b" |" });
        message.encode_reply(out);
        groups.iter().for_each(|group| encode::argument(out, group.0));
    }
    message.encode_sizes_and_headers(out);
}

/// `words` are those before the queue.
pub(crate) fn encode_interest(
    out: &mut impl Buffer,
    verb: &[u8],
    words: [Option<&[u8]>; 3],
    queue: Option<(Word<&[u8]>, u32)>,
) {
    let ([origin, account, subject], mut digits) = (words, itoa::Buffer::new());
    let weight = queue.map(|(_, weight)| digits.format(weight).as_bytes());
    encode::line(out, verb, &[origin, account, subject, queue.map(|(queue, _)| queue.0), weight]);
}

impl Encode for RouteOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match *self {
            Self::Rmsg { account, groups, ref message } => {
                out.put(if message.headers.is_some() { b"HMSG " } else { b"RMSG " });
                encode_routed(out, account, groups, message);
                return Some(message.payload);
            }
            Self::Lmsg { origin, account, groups, message } => {
                out.put(b"LMSG ");
                out.put(origin.0);
                out.put(b" ");
                let headers = Some(message.headers.unwrap_or_default());
                encode_routed(out, account, groups, &Message { headers, ..message });
                return Some(message.payload);
            }
            Self::Msg { sid, message } => {
                server::encode_msg_head(out, sid, &Message { headers: None, ..message });
                return Some(message.payload);
            }
            Self::Interest { account, subject, queue } => {
                encode_interest(out, b"RS+", [None, Some(account.0), Some(subject.0)], queue);
            }
            Self::LeafInterest { origin, account, subject, queue } => {
                encode_interest(out, b"LS+", [origin.0, account.0, subject.0].map(Some), queue);
            }
            Self::NoLeafInterest(words) => encode::line(out, b"LS-", &words.0),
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
