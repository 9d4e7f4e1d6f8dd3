//! A message log answers as the plain model does.

use fastrand::Rng;
use midge_store::{Error, MessageLog, Selector, SimDisk};

use crate::model::Model;
use crate::support::{Seed, checkpoint, open, restart, seeds};

#[test]
fn a_log_in_memory_agrees_with_the_model() {
    for seed in seeds(3).map(Seed) {
        let (mut log, mut model) = (MessageLog::in_memory(), Model::default());
        let mut rng = Rng::with_seed(seed.0);
        for _ in 0..600 {
            model.change(&mut log, rng.u64(..));
            if rng.u8(..4) == 0 {
                log.maintain();
                model.assert_same_answers(&log, &mut rng);
            }
        }
        model.assert_same_contents(&log);
    }
}

#[test]
fn a_log_in_a_store_agrees_with_the_model_across_restarts() {
    for seed in seeds(4).map(Seed) {
        let (disk, mut rng) = (SimDisk::new(seed.0), Rng::with_seed(seed.0));
        let (mut store, _) = open(&disk);
        let ((mut log, mut messages), mut model) = (store.create_log(), Model::default());
        for _ in 0..600 {
            model.change(&mut messages, rng.u64(..));
            match rng.u8(..100) {
                0..20 => model.assert_same_answers(&messages, &mut rng),
                20..40 => store.write_behind().unwrap(),
                40..50 => drop(messages.maintain()),
                50..60 => log.checkpoint(&mut messages, 0, b"").unwrap(),
                60..63 => {
                    checkpoint(&store, &mut log, &mut messages);
                    let (reopened, mut logs) = restart(&disk);
                    let recovered = logs.remove(0);
                    (store, log, messages) = (reopened, recovered.log, recovered.messages);
                    model.assert_same_contents(&messages);
                }
                _ => {}
            }
        }
        model.assert_same_contents(&messages);
        assert_eq!(messages.lost().messages, 0);
    }
}

#[test]
fn a_kept_selector_is_not_misled_when_subjects_come_and_go() {
    let (mut log, even) = (MessageLog::in_memory(), Selector::new(["0.*".parse().unwrap()]));
    for seq in 1..12_000 {
        let is_even = seq % 7 % 2 == 0;
        log.append(seq, 0, format!("{}.{seq}", u8::from(!is_even)).as_bytes(), b"", b"").unwrap();
        assert_eq!(log.next(&even, 0).unwrap().is_some(), is_even);
        assert_eq!(log.count(&even, 0).unwrap(), u64::from(is_even));
        log.remove(seq).unwrap();
    }
}

#[test]
fn rare_subjects_are_found_among_many_others() {
    let mut log = MessageLog::in_memory();
    for seq in 1..=40_000 {
        let subject = if seq % 9_000 == 0 { format!("rare.{seq}") } else { format!("usual.{seq}") };
        log.append(seq, 0, subject.as_bytes(), b"", b"").unwrap();
    }
    let rare = Selector::new(["rare.*".parse().unwrap()]);
    // The subjects are sorted over several searches, and each search must be right meanwhile.
    for _ in 0..4 {
        assert_eq!(log.next(&rare, 9_001).unwrap().unwrap().seq(), 18_000);
        assert_eq!(log.last_matching(&rare, 35_999).unwrap(), Some(27_000));
        assert_eq!(log.count(&rare, 9_001).unwrap(), 3);
        assert!(log.next(&rare, 36_001).unwrap().is_none());
    }
}

#[test]
fn a_bad_append_changes_nothing() {
    let mut log = MessageLog::in_memory();
    log.append(5, 0, b"a", b"", b"").unwrap();
    let before = log.state();
    for (seq, subject) in [(5, &b"a"[..]), (u64::MAX, b"a"), (6, b""), (6, &[b'a'; 65_536])] {
        assert!(matches!(log.append(seq, 0, subject, b"", b""), Err(Error::Invalid(_))));
    }
    assert_eq!(log.state(), before);
}

#[test]
fn the_highest_sequences_work() {
    let (mut log, top) = (MessageLog::in_memory(), u64::MAX - 1);
    for seq in [1, top / 2, top - 1, top] {
        log.append(seq, seq, b"a", b"", b"").unwrap();
    }
    assert_eq!(log.deleted().unwrap(), [2..=top / 2 - 1, top / 2 + 1..=top - 2]);
    assert_eq!(log.seq_at_time(top).unwrap(), Some(top));
    assert_eq!(log.last_matching(&Selector::all(), u64::MAX).unwrap(), Some(top));
    assert_eq!(log.purge(&Selector::all(), u64::MAX, u64::MAX, |_| ()).unwrap(), 4);
    assert_eq!(log.state().first_seq, u64::MAX);
}
