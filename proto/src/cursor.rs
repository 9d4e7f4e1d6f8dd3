//! Reads one frame from left to right: verb, words, line end, payload.
//!
//! Everything on a message's way is inlined and passed by value, so that it stays in registers.

use wide::u8x16;

use crate::encode::CRLF;
use crate::{Message, ParseError, Subject};

/// The longest verb, `CONNECT`.
const MAX_VERB: usize = 7;

/// Blanks after the verb do not count as arguments, but must not be endless either.
const MAX_PADDING: usize = 256;

/// Multiplying a byte by this repeats the byte eight times.
const ONES: u64 = u64::MAX / 0xFF;

/// Why a side did not produce an operation.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The line is wrong, or has no end yet. Only the parser can tell which.
    Malformed,
    UnknownVerb,
    TooLarge,
    Unterminated,
    Incomplete,
}

/// A position in one frame.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// From the next word on or, once the line has ended, from the payload on.
    rest: &'a [u8],
    has_line_ended: bool,
    max_payload: usize,
    /// The announced size and its CRLF.
    body_len: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(crate) fn new(input: &'a [u8], max_payload: usize) -> Self {
        Self { rest: input, has_line_ended: false, max_payload, body_len: 0 }
    }

    /// The input from the next word on.
    #[inline(always)]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// How much of [`Cursor::rest`] the frame's payload takes, or would take.
    #[inline(always)]
    pub(crate) fn body_len(&self) -> usize {
        self.body_len
    }

    /// The error that `stop` stands for, unless more input may mend it.
    pub(crate) fn explain(&self, stop: Stop) -> Option<ParseError> {
        Some(match stop {
            Stop::Malformed => ParseError::MalformedArguments,
            Stop::UnknownVerb => ParseError::UnknownOperation,
            Stop::TooLarge => ParseError::PayloadTooLarge {
                size: self.body_len - CRLF.len(),
                limit: self.max_payload,
            },
            Stop::Unterminated => ParseError::UnterminatedPayload,
            Stop::Incomplete => return None,
        })
    }

    /// Takes the first word if it is `verb`, which must be upper case, in any case.
    #[inline(always)]
    pub(crate) fn verb<const N: usize>(&mut self, verb: &[u8; N]) -> bool {
        let Some((word, after)) = self.rest.split_first_chunk::<N>() else { return false };
        let may_differ_in_case = word[0] | 0x20 == verb[0] | 0x20;
        (word == verb || may_differ_in_case && word.eq_ignore_ascii_case(verb))
            && self.separator(after)
    }

    /// Takes the next word, which must be there.
    #[inline(always)]
    pub(crate) fn word(&mut self) -> Result<&'a [u8], Stop> {
        self.optional_word()?.ok_or(Stop::Malformed)
    }

    /// The same as [`Cursor::word`], but words of up to 47 bytes all take the same branches.
    /// Neighbouring subjects differ in length, so the end of a loop over one is mispredicted.
    #[inline(always)]
    pub(crate) fn subject(&mut self) -> Result<&'a [u8], Stop> {
        if !self.has_line_ended
            && let Some(window) = self.rest.first_chunk::<50>()
            && let len @ 0..48 = mark_low_bytes(window).trailing_zeros() as usize
            && let [b' ', 0x21..=0xFF] = window[len..len + 2]
        {
            self.rest = &self.rest[len + 1..];
            return Ok(&window[..len]);
        }
        self.word()
    }

    /// Takes the rest of the line if it is one to four digits and CRLF, without a loop over them.
    #[inline(always)]
    fn short_last_number(&mut self) -> Option<usize> {
        let block = u64::from_le_bytes(*self.rest.first_chunk().filter(|_| !self.has_line_ended)?);
        let digits = block ^ (ONES * u64::from(b'0'));
        // A carry can mark a wrong byte, but only after a right one.
        let non_digits = (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80);
        let len = non_digits.trailing_zeros() / 8;
        if !(1..=4).contains(&len) || ((block >> (8 * len)) as u16).to_le_bytes() != CRLF {
            return None;
        }
        (self.rest, self.has_line_ended) = (&self.rest[len as usize + CRLF.len()..], true);
        // Pad with leading zeros, add up neighbouring digits, and then the two pairs.
        let digits = (digits as u32) << (32 - 8 * len);
        let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF;
        Some(((pairs & 0xFF) * 100 + (pairs >> 16)) as usize)
    }

    #[inline(always)]
    pub(crate) fn optional_word(&mut self) -> Result<Option<&'a [u8]>, Stop> {
        let (start, mut len) = (self.rest, 0);
        while !self.has_line_ended {
            len = find_low_byte(start, len).ok_or(Stop::Malformed)?;
            let (word, after) = start.split_at(len);
            if self.separator(after) {
                return Ok(Some(word));
            } else if after.first() == Some(&b'\r') {
                return Err(Stop::Malformed);
            }
            len += 1;
        }
        Ok(None)
    }

    /// Fails if there are more words.
    #[inline(always)]
    pub(crate) fn end(&self) -> Result<(), Stop> {
        if self.has_line_ended { Ok(()) } else { Err(Stop::Malformed) }
    }

    /// Takes the whole line as free text, without its end.
    pub(crate) fn line(&mut self) -> Result<&'a [u8], Stop> {
        let len = memchr::memchr(b'\n', self.rest).ok_or(Stop::Malformed)?;
        let text = &self.rest[..len];
        (self.rest, self.has_line_ended) = (&self.rest[len + 1..], true);
        Ok(text.strip_suffix(b"\r").unwrap_or(text))
    }

    /// Moves past the blanks or the line end that `after` starts with, if it does.
    #[inline(always)]
    fn separator(&mut self, after: &'a [u8]) -> bool {
        (self.rest, self.has_line_ended) = match after {
            [b' ', 0x21..=0xFF, ..] => (&after[1..], false),
            [b'\r', b'\n', rest @ ..] => (rest, true),
            _ => match unusual_separator(after) {
                (0, _) => return false,
                (len, is_line_end) => (&after[len..], is_line_end),
            },
        };
        true
    }

    /// Takes a message whose line goes on with `[reply] [header size] size`.
    #[inline(always)]
    pub(crate) fn message(
        &mut self,
        subject: &'a [u8],
        has_headers: bool,
    ) -> Result<Message<'a>, Stop> {
        let (mut reply, mut header_size) = (None, None);
        if has_headers {
            header_size = Some(self.word()?);
        }
        let size = match self.short_last_number() {
            Some(size) => size,
            None => {
                let mut word = self.word()?;
                if !self.has_line_ended {
                    // There is one word more, so the first was the reply subject.
                    reply = if has_headers { header_size.replace(word) } else { Some(word) };
                    if let Some(size) = self.short_last_number() {
                        return self.body(subject, reply, header_size, size);
                    }
                    word = self.word()?;
                    self.end()?;
                }
                number(word)?
            }
        };
        self.body(subject, reply, header_size, size)
    }

    /// Takes the headers and payload that the line has announced.
    #[inline(always)]
    pub(crate) fn body(
        &mut self,
        subject: &'a [u8],
        reply: Option<&'a [u8]>,
        header_size: Option<&[u8]>,
        size: usize,
    ) -> Result<Message<'a>, Stop> {
        let header_len = header_size.map_or(Ok(0), number)?;
        self.body_len = size + CRLF.len();
        if header_len > size {
            return Err(Stop::Malformed);
        } else if size > self.max_payload {
            return Err(Stop::TooLarge);
        }
        let (content, end) = self.rest.split_at_checked(size).ok_or(Stop::Incomplete)?;
        if !end.starts_with(CRLF) {
            // A wrong byte is refused at once, without waiting for one more.
            return Err(if CRLF.starts_with(end) { Stop::Incomplete } else { Stop::Unterminated });
        }
        let (headers, payload) = content.split_at(header_len);
        let headers = header_size.map(|_| headers);
        Ok(Message { subject: Subject(subject), reply: reply.map(Subject), headers, payload })
    }
}

