//! What a server sends to a client.

use bytes::BufMut;

use crate::encode::{self, Encode};
use crate::line::Line;
use crate::parser::{Body, Stop};
use crate::{Control, Limits, Message, ParseError, Side, Word};

/// The side that sends [`ServerOp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Server;

/// An operation from a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerOp<'a> {
    /// `MSG`, or `HMSG` if the message has headers.
    Msg {
        /// The subscription that it is for.
        sid: Word<&'a [u8]>,
        /// The message.
        message: Message<'a>,
    },
    /// `INFO`, `-ERR` and the like.
    Control(Control<'a>),
}

impl Side for Server {
    type Op<'a> = ServerOp<'a>;

    const LIMITS: Limits = Limits { max_control_line: 1 << 20, max_payload: usize::MAX };

    const VERBS: &[&str] = &["MSG", "HMSG"];

    #[inline(always)]
    fn parse<'a>(line: &Line<'a>, body: &mut Body<'a>) -> Result<ServerOp<'a>, Stop> {
        let is_msg = line.is(b"MSG");
        if is_msg || line.is(b"HMSG") {
            let (sid, message) = parse_msg(line, body, !is_msg)?;
            Ok(ServerOp::Msg { sid, message })
        } else {
            Ok(ServerOp::Control(Control::parse(line)?))
        }
    }
}

#[inline(always)]
pub(crate) fn parse_msg<'a>(
    line: &Line<'a>,
    body: &mut Body<'a>,
    has_headers: bool,
) -> Result<(Word<&'a [u8]>, Message<'a>), Stop> {
    let [subject, sid, rest @ ..] = line.arguments()? else {
        return Err(ParseError::MalformedArguments.into());
    };
    Ok((Word(*sid), body.message(subject, rest, has_headers)?))
}

#[inline(always)]
pub(crate) fn encode_msg_head(out: &mut impl BufMut, sid: Word<&[u8]>, message: &Message<'_>) {
    if message.headers.is_some() {
        out.put_slice(b"H");
    }
    out.put_slice(b"MSG ");
    out.put_slice(message.subject.0);
    encode::argument(out, sid.0);
    message.encode_reply(out);
    message.encode_sizes_and_headers(out);
}

impl Encode for ServerOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl BufMut) -> Option<&[u8]> {
        match self {
            Self::Msg { sid, message } => {
                encode_msg_head(out, *sid, message);
                Some(message.payload)
            }
            Self::Control(control) => control.encode_head(out),
        }
    }
}
