//! Finds the tokens of a subject, 64 bytes at a time.
//!
//! Neighbouring subjects differ in length, so a loop over their bytes would cost a mispredicted
//! branch for each token. One bit mask serves a whole subject of the usual size.

use wide::u8x16;

/// How many bytes one mask covers.
const SPAN: usize = u64::BITS as usize;

/// A subject in which no token is empty.
#[derive(Clone, Copy)]
pub(crate) struct Tokens<'a> {
    subject: &'a [u8],
    first_ends: u64,
}

impl<'a> Tokens<'a> {
    /// `None` if a token is empty.
    #[inline(always)]
    pub fn new(subject: &'a [u8]) -> Option<Self> {
        let first_ends = token_ends(subject);
        let has_empty_token = first_ends & (first_ends << 1 | 1) != 0
            || subject.len() >= SPAN && has_later_empty_token(subject);
        (!has_empty_token).then_some(Self { subject, first_ends })
    }

    /// Whether a token starts at `start`, which is 0 or one past the end of a token.
    #[inline(always)]
    pub fn has_token_at(self, start: usize) -> bool {
        start < self.subject.len()
    }

    /// The token that starts at `start`.
    #[inline(always)]
    pub fn at(self, start: usize) -> &'a [u8] {
        let rest = &self.subject[start..];
        match self.first_ends.unbounded_shr(start as u32) {
            0 => &rest[..token_len(rest)],
            ends => &rest[..ends.trailing_zeros() as usize],
        }
    }
}

#[inline(never)]
fn has_later_empty_token(subject: &[u8]) -> bool {
    // The spans overlap by one byte, so that no pair of dots is split.
    let spans = (SPAN - 1..subject.len()).step_by(SPAN - 1);
    spans.map(|start| token_ends(&subject[start..])).any(|ends| ends & ends << 1 != 0)
}

#[inline(never)]
fn token_len(text: &[u8]) -> usize {
    let mut start = 0;
    loop {
        match token_ends(&text[start..]) {
            0 => start += SPAN,
            ends => return start + ends.trailing_zeros() as usize,
        }
    }
}

/// One bit for each dot among the first 64 bytes, and one for the end of a shorter text.
#[inline(always)]
fn token_ends(text: &[u8]) -> u64 {
    let text = &text[..text.len().min(SPAN)];
    let dots_in =
        |block| u64::from(u8x16::from_array(block).simd_eq(u8x16::splat(b'.')).to_bitmask());
    let dots_at = |at: usize| text[at..].first_chunk().map_or(0, |block| dots_in(*block) << at);
    let dots = if let Some(last) = text.len().checked_sub(16) {
        let middle = if last <= 32 { dots_at(last / 2) } else { dots_at(16) | dots_at(32) };
        dots_at(0) | middle | dots_at(last)
    } else if let Some((first, last)) = text.first_chunk().zip(text.last_chunk()) {
        let [first, last] = [first, last].map(|half| u128::from(u64::from_le_bytes(*half)));
        let dots = dots_in((first | last << 64).to_le_bytes());
        dots & 0xFF | dots >> 8 << (text.len() - 8)
    } else {
        text.iter().rfold(0, |dots, &byte| dots << 1 | u64::from(byte == b'.'))
    };
    dots | 1_u64.unbounded_shl(text.len() as u32)
}

#[cfg(test)]
mod tests {
    use super::Tokens;

    #[test]
    fn one_or_two_dots_are_found_at_every_position_and_length() {
        let places = (1..=135).flat_map(|len| (0..len).map(move |at| (len, at)));
        for (len, at, gap) in places.flat_map(|(len, at)| [0, 1, 2].map(|gap| (len, at, gap))) {
            let mut subject = vec![b'/'; len];
            subject[at] = b'.';
            subject[(at + gap).min(len - 1)] = b'.';
            let expected: Vec<_> = subject.split(|&byte| byte == b'.').collect();
            let Some(tokens) = Tokens::new(&subject) else {
                assert!(expected.contains(&&b""[..]), "{}", subject.escape_ascii());
                continue;
            };
            let mut start = 0;
            for token in expected {
                assert!(!token.is_empty() && tokens.has_token_at(start));
                assert_eq!(tokens.at(start), token, "{}", subject.escape_ascii());
                start += token.len() + 1;
            }
            assert!(!tokens.has_token_at(start));
        }
    }
}