/// The length of the blanks and the line end that `text` starts with, and whether it has the latter.
#[cold]
fn unusual_separator(text: &[u8]) -> (usize, bool) {
    let blanks = text.iter().take_while(|byte| is_blank(byte)).count();
    match text[blanks..] {
        [b'\r', b'\n', ..] => (blanks + 2, true),
        [b'\n', ..] => (blanks + 1, true),
        _ => (blanks, false),
    }
}

/// One bit for each space or control byte in the whole 16-byte blocks of `window`.
#[inline(always)]
fn mark_low_bytes<const N: usize>(window: &[u8; N]) -> u64 {
    window.as_chunks().0.iter().rfold(0, |marks, &block| {
        marks << 16 | u64::from(u8x16::from_array(block).simd_le(u8x16::splat(b' ')).to_bitmask())
    })
}

/// The position of the first space or control byte from `start` on, looking at eight at a time.
#[inline(always)]
fn find_low_byte(text: &[u8], mut start: usize) -> Option<usize> {
    while let Some(block) = text.get(start..)?.first_chunk() {
        let block = u64::from_le_bytes(*block);
        // A borrow can mark a wrong byte, but only after a right one.
        let marks = block.wrapping_sub(ONES * 0x21) & !block & (ONES * 0x80);
        if marks != 0 {
            return Some(start + marks.trailing_zeros() as usize / 8);
        }
        start += 8;
    }
    text[start..].iter().position(|&byte| byte <= b' ').map(|at| start + at)
}

pub(crate) fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub(crate) fn trim(text: &[u8]) -> &[u8] {
    let start = text.iter().take_while(|byte| is_blank(byte)).count();
    let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(start, |last| last + 1);
    &text[start..end]
}

/// Whether `text`, a line without its LF or any start of one, is over the limit.
pub(crate) fn is_too_long(text: &[u8], max_arguments: usize) -> bool {
    let text = text.strip_suffix(b"\r").unwrap_or(text);
    let verb = text.iter().take(MAX_VERB).take_while(|byte| !is_blank(byte)).count();
    let padding = text[verb..].iter().take(MAX_PADDING).take_while(|byte| is_blank(byte)).count();
    text.len() - verb - padding > max_arguments
}

/// Reads a size or count of one to nine digits.
#[inline(always)]
pub(crate) fn number(word: &[u8]) -> Result<usize, Stop> {
    if word.len() > 9 {
        return Err(Stop::Malformed);
    }
    word.iter().try_fold(0, |value, byte| match byte.wrapping_sub(b'0') {
        digit @ 0..=9 => Ok(value * 10 + usize::from(digit)),
        _ => Err(Stop::Malformed),
    })
}
