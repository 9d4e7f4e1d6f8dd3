//! The header block of a message: `NATS/1.0[ status[ text]]`, `Name: value` lines, a blank line.

use crate::cursor;

const VERSION: &[u8] = b"NATS/1.0";

/// Why bytes cannot be, or cannot go into, a header block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// The block does not start with `NATS/1.0`.
    #[error("the header block does not start with NATS/1.0")]
    Version,
    /// A name is empty, or has a colon, a space or a byte outside printable ASCII.
    #[error("a header name must be printable ASCII without spaces or colons")]
    Name,
    /// A value has a CR or LF.
    #[error("a header value must not contain a line break")]
    Value,
}

/// A borrowed header block. Servers pass blocks on unchecked, so reading is lenient.
///
/// ```
/// use midge_proto::Headers;
///
/// let headers = Headers::parse(b"NATS/1.0 503\r\nNats-Subject: help\r\n\r\n")?;
/// assert_eq!(headers.status(), Some(503));
/// assert_eq!(headers.get("Nats-Subject"), Some(&b"help"[..]));
/// # Ok::<(), midge_proto::HeaderError>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Headers<'a> {
    status: Option<u16>,
    description: &'a [u8],
    fields: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Checks the version and finds the first line.
    pub fn parse(block: &'a [u8]) -> Result<Self, HeaderError> {
        let rest = block.strip_prefix(VERSION).ok_or(HeaderError::Version)?;
        let (status_line, fields) =
            rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
        let text = status_line.trim_ascii();
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (status, description) = match cursor::number(&text[..digits]) {
            Ok(status) if digits == 3 => (Some(status as u16), text[digits..].trim_ascii()),
            _ => (None, text),
        };
        Ok(Self { status, description, fields })
    }

    /// The three-digit status, such as 503 for "no responders".
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The rest of the first line.
    pub fn description(&self) -> &'a [u8] {
        self.description
    }

    /// Names and values in order, trimmed. Lines without a colon are skipped.
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.fields.split(|&byte| byte == b'\n').filter_map(|line| {
            let colon = memchr::memchr(b':', line)?;
            Some((line[..colon].trim_ascii(), line[colon + 1..].trim_ascii()))
        })
    }

    /// The first value of `name`, which is case-sensitive.
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.iter().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }
}

/// Builds a header block in which no name or value can pass for another line.
///
/// ```
/// use midge_proto::HeadersBuf;
///
/// let mut headers = HeadersBuf::default();
/// headers.push("Trace", "a")?;
/// assert_eq!(headers.as_bytes(), b"NATS/1.0\r\nTrace: a\r\n\r\n");
/// assert!(headers.push("Trace", "b\r\nAdmin: yes").is_err());
/// # Ok::<(), midge_proto::HeaderError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeadersBuf(Vec<u8>);

impl Default for HeadersBuf {
    fn default() -> Self {
        Self([VERSION, b"\r\n\r\n"].concat())
    }
}

impl HeadersBuf {
    /// A block whose first line has a three-digit status.
    pub fn with_status(status: u16) -> Self {
        Self([VERSION, format!(" {status:03}\r\n\r\n").as_bytes()].concat())
    }

    /// Appends a field. A name may repeat.
    pub fn push(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), HeaderError> {
        let (name, value) = (name.as_ref(), value.as_ref());
        if name.is_empty() || name.iter().any(|&byte| !byte.is_ascii_graphic() || byte == b':') {
            return Err(HeaderError::Name);
        } else if memchr::memchr2(b'\r', b'\n', value).is_some() {
            return Err(HeaderError::Value);
        }
        self.0.truncate(self.0.len() - 2);
        for part in [name, b": ", value, b"\r\n\r\n"] {
            self.0.extend_from_slice(part);
        }
        Ok(())
    }

    /// The finished block, for [`Message::headers`](crate::Message::headers).
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
