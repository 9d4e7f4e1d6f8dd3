//! What work queues and interest streams keep.

use serde_json::json;

use super::simulation::{Simulation, err_code};
use crate::jetstream::stream_config::Retention;

#[test]
fn a_work_queue_admits_only_consumers_that_share_no_subject() {
    let mut stream = Simulation::new(Retention::WorkQueue);
    stream.add("A", json!({"filter_subject": "s.a.*"}));
    stream.add("B", json!({"filter_subject": "s.b"}));
    for (name, config, code) in [
        ("C", json!({"ack_policy": "none"}), 10084),
        ("C", json!({"ack_policy": "all"}), 10098),
        ("C", json!({"deliver_policy": "new"}), 10101),
        ("C", json!({"filter_subject": "s.*.x"}), 10100),
        ("C", json!({"filter_subject": "s.a.x"}), 10100),
        ("B", json!({}), 10099),
    ] {
        assert_eq!(err_code(&stream.try_add(name, config)), Some(code));
    }
}

#[test]
fn a_successor_on_a_work_queue_gets_all_but_what_was_acknowledged() {
    let mut stream = Simulation::new(Retention::WorkQueue);
    stream.fill("abc");
    stream.add("C", json!({}));
    stream.fetch("C", 3);
    stream.ack("C", 2, "");
    stream.call("DELETE.S.C", json!({}));
    stream.add("C", json!({}));
    assert_eq!(stream.fetch_seqs("C", 9), [1, 3]);
}

#[test]
fn a_large_backlog_goes_with_its_consumer_in_steps_that_outlast_a_crash() {
    let mut stream = Simulation::new(Retention::Interest);
    stream.add("stays", json!({"filter_subject": "s.a"}));
    stream.add("leaves", json!({}));
    stream.fill(&format!("{}a", "b".repeat(45_000)));
    stream.commits_at_once = false;
    stream.call("DELETE.S.leaves", json!({}));
    assert!((2..45_000).contains(&stream.log.state().messages));
    stream.commits_at_once = true;
    stream.crash();
    assert_eq!(stream.stored(), [45_001]);
}

#[test]
fn turning_to_interest_keeps_only_what_is_needed_even_by_a_consumer_in_memory() {
    let mut stream = Simulation::with("abab", json!({"filter_subject": "s.a"}));
    stream.add("M", json!({"filter_subject": "s.b", "mem_storage": true}));
    for (name, seq) in [("C", 1), ("M", 2)] {
        stream.fetch(name, 1);
        stream.ack(name, seq, "");
    }
    stream.set_retention(Retention::Interest);
    stream.fill("bc");
    assert_eq!(stream.stored(), [3, 4, 5]);
    stream.restart();
    assert_eq!((stream.stored(), stream.consumers.len()), (vec![3], 1));
}
