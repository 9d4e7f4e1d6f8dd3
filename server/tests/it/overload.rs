//! Wide audiences, large messages on slow links, and the limit on all memory held for peers.

use std::io::Write;
use std::net::TcpStream;
use std::num::NonZero;
use std::thread::{scope, sleep};
use std::time::Duration;

use midge_server::Node;
use midge_server::config::Options;
use socket2::{Domain, Socket, Type};

use crate::backpressure::{
    SIZE, SLOW_CONSUMER, is_gapless, publish_numbered, read_steadily, sleeper, until_undisturbed,
};
use crate::certificates::{Authority, dial};
use crate::fixture::{PATIENCE, Wire, connect_line, eventually, is_cut, options};
use crate::monitor::get;

/// A node with four I/O threads and monitoring.
fn node(config: &str) -> Node {
    let options = options(&format!("http: \"127.0.0.1:-1\"\n{config}"));
    midge_server::start(Options { workers: NonZero::new(4).unwrap(), ..options }).unwrap()
}

fn variable(node: &Node, name: &str) -> u64 {
    get(node, "/varz")[name].as_u64().unwrap()
}

/// A subscriber with so little room in the kernel that the node holds what it does not read.
fn narrow(node: &Node, subject: &str) -> Wire {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.set_tcp_mss(1400).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&node.addresses().client.into()).unwrap();
    let mut wire = Wire::over(TcpStream::from(socket));
    wire.exchange(format!("{}SUB {subject} 1\r\n", connect_line("")));
    wire
}

/// Sends a message of 200,000 bytes over two seconds, and answers no PING meanwhile.
pub fn trickle(stream: &mut impl Write, control_line: &str) {
    // A short unfinished frame would be shown to the session after each read.
    stream
        .write_all(format!("{control_line} 200000\r\n{}", "x".repeat(100_000)).as_bytes())
        .unwrap();
    for _ in 0..100 {
        sleep(Duration::from_millis(20));
        stream.write_all(&[b'x'; 1000]).unwrap();
    }
    stream.write_all(b"\r\n").unwrap();
}

#[test]
fn a_wide_audience_gets_every_publishers_messages_in_order() {
    let node = node("");
    let mut audience: Vec<_> = (0..150).map(|_| Wire::subscribe(&node, "* 1")).collect();
    scope(|scope| {
        for subject in ["a", "b", "c", "d"] {
            let mut publisher = Wire::connect(&node);
            scope.spawn(move || {
                (0..50).for_each(|number| publisher.publish(subject, &format!("{number:02}")));
                publisher.flush();
            });
        }
    });
    for wire in &mut audience {
        // Nothing is sent to the node here, so the frames come only if a writer has seen to them.
        let mut frames: Vec<_> = (0..200).map(|_| wire.receive().unwrap()).collect();
        frames.sort_by_key(|frame| frame.as_bytes()[4]);
        let numbers = frames.iter().map(|frame| frame[10..].parse::<usize>().unwrap());
        assert!(numbers.eq((0..50).cycle().take(200)));
    }
}

#[test]
fn a_steady_reader_in_a_wide_audience_paces_the_publisher() {
    until_undisturbed(|| {
        let node = node("max_pending: 1MB");
        let _audience: Vec<_> = (0..40).map(|_| Wire::subscribe(&node, "wide 1")).collect();
        let (reader, mut publisher) = (sleeper(&node, "a 1"), Wire::connect(&node));
        scope(|scope| {
            let pair = format!("PUB wide 0\r\n\r\nPUB a {SIZE}\r\n{}\r\n", "x".repeat(SIZE));
            scope.spawn(move || publisher.exchange(pair.repeat(200)));
            read_steadily(reader, 200 * SIZE)
        })
    });
}

