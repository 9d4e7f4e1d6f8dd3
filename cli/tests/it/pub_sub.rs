//! `pub` and `sub`.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::harness::{ClosedPort, Mock, Server, midge};

#[test]
fn a_message_arrives_with_its_headers_and_reply_subject() {
    let server = Server::start("");
    let sub = server.midge("sub orders.* other --count 2").listen();
    let published =
        server.midge("pub orders.1 hello -H A:1 -H B:x:y --reply back").run().succeeds();
    assert_eq!((published.text(), &*published.stderr), ("", "Published 5 bytes to \"orders.1\"\n"));
    assert_eq!(server.midge("pub other -5 --quiet").run().succeeds().stderr, "");
    assert_eq!(
        sub.exit().succeeds().text(),
        "[#1] Received on \"orders.1\" with reply \"back\"\nA: 1\nB: x:y\n\nhello\n\n\
         [#2] Received on \"other\"\n-5\n\n"
    );
}

#[test]
fn stdin_and_files_pass_byte_for_byte() {
    let server = Server::start("");
    let body: Vec<u8> = (0..=255).cycle().take(700_000).chain(*b"{{Count}}\r\n").collect();
    let sub = server.midge("sub a --raw --no-newline --count 2").listen();
    server.midge("pub a").run_with_input(&body).succeeds();
    server.midge("pub a --file body").file("body", &body).run().succeeds();
    assert!(sub.exit().succeeds().stdout == body.repeat(2));
}

#[test]
fn many_lines_arrive_complete_and_in_order() {
    let server = Server::start("");
    let lines: String = (0..50_000).map(|number| format!("line {number}\n")).collect();
    let sub = server.midge("sub a --raw --count 50000").listen();
    server.midge("pub a --lines").run_with_input(&lines).succeeds();
    assert!(sub.exit().succeeds().text() == lines);
}

#[test]
fn lines_are_sent_as_they_come_whatever_ends_them() {
    let server = Server::start("");
    let sub = server.midge("sub a --raw --count 4").listen();
    let mut publisher = server.midge("pub a --lines").spawn();
    publisher.feed("first\nsec");
    sub.await_stdout("first\n");
    publisher.feed("ond\r\n\nlast");
    publisher.finish().succeeds();
    assert_eq!(sub.exit().succeeds().text(), "first\nsecond\n\nlast\n");
}

#[test]
fn placeholders_number_repeated_messages() {
    let server = Server::start("");
    let sub = server.midge("sub a.* --json --count 3").listen();
    server
        .midge("pub a.{{Count}} n{{Count}} -H N:{{Count}} --count 2 --sleep 1ms")
        .run()
        .succeeds();
    server.midge("pub a.b {{Count}} --no-templates").run().succeeds();
    let expected = [
        json!({"subject": "a.1", "headers": {"N": ["1"]}, "size": 2, "data": "n1"}),
        json!({"subject": "a.2", "headers": {"N": ["2"]}, "size": 2, "data": "n2"}),
        json!({"subject": "a.b", "size": 9, "data": "{{Count}}"}),
    ];
    assert_eq!(sub.exit().succeeds().json_lines(), expected);
}

#[test]
fn json_is_lossless_and_free_of_control_characters() {
    let server = Server::start("");
    let sub = server.midge("sub a --json --count 2").listen();
    server.midge("pub a").run_with_input(b"\xff\x00").succeeds();
    server.midge("pub a").run_with_input("\x1b\u{9b}\x7f£\n").succeeds();
    let outcome = sub.exit().succeeds();
    let expected = [
        json!({"subject": "a", "size": 2, "data_base64": "/wA="}),
        json!({"subject": "a", "size": 7, "data": "\x1b\u{9b}\x7f£\n"}),
    ];
    assert_eq!(outcome.json_lines(), expected);
    assert_eq!(outcome.text().matches(char::is_control).collect::<String>(), "\n\n");
}

#[test]
fn the_usual_format_escapes_subject_headers_and_body() {
    let server = Server::start("");
    let full = server.midge("sub * --count 1").listen();
    let headers_only = server.midge("sub * --count 1 --headers-only").listen();
    server.midge("pub a\x1b -H A:\x07").run_with_input(b"\x1b[2J\xff").succeeds();
    let head = "[#1] Received on \"a\\x1b\"\nA: \\x07\n\n";
    assert_eq!(full.exit().succeeds().text(), format!("{head}\\x1b[2J\\xff\n\n"));
    assert_eq!(headers_only.exit().succeeds().text(), head);
}

#[test]
fn a_counted_queue_member_takes_no_more_than_its_count() {
    let server = Server::start("");
    let few = server.midge("sub jobs --queue q --raw --count 3").listen();
    let rest = server.midge("sub jobs --queue q --raw --count 197").listen();
    server.midge("pub jobs {{Count}} --count 200").run().succeeds();
    let both = [few, rest].map(|sub| sub.exit().succeeds().text().to_owned()).concat();
    let mut numbers: Vec<u32> = both.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=200));
}

