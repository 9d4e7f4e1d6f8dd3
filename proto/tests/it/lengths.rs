//! Lengths and bytes at which the parser and the encoders change their method.

use midge_proto::{Client, ClientOp, Encode, Message, ParseError, Parser, Subject};

/// Enough input after a frame for the parser to read its line in blocks.
const FOLLOWING: &[u8] = &[b' '; 64];

fn parse(frame: &[u8]) -> Result<Option<(Vec<u8>, usize)>, ParseError> {
    let input = [frame, FOLLOWING].concat();
    Ok(Parser::<Client>::default().parse(&input)?.map(|(op, len)| (op.to_vec(), len)))
}

#[test]
fn every_size_is_written_and_read_as_its_decimal() {
    let (subject, content) = (Subject::parse("a").unwrap(), vec![b'7'; 10_050]);
    for size in 0..content.len() {
        let (headers, payload) = content[..size].split_at(size / 3);
        let reply = Some(subject).filter(|_| size % 2 == 0);
        let start = if reply.is_some() { "a a" } else { "a" };
        for (line, headers, payload) in [
            (format!("PUB {start} {size}\r\n"), None, &content[..size]),
            (format!("HPUB {start} {} {size}\r\n", headers.len()), Some(headers), payload),
        ] {
            let frame = [line.as_bytes(), &content[..size], b"\r\n"].concat();
            let op = ClientOp::Pub(Message { subject, reply, headers, payload });
            assert!(op.to_vec() == frame, "{line}");
            assert!(parse(&frame) == Ok(Some((frame.clone(), frame.len()))), "{line}");
        }
    }
}

#[test]
fn a_subject_of_any_length_ends_at_its_first_blank() {
    for len in 1..120 {
        for (last, separator) in [("x", " "), ("\u{1}", " "), ("é", "\t"), ("x", "  ")] {
            let subject = "s".repeat(len - 1) + last;
            let frame = format!("PUB {subject}{separator}2\r\nhi\r\n");
            let expected = format!("PUB {subject} 2\r\nhi\r\n").into_bytes();
            assert_eq!(parse(frame.as_bytes()), Ok(Some((expected, frame.len()))), "{frame:?}");
        }
    }
}

#[test]
fn a_size_with_any_other_byte_in_it_is_malformed() {
    for byte in (0..=u8::MAX).filter(|byte| !byte.is_ascii_digit() && !b" \t\r\n".contains(byte)) {
        for at in 0..4 {
            let mut size = *b"0001";
            size[at] = byte;
            let frame = [b"PUB a ", &size[..], b"\r\nx\r\n"].concat();
            assert_eq!(parse(&frame), Err(ParseError::MalformedArguments), "{size:?}");
        }
    }
}
