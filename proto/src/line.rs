//! Finds the end of a control line and its words, in one pass.

use crate::ParseError;

/// Enough for every operation but a routed message with a long list of queue groups.
const WORDS: usize = 8;

/// The longest verb, `CONNECT`.
const MAX_VERB: usize = 7;

/// Blanks after the verb do not count as arguments, but must not be endless either.
const MAX_PADDING: usize = 256;

/// One control line.
pub struct Line<'a> {
    input: &'a [u8],
    /// Bytes up to and including the LF.
    len: usize,
    words: [&'a [u8]; WORDS],
    /// May exceed `WORDS`; the surplus is not kept.
    count: usize,
    has_stray_cr: bool,
}

impl<'a> Line<'a> {
    /// Splits the first line of `input`, or returns `None` if it has no end yet.
    #[inline(always)]
    pub(crate) fn scan(input: &'a [u8]) -> Option<Self> {
        let mut line = Self { input, len: 0, words: [&[]; WORDS], count: 0, has_stray_cr: false };
        let (mut word_start, mut block_start) = (0, 0);
        while block_start < input.len() {
            let mut candidates = low_bytes(block_at(input, block_start));
            while candidates != 0 {
                let at = block_start + candidates.trailing_zeros() as usize / 8;
                candidates &= candidates - 1;
                let line_end = match input[at] {
                    b' ' | b'\t' => None,
                    b'\r' if *input.get(at + 1)? == b'\n' => Some(at + 2),
                    b'\n' => Some(at + 1),
                    other => {
                        line.has_stray_cr |= other == b'\r';
                        continue;
                    }
                };
                // An empty first word is kept: a line that starts with a blank has no verb.
                if at > word_start || line.count == 0 {
                    if let Some(word) = line.words.get_mut(line.count) {
                        *word = &input[word_start..at];
                    }
                    line.count += 1;
                }
                word_start = at + 1;
                if let Some(len) = line_end {
                    line.len = len;
                    return Some(line);
                }
            }
            block_start += 8;
        }
        None
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The line without its end.
    pub(crate) fn text(&self) -> &'a [u8] {
        let text = &self.input[..self.len - 1];
        text.strip_suffix(b"\r").unwrap_or(text)
    }

    /// Whether the first word is `verb`, which must be upper case, in any case.
    #[inline(always)]
    pub(crate) fn is<const N: usize>(&self, verb: &[u8; N]) -> bool {
        <&[u8; N]>::try_from(self.words[0])
            .is_ok_and(|word| word == verb || word.eq_ignore_ascii_case(verb))
    }

    /// The words after the verb. Of a very long list, the first few.
    #[inline(always)]
    pub(crate) fn arguments(&self) -> Result<&[&'a [u8]], ParseError> {
        if self.has_stray_cr {
            return Err(ParseError::MalformedArguments);
        }
        Ok(&self.words[1..self.count.clamp(1, WORDS)])
    }

    /// The text after the first `count` arguments, however many words it has.
    pub(crate) fn after_arguments(&self, count: usize) -> &'a [u8] {
        let word = self.words[count];
        let word_end = word.as_ptr_range().end.addr() - self.input.as_ptr().addr();
        trim(&self.text()[word_end..])
    }
}

/// Eight bytes of `input`, padded with a byte that is no separator.
#[inline(always)]
fn block_at(input: &[u8], start: usize) -> u64 {
    let rest = &input[start..];
    u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0xFF; 8];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }))
}

/// Sets the top bit of exactly those bytes that are a space or below.
#[inline(always)]
fn low_bytes(block: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xFF;
    const TOPS: u64 = ONES * 0x80;
    !(((block & !TOPS) + ONES * (0x7F - b' ' as u64)) | block) & TOPS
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
pub(crate) fn number(word: &[u8]) -> Result<usize, ParseError> {
    if !(1..=9).contains(&word.len()) {
        return Err(ParseError::MalformedArguments);
    }
    word.iter().try_fold(0, |value, byte| match byte.wrapping_sub(b'0') {
        digit @ 0..=9 => Ok(value * 10 + usize::from(digit)),
        _ => Err(ParseError::MalformedArguments),
    })
}
