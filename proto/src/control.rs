//! The operations that every side shares.

use std::fmt;

use crate::Escaped;
use crate::cursor::{self, Cursor, Stop};
use crate::encode::{self, Buffer};

/// An operation that is the same on client, server and route streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control<'a> {
    /// `CONNECT {json}`: see [`Connect`](crate::Connect).
    Connect(&'a [u8]),
    /// `INFO {json}`: see [`Info`](crate::Info).
    Info(&'a [u8]),
    /// `PING`
    Ping,
    /// `PONG`
    Pong,
    /// `+OK`
    Ok,
    /// `-ERR 'text'`, without the quotes.
    Err(&'a [u8]),
}

impl<'a> Control<'a> {
    pub(crate) const VERBS: [&'static str; 6] = ["PING", "PONG", "+OK", "CONNECT", "INFO", "-ERR"];

    pub(crate) fn parse(cursor: &mut Cursor<'a>) -> Result<Self, Stop> {
        let line = cursor.line()?;
        // These verbs need no blank after them: `CONNECT{}` is in use.
        let after = |verb: &[u8]| {
            let (start, rest) = line.split_at_checked(verb.len())?;
            start.eq_ignore_ascii_case(verb).then(|| cursor::trim(rest))
        };
        if after(b"PING").is_some() {
            Ok(Self::Ping)
        } else if after(b"PONG").is_some() {
            Ok(Self::Pong)
        } else if after(b"+OK").is_some() {
            Ok(Self::Ok)
        } else if let Some(json) = after(b"CONNECT") {
            Ok(Self::Connect(json))
        } else if let Some(json) = after(b"INFO") {
            Ok(Self::Info(json))
        } else if let Some(text) = after(b"-ERR") {
            let unquoted = text.strip_prefix(b"'").and_then(|text| text.strip_suffix(b"'"));
            Ok(Self::Err(unquoted.unwrap_or(text)))
        } else {
            Err(Stop::UnknownVerb)
        }
    }
}

/// Leaves out the JSON of `CONNECT`, which holds credentials.
impl fmt::Debug for Control<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connect(_) => f.write_str("Connect(..)"),
            Self::Info(json) => write!(f, "Info({:?})", Escaped(json)),
            Self::Ping => f.write_str("Ping"),
            Self::Pong => f.write_str("Pong"),
            Self::Ok => f.write_str("Ok"),
            Self::Err(text) => write!(f, "Err({:?})", Escaped(text)),
        }
    }
}

impl encode::Encode for Control<'_> {
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
        match self {
            Self::Connect(json) => encode::text_line(out, b"CONNECT ", json, b""),
            Self::Info(json) => encode::text_line(out, b"INFO ", json, b""),
            Self::Ping => out.put(b"PING\r\n"),
            Self::Pong => out.put(b"PONG\r\n"),
            Self::Ok => out.put(b"+OK\r\n"),
            Self::Err(text) => encode::error(out, text),
        }
        None
    }
}
