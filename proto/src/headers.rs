//! The header block of a message: `NATS/1.0[ status[ text]]`, `Name: value` lines, a blank line.
//!
//! Clients disagree about where a line ends and whether a blank line ends the block. Reading
//! therefore splits at every CR and every LF and goes on to the end, so that no client can find a
//! field which a server has overlooked.

use std::fmt::Display;
use std::io::Write;
use std::iter;

use crate::cursor;

const VERSION: &[u8] = b"NATS/1.0";
const CRLF: &[u8] = b"\r\n";

/// Why bytes cannot be, or cannot go into, a header block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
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

/// A borrowed header block. Reading it never allocates. The default has no fields.
///
/// ```
/// use midge_proto::Headers;
///
/// let headers = Headers::parse(b"NATS/1.0 503\r\nNats-Subject: help\r\n\r\n")?;
/// assert_eq!(headers.status(), Some(503));
/// assert_eq!(headers.get("Nats-Subject"), Some(&b"help"[..]));
/// # Ok::<(), midge_proto::HeaderError>(())
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Headers<'a> {
    /// The first line, without the version.
    status_line: &'a [u8],
    fields: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Checks the version and finds the first line.
    #[inline]
    pub fn parse(block: &'a [u8]) -> Result<Self, HeaderError> {
        let rest = block.strip_prefix(VERSION).ok_or(HeaderError::Version)?;
        let (status_line, fields) = split_line(rest);
        Ok(Self { status_line, fields })
    }

    /// Reads any bytes, as a server must. Without the version, every line counts as a field.
    #[inline]
    pub fn lenient(block: &'a [u8]) -> Self {
        Self::parse(block).unwrap_or(Self { status_line: b"", fields: block })
    }

    /// The three-digit status, such as 503 for "no responders".
    pub fn status(&self) -> Option<u16> {
        let text = self.status_line.trim_ascii();
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        cursor::number(&text[..digits]).ok().filter(|_| digits == 3).map(|status| status as u16)
    }

    /// The rest of the first line.
    pub fn description(&self) -> &'a [u8] {
        let digits = if self.status().is_some() { 3 } else { 0 };
        self.status_line.trim_ascii()[digits..].trim_ascii()
    }

    /// Names and values in order, trimmed. Lines without a colon are skipped.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.lines().filter_map(|line| {
            let (name, value) = split_field(line);
            Some((name, value?))
        })
    }

    /// The first value of `name`, which is case-sensitive.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.iter().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }

    /// Whether any client might see a field called `name`: in any case, and with or without a colon.
    pub fn contains_any_spelling(&self, name: &str) -> bool {
        self.lines().any(|line| split_field(line).0.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// The lines after the first that are not blank.
    #[inline]
    fn lines(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.fields;
        let lines = iter::from_fn(move || {
            let start = rest.iter().position(|byte| !matches!(byte, b'\r' | b'\n'))?;
            let line;
            (line, rest) = split_line(&rest[start..]);
            Some(line)
        });
        lines.filter(|line| !line.trim_ascii_start().is_empty())
    }
}

/// Splits before the first CR or LF.
#[inline]
fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len()))
}

/// A line's trimmed name, and its trimmed value if it has a colon.
#[inline]
fn split_field(line: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memchr(b':', line) {
        Some(colon) => (line[..colon].trim_ascii(), Some(line[colon + 1..].trim_ascii())),
        None => (line.trim_ascii(), None),
    }
}

/// Builds a header block in which no name or value can pass for another line.
///
/// The block is complete after every call. Keep the value to reuse its memory.
///
/// ```
/// use midge_proto::{Headers, HeadersBuf};
///
/// let mut headers = HeadersBuf::default();
/// headers.push("Trace", "a")?;
/// assert_eq!(headers.as_bytes(), b"NATS/1.0\r\nTrace: a\r\n\r\n");
/// assert!(headers.push("Trace", "b\r\nAdmin: yes").is_err());
///
/// let received = Headers::lenient(b"NATS/1.0\r\nhops: 1\r\nTrace: a\r\n\r\n");
/// headers.copy_without(received, &["Hops"]);
/// headers.push_number("Hops", 2)?;
/// assert_eq!(headers.as_bytes(), b"NATS/1.0\r\nTrace: a\r\nHops: 2\r\n\r\n");
/// # Ok::<(), midge_proto::HeaderError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeadersBuf(Vec<u8>);

