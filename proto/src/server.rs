//! What a server sends to a client.

use crate::cursor::{Cursor, Stop};
use crate::encode::{self, Buffer, Encode};
use crate::{Control, Limits, Message, Side, Word};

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
    fn message<'a>(op: &Self::Op<'a>) -> Option<Message<'a>> {
        if let ServerOp::Msg { message, .. } = op { Some(*message) } else { None }
    }

    #[inline(always)]
    fn parse_message<'a>(cursor: &mut Cursor<'a>) -> Result<Option<ServerOp<'a>>, Stop> {
        let is_msg = cursor.verb(b"MSG");
        if !is_msg && !cursor.verb(b"HMSG") {
            return Ok(None);
        }
        parse_msg(cursor, !is_msg).map(|(sid, message)| Some(ServerOp::Msg { sid, message }))
    }

    fn parse_other<'a>(cursor: &mut Cursor<'a>) -> Result<ServerOp<'a>, Stop> {
        Control::parse(cursor).map(ServerOp::Control)
    }
}

#[inline(always)]
pub(crate) fn parse_msg<'a>(
    cursor: &mut Cursor<'a>,
    has_headers: bool,
) -> Result<(Word<&'a [u8]>, Message<'a>), Stop> {
    let (subject, sid) = (cursor.subject()?, cursor.word()?);
    Ok((Word(sid), cursor.message(subject, has_headers)?))
}

#[inline(always)]
pub(crate) fn encode_msg_head(out: &mut impl Buffer, sid: Word<&[u8]>, message: &Message<'_>) {
    if message.headers.is_some() {
        out.put(b"H");
    }
    out.put(b"MSG ");
    out.put(message.subject.0);
    encode::argument(out, sid.0);
    message.encode_reply(out);
    message.encode_sizes_and_headers(out);
}

impl Encode for ServerOp<'_> {
    #[inline(always)]
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match self {
            Self::Msg { sid, message } => {
                encode_msg_head(out, *sid, message);
                Some(message.payload)
            }
            Self::Control(control) => control.encode_head(out),
        }
    }
}
