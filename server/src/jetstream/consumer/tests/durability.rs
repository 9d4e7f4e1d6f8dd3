//! What survives a crash, a failing disk and a damaged journal.

use std::collections::BTreeSet;

use midge_store::MessageLog;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::simulation::{MS, Simulation, err_code};
use crate::jetstream::codec::{Malformed, Reader};
use crate::jetstream::consumer::Consumers;
use crate::jetstream::stream_config::Retention;

#[test]
fn a_delivery_does_not_wait_for_the_disk_but_a_confirmation_does() {
    let mut stream = Simulation::with("a", json!({}));
    stream.commits_at_once = false;
    let sent = stream.fetch("C", 1).remove(0);
    for _ in 0..2 {
        stream.send(&sent.reply, "confirm", "+ACK");
    }
    assert!(stream.take("confirm").is_empty());
    stream.commits_at_once = true;
    stream.run();
    assert_eq!(stream.take("confirm").len(), 2);
    stream.crash();
    assert_eq!(stream.info("C")["ack_floor"]["stream_seq"], 1);
}

#[test]
fn waits_go_on_through_a_restart() {
    let mut stream = Simulation::with("ab", json!({"ack_wait": 100 * MS}));
    stream.advance(5000);
    stream.fetch("C", 2);
    stream.ack("C", 2, "-NAK 1s");
    stream.pull("C", "old", json!({"batch": 3}));
    stream.advance(60);
    stream.restart();
    assert_eq!(stream.heard("old"), ["409 Server Shutdown"]);
    stream.advance(39);
    assert!(stream.fetch("C", 9).is_empty());
    stream.advance(1);
    assert_eq!(stream.fetch_seqs("C", 9), [1]);
    stream.ack("C", 1, "");
    stream.advance(900);
    assert_eq!(stream.fetch_seqs("C", 9), [2]);
}

#[test]
fn a_failed_command_refuses_its_calls_and_its_acks_are_recorded_later() {
    let mut stream = Simulation::new(Retention::WorkQueue);
    stream.add("C", json!({}));
    stream.fill("ab");
    let sent = stream.fetch("C", 1).remove(0);
    stream.advance(100);
    stream.commits_at_once = false;
    stream.send(&sent.reply, "confirm", "+ACK");
    stream.begin_call("DELETE.S.C", json!({}));
    for _ in 0..2 {
        stream.fail();
        stream.run();
    }
    assert_eq!(err_code(&stream.take("api")[0].json()), Some(10077));
    assert_eq!(stream.fetch_seqs("C", 1), [2]);
    stream.commits_at_once = true;
    stream.advance(1000);
    assert_eq!(stream.stored(), [2]);
    assert!(stream.take("confirm").is_empty());
}

#[test]
fn a_command_that_the_journal_lost_makes_messages_come_again() {
    let mut stream = Simulation::with("abc", json!({}));
    stream.commits_at_once = false;
    stream.fetch("C", 2);
    stream.advance(100);
    stream.lose();
    stream.fetch("C", 1);
    stream.restart();
    assert_eq!(stream.fetch_seqs("C", 9), [1, 2, 3]);
}

#[test]
fn sequences_that_a_stream_has_lost_are_delivered_when_they_are_used_again() {
    let mut stream = Simulation::with("aaaa", json!({}));
    stream.add("L", json!({"deliver_policy": "last_per_subject", "filter_subject": "s.>"}));
    stream.fetch("C", 4);
    stream.ack("C", 3, "");
    stream.record_everything();
    stream.log = MessageLog::in_memory();
    stream.log.append(1, 1, b"s.a", b"", b"").unwrap();
    stream.crash();
    stream.fill("aa");
    assert_eq!([stream.fetch_seqs("C", 9), stream.fetch_seqs("L", 9)], [[2, 3], [2, 3]]);
    stream.ack("C", 3, "");
    assert_eq!(stream.info("C")["num_ack_pending"], 2);
}

#[test]
fn a_checkpoint_that_is_cut_short_or_from_a_later_version_is_refused() {
    let config =
        json!({"deliver_policy": "last_per_subject", "filter_subject": "s.>", "max_deliver": 1});
    let mut stream = Simulation::with("aabc", config);
    stream.fetch("C", 2);
    stream.ack("C", 2, "-NAK");
    stream.record_everything();
    let mut saved = Vec::new();
    stream.consumers.save(&mut saved);
    let load = |bytes: &[u8]| Consumers::load(&mut Reader::new(bytes)).map(drop);
    assert!((0..saved.len()).all(|length| load(&saved[..length]) == Err(Malformed)));
    saved[0] += 1;
    assert_eq!(load(&saved), Err(Malformed));
}

#[test]
fn no_crash_skips_a_message_or_repeats_one_whose_ack_was_confirmed() {
    for seed in 0..40 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let retention =
            [Retention::Limits, Retention::Interest, Retention::WorkQueue][seed as usize % 3];
        let mut stream = Simulation::new(retention);
        stream.add("C", json!({"ack_wait": 100 * MS, "max_ack_pending": 8}));
        stream.fill(&"ab".repeat(20));
        stream.commits_at_once = false;
        let (mut acked, mut confirmed) = (BTreeSet::<u64>::new(), BTreeSet::<u64>::new());
        for round in 0..200 {
            let is_calm = round > 150;
            for sent in stream.fetch("C", 3) {
                assert!(!confirmed.contains(&sent.seq()), "seed {seed}");
                if is_calm || rng.random_ratio(1, 3) {
                    stream.send(&sent.reply, &format!("confirm.{}", sent.seq()), "");
                    acked.insert(sent.seq());
                }
            }
            match rng.random_range(0..8) {
                0 if !is_calm => stream.crash(),
                1 if !is_calm => stream.fail(),
                2..5 => _ = stream.commit(),
                _ => stream.advance(60),
            }
            confirmed.extend(
                acked.iter().filter(|seq| !stream.take(&format!("confirm.{seq}")).is_empty()),
            );
        }
        assert_eq!(acked, (1..=40).collect(), "seed {seed}");
        assert!(!confirmed.is_empty());
    }
}
