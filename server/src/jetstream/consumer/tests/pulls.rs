//! Pull requests: their turns, their ends, and priority groups.

use serde_json::json;

use super::network::Sent;
use super::simulation::{LONG, MS, Simulation};

fn unserved(end: &Sent) -> (&str, &str) {
    (end.header("Nats-Pending-Messages").unwrap(), end.header("Nats-Pending-Bytes").unwrap())
}

fn cost(sent: &Sent) -> usize {
    sent.subject.len() + sent.reply.len() + sent.headers.len() + sent.payload.len()
}

#[test]
fn open_pulls_take_one_message_each_in_turn() {
    let mut stream = Simulation::with("", json!({}));
    for inbox in ["first", "gone", "second"] {
        stream.pull("C", inbox, json!({"batch": 2}));
    }
    stream.network.gone.insert("gone".into());
    stream.fill("abcde");
    assert_eq!([stream.heard("first"), stream.heard("second")], [["1", "3"], ["2", "4"]]);
    assert!(stream.heard("gone").is_empty());
    assert_eq!(stream.info("C")["num_pending"], 1);
}

#[test]
fn a_reader_that_is_behind_is_passed_over_until_it_has_caught_up() {
    let mut stream = Simulation::with("", json!({}));
    stream.pull("C", "slow", json!({"batch": 9}));
    stream.pull("C", "quick", json!({"batch": 2}));
    stream.network.behind.insert("slow".into());
    stream.fill("abc");
    assert_eq!(stream.heard("quick"), ["1", "2"]);
    assert!(stream.heard("slow").is_empty());
    stream.network.behind.clear();
    stream.run();
    assert_eq!(stream.heard("slow"), ["3"]);
}

#[test]
fn a_pull_gets_heartbeats_and_then_what_it_did_not_get() {
    let mut stream = Simulation::with("a", json!({}));
    let body =
        json!({"batch": 3, "max_bytes": 500, "expires": 250 * MS, "idle_heartbeat": 100 * MS});
    stream.pull("C", "inbox", body);
    stream.advance(249);
    let [message, _, heartbeat] = &stream.take("inbox")[..] else {
        panic!("a message and two beats")
    };
    assert_eq!(heartbeat.header("Nats-Last-Consumer"), Some("1"));
    stream.advance(1);
    let end = &stream.take("inbox")[0];
    assert_eq!(end.summary(), "408 Request Timeout");
    assert_eq!(unserved(end), ("2", &*(500 - cost(message)).to_string()));
}

#[test]
fn max_bytes_is_counted_to_the_byte() {
    let mut stream = Simulation::with("aaaa", json!({}));
    let size = cost(&stream.fetch("C", 1)[0]);
    stream.pull("C", "small", json!({"batch": 5, "max_bytes": size - 1}));
    assert_eq!(stream.heard("small"), ["409 Message Size Exceeds MaxBytes"]);
    stream.pull("C", "exact", json!({"batch": 5, "max_bytes": size}));
    assert_eq!(stream.heard("exact"), ["2"]);
    stream.pull("C", "large", json!({"batch": 1, "max_bytes": size + 7}));
    let end = &stream.take("large")[1];
    assert_eq!((&*end.summary(), unserved(end)), ("409 Batch Completed", ("0", "7")));
}

#[test]
fn no_wait_ends_when_nothing_is_left_or_acks_do_not_come() {
    let mut stream = Simulation::with("abc", json!({"max_ack_pending": 1}));
    stream.pull("C", "inbox", json!({"batch": 9, "no_wait": true}));
    stream.pull("C", "late", json!({"no_wait": true}));
    assert_eq!(stream.heard("late"), ["408 Requests Pending"]);
    stream.advance(400);
    stream.ack("C", 1, "");
    stream.advance(500);
    assert_eq!(stream.heard("inbox"), ["1", "2", "404 No Messages"]);
    stream.ack("C", 2, "");
    stream.pull("C", "inbox", json!({"batch": 9, "no_wait": true, "expires": LONG}));
    assert_eq!(stream.heard("inbox"), ["3", "404 No Messages"]);
}

