//! The WebSocket port, through a client that can also send what a library would not.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use midge_server::Node;
use serde_json::json;

use crate::auth::{self, NOTHING, REFUSED, login, token};
use crate::certificates::{Authority, dial};
use crate::fixture::{Wire, connect_line, eventually, is_cut, node};
use crate::operator::mint::Operator;

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

/// The key, and its answer below, are RFC 6455's example.
const REQUEST: &str = "GET /any?x=1 HTTP/1.1\r\nHost: node.test:8080\r\nupgrade: WebSocket\r\n\
    Connection: keep-alive, Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";

fn web(keys: &str, rest: &str) -> Node {
    node(&format!("{rest}\nwebsocket {{ listen: '127.0.0.1:-1', no_tls: true\n{keys} }}"))
}

fn request_with(header: &str) -> String {
    REQUEST.replace("\r\n\r\n", &format!("\r\n{header}\r\n\r\n"))
}

/// Sends `request` and returns the head of the response.
fn exchange_heads(socket: &mut (impl Read + Write), request: &str) -> String {
    socket.write_all(request.as_bytes()).unwrap();
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") && socket.read_exact(&mut byte).is_ok() {
        head.push(byte[0].into());
    }
    head
}

fn socket(node: &Node) -> TcpStream {
    dial(node.addresses().websocket.unwrap())
}

fn status(node: &Node, request: &str) -> u16 {
    exchange_heads(&mut socket(node), request)[9..12].parse().unwrap()
}

/// Each write is one binary message. Reads end at a close frame.
struct Frames<S> {
    socket: S,
    unread: VecDeque<u8>,
    pongs: Vec<Vec<u8>>,
    close_code: Option<u16>,
}

fn upgrade<S: Read + Write>(mut socket: S, request: &str) -> Wire<Frames<S>> {
    assert!(exchange_heads(&mut socket, request).starts_with("HTTP/1.1 101 "));
    Wire::over(Frames { socket, unread: VecDeque::new(), pongs: Vec::new(), close_code: None })
}

fn browser(node: &Node, fields: &str) -> Wire<Frames<TcpStream>> {
    let mut wire = upgrade(socket(node), REQUEST);
    assert_eq!(wire.exchange(connect_line(fields)), NOTHING);
    wire
}

const MASK: [u8; 4] = [1, 2, 4, 8];

fn header(first: u8, size: usize) -> Vec<u8> {
    let length = match size {
        0..126 => vec![0x80 | size as u8],
        126..65536 => [&[0xFE][..], &(size as u16).to_be_bytes()].concat(),
        _ => [&[0xFF][..], &(size as u64).to_be_bytes()].concat(),
    };
    [&[first][..], &length, &MASK].concat()
}

fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let masked = payload.as_ref().iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    header(first, payload.as_ref().len()).into_iter().chain(masked).collect()
}

