//! Runs of messages whose frames differ only in their sizes and contents.
//!
//! Every message frame, from any side, ends in `[header size ]size␍␊contents␍␊`. So a server or
//! proxy that has handled one message can handle the next with the same beginning by copying
//! that end, without looking at its subject again.

use crate::Message;
use crate::encode::CRLF;
use crate::subject::are_equal;

/// The end of a message's frame, from its sizes on, spelt exactly as an encoder would.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tail<'a> {
    /// The sizes, the line end, the headers, the payload and the final CRLF.
    pub bytes: &'a [u8],
    /// Headers plus payload.
    pub size: usize,
}

/// The messages at the start of some input that repeat one control line, apart from its sizes.
///
/// It ends at the first frame that is different, unfinished, invalid or oddly spelt, and leaves
/// that to the [`Parser`](crate::Parser).
///
/// ```
/// use midge_proto::{Client, ClientOp, Parser};
///
/// let input = b"PUB a 2\r\nhi\r\nPUB a 3\r\nbye\r\nPUB b 0\r\n\r\n";
/// let parser = Parser::<Client>::default();
/// let Some((ClientOp::Pub(first), len)) = parser.parse_message(input) else { panic!() };
///
/// let (tail, mut repeats) = parser.repeats(input, len, &first).unwrap();
/// assert_eq!(tail.bytes, b"2\r\nhi\r\n");
/// assert_eq!(repeats.next().unwrap().bytes, b"3\r\nbye\r\n");
/// assert_eq!(repeats.next(), None);
/// assert_eq!(repeats.rest(), b"PUB b 0\r\n\r\n");
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Repeats<'a> {
    /// The control line up to its sizes.
    head: &'a [u8],
    has_headers: bool,
    max_size: usize,
    rest: &'a [u8],
    /// The whole control line of the latest message, and its size.
    latest: (&'a [u8], usize),
}

/// Two sizes of nine digits, with their separators.
pub(crate) const MAX_SIZES_LEN: usize = 21;

impl<'a> Repeats<'a> {
    #[inline]
    pub(crate) fn after(
        frame: &'a [u8],
        rest: &'a [u8],
        message: &Message<'_>,
        max_size: usize,
    ) -> Option<(Tail<'a>, Self)> {
        let digits = |size: usize| size.checked_ilog10().unwrap_or(0) as usize + 1;
        let sizes_len =
            message.headers.map_or(0, |headers| digits(headers.len()) + 1) + digits(message.size());
        let (head, end) =
            frame.split_at(frame.len().checked_sub(sizes_len + message.size() + 2 * CRLF.len())?);
        let latest = (&frame[..head.len() + sizes_len + CRLF.len()], message.size());
        let repeats = Self { head, has_headers: message.headers.is_some(), max_size, rest, latest };
        if !rest.get(..head.len()).is_some_and(|next| are_equal(next, head))
            || !head.ends_with(b" ")
        {
            return None;
        }
        repeats.tail(end).filter(|tail| tail.bytes.len() == end.len()).map(|tail| (tail, repeats))
    }

    /// Makes the run end at any message larger than `size`.
    pub fn limit_size(&mut self, size: usize) {
        self.max_size = self.max_size.min(size);
    }

    /// The input after the messages yielded so far.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    fn tail(&self, input: &'a [u8]) -> Option<Tail<'a>> {
        let (mut header_size, mut rest) = (0, input);
        if self.has_headers {
            // An empty block is not passed on as one.
            let (size @ 1.., [b' ', after @ ..]) = plain_number(rest)? else { return None };
            (header_size, rest) = (size, after);
        }
        let (size, rest) = plain_number(rest)?;
        let rest = rest.strip_prefix(CRLF)?.get(size..)?.strip_prefix(CRLF)?;
        let bytes = &input[..input.len() - rest.len()];
        (header_size <= size && size <= self.max_size).then_some(Tail { bytes, size })
    }
}

impl<'a> Iterator for Repeats<'a> {
    type Item = Tail<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Tail<'a>> {
        let (line, size) = self.latest;
        // If the size repeats too, the next frame's place is known without waiting for this one.
        if let Some((frame, rest)) = self.rest.split_at_checked(line.len() + size + CRLF.len())
            && are_equal(&frame[..line.len()], line)
            && frame.ends_with(CRLF)
            && size <= self.max_size
        {
            self.rest = rest;
            return Some(Tail { bytes: &frame[self.head.len()..], size });
        }
        let (head, input) = self.rest.split_at_checked(self.head.len())?;
        let tail = are_equal(head, self.head).then(|| self.tail(input))??;
        let (frame, rest) = self.rest.split_at(head.len() + tail.bytes.len());
        self.latest = (&frame[..frame.len() - tail.size - CRLF.len()], tail.size);
        self.rest = rest;
        Some(tail)
    }
}

/// Reads up to nine digits with no leading zero.
#[inline(always)]
fn plain_number(text: &[u8]) -> Option<(usize, &[u8])> {
    let mut value = 0;
    for (count, byte) in text.iter().take(10).enumerate() {
        match byte.wrapping_sub(b'0') {
            0 if count == 0 => return Some((0, &text[1..])),
            digit @ 0..=9 if count < 9 => value = value * 10 + usize::from(digit),
            _ => return (count > 0).then(|| (value, &text[count..])),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::{Client, ClientOp, Encode, Message, Parser};

    fn frame() -> impl Strategy<Value = String> {
        let head = prop::sample::select(
            &["PUB a ", "PUB a ", "PUB a 2 ", "PUB a  ", "HPUB a ", "HPUB a 1 ", "HPUB a 0 "][..],
        );
        let size = prop::sample::select(&["2", "2", "02", "0", "12", "2 2", "2 ", "22"][..]);
        let end = prop::sample::select(&["\r\n", "\r\n", "\r\n", "\n"][..]);
        (head, size, end).prop_map(|(head, size, end)| {
            let len = size.split_whitespace().last().unwrap().parse().unwrap();
            format!("{head}{size}{end}{}\r\n", "2".repeat(len))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_repeat_is_what_the_parser_would_have_made_of_it(first in frame(), second in frame()) {
            let (input, mut parser) = (first + &second, Parser::<Client>::default());
            parser.limits.max_payload = 20;
            if let Some((ClientOp::Pub(first), len)) = parser.parse_message(input.as_bytes())
                && let Some((first_tail, mut repeats)) = parser.repeats(input.as_bytes(), len, &first)
                && let Some(tail) = repeats.next()
            {
                let Ok(Some((ClientOp::Pub(parsed), _))) = parser.parse(second.as_bytes()) else {
                    return Err(TestCaseError::fail("the parser refuses it"));
                };
                let encoded = |message: Message<'_>| ClientOp::Pub(message).to_vec();
                let head = encoded(first).strip_suffix(first_tail.bytes).map(<[u8]>::to_vec);
                prop_assert_eq!(head.map(|head| [&head, tail.bytes].concat()), Some(encoded(parsed)));
                prop_assert_eq!((tail.size, repeats.rest()), (parsed.size(), &b""[..]));
            }
        }
    }
}
