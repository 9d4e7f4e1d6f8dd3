//! Text for people: status lines on stderr, colour, and other people's bytes made harmless.

use std::fmt;

/// Displays bytes so that they cannot drive a terminal.
///
/// Control characters and invalid UTF-8 become `\xNN`. Unlike [`midge_proto::Escaped`] it leaves
/// quotes and backslashes alone, so that JSON stays readable.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Inert<'a> {
    bytes: &'a [u8],
    keeps_layout: bool,
}

impl<'a> Inert<'a> {
    /// For text that must stay on one line.
    pub(crate) fn line(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { bytes: bytes.as_ref(), keeps_layout: false }
    }
}

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_unsafe = |c: char| c.is_control() && !(self.keeps_layout && "\n\t".contains(c));
        for chunk in self.bytes.utf8_chunks() {
            let (text, mut start) = (chunk.valid(), 0);
            for (at, control) in text.match_indices(is_unsafe) {
                write!(f, "{}{}", &text[start..at], midge_proto::Escaped(control.as_bytes()))?;
                start = at + control.len();
            }
            write!(f, "{}{}", &text[start..], midge_proto::Escaped(chunk.invalid()))?;
        }
        Ok(())
    }
}
