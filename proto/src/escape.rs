//! A peer's bytes as text that can neither drive a terminal nor forge a line of a log.

use std::fmt;

/// Displays a peer's bytes as the inside of a quoted string.
///
/// `"` and `\` take a backslash; control characters and invalid UTF-8 become `\xNN`.
#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

/// Like `Display`, between quotes.
impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(f, self.0, |c| is_control(c) || matches!(c, '"' | '\\'))
    }
}

/// Displays a peer's bytes with control characters and invalid UTF-8 as `\xNN`.
///
/// Unlike [`Escaped`] it leaves quotes and backslashes alone, so that JSON stays readable.
///
/// ```
/// # use midge_proto::Printable;
/// assert_eq!(Printable::line("\"a\"\n\x1b[2J").to_string(), r#""a"\x0a\x1b[2J"#);
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Printable<'a> {
    bytes: &'a [u8],
    keeps_layout: bool,
}

impl<'a> Printable<'a> {
    /// For text that must stay on one line.
    pub fn line(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { bytes: bytes.as_ref(), keeps_layout: false }
    }

    /// For a body of text: line feeds and tabs pass.
    pub fn block(bytes: &'a [u8]) -> Self {
        Self { bytes, keeps_layout: true }
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(f, self.bytes, |c| is_control(c) && !(self.keeps_layout && matches!(c, '\n' | '\t')))
    }
}

/// Some viewers also break lines at Unicode's line and paragraph separators.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

fn escape(
    f: &mut fmt::Formatter<'_>,
    bytes: &[u8],
    is_special: impl Fn(char) -> bool,
) -> fmt::Result {
    let escape_all = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
        bytes.iter().try_for_each(|&byte| match byte {
            b'"' | b'\\' => write!(f, "\\{}", char::from(byte)),
            _ => write!(f, "\\x{byte:02x}"),
        })
    };
    for chunk in bytes.utf8_chunks() {
        let (text, mut start) = (chunk.valid(), 0);
        for (at, special) in text.match_indices(&is_special) {
            f.write_str(&text[start..at])?;
            escape_all(f, special.as_bytes())?;
            start = at + special.len();
        }
        f.write_str(&text[start..])?;
        escape_all(f, chunk.invalid())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_are_escaped() {
        let bytes = b"\x1b\"\xc3\xa9\\\t\n\x7f\xc2\x9b\xe2\x80\xa8\xff";
        let controls = r"\x09\x0a\x7f\xc2\x9b\xe2\x80\xa8\xff";
        assert_eq!(Printable::line(bytes).to_string(), format!(r#"\x1b"é\{controls}"#));
        assert_eq!(Escaped(bytes).to_string(), format!(r#"\x1b\"é\\{controls}"#));
        assert_eq!(Printable::block(b"a\tb\n\rc").to_string(), "a\tb\n\\x0dc");
    }
}