#[test]
fn one_large_message_for_each_of_many_stuck_readers_counts_towards_the_total() {
    let node = node("max_total_pending: 8MB, max_pending: 4MB");
    let _stuck: Vec<_> = (0..60).map(|number| narrow(&node, &format!("own.{number}"))).collect();
    let mut publisher = Wire::connect(&node);
    for number in 0..60 {
        publisher.publish(&format!("own.{number}"), &"x".repeat(400_000));
        publisher.flush();
    }
    // No more than 21 of the messages fit.
    eventually("the excess is cut", || {
        let cuts = &get(&node, "/connz?state=closed")["connections"];
        let is_for_memory =
            |cut: &&serde_json::Value| cut["reason"] == "Slow Consumer (Total Pending Bytes)";
        (cuts.as_array()?.iter().filter(is_for_memory).count() >= 39).then_some(())
    });
    assert!(variable(&node, "total_pending") <= 8 << 20);
}

#[test]
fn clients_that_send_in_bulk_are_read_in_small_pieces_and_not_cut_when_memory_is_short() {
    let node = node("max_total_pending: 1MB, max_pending: 1MB, max_payload: 64KB");
    scope(|scope| {
        for _ in 0..4 {
            let mut client = Wire::connect(&node);
            scope
                .spawn(move || client.exchange("SUB some.subject 1\r\nUNSUB 1\r\n".repeat(20_000)));
        }
    });
    assert_eq!(variable(&node, "slow_consumers"), 0);
}

#[test]
fn unfinished_handshakes_count_towards_the_total() {
    let authority = Authority::new();
    // The start of an upgrade request, and of a ClientHello that spans two TLS records.
    let request = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(16_000));
    let hello = [b"\x16\x03\x01\x40\x00\x01\x00\x70\x00", &[0; 16_380][..]].concat();
    for (keys, start) in
        [("no_tls: true".into(), request.into_bytes()), (authority.block("timeout: 100"), hello)]
    {
        let node = node(&format!(
            "max_total_pending: 1MB, max_pending: 1MB, max_payload: 64KB
             websocket {{ listen: '127.0.0.1:-1', handshake_timeout: '100s'\n{keys} }}"
        ));
        let mut established = Wire::subscribe(&node, "a 1");
        let strangers: Vec<_> =
            (0..100).map(|_| dial(node.addresses().websocket.unwrap())).collect();
        for mut stranger in &strangers {
            _ = stranger.write_all(&start);
            stranger.set_nonblocking(true).unwrap();
        }
        let cut_count = || strangers.iter().filter(|stranger| is_cut(stranger)).count();
        eventually("the excess is cut", || (cut_count() >= 50).then_some(()));
        assert!(cut_count() < 70);
        assert_eq!(established.exchange("PUB a 2\r\nhi\r\n"), ["MSG a 1 2|hi"]);
        drop(strangers);
        eventually("the charges end", || (variable(&node, "total_pending") == 0).then_some(()));
    }
}

/// All that a reader gets which is cut for being slow, and reads on at once.
fn after_a_cut(connect_fields: &str) -> Vec<String> {
    let node = node("max_pending: 1MB");
    let (mut reader, mut publisher) =
        (Wire::connect_with(&node, connect_fields), Wire::connect(&node));
    reader.exchange("SUB a 1\r\n");
    for number in (0..).take_while(|_| variable(&node, "slow_consumers") == 0) {
        publish_numbered(&mut publisher, "a", 4 * number..4 * number + 4);
    }
    reader.until_closed()
}

#[test]
fn a_reader_that_is_cut_is_told_why_after_a_whole_frame() {
    for fields in ["", r#""lang":"rust""#] {
        let mut frames = after_a_cut(fields);
        assert!(frames.pop().is_some_and(|last| last == SLOW_CONSUMER));
        assert!(!frames.is_empty() && is_gapless(&frames));
    }
}

#[test]
fn a_client_that_would_stop_reconnecting_is_not_told() {
    for fields in [r#""lang":"go""#, r#""lang":"python3""#] {
        assert!(after_a_cut(fields).iter().all(|frame| frame.starts_with("MSG")));
    }
}

#[test]
fn a_client_that_is_slowly_sending_one_large_message_is_not_stale() {
    let node = node("ping_interval: 100ms, ping_max: 10");
    let mut client = Wire::subscribe(&node, "a 1");
    trickle(&mut client.stream, "PUB a");
    assert_eq!(client.flush().len(), 1);
}
