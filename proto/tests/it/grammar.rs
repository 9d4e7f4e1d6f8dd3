//! The grammar of the client protocol, rule by rule. Every input is also parsed in pieces.

use midge_proto::ParseError::{
    ControlLineTooLong, MalformedArguments, PayloadTooLarge, UnknownOperation, UnterminatedPayload,
};
use midge_proto::{
    Client, ClientOp, Control, Encode, Limits, Message, ParseError, Parser, ProtocolError, Server,
    ServerOp, Side, Subject, Word,
};

use crate::stream::{self, TIGHT};

/// The input as the encoder would have written it.
pub fn canonical<S: Side>(input: &str) -> Result<String, ParseError> {
    let (ops, rest) = stream::parse::<S>(S::LIMITS, input.as_bytes());
    assert_eq!(rest?, 0, "{input:?} is unfinished");
    Ok(String::from_utf8(ops.iter().flat_map(Encode::to_vec).collect()).unwrap())
}

pub fn only<S: Side>(input: &str) -> S::Op<'_> {
    let (ops, rest) = stream::parse::<S>(S::LIMITS, input.as_bytes());
    assert_eq!((ops.len(), rest), (1, Ok(0)), "{input:?}");
    ops[0]
}

pub fn assert_refused<S: Side>(error: ParseError, inputs: &[&str]) {
    for input in inputs {
        assert_eq!(canonical::<S>(input), Err(error), "{input:?}");
    }
}

pub fn word(text: &str) -> Word<&[u8]> {
    Word::parse(text).unwrap()
}

pub fn subject(text: &str) -> Subject<&[u8]> {
    Subject::parse(text).unwrap()
}

fn assert_reads_as(input: &str, expected: &str) {
    assert_eq!(canonical::<Client>(input).as_deref(), Ok(expected), "{input:?}");
}

fn unfinished(limits: Limits, input: &str) -> Result<usize, ParseError> {
    stream::parse::<Client>(limits, input.as_bytes()).1
}

#[test]
fn operations_are_written_in_upper_case_with_single_spaces_and_crlf() {
    let client = "CONNECT {}\r\nPUB a 2\r\nhi\r\nPUB a r 0\r\n\r\nHPUB a 1 3\r\nHhi\r\n\
        HPUB a r 1 1\r\nH\r\nSUB a 1\r\nSUB a q 2\r\nUNSUB 1\r\nUNSUB 2 5\r\nPING\r\nPONG\r\n";
    assert_reads_as(client, client);
    let server = "INFO {}\r\nMSG a 1 2\r\nhi\r\nMSG a 1 r 0\r\n\r\nHMSG a 1 1 3\r\nHhi\r\n\
        HMSG a 1 r 1 1\r\nH\r\n+OK\r\n-ERR 'Stale Connection'\r\nPING\r\nPONG\r\n";
    assert_eq!(canonical::<Server>(server).unwrap(), server);
}

#[test]
fn optional_arguments_are_told_apart_by_count_alone() {
    let plain = Message::new(subject("a"), b"hi");
    let reply = Some(subject("1"));
    let headed = Message { headers: Some(b"h"), payload: b"i", ..plain };
    assert_eq!(only::<Client>("PUB a 1 2\r\nhi\r\n"), ClientOp::Pub(Message { reply, ..plain }));
    assert_eq!(only::<Client>("HPUB a 1 2\r\nhi\r\n"), ClientOp::Pub(headed));
    assert_eq!(
        only::<Server>("HMSG a 9 1 1 2\r\nhi\r\n"),
        ServerOp::Msg { sid: word("9"), message: Message { reply, ..headed } }
    );
    assert_eq!(
        only::<Client>("SUB a 1 2\r\n"),
        ClientOp::Sub { subject: subject("a"), queue: Some(word("1")), sid: word("2") }
    );
}

