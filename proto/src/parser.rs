//! The incremental parser: framing and limits. What each verb means is up to a [`Side`].

use std::marker::PhantomData;

use crate::cursor::{self, Cursor, Stop};
use crate::{Control, Encode, Message, ParseError};

/// The sender of a stream: [`Client`](crate::Client), [`Server`](crate::Server) or
/// [`Route`](crate::Route).
pub trait Side: Sized {
    /// What this side sends.
    type Op<'a>: Encode + Copy + Eq + std::fmt::Debug;

    /// The limits that [`Parser::default`] applies.
    const LIMITS: Limits;

    /// The message that `op` carries, if any.
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>>;

    /// The verbs that take arguments. Those of [`Control`] are implied.
    #[doc(hidden)]
    const VERBS: &[&str];

    /// `None` if the verb is not that of a message.
    #[doc(hidden)]
    fn parse_message<'a>(cursor: &mut Cursor<'a>) -> Result<Option<Self::Op<'a>>, Stop>;

    #[doc(hidden)]
    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<Self::Op<'a>, Stop>;
}

/// Size limits, both inclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The length of one line's arguments, without its verb and end.
    pub max_control_line: usize,
    /// The size of headers plus payload. It is judged from the control line, before they arrive.
    pub max_payload: usize,
}

/// What an earlier call learnt about the unfinished frame, so that no byte is read twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    Fresh,
    /// This many bytes hold no LF.
    Line(usize),
    /// The line is whole, and the frame has this many bytes.
    Payload(usize),
}

/// Parses the operations that side `S` sends, borrowing from the caller's buffer.
///
/// It allocates nothing, and takes time linear in the input however that is split.
///
/// ```
/// use midge_proto::{Client, ClientOp, Parser};
///
/// let mut parser = Parser::<Client>::default();
/// assert_eq!(parser.parse(b"PUB greeting 5\r\nhel")?, None);
///
/// // Offer the same bytes again, with more behind them.
/// let (op, used) = parser.parse(b"PUB greeting 5\r\nhello\r\nPING\r\n")?.unwrap();
/// assert!(matches!(op, ClientOp::Pub(message) if message.payload == b"hello"));
/// assert_eq!(used, 23);
/// # Ok::<(), midge_proto::ParseError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Parser<S> {
    /// May be changed between operations.
    pub limits: Limits,
    progress: Progress,
    side: PhantomData<fn() -> S>,
}

impl<S: Side> Default for Parser<S> {
    fn default() -> Self {
        Self::new(S::LIMITS)
    }
}

impl<S: Side> Parser<S> {
    /// A parser at the start of a stream.
    pub fn new(limits: Limits) -> Self {
        Self { limits, progress: Progress::Fresh, side: PhantomData }
    }

    /// Returns the first operation of `input` and its length in bytes, or `None` if it is
    /// unfinished. After `None`, the next call's input must start with the same bytes.
    #[inline(always)]
    pub fn parse<'a>(&mut self, input: &'a [u8]) -> Result<Option<(S::Op<'a>, usize)>, ParseError> {
        self.parse_message(input).map_or_else(|| self.parse_any(input), |message| Ok(Some(message)))
    }

    /// The same as [`Parser::parse`] if `input` starts with a whole, valid message. `None` says
    /// only that `parse` has to decide.
    ///
    /// An inner loop on this is faster than one on `parse`, since the compiler then
    /// knows what kind of operation it has.
    #[inline(always)]
    pub fn parse_message<'a>(&self, input: &'a [u8]) -> Option<(S::Op<'a>, usize)> {
        if !matches!(self.progress, Progress::Fresh) {
            return None;
        }
        let mut cursor = Cursor::new(input, self.limits.max_payload);
        let op = S::parse_message(&mut cursor).ok()??;
        let line_len = input.len() - cursor.rest().len();
        (line_len <= self.limits.max_control_line).then_some((op, line_len + cursor.body_len()))
    }

    fn parse_any<'a>(&mut self, input: &'a [u8]) -> Result<Option<(S::Op<'a>, usize)>, ParseError> {
        if self.progress != Progress::Fresh && !self.resume(input)? {
            return Ok(None);
        }
        let Some(line_len) = memchr::memchr(b'\n', input).map(|end| end + 1) else {
            return self.await_line_end(input).map(|()| None);
        };
        if line_len > self.limits.max_control_line {
            self.check_line_start(&input[..line_len - 1])?;
        }
        let mut cursor = Cursor::new(input, self.limits.max_payload);
        let op = S::parse_message(&mut cursor)
            .transpose()
            .unwrap_or_else(|| S::parse_other(&mut cursor));
        let len = line_len + cursor.body_len();
        match op.map_err(|stop| cursor.explain(stop)) {
            Ok(op) => Ok(Some((op, len))),
            Err(Some(error)) => Err(error),
            Err(None) => {
                self.progress = Progress::Payload(len);
                Ok(None)
            }
        }
    }

    /// The length of the unfinished frame, once its control line has said so.
    ///
    /// A peer can announce what it never sends: do not allocate this much in advance.
    pub fn frame_len(&self) -> Option<usize> {
        match self.progress {
            Progress::Payload(len) => Some(len),
            Progress::Fresh | Progress::Line(_) => None,
        }
    }

    /// Whether the frame is worth parsing again.
    #[cold]
    fn resume(&mut self, input: &[u8]) -> Result<bool, ParseError> {
        let is_ready = match self.progress {
            Progress::Fresh => true,
            Progress::Payload(len) => input.len() + 1 >= len,
            Progress::Line(seen) => {
                let has_end = memchr::memchr(b'\n', input.get(seen..).unwrap_or(input)).is_some();
                if !has_end {
                    self.await_line_end(input)?;
                }
                has_end
            }
        };
        if is_ready {
            self.progress = Progress::Fresh;
        }
        Ok(is_ready)
    }

    #[cold]
    fn await_line_end(&mut self, input: &[u8]) -> Result<(), ParseError> {
        self.progress =
            if input.is_empty() { Progress::Fresh } else { Progress::Line(input.len()) };
        self.check_line_start(input)
    }

    /// Refuses what no further bytes could mend, so that a peer speaking some other protocol is
    /// not left waiting for a line end that it will never send.
    #[cold]
    fn check_line_start(&self, text: &[u8]) -> Result<(), ParseError> {
        let agrees = |verb: &&str| verb.bytes().zip(text).all(|(a, b)| a.eq_ignore_ascii_case(b));
        let ends = |verb: &&str| text.get(verb.len()).is_none_or(u8::is_ascii_whitespace);
        if !S::VERBS.iter().any(|verb| agrees(verb) && ends(verb))
            && !Control::VERBS.iter().any(agrees)
        {
            return Err(ParseError::UnknownOperation);
        }
        let limit = self.limits.max_control_line;
        if cursor::is_too_long(text, limit) {
            return Err(ParseError::ControlLineTooLong { limit });
        }
        Ok(())
    }
}