impl<S: Read + Write> Frames<S> {
    fn send_raw(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    fn read_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).map(|()| bytes)
    }

    fn read_number(&mut self, width: usize) -> io::Result<usize> {
        Ok(self.read_bytes(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

impl<S: Read + Write> Read for Frames<S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.close_code.is_none() {
            let first = self.read_bytes(1)?[0];
            let size = match self.read_number(1)? {
                126 => self.read_number(2)?,
                127 => self.read_number(8)?,
                size @ ..126 => size,
                _ => panic!("a server must not mask"),
            };
            let payload = self.read_bytes(size)?;
            match first ^ FINAL {
                BINARY => self.unread = payload.into(),
                PONG => self.pongs.push(payload),
                CLOSE => self.close_code = Some(u16::from_be_bytes([payload[0], payload[1]])),
                _ => panic!("unexpected frame {first:#x}"),
            }
        }
        self.unread.read(out)
    }
}

impl<S: Read + Write> Write for Frames<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write_all(&frame(FINAL | BINARY, bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

/// What the server says before it closes, and its close code.
fn ending(mut wire: Wire<Frames<TcpStream>>) -> (String, Option<u16>) {
    (wire.until_closed().concat(), wire.stream.close_code)
}

#[test]
fn the_upgrade_answers_the_key_adds_the_headers_and_declines_compression() {
    let node = web("compression: true, headers { X-Served-By: midge }", "");
    let head = exchange_heads(
        &mut socket(&node),
        &request_with("Sec-WebSocket-Extensions: permessage-deflate"),
    );
    assert!(head.contains("\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"), "{head}");
    assert!(head.contains("\r\nX-Served-By: midge\r\n") && !head.contains("deflate"), "{head}");
}

#[test]
fn a_faulty_request_gets_its_status() {
    let node = web("", "");
    for (good, bad, expected) in [
        ("GET", "POST", 405),
        ("/any", "/mqtt", 404),
        ("Host:", "Ghost:", 400),
        ("WebSocket\r", "h2c\r", 400),
        (", Upgrade", "", 400),
        ("dGhlIHNh", "", 400),
        ("Version: 13", "Version: 8", 400),
        ("HTTP/1.1", "NATS", 400),
    ] {
        assert_eq!(status(&node, &REQUEST.replace(good, bad)), expected, "{good} as {bad}");
    }
}

#[test]
fn an_endless_or_silent_request_is_cut() {
    assert_eq!(
        status(
            &web("handshake_timeout: '1h'", ""),
            &format!("GET /{}", "x".repeat((32 << 10) - 5))
        ),
        400
    );
    let impatient = web("handshake_timeout: '50ms'", "");
    assert_eq!(socket(&impatient).read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_origin_must_match_in_scheme_host_and_port() {
    let check = |keys: &str, allowed: &[&str], forbidden: &[&str]| {
        let node = web(keys, "");
        assert_eq!(status(&node, REQUEST), 101);
        for origin in allowed.iter().chain(forbidden) {
            let expected = if allowed.contains(origin) { 101 } else { 403 };
            assert_eq!(
                status(&node, &request_with(&format!("Origin: {origin}"))),
                expected,
                "{keys}: {origin}"
            );
        }
    };
    check("", &["https://anywhere.test", "null"], &[]);
    check(
        "allowed_origins: ['https://app.test']",
        &["https://app.test", "https://APP.test:443"],
        &["http://app.test", "https://app.test:8443", "https://app.test.other.test", "null", ""],
    );
    check(
        "same_origin: true",
        &["http://node.test:8080"],
        &["https://node.test:8080", "http://node.test", "null"],
    );
    check(
        "same_origin: true, allowed_origins: ['https://app.test']",
        &[],
        &["http://node.test:8080", "https://app.test"],
    );
}

#[test]
fn browsers_and_tcp_clients_share_subjects() {
    let node = web("", "");
    let (mut browser, mut backend) = (browser(&node, ""), Wire::subscribe(&node, "up 1"));
    assert_eq!(browser.infos[0].port, node.addresses().websocket.unwrap().port());
    browser.exchange("SUB down 1\r\nPUB up 2\r\nhi\r\n");
    assert_eq!(backend.exchange("PUB down 2\r\nho\r\n"), ["MSG up 1 2|hi"]);
    assert_eq!(browser.flush(), ["MSG down 1 2|ho"]);
}

#[test]
fn frames_need_not_line_up_with_operations() {
    let node = web("", "");
    let mut wire = browser(&node, "");
    let frames = [
        frame(FINAL | TEXT, "SUB x 1\r\nPU"),
        frame(FINAL | BINARY, ""),
        frame(BINARY, "B x 5\r\nhe"),
        frame(FINAL | PING, "there?"),
        frame(FINAL | CONTINUATION, "llo\r\n"),
    ];
    wire.stream.send_raw(&frames.concat());
    assert_eq!(wire.flush(), ["MSG x 1 5|hello"]);
    assert_eq!(wire.stream.pongs, [b"there?"]);
}

#[test]
fn a_large_batch_may_follow_connect_at_once_over_tls() {
    let authority = Authority::new();
    let node = node(&format!(
        "authorization {{ token: t }}\nwebsocket {{ listen: '127.0.0.1:-1'\n{} }}",
        authority.block("")
    ));
    let mut wire = upgrade(authority.client().wrap(socket(&node)), REQUEST);
    let payload = "0123456789abcdef".repeat(1 << 16);
    let batch = format!("PUB x {}\r\n{payload}\r\n", payload.len()).repeat(8);
    let opening = connect_line(&token("t")) + "SUB x 1\r\n";
    wire.stream.send_raw(&[frame(FINAL | BINARY, opening), frame(FINAL | BINARY, batch)].concat());
    assert!(wire.flush() == vec![format!("MSG x 1 {}|{payload}", payload.len()); 8]);
}

#[test]
fn an_oversized_frame_is_refused_from_its_header() {
    let node = web("authorization { token: t, timeout: 60 }", "");
    for (mut wire, size) in
        [(upgrade(socket(&node), REQUEST), 1 << 20), (browser(&node, &token("t")), 1 << 30)]
    {
        wire.stream.send_raw(&header(FINAL | BINARY, size));
        assert_eq!(ending(wire), (String::new(), Some(1009)));
    }
}

#[test]
fn every_ending_has_its_close_code() {
    let node = web("", "max_payload: 10");
    let unmasked = vec![FINAL | BINARY, 1, b'P'];
    for (sent, error, code) in [
        (frame(FINAL | CLOSE, 4000_u16.to_be_bytes()), "", 4000),
        (unmasked, "", 1002),
        (frame(FINAL | BINARY, "NONSENSE\r\n"), "-ERR 'Unknown Protocol Operation'", 1002),
        (frame(FINAL | BINARY, "PUB x 11\r\n"), "-ERR 'Maximum Payload Violation'", 1009),
    ] {
        let mut wire = browser(&node, "");
        wire.stream.send_raw(&sent);
        assert_eq!(ending(wire), (error.into(), Some(code)));
    }
    let wire = browser(&node, "");
    drop(node);
    assert_eq!(ending(wire), (String::new(), Some(1001)));
}

fn admits(node: &Node, request: &str, fields: &str) -> bool {
    let mut wire = upgrade(socket(node), request);
    wire.send(connect_line(fields) + "PING\r\n");
    let answer = wire.receive().unwrap();
    if answer != "PONG" {
        assert_eq!((answer.as_str(), ending(wire).1), (REFUSED, Some(1008)));
    }
    answer == "PONG"
}

#[test]
fn the_listeners_own_authorization_replaces_the_nodes_there_only() {
    let node = web("authorization { token: web }", "authorization { token: tcp }");
    assert!(admits(&node, REQUEST, &token("web")) && !admits(&node, REQUEST, &token("tcp")));
    assert!(auth::admits(&node, &token("tcp")) && !auth::admits(&node, &token("web")));
}

#[test]
fn cookies_stand_in_for_what_connect_leaves_out() {
    let node = web("user_cookie: u, pass_cookie: p", "authorization { user: ann, password: pw }");
    let cookies = |text| request_with(&format!("Cookie: {text}"));
    assert!(admits(&node, &cookies("up=x; u=ann; p=\"pw\""), ""));
    assert!(admits(&node, &cookies("u=bob; p=pw"), r#""user": "ann""#));
    assert!(!admits(&node, &cookies("u=ann; p=no"), ""));

    let node = web("token_cookie: t", "authorization { token: right }");
    assert!(admits(&node, &cookies("t=right"), "") && !admits(&node, REQUEST, ""));
}

#[test]
fn a_cookie_may_bring_a_bearer_jwt_that_is_for_websocket_only() {
    let operator = Operator::new();
    let node = web("jwt_cookie: j", &operator.config("MEMORY", &[]));
    let cookie = |claims| request_with(&format!("Cookie: j={}", operator.system.user(claims).jwt));
    let only = |kind| json!({"bearer_token": true, "allowed_connection_types": [kind]});
    assert!(admits(&node, &cookie(only("WEBSOCKET")), ""));
    assert!(
        !admits(&node, &cookie(only("STANDARD")), "") && !admits(&node, &cookie(json!({})), "")
    );
}

#[test]
fn a_user_comes_through_its_allowed_listeners_only() {
    let node = web(
        "no_auth_user: web",
        "authorization { users: [
            {user: web, password: pw, allowed_connection_types: [WEBSOCKET]}
            {user: tcp, password: pw, allowed_connection_types: [STANDARD]}
        ] }",
    );
    for (fields, is_web) in [(String::new(), true), (login("web"), true), (login("tcp"), false)] {
        assert_eq!(
            (admits(&node, REQUEST, &fields), auth::admits(&node, &fields)),
            (is_web, !is_web),
            "{fields}"
        );
    }
}

#[test]
fn half_received_messages_count_towards_the_total_budget() {
    let node = web("", "max_total_pending: 4MB, max_pending: 4MB");
    let mut senders: Vec<_> = (0..4).map(|_| browser(&node, "")).collect();
    for sender in &mut senders {
        let start = [header(FINAL | BINARY, 3_000_000), vec![0; 2_000_000]].concat();
        _ = sender.stream.socket.write_all(&start);
        sender.stream.socket.set_nonblocking(true).unwrap();
    }
    eventually("some senders are cut", || {
        senders.iter().find(|wire| is_cut(&wire.stream.socket)).map(drop)
    });
}

#[test]
fn a_user_that_a_certificate_identifies_cannot_come_by_name_alone() {
    let authority = Authority::new();
    let tls = authority.block("verify_and_map: true");
    let users = "authorization { users: [{ user: shop }, { user: web, password: pw }] }";
    let node = web("", &format!("{tls}\n{users}"));
    assert!(!admits(&node, REQUEST, r#""user": "shop""#));
    assert!(admits(&node, REQUEST, &login("web")));
}
