//! Reading and building header blocks.

use midge_proto::{HeaderError, Headers, HeadersBuf};
use proptest::collection::vec;
use proptest::prelude::*;

#[test]
fn a_status_is_exactly_three_digits() {
    for (line, status, description) in [
        ("", None, ""),
        (" 503", Some(503), ""),
        (" 408  Request Timeout ", Some(408), "Request Timeout"),
        (" +12", None, "+12"),
        (" 5030", None, "5030"),
        (" hello", None, "hello"),
    ] {
        let block = format!("NATS/1.0{line}\r\n\r\n");
        let headers = Headers::parse(block.as_bytes()).unwrap();
        assert_eq!((headers.status(), headers.description()), (status, description.as_bytes()));
    }
}

#[test]
fn reading_is_lenient_about_all_but_the_version() {
    let headers = Headers::parse(b"NATS/1.0\nA:1\r\nno colon\r\na :  x:y \r\nA: 2").unwrap();
    let expected: [(&[u8], &[u8]); 3] = [(b"A", b"1"), (b"a", b"x:y"), (b"A", b"2")];
    assert!(headers.iter().eq(expected));
    assert_eq!((headers.get("A"), headers.get("B")), (Some(&b"1"[..]), None));
    assert_eq!(Headers::parse(b"HTTP/1.0\r\n\r\n").err(), Some(HeaderError::Version));
}

#[test]
fn a_field_that_could_pass_for_another_is_refused() {
    let mut block = HeadersBuf::default();
    for name in ["", "a b", "a:b", "a\n", "é"] {
        assert_eq!(block.push(name, "v"), Err(HeaderError::Name));
    }
    for value in ["a\rb", "a\nB: c"] {
        assert_eq!(block.push("A", value), Err(HeaderError::Value));
    }
    assert_eq!(block, HeadersBuf::default());
}

#[test]
fn no_spelling_of_a_removed_field_survives() {
    let mut copy = HeadersBuf::default();
    for (block, expected) in [
        (
            "NATS/1.0 404 No\r\nA: 1\r\ncaller : x\r\nB:2\rCaller: y\r\n\r\nC: 3\n CALLER",
            "NATS/1.0 404 No\r\nA: 1\r\nB:2\r\nC: 3\r\n\r\n",
        ),
        ("NATS/1.0\rCaller: x\r\n\r\n", "NATS/1.0\r\n\r\n"),
        ("Caller: x\r\nA: 1", "NATS/1.0\r\nA: 1\r\n\r\n"),
    ] {
        let headers = Headers::lenient(block.as_bytes());
        assert!(headers.contains_any_spelling("Caller"));
        copy.copy_without(headers, &["Caller"]);
        assert_eq!(copy.as_bytes(), expected.as_bytes());
        assert!(!Headers::lenient(copy.as_bytes()).contains_any_spelling("Caller"));
    }
}

#[test]
fn a_description_and_formatted_values_stay_on_their_lines() {
    let mut block = HeadersBuf::with_description(409, "a\r\nB: c");
    block.push_number("N", 17).unwrap();
    block.push_display("D", 1.5).unwrap();
    assert_eq!(block.push_display("E", "x\ny"), Err(HeaderError::Value));
    assert_eq!(block.as_bytes(), b"NATS/1.0 409 a  B: c\r\nN: 17\r\nD: 1.5\r\n\r\n");
    block.clear();
    assert_eq!(block, HeadersBuf::default());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_built_block_reads_back(
        status in proptest::option::of(0..1000_u16),
        fields in vec((vec(b'9'..b'C', 0..4), vec(any::<u8>(), 0..12)), 0..8),
    ) {
        let mut block = status.map_or_else(HeadersBuf::default, HeadersBuf::with_status);
        let accepted = fields.iter().filter(|(name, value)| block.push(name, value).is_ok());
        let expected: Vec<_> = accepted.map(|(name, value)| (&name[..], value.trim_ascii())).collect();
        let headers = Headers::parse(block.as_bytes()).unwrap();
        prop_assert_eq!(headers.status(), status);
        prop_assert_eq!(headers.iter().collect::<Vec<_>>(), expected);
        prop_assert!(block.as_bytes().ends_with(b"\r\n\r\n"));
    }
}
