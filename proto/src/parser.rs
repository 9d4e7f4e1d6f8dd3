//! The incremental parser: framing and limits. What each verb means is up to a [`Side`].

use std::marker::PhantomData;

use crate::encode::{CRLF, Encode};
use crate::line::{self, Line};
use crate::{Control, Message, ParseError, Subject};

/// The sender of a stream: [`Client`](crate::Client), [`Server`](crate::Server) or
/// [`Route`](crate::Route).
pub trait Side: Sized {
    /// What this side sends.
    type Op<'a>: Encode + Copy + Eq + std::fmt::Debug;

    /// The limits that [`Parser::default`] applies.
    const LIMITS: Limits;

    /// Those that take arguments. The verbs of [`Control`] are implied.
    #[doc(hidden)]
    const VERBS: &[&str];

    #[doc(hidden)]
    fn parse<'a>(line: &Line<'a>, body: &mut Body<'a>) -> Result<Self::Op<'a>, Stop>;
}

/// Size limits, both inclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// For the arguments of one line, without its verb and end.
    pub max_control_line: usize,
    /// For headers plus payload. It is judged from the control line, before they arrive.
    pub max_payload: usize,
}

/// Why a side did not produce an operation.
pub enum Stop {
    Incomplete,
    Invalid(ParseError),
}

impl From<ParseError> for Stop {
    #[inline(always)]
    fn from(error: ParseError) -> Self {
        Self::Invalid(error)
    }
}

/// The input after a control line.
pub struct Body<'a> {
    input: &'a [u8],
    max_payload: usize,
    /// How much of it belongs to the frame.
    len: usize,
}

impl<'a> Body<'a> {
    /// Takes a message whose line ends in `[reply] [header size] size`.
    #[inline(always)]
    pub(crate) fn message(
        &mut self,
        subject: &'a [u8],
        arguments: &[&'a [u8]],
        has_headers: bool,
    ) -> Result<Message<'a>, Stop> {
        let (reply, header_size, size) = match (has_headers, arguments) {
            (false, &[size]) => (None, None, size),
            (false, &[reply, size]) => (Some(reply), None, size),
            (true, &[header_size, size]) => (None, Some(header_size), size),
            (true, &[reply, header_size, size]) => (Some(reply), Some(header_size), size),
            _ => return Err(ParseError::MalformedArguments.into()),
        };
        let (header_size, size) = (header_size.map_or(Ok(0), line::number)?, line::number(size)?);
        if header_size > size {
            return Err(ParseError::MalformedArguments.into());
        } else if size > self.max_payload {
            return Err(ParseError::PayloadTooLarge { size, limit: self.max_payload }.into());
        }
        self.len = size + CRLF.len();
        let Some((content, end)) = self.input.get(..self.len).map(|body| body.split_at(size))
        else {
            return Err(self.shortfall(size));
        };
        if end != CRLF {
            return Err(ParseError::UnterminatedPayload.into());
        }
        let (headers, payload) = content.split_at(header_size);
        let headers = has_headers.then_some(headers);
        Ok(Message { subject: Subject(subject), reply: reply.map(Subject), headers, payload })
    }

    /// A payload followed by a wrong byte is refused at once, without waiting for one more.
    #[cold]
    fn shortfall(&self, size: usize) -> Stop {
        match self.input.get(size) {
            None | Some(b'\r') => Stop::Incomplete,
            Some(_) => ParseError::UnterminatedPayload.into(),
        }
    }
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
        if self.progress != Progress::Fresh && !self.resume(input)? {
            return Ok(None);
        }
        let Some(line) = Line::scan(input) else {
            return self.await_line_end(input).map(|()| None);
        };
        if line.len() > self.limits.max_control_line {
            self.check_line_start(&input[..line.len() - 1])?;
        }
        let max_payload = self.limits.max_payload;
        let mut body = Body { input: &input[line.len()..], max_payload, len: 0 };
        match S::parse(&line, &mut body) {
            Ok(op) => Ok(Some((op, line.len() + body.len))),
            Err(Stop::Invalid(error)) => Err(error),
            Err(Stop::Incomplete) => {
                self.progress = Progress::Payload(line.len() + body.len);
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
        if line::is_too_long(text, limit) {
            return Err(ParseError::ControlLineTooLong { limit });
        }
        Ok(())
    }
}
