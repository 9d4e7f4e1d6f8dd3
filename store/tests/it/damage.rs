//! Damage is reported and never served, and the rest is kept.

use fastrand::Rng;
use midge_store::{Disk, Error, MessageLog, Selector, SimDisk, Store};

use crate::support::{Seed, checkpoint, find, open, payload, publish, restart, seeds, small};

/// A closed store with one log of `saved` messages in a checkpoint, and `journaled` more after it.
fn filled(saved: u64, journaled: u64) -> SimDisk {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, saved);
    checkpoint(&store, &mut log, &mut messages);
    publish(&store, &mut log, &mut messages, journaled);
    store.close().unwrap();
    disk
}

/// Reads every message that can be read, and checks it and the indexes.
fn survivors(messages: &mut MessageLog) -> Vec<u64> {
    let mut seqs = Vec::new();
    loop {
        match messages.next(&Selector::all(), seqs.last().map_or(0, |seq| seq + 1)) {
            Ok(Some(message)) => {
                assert_eq!(message.payload(), payload(message.seq()));
                seqs.push(message.seq());
                continue;
            }
            Ok(None) => break,
            Err(error) => assert!(matches!(error, Error::Damaged { .. }) && messages.has_damage()),
        }
        messages.discard_damaged().unwrap();
    }
    assert_eq!(messages.state().messages, seqs.len() as u64);
    for n in 0..10 {
        let count = messages.subject(format!("s.{n}").as_bytes()).map_or(0, |state| state.count);
        assert_eq!(count, seqs.iter().filter(|&seq| seq % 10 == n).count() as u64);
    }
    seqs
}

#[test]
fn a_flipped_bit_in_a_message_costs_that_message_and_is_remembered() {
    let disk = filled(200, 0);
    let (name, offset) = find(&disk, "segment", &payload(77)).unwrap();
    disk.flip_bit(&name, offset * 8);
    let (store, mut logs) = restart(&disk);
    let recovered = &mut logs[0];
    assert!(matches!(recovered.messages.get(77), Err(Error::Damaged { .. })));
    assert!(survivors(&mut recovered.messages).into_iter().eq((1..=200).filter(|&seq| seq != 77)));
    assert!(recovered.log.checkpoint_due(&recovered.messages, false));
    checkpoint(&store, &mut recovered.log, &mut recovered.messages);

    let (_store, logs) = restart(&disk);
    let lost = logs[0].messages.lost();
    assert_eq!((&lost.ranges[..], lost.messages), (&[77..=77][..], 1));
}

#[test]
fn any_one_flipped_bit_costs_at_most_one_record_and_is_never_silent() {
    for seed in seeds(150).map(Seed) {
        let (disk, mut rng) = (filled(100, 10), Rng::with_seed(seed.0));
        let (name, bytes) = rng.choice(disk.files()).unwrap();
        let written = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0) as u64;
        disk.flip_bit(&name, rng.u64(..=written * 8));
        disk.kill();

        let (_store, mut logs) = open(&disk);
        let recovered = &mut logs[0];
        let kept = survivors(&mut recovered.messages);
        let lost = recovered.messages.lost().ranges.iter().cloned().flatten();
        assert!((1..=100).filter(|seq| !kept.contains(seq)).eq(lost), "{name}");
        let is_intact =
            |&index: &u64| recovered.log.read(index).is_ok_and(|e| e.data == payload(index));
        let entries = (101..=110).filter(is_intact).count();
        assert!(entries == 10 || recovered.damaged, "{name}");
        assert!(kept.len() + entries >= 109, "{name}");
    }
}

#[test]
fn a_shortened_or_missing_segment_costs_only_its_messages() {
    let disk = filled(400, 0);
    let (shortened, offset) = find(&disk, "segment", &payload(50)).unwrap();
    let (missing, _) = find(&disk, "segment", &payload(250)).unwrap();
    disk.open(&shortened, false).unwrap().truncate(offset).unwrap();
    disk.remove(&missing).unwrap();
    let (_store, mut logs) = open(&disk);
    let messages = &mut logs[0].messages;
    // A change that comes upon damage goes on.
    assert_eq!(messages.remove(250).unwrap(), None);
    let kept = survivors(messages);
    assert!([1, 150, 400].iter().all(|seq| kept.contains(seq)) && !kept.contains(&50));
    assert_eq!(messages.lost().messages, 400 - kept.len() as u64);
}

#[test]
fn damage_to_the_last_committed_entry_is_not_taken_for_a_torn_write() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, 3);
    disk.kill();
    let (name, offset) = find(&disk, "journal", &payload(3)).unwrap();
    disk.flip_bit(&name, offset * 8);
    let (store, logs) = open(&disk);
    assert!(logs[0].damaged && !store.warnings().is_empty());
    assert!(matches!(logs[0].log.read(3), Err(Error::Damaged { first: 3, last: 3 })));
    assert_eq!(logs[0].log.read(2).unwrap().data, payload(2));
}

#[test]
fn a_shortened_or_missing_journal_file_is_damage() {
    for is_missing in [false, true] {
        let disk = filled(5, 10);
        let (name, offset) = find(&disk, "journal", &payload(12)).unwrap();
        match is_missing {
            true => disk.remove(&name).unwrap(),
            false => disk.open(&name, false).unwrap().truncate(offset - 48).unwrap(),
        }
        let (store, mut logs) = open(&disk);
        let recovered = &mut logs[0];
        assert!(recovered.damaged);
        assert_eq!(recovered.log.last_index(), if is_missing { 5 } else { 11 });

        publish(&store, &mut recovered.log, &mut recovered.messages, 1);
        checkpoint(&store, &mut recovered.log, &mut recovered.messages);
        let (store, logs) = restart(&disk);
        assert!(!logs[0].damaged && store.warnings().is_empty());
    }
}

#[test]
fn either_copy_of_the_catalog_mends_the_other() {
    let disk = filled(200, 0);
    for name in ["catalog-0", "catalog-1", "catalog-0"] {
        disk.remove(name).unwrap();
        let (store, mut logs) = open(&disk);
        assert_eq!(survivors(&mut logs[0].messages).len(), 200);
        store.close().unwrap();
    }
}

#[test]
fn a_store_with_both_catalogs_cut_is_refused_and_left_as_it_is() {
    let disk = filled(20, 0);
    for name in ["catalog-0", "catalog-1"] {
        disk.open(name, false).unwrap().truncate(100).unwrap();
    }
    let before = disk.files();
    assert!(matches!(Store::open_on(disk.clone(), small()), Err(Error::Corrupt(_))));
    assert!(disk.files() == before);
}