#[test]
fn only_verbs_ignore_case() {
    assert_reads_as("pUb Aa Bb 2\r\nCc\r\nping\r\n", "PUB Aa Bb 2\r\nCc\r\nPING\r\n");
    assert_reads_as(
        "sub A Q s\r\nunSub s\r\nhpub A 0 0\r\n\r\n",
        "SUB A Q s\r\nUNSUB s\r\nHPUB A 0 0\r\n\r\n",
    );
    assert_reads_as("connect {}\r\n+ok\r\n-err x\r\n", "CONNECT {}\r\n+OK\r\n-ERR 'x'\r\n");
}

#[test]
fn any_run_of_blanks_separates_and_trailing_ones_are_ignored() {
    assert_reads_as("PUB\t a \t r\t\t2 \t\r\nhi\r\n", "PUB a r 2\r\nhi\r\n");
    assert_reads_as("SUB  a  1 \r\nPING \r\nINFO {} \r\n", "SUB a 1\r\nPING\r\nINFO {}\r\n");
}

#[test]
fn only_connect_and_its_like_need_no_blank_after_the_verb() {
    assert_reads_as("CONNECT{}\r\nPINGxyz\r\n", "CONNECT {}\r\nPING\r\n");
    assert_refused::<Client>(UnknownOperation, &["PUBa 0\r\n\r\n", "SUBa 1\r\n", "UNSUB1\r\n"]);
}

#[test]
fn a_line_without_a_verb_of_this_side_is_an_unknown_operation() {
    let inputs = [" PING\r\n", "\tPUB a 0\r\n\r\n", "\r\n", "\n", "PIN\r\n", "MSG a 1 0\r\n\r\n"];
    assert_refused::<Client>(UnknownOperation, &inputs);
    assert_refused::<Server>(UnknownOperation, &["PUB a 0\r\n\r\n", "SUB a 1\r\n"]);
}

#[test]
fn an_unknown_verb_is_refused_without_waiting_for_the_line_end() {
    assert_refused::<Client>(UnknownOperation, &["G", "\x16\x03\x01", "PUBL", &"x".repeat(5000)]);
    for start in ["P", "pub", "PUB ", "CONNECT{", "PING\r"] {
        assert_eq!(unfinished(Client::LIMITS, start), Ok(start.len()));
    }
}

#[test]
fn a_bare_lf_ends_a_line_but_not_a_payload() {
    assert_reads_as("PING\nPUB a 1\nx\r\n", "PING\r\nPUB a 1\r\nx\r\n");
    let inputs = ["PUB a 1\r\nx\n", "PUB a 1\r\nxy", "PUB a 1\r\nx\r\r", "PUB a 2\r\nx\r\n"];
    assert_refused::<Client>(UnterminatedPayload, &inputs);
}

#[test]
fn a_size_is_one_to_nine_digits() {
    assert_reads_as("PUB a 000000002\r\nhi\r\n", "PUB a 2\r\nhi\r\n");
    for size in ["0000000002", "+2", "-2", "2x", "0x2", "2.0", "٢", "99999999999999999999"] {
        let lines = [format!("PUB a {size}\r\n"), format!("HPUB a {size} 2\r\n")];
        assert_refused::<Client>(MalformedArguments, &[&lines[0], &lines[1]]);
    }
    assert_refused::<Client>(MalformedArguments, &["HPUB a 3 2\r\n"]);
}

#[test]
fn payloads_and_words_are_opaque() {
    let input = b"PUB \xff\0 \x0b\x0c 8\r\n\r\nPING\r\n\r\n";
    let (ops, _) = stream::parse::<Client>(Client::LIMITS, input);
    let message = Message {
        reply: Subject::parse(b"\x0b\x0c").ok(),
        ..Message::new(Subject::parse(b"\xff\0").unwrap(), b"\r\nPING\r\n")
    };
    assert_eq!(ops, [ClientOp::Pub(message)]);
    assert_ne!(only::<Client>("UNSUB 1\r\n"), only::<Client>("UNSUB 01\r\n"));
}

