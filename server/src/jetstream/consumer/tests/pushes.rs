//! Push consumers: interest, heartbeats, flow control and pacing.

use serde_json::json;

use super::network::Sent;
use super::simulation::{MS, Simulation, err_code};

#[test]
fn delivery_follows_the_subscriber_and_a_new_subject_gets_what_is_awaited() {
    let mut stream = Simulation::with("a", json!({"deliver_subject": "old"}));
    assert!(stream.heard("old").is_empty());
    stream.set_subscribed("old", true);
    assert_eq!(stream.heard("old"), ["1"]);
    assert_eq!(err_code(&stream.try_add("C", json!({"deliver_subject": "new"}))), Some(10013));
    stream.set_subscribed("old", false);
    stream.fill("b");
    stream.add("C", json!({"deliver_subject": "new"}));
    stream.set_subscribed("new", true);
    assert_eq!(stream.heard("new"), ["1", "2"]);
    assert!(stream.heard("old").is_empty());
}

#[test]
fn a_watcher_needs_no_command_and_its_reply_shows_it_before_any_delivery() {
    let mut stream = Simulation::with("abab", json!({}));
    let commands = stream.commands_applied;
    stream.set_subscribed("out", true);
    let watcher = json!({"durable_name": "", "deliver_subject": "out", "ack_policy": "none",
        "deliver_policy": "last_per_subject", "filter_subject": "s.>", "mem_storage": true,
        "flow_control": true, "idle_heartbeat": 1000 * MS});
    assert_eq!(stream.add("W", watcher)["num_pending"], 2);
    stream.advance(1000);
    let [_, last, heartbeat] = &stream.take("out")[..] else {
        panic!("two values and a heartbeat")
    };
    assert_eq!((last.seq(), last.consumer_seq(), last.pending()), (4, 2, 0));
    assert_eq!(heartbeat.header("Nats-Last-Consumer"), Some("2"));
    stream.set_subscribed("out", false);
    stream.advance(4999);
    assert_eq!(stream.consumers.len(), 2);
    stream.advance(1);
    assert_eq!((stream.consumers.len(), stream.commands_applied), (1, commands));
}

#[test]
fn flow_control_stalls_until_its_own_request_is_answered() {
    let config =
        json!({"deliver_subject": "out", "flow_control": true, "idle_heartbeat": 100 * MS});
    let mut stream = Simulation::with("", config);
    (0..40).for_each(|_| stream.store("s.a", "", &[0; 1 << 18]));
    stream.set_subscribed("out", true);
    stream.advance(100);
    let mut sent = stream.take("out");
    let asked =
        sent.iter().find(|it| it.summary() == "100 FlowControl Request").unwrap().reply.clone();
    assert_eq!(sent.last().unwrap().header("Nats-Consumer-Stalled"), Some(&*asked));
    stream.send("$JS.FC.S.C.other", "", "");
    assert!(stream.take("out").is_empty());

    let mut delivered = Vec::new();
    while !sent.is_empty() {
        delivered.extend(sent.iter().filter(|it| it.is_delivery()).map(Sent::seq));
        for request in sent.iter().filter(|it| it.reply.starts_with("$JS.FC.S.C.")) {
            stream.send(&request.reply, "", "");
        }
        sent = stream.take("out");
    }
    assert_eq!(delivered, (1..=40).collect::<Vec<_>>());
}

#[test]
fn a_rate_limit_allows_a_burst_and_then_its_rate() {
    let mut stream =
        Simulation::with("", json!({"deliver_subject": "out", "rate_limit_bps": 80_000}));
    stream.config.max_msg_size = 2000;
    (0..30).for_each(|_| stream.store("s.a", "", &[0; 950]));
    stream.set_subscribed("out", true);
    assert_eq!(stream.take("out").len(), 2);
    stream.advance(1000);
    assert_eq!(stream.take("out").len(), 10);
}

#[test]
fn original_replay_keeps_the_gaps_until_it_has_caught_up() {
    let mut stream =
        Simulation::with("a", json!({"deliver_subject": "out", "replay_policy": "original"}));
    stream.advance(600);
    stream.fill("b");
    stream.set_subscribed("out", true);
    stream.advance(599);
    assert_eq!(stream.heard("out"), ["1"]);
    stream.advance(1);
    assert_eq!(stream.heard("out"), ["2"]);
    stream.fill("c");
    assert_eq!(stream.heard("out"), ["3"]);
}