#[test]
fn a_closed_pipe_ends_sub_quietly() {
    let server = Server::start("");
    let mut sub = server.midge("sub a --raw").piped().listen();
    server.midge("pub a x").run().succeeds();
    assert_eq!(BufReader::new(sub.take_stdout()).lines().next().unwrap().unwrap(), "x");
    // Only Linux reports a pipe's end to a writer that is not writing.
    if !cfg!(target_os = "linux") {
        server.midge("pub a y").run().succeeds();
    }
    assert_eq!(sub.exit().succeeds().stderr, "Subscribing on a\n");
}

#[test]
fn sub_stops_after_a_quiet_spell_if_asked() {
    let server = Server::start("");
    assert_eq!(server.midge("sub a --wait 10ms").run().succeeds().text(), "");
}

#[test]
fn ctrl_c_prints_the_messages_that_are_under_way() {
    let mock = Mock::new();
    let sub = midge("sub a --raw -s").arg(mock.address()).spawn();
    let (mut peer, _) = mock.welcome();
    peer.hear("PING");
    peer.say("PONG\r\n");
    sub.await_stderr("Subscribing");
    sub.interrupt();
    peer.hear("UNSUB");
    peer.hear("PING");
    peer.say("MSG a 0 4\r\nlate\r\nPONG\r\n");
    assert_eq!(sub.exit().succeeds().text(), "late\n");
}

#[test]
fn an_interrupted_pub_says_how_far_it_got() {
    let server = Server::start("");
    let sub = server.midge("sub a --raw --count 2").listen();
    let mut publisher = server.midge("pub a --lines").spawn();
    publisher.feed("1\n2\n");
    sub.exit().succeeds();
    publisher.interrupt();
    let outcome = publisher.exit();
    assert_eq!(outcome.stderr, "error: stopped after 2 messages: interrupted\n");
    assert_eq!(outcome.code, Some(130));
}

#[test]
fn an_oversize_message_is_refused_and_those_before_it_arrive() {
    let server = Server::start("max_payload: 100");
    let sub = server.midge("sub a --raw --count 2").listen();
    let (fits, too_long) = ("x".repeat(100), "y".repeat(101));
    server.midge("pub a").arg(&fits).run().succeeds();
    server.midge("pub a").arg(&too_long).run().fails_with("maximum payload of 100 bytes");
    server.midge("pub a -H A:b").arg(&fits).run().fails_with("maximum payload");
    let lines = format!("ok\n{too_long}\nnever\n");
    server.midge("pub a --lines").run_with_input(lines).fails_with("line 2: the message exceeds");
    assert_eq!(sub.exit().succeeds().text(), format!("{fits}\nok\n"));
}

#[test]
fn endless_input_is_refused_without_being_read_to_its_end() {
    let server = Server::start("");
    server.midge("pub a --file /dev/zero").run().fails_with("maximum payload");
    server.midge("pub a --file /dev/zero --lines").run().fails_with("maximum payload");
    server.midge("pub a --file missing").run().fails_with("cannot read missing");
    server.midge("pub a --file .").run().fails_with("cannot read .");
}

#[test]
fn denied_subjects_are_failures() {
    let server = Server::start(
        "authorization { users: [{user: u, password: p, permissions: {publish: ok, subscribe: ok}}] }",
    );
    let run = |line| server.midge(line).env("NATS_USER", "u").env("NATS_PASSWORD", "p").run();
    run("pub ok x").succeeds();
    run("pub no x").fails_with("Permissions Violation for Publish to \"no\"");
    run("pub no x --count 100000").fails_with("Permissions Violation for Publish");
    run("sub ok no").fails_with("Permissions Violation for Subscription to \"no\"");
    run("reply no x").fails_with("Permissions Violation for Subscription to \"no\"");
    run("request ok x").fails_with("Permissions Violation for Subscription to \"_INBOX.");
}

#[test]
fn bad_arguments_are_refused_before_connecting() {
    let nobody = ClosedPort::new();
    for (line, last, cause) in [
        ("pub", "a b", "invalid subject \"a b\": it contains white space"),
        ("pub", "a\r\nPING", "invalid subject"),
        ("pub", "a..b", "empty token"),
        ("pub", "a.*", "wildcards"),
        ("pub", "", "it is empty"),
        ("pub a --reply", "b c", "invalid subject"),
        ("pub a -H", "no colon", "invalid header"),
        ("pub a -H", "A:b\r\nC:d", "line break"),
        ("request", "a.>", "wildcards"),
        ("request a --inbox-prefix", "a b", "invalid inbox prefix"),
        ("sub", "a.>.b", "not its last token"),
        ("sub a --queue", "b c", "invalid queue group"),
        ("reply a --command", "curl host/{{1}}", "NATS_REQUEST_SUBJECT"),
    ] {
        midge(line).arg(last).env("NATS_URL", nobody.address()).run().fails_with(cause);
    }
}