#[test]
fn an_unsub_limit_that_is_no_number_counts_as_absent() {
    assert_reads_as("UNSUB 1 x\r\nUNSUB 1 -1\r\n", "UNSUB 1\r\nUNSUB 1\r\n");
}

#[test]
fn a_wrong_argument_count_is_malformed() {
    let client = [
        "PUB \r\n",
        "PUB 0\r\n",
        "PUB a b c 0\r\n",
        "PUB a b c d e f g h i 0\r\n",
        "HPUB a 0\r\n",
        "HPUB a b c 0 0\r\n",
        "SUB a\r\n",
        "SUB a b c 1\r\n",
        "UNSUB \r\n",
        "UNSUB 1 2 3\r\n",
    ];
    assert_refused::<Client>(MalformedArguments, &client);
    let server = ["MSG a 0\r\n", "MSG a 1 b c 0\r\n", "HMSG a 1 0\r\n"];
    assert_refused::<Server>(MalformedArguments, &server);
}

#[test]
fn a_cr_inside_a_word_is_malformed_wherever_the_read_is_cut() {
    assert_refused::<Client>(MalformedArguments, &["PUB a\rb 0\r\n\r\n", "SUB a 1\r\r\n"]);
}

#[test]
fn what_precedes_an_error_is_parsed_and_what_follows_is_not() {
    let outcome = stream::parse::<Client>(Client::LIMITS, b"PING\r\nNOPE\r\nPONG\r\n");
    assert_eq!(outcome, (vec![ClientOp::Control(Control::Ping)], Err(UnknownOperation)));
}

#[test]
fn the_payload_limit_is_inclusive_and_judged_from_the_line() {
    assert_eq!(unfinished(TIGHT, "HPUB a 4 8\r\n12345678\r\n"), Ok(0));
    assert_eq!(unfinished(TIGHT, "HPUB a 4 9\r\n"), Err(PayloadTooLarge { size: 9, limit: 8 }));
}

#[test]
fn the_line_limit_is_inclusive_and_counts_only_arguments() {
    let (fits, too_long) = ("a".repeat(22), Err(ControlLineTooLong { limit: 24 }));
    assert_eq!(unfinished(TIGHT, &format!("SUB    {fits} 1\r\n")), Ok(0));
    assert_eq!(unfinished(TIGHT, &format!("CONNECT{{{fits}}}\r\n")), Ok(0));
    assert_eq!(unfinished(TIGHT, &format!("SUB {fits} 12\r\n")), too_long);
    assert_eq!(unfinished(TIGHT, &format!("SUB {fits} 12")), too_long);
    assert_eq!(unfinished(TIGHT, &format!("SUB{:1000}", "")), too_long);
    assert_eq!(unfinished(TIGHT, &format!("PING{fits}{fits}")), too_long);
}

/// The test breaks the parser's contract on purpose: a change that goes unnoticed was not read.
#[test]
fn an_unfinished_frame_is_not_read_again_until_it_can_be_whole() {
    let mut parser = Parser::<Client>::default();
    assert_eq!(parser.parse(b"SUB a.long.subject"), Ok(None));
    assert_eq!(parser.parse(b"SUB a.long\nsubject.more"), Ok(None));

    let mut parser = Parser::<Client>::default();
    assert_eq!(parser.parse(b"PUB a 100\r\nx"), Ok(None));
    assert_eq!(parser.frame_len(), Some(113));
    assert_eq!(parser.parse(b"PUB a ???\r\nxy"), Ok(None));
}

#[test]
fn error_text_cannot_become_framing() {
    assert_eq!(Control::Err(b"a\r\n+OK").to_vec(), b"-ERR 'a  +OK'\r\n");
    let mut line = Vec::new();
    ProtocolError::PublishDenied(subject("a\"\x1b").to_storage()).encode(&mut line);
    assert_eq!(line, b"-ERR 'Permissions Violation for Publish to \"a\\\"\\x1b\"'\r\n");
}
