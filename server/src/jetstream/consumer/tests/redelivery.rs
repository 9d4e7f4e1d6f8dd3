//! Acks of every kind, waits, and giving up.

use serde_json::json;

use super::simulation::{LONG, MS, Simulation};

fn floor(stream: &mut Simulation) -> [u64; 2] {
    let info = stream.info("C");
    ["consumer_seq", "stream_seq"].map(|field| info["ack_floor"][field].as_u64().unwrap())
}

#[test]
fn the_ack_floor_counts_first_deliveries() {
    let mut stream = Simulation::with("abc", json!({}));
    stream.fetch("C", 1);
    stream.ack("C", 1, "-NAK");
    assert_eq!(stream.fetch_seqs("C", 3), [1, 2, 3]);
    stream.ack("C", 2, "");
    assert_eq!(floor(&mut stream), [0, 0]);
    stream.ack("C", 1, "+OK");
    assert_eq!(floor(&mut stream), [3, 2]);
    stream.ack("C", 3, "+TERM");
    assert_eq!(floor(&mut stream), [4, 3]);
}

#[test]
fn one_stuck_message_does_not_disturb_thousands_after_it() {
    let mut stream = Simulation::with(&"a".repeat(1000), json!({"ack_wait": 100 * MS}));
    stream.fetch("C", 1000);
    (1..=1000).filter(|seq| seq % 300 != 1).for_each(|seq| stream.ack("C", seq, ""));
    stream.advance(100);
    assert_eq!(stream.fetch_seqs("C", 9), [1, 301, 601, 901]);
}

#[test]
fn a_new_ack_wait_applies_to_what_is_already_awaited() {
    let mut stream = Simulation::with("a", json!({"ack_wait": LONG}));
    stream.pull("C", "inbox", json!({"batch": 2}));
    stream.advance(50);
    stream.add("C", json!({"ack_wait": 100 * MS}));
    stream.advance(49);
    assert_eq!(stream.heard("inbox"), ["1"]);
    stream.advance(1);
    assert_eq!(stream.heard("inbox"), ["1"]);
}

#[test]
fn a_failed_last_delivery_is_reported_once_and_never_repeated() {
    let mut stream = Simulation::with("ab", json!({"max_deliver": 1, "ack_wait": 100 * MS}));
    stream.fetch("C", 2);
    stream.ack("C", 2, "-NAK 1h");
    stream.advance(100);
    stream.restart();
    stream.add("C", json!({"max_deliver": 5}));
    assert!(stream.fetch("C", 9).is_empty());
    let advisories = stream.take("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.C");
    assert!(advisories.iter().map(|it| it.json()["stream_seq"].clone()).eq([2, 1]));
}

#[test]
fn ack_next_acknowledges_and_pulls_without_a_confirmation() {
    let mut stream = Simulation::with("abc", json!({}));
    let first = stream.fetch("C", 1).remove(0);
    stream.send(&first.reply, "inbox", "+NXT 2");
    assert_eq!(stream.heard("inbox"), ["2", "3"]);
    assert_eq!(floor(&mut stream), [1, 1]);
}

#[test]
fn an_ack_of_a_message_that_was_never_delivered_is_ignored() {
    let mut stream = Simulation::with("ab", json!({"ack_policy": "all"}));
    stream.fetch("C", 1);
    stream.send("$JS.ACK.S.C.1.2.2.0.0", "confirm", "+ACK");
    assert!(stream.take("confirm").is_empty());
    assert_eq!(stream.info("C")["num_ack_pending"], 1);
}

#[test]
fn advisories_name_the_delivery_and_the_reason() {
    let mut stream = Simulation::with("abc", json!({"sample_freq": "100%"}));
    let sent = stream.fetch("C", 3);
    stream.advance(7);
    stream.send(&sent[0].reply, "", "+TERM bad \"input\"");
    stream.send(&sent[1].reply, "", "+ACK");
    stream.remove(3);
    let terminated = stream.take("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.S.C");
    let reasons = terminated.iter().map(|it| it.json()["reason"].clone());
    assert!(reasons.eq(["bad \"input\"", "Unacknowledged message was deleted"]));
    let sample = stream.take("$JS.EVENT.METRIC.CONSUMER.ACK.S.C")[0].json();
    assert_eq!((&sample["stream_seq"], &sample["ack_time"]), (&json!(2), &json!(7 * MS)));
}
