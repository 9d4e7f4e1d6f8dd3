//! The [`Encode`] trait, and the pieces that all three sides write alike.

use bytes::BufMut;

pub(crate) const CRLF: &[u8] = b"\r\n";

/// Somewhere to encode to. Every [`BufMut`] is one, such as `Vec<u8>` and `BytesMut`.
pub trait Buffer {
    /// Appends `bytes`.
    fn put(&mut self, bytes: &[u8]);
}

impl<B: BufMut> Buffer for B {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.put_slice(bytes);
    }
}

/// An operation that can be written to the wire.
pub trait Encode {
    /// Writes the frame up to its payload and returns that payload, if the frame has one.
    /// The caller then owes the payload and a CRLF, and is free to send them without a copy.
    fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]>;

    /// Writes the whole frame.
    #[inline(always)]
    fn encode(&self, out: &mut impl Buffer) {
        if let Some(payload) = self.encode_head(out) {
            out.put(payload);
            out.put(CRLF);
        }
    }

    /// The whole frame in a new buffer.
    fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

#[inline(always)]
pub(crate) fn argument(out: &mut impl Buffer, word: &[u8]) {
    out.put(b" ");
    out.put(word);
}

/// The text of each number below 1,000: a space, the digits, CRLF and padding.
/// The last byte of an entry counts its digits.
static SMALL_NUMBERS: [[u8; 8]; 1000] = {
    let (mut table, mut value) = ([[b' '; 8]; 1000], 0);
    while value < table.len() {
        let digits = 1 + (value >= 10) as usize + (value >= 100) as usize;
        let (entry, mut place, mut rest) = (&mut table[value], digits, value);
        (entry[digits + 1], entry[digits + 2], entry[7]) = (b'\r', b'\n', digits as u8);
        while place > 0 {
            entry[place] = b'0' + (rest % 10) as u8;
            (place, rest) = (place - 1, rest / 10);
        }
        value += 1;
    }
    table
};

/// Writes a space, `value` and, if `ends_line`, CRLF. Small values all take the same branches.
#[inline(always)]
pub(crate) fn number(out: &mut impl Buffer, value: usize, ends_line: bool) {
    let end = if ends_line { CRLF } else { b"" };
    if let Some(entry) = SMALL_NUMBERS.get(value) {
        // The mask and `max` change nothing, but tell the compiler how long the copy can be.
        out.put(&entry[..1 + usize::from(entry[7] & 3).max(1) + end.len()]);
    } else {
        argument(out, large_number(&mut itoa::Buffer::new(), value));
        out.put(end);
    }
}

/// Not inlined, or its divisions would be hoisted onto the way of small numbers.
#[inline(never)]
fn large_number(buffer: &mut itoa::Buffer, value: usize) -> &[u8] {
    buffer.format(value).as_bytes()
}

/// Writes `verb` and those of `arguments` that are present, as one line.
#[inline]
pub(crate) fn line(out: &mut impl Buffer, verb: &[u8], arguments: &[Option<&[u8]>]) {
    out.put(verb);
    for word in arguments.iter().flatten() {
        argument(out, word);
    }
    out.put(CRLF);
}

/// Writes free text, with any line break in it blanked so that it stays one line.
pub(crate) fn text_line(out: &mut impl Buffer, before: &[u8], text: &[u8], after: &[u8]) {
    out.put(before);
    let mut start = 0;
    for line_break in memchr::memchr2_iter(b'\r', b'\n', text) {
        out.put(&text[start..line_break]);
        out.put(b" ");
        start = line_break + 1;
    }
    out.put(&text[start..]);
    out.put(after);
    out.put(CRLF);
}

pub(crate) fn error(out: &mut impl Buffer, text: &[u8]) {
    text_line(out, b"-ERR '", text, b"'");
}
