//! What is removed leaves the disk.

use fastrand::Rng;
use midge_store::{Selector, SimDisk};

use crate::support::{checkpoint, find, open, payload, publish, restart, usage};

#[test]
fn an_erased_message_is_in_no_file_afterwards() {
    // An old message, one in the journal too, and one in a checkpoint's own block.
    for (count, erased) in [(1500, 700), (1500, 1480), (2, 1)] {
        let disk = SimDisk::new(0);
        let (store, _) = open(&disk);
        let (mut log, mut messages) = store.create_log();
        publish(&store, &mut log, &mut messages, count);
        checkpoint(&store, &mut log, &mut messages);
        assert!(find(&disk, "", &payload(erased)).is_some());

        messages.erase(erased).unwrap().unwrap();
        while log.checkpoint_due(&messages, false) {
            checkpoint(&store, &mut log, &mut messages);
        }
        let (_store, logs) = restart(&disk);
        assert_eq!(find(&disk, "", &payload(erased)), None);
        assert_eq!(
            logs[0].messages.get(erased + 1).unwrap().unwrap().payload(),
            payload(erased + 1)
        );
    }
}

#[test]
fn a_bucket_that_is_overwritten_stays_small() {
    let (disk, mut rng) = (SimDisk::new(0), Rng::with_seed(0));
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    for seq in 1..=10_000 {
        // Some keys are written once, and would hold on to every segment.
        let key = if seq % 100 == 0 { seq } else { rng.u64(..100) };
        let appended =
            messages.append(seq, 0, key.to_string().as_bytes(), b"", &payload(seq)).unwrap();
        if appended.count > 1 {
            messages.remove_oldest_of(appended.subject_id).unwrap();
        }
        if seq % 50 == 0 {
            checkpoint(&store, &mut log, &mut messages);
        }
    }
    let live = messages.state().bytes + 38 * messages.state().messages;
    assert!(usage(&disk, "segment") < 5 * live, "{} for {live}", usage(&disk, "segment"));
    assert!(usage(&disk, "catalog") < 5 * live, "{} for {live}", usage(&disk, "catalog"));
}

#[test]
fn maintenance_frees_what_a_filtered_purge_leaves() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, 3000);
    checkpoint(&store, &mut log, &mut messages);
    let before = usage(&disk, "segment");
    let most = Selector::new((1..10).map(|n| format!("s.{n}").parse().unwrap()));
    assert_eq!(messages.purge(&most, u64::MAX, u64::MAX, |_| ()).unwrap(), 2700);
    while messages.maintain() {
        store.write_behind().unwrap();
    }
    assert!(log.checkpoint_due(&messages, true));
    checkpoint(&store, &mut log, &mut messages);
    assert!(usage(&disk, "segment") < before / 3);

    messages.clear();
    checkpoint(&store, &mut log, &mut messages);
    assert_eq!(usage(&disk, "segment"), 0);
}

#[test]
fn quiet_logs_have_no_files_of_their_own() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    for _ in 0..50 {
        let (mut log, mut messages) = store.create_log();
        publish(&store, &mut log, &mut messages, 2);
        checkpoint(&store, &mut log, &mut messages);
    }
    assert_eq!(usage(&disk, "segment"), 0);
    assert!(restart(&disk).1.iter().all(|recovered| recovered.messages.state().messages == 2));
}