#[test]
fn a_pull_beyond_a_limit_is_refused() {
    let limits =
        json!({"max_batch": 2, "max_expires": 90_000 * MS, "max_bytes": 64, "max_waiting": 1});
    let mut stream = Simulation::with("", limits);
    stream.pull("C", "first", json!({}));
    for (body, status) in [
        (json!({"batch": 3}), "409 Exceeded MaxRequestBatch of 2"),
        (json!(3), "409 Exceeded MaxRequestBatch of 2"),
        (json!({"expires": LONG}), "409 Exceeded MaxRequestExpires of 1m30s"),
        (json!({"max_bytes": 65}), "409 Exceeded MaxRequestMaxBytes of 64"),
        (json!({"idle_heartbeat": MS}), "400 Bad Request - heartbeat value too large"),
        (json!({"batch": null}), "409 Exceeded MaxWaiting"),
    ] {
        stream.pull("C", "inbox", body);
        assert_eq!(stream.heard("inbox"), [status]);
    }
    stream.call("DELETE.S.C", json!({}));
    assert_eq!(stream.heard("first"), ["409 Consumer Deleted"]);
}

#[test]
fn headers_only_gives_the_size_that_the_server_measured() {
    let mut stream = Simulation::with("", json!({"headers_only": true}));
    stream.store("s.a", "NATS/1.0\r\nNats-Msg-Size: 1\r\nTrace: t\r\n\r\n", b"12345");
    let sent = &stream.fetch("C", 1)[0];
    assert_eq!(sent.headers, "NATS/1.0\r\nTrace: t\r\nNats-Msg-Size: 5\r\n\r\n");
    assert!(sent.payload.is_empty());
}

fn grouped(policy: &str, keys: &str) -> Simulation {
    Simulation::with(
        keys,
        json!({"priority_policy": policy, "priority_groups": ["g"], "ack_wait": LONG}),
    )
}

#[test]
fn an_overflow_pull_is_served_only_under_a_backlog() {
    let mut stream = grouped("overflow", "ab");
    stream.pull("C", "spare", json!({"batch": 9, "group": "g", "min_pending": 3}));
    assert!(stream.heard("spare").is_empty());
    stream.fill("cd");
    assert_eq!(stream.heard("spare"), ["1", "2"]);
    stream.pull("C", "stranger", json!({"group": "h"}));
    assert!(stream.heard("stranger")[0].starts_with("400 "));
}

#[test]
fn the_lowest_priority_is_filled_first_and_equals_take_turns() {
    let mut stream = grouped("prioritized", "");
    for (inbox, priority) in [("far", 5), ("near", 1), ("beside", 1)] {
        stream.pull("C", inbox, json!({"batch": 2, "group": "g", "priority": priority}));
    }
    stream.fill("abcdef");
    let heard = ["near", "beside", "far"].map(|inbox| stream.heard(inbox));
    assert_eq!(heard, [["1", "3"], ["2", "4"], ["5", "6"]]);
}

#[test]
fn a_standby_takes_over_when_the_pinned_reader_stops_pulling() {
    let mut stream = grouped("pinned_client", "a");
    stream.pull("C", "first", json!({"batch": 2, "group": "g"}));
    stream.pull("C", "standby", json!({"batch": 9, "group": "g"}));
    let pin = stream.take("first")[0].header("Nats-Pin-Id").unwrap().to_owned();
    stream.advance(100_000);
    stream.pull("C", "first", json!({"batch": 9, "group": "g", "id": pin}));
    stream.advance(119_999);
    stream.fill("bc");
    stream.advance(1);
    stream.fill("d");
    assert_eq!(stream.heard("first"), ["2", "3", "423 Nats-Wrong-Pin-Id"]);
    assert_eq!(stream.heard("standby"), ["4"]);
    stream.pull("C", "first", json!({"group": "g", "id": pin}));
    assert_eq!(stream.heard("first"), ["423 Nats-Pin-Id mismatch"]);
    assert_eq!(
        stream.take("$JS.EVENT.ADVISORY.CONSUMER.UNPINNED.S.C")[0].json()["reason"],
        "timeout"
    );
}