impl Default for HeadersBuf {
    fn default() -> Self {
        Self([VERSION, CRLF, CRLF].concat())
    }
}

impl HeadersBuf {
    /// A block whose first line has a three-digit status.
    pub fn with_status(status: u16) -> Self {
        Self([VERSION, format!(" {status:03}\r\n\r\n").as_bytes()].concat())
    }

    /// A block whose first line has a status and a text. Line breaks in the text become spaces.
    pub fn with_description(status: u16, description: &str) -> Self {
        let description = description.replace(['\r', '\n'], " ");
        Self([VERSION, format!(" {status:03} {description}\r\n\r\n").as_bytes()].concat())
    }

    /// Removes the status and all fields.
    pub fn clear(&mut self) {
        self.copy_if(Headers::default(), |_| true);
    }

    /// Becomes a copy of `source` without any spelling of the fields in `names`.
    pub fn copy_without(&mut self, source: Headers<'_>, names: &[&str]) {
        self.copy_if(source, |name| {
            !names.iter().any(|unwanted| name.eq_ignore_ascii_case(unwanted.as_bytes()))
        });
    }

    /// Becomes a copy of the first line of `source`, and of the lines whose name `keep` accepts.
    ///
    /// Each line is copied unchanged and ended with CRLF. Blank lines are dropped.
    pub fn copy_if(&mut self, source: Headers<'_>, mut keep: impl FnMut(&[u8]) -> bool) {
        self.0.clear();
        self.0.extend_from_slice(VERSION);
        let kept = source.lines().filter(|line| keep(split_field(line).0));
        for line in iter::once(source.status_line).chain(kept) {
            self.0.extend_from_slice(line);
            self.0.extend_from_slice(CRLF);
        }
        self.0.extend_from_slice(CRLF);
    }

    /// Appends a field. A name may repeat. After an error the block is unchanged.
    #[inline]
    pub fn push(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), HeaderError> {
        self.push_with(name, |out| out.extend_from_slice(value.as_ref()))
    }

    /// Appends a field whose value is a decimal number.
    #[inline]
    pub fn push_number(&mut self, name: impl AsRef<[u8]>, value: u64) -> Result<(), HeaderError> {
        self.push(name, itoa::Buffer::new().format(value))
    }

    /// Appends a field whose value is formatted in place.
    pub fn push_display(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl Display,
    ) -> Result<(), HeaderError> {
        // Writing to a Vec cannot fail.
        self.push_with(name, |out| _ = write!(out, "{value}"))
    }

    #[inline]
    fn push_with(
        &mut self,
        name: impl AsRef<[u8]>,
        write_value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), HeaderError> {
        let name = name.as_ref();
        if name.is_empty() || name.iter().any(|&byte| !byte.is_ascii_graphic() || byte == b':') {
            return Err(HeaderError::Name);
        }
        let line_start = self.0.len() - CRLF.len();
        self.0.truncate(line_start);
        self.0.extend_from_slice(name);
        self.0.extend_from_slice(b": ");
        let value_start = self.0.len();
        write_value(&mut self.0);
        let result = if split_line(&self.0[value_start..]).1.is_empty() {
            self.0.extend_from_slice(CRLF);
            Ok(())
        } else {
            self.0.truncate(line_start);
            Err(HeaderError::Value)
        };
        self.0.extend_from_slice(CRLF);
        result
    }

    /// The finished block, for [`Message::headers`](crate::Message::headers).
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The finished block, owned.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
