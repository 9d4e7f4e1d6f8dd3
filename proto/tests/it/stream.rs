//! Parses a whole stream, and panics if a promise that holds for any input is broken.
//!
//! The fuzz crate includes this file too.

use midge_proto::{Encode, Limits, ParseError, Parser, Side};

/// Small enough for short inputs to exceed.
pub const TIGHT: Limits = Limits { max_control_line: 24, max_payload: 8 };

const UNLIMITED: Limits = Limits { max_control_line: usize::MAX, max_payload: usize::MAX };

/// The operations of a stream, then the length of its unfinished frame or its error.
pub type Outcome<'a, S> = (Vec<<S as Side>::Op<'a>>, Result<usize, ParseError>);

/// Offers the parser `step` more bytes at a time.
pub fn parse_in_steps<S: Side>(limits: Limits, input: &[u8], step: usize) -> Outcome<'_, S> {
    let mut parser = Parser::<S>::new(limits);
    let (mut ops, mut start, mut end) = (Vec::new(), 0, 0);
    loop {
        match parser.parse(&input[start..end]) {
            Ok(Some((op, used))) => {
                ops.push(op);
                start += used;
            }
            Ok(None) if end == input.len() => return (ops, Ok(end - start)),
            Ok(None) => end = end.saturating_add(step).min(input.len()),
            Err(error) => return (ops, Err(error)),
        }
    }
}

/// Parses `input`, checking that splitting it changes nothing and that its operations re-encode.
pub fn parse<S: Side>(limits: Limits, input: &[u8]) -> Outcome<'_, S> {
    let whole = parse_in_steps::<S>(limits, input, usize::MAX);
    for step in [1, 2 + input.len() % 13] {
        assert_eq!(parse_in_steps::<S>(limits, input, step), whole, "in steps of {step}");
    }
    let wire: Vec<u8> = whole.0.iter().flat_map(Encode::to_vec).collect();
    let (again, rest) = parse_in_steps::<S>(UNLIMITED, &wire, usize::MAX);
    assert_eq!((again.len(), rest), (whole.0.len(), Ok(0)));
    // Encoding blanks a stray CR in free text, and changes nothing else.
    if !input.windows(2).any(|pair| pair[0] == b'\r' && pair[1] != b'\n') {
        assert_eq!(again, parse_in_steps::<S>(limits, input, usize::MAX).0);
    }
    whole
}

/// Makes the checks of [`parse`] under the side's own limits and under tight ones.
pub fn check<S: Side>(input: &[u8]) {
    let (ops, _) = parse::<S>(S::LIMITS, input);
    assert!(ops.starts_with(&parse::<S>(TIGHT, input).0), "a limit can only end a stream early");
}
