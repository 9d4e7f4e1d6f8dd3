//! When entries commit, and how long they stay.

use std::time::Duration;

use midge_store::{Disk, Error, Options, SimDisk, Store};

use crate::support::{checkpoint, open, publish, restart, small, usage};

#[test]
fn one_flush_commits_the_entries_of_all_logs() {
    let (store, _) = open(&SimDisk::new(0));
    let mut logs: Vec<_> = (0..3).map(|_| store.create_log().0).collect();
    for log in &mut logs {
        assert_eq!((log.append(0, b"a").unwrap(), log.append(0, b"b").unwrap()), (1, 2));
        assert!(log.committed() == 0 && !log.is_settled());
    }
    store.flush().unwrap();
    assert!(logs.iter().all(|log| log.committed() == 2 && log.is_settled()));
}

#[test]
fn a_failed_sync_commits_nothing_and_is_not_tried_again() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, 1);
    log.append(0, b"doomed").unwrap();
    disk.fail_next_sync();
    for result in [store.flush(), store.flush(), store.health(), log.append(0, b"").map(drop)] {
        assert!(matches!(result, Err(Error::Failed(_))));
    }
    assert_eq!(log.committed(), 1);
    assert!(messages.get(1).unwrap().is_some());
}

#[test]
fn with_an_interval_entries_commit_unsynced_but_votes_do_not() {
    let (disk, sync_interval) = (SimDisk::new(0), Some(Duration::from_secs(120)));
    let (store, _) = Store::open_on(disk.clone(), Options { sync_interval, ..small() }).unwrap();
    let (mut log, _) = store.create_log();
    disk.fail_next_sync();
    log.append(0, b"a").unwrap();
    store.flush().unwrap();
    assert_eq!(log.committed(), 1);
    log.save_vote(b"vote").unwrap();
    assert!(store.flush().is_err() && !log.is_settled());
}

#[test]
fn idle_logs_do_not_keep_the_journal_from_shrinking() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut busy, mut messages) = store.create_log();
    // This one has a vote, and an entry that it never gets to apply.
    let (mut idle, mut none) = store.create_log();
    idle.save_vote(b"vote").unwrap();
    idle.append(3, b"unapplied").unwrap();
    for _ in 0..200 {
        publish(&store, &mut busy, &mut messages, 10);
        if idle.checkpoint_due(&none, false) {
            idle.checkpoint(&mut none, 0, b"").unwrap();
        }
        store.write_behind().unwrap();
        assert!(usage(&disk, "journal") < small().journal_bytes * 5 / 4);
    }
    assert!(busy.first_index() > 1000);
    let idle = &restart(&disk).1[1].log;
    assert_eq!((idle.vote(), idle.read(1).unwrap().data), (b"vote".into(), b"unapplied".into()));
}

#[test]
fn a_checkpoint_beyond_the_last_entry_replaces_the_entries() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, 3);
    log.checkpoint(&mut messages, 50, b"snapshot").unwrap();
    store.write_behind().unwrap();
    assert_eq!((log.first_index(), log.committed(), log.append(2, b"").unwrap()), (51, 50, 51));
    store.flush().unwrap();
    let recovered = &restart(&disk).1[0];
    assert_eq!((recovered.log.first_index(), recovered.log.last_index()), (51, 51));
    assert!(!recovered.damaged);
}

#[test]
fn calls_that_would_contradict_a_checkpoint_are_refused() {
    let (store, _) = open(&SimDisk::new(0));
    let ((mut log, mut messages), (_, mut others)) = (store.create_log(), store.create_log());
    publish(&store, &mut log, &mut messages, 3);
    checkpoint(&store, &mut log, &mut messages);
    let results = [
        log.truncate(3),
        log.checkpoint(&mut messages, 2, b""),
        log.checkpoint(&mut others, 3, b""),
        log.read(4).map(drop),
    ];
    assert!(results.iter().all(|result| matches!(result, Err(Error::Invalid(_)))));
}

#[test]
fn the_id_of_a_deleted_log_is_not_used_again() {
    let disk = SimDisk::new(0);
    let (store, _) = open(&disk);
    let (mut log, _) = store.create_log();
    log.append(0, &[0; 5000]).unwrap();
    log.delete().unwrap();
    store.close().unwrap();
    let (store, logs) = restart(&disk);
    assert!(logs.is_empty() && store.create_log().0.id() > log.id());
}

#[test]
fn entries_that_take_the_place_of_lost_ones_are_kept() {
    let (disk, sync_interval) = (SimDisk::new(0), Some(Duration::from_secs(120)));
    let (store, _) = Store::open_on(disk.clone(), Options { sync_interval, ..small() }).unwrap();
    let (mut lagging, mut none) = store.create_log();
    // This checkpoint outlives the unsynced journal that it refers to.
    store.create_log().0.append(0, &[0; 4000]).unwrap();
    store.create_log().0.append(0, &[0; 3000]).unwrap();
    store.create_log().0.append(0, &[0; 3000]).unwrap();
    checkpoint(&store, &mut lagging, &mut none);
    disk.kill();
    let first = disk.open("journal-00000002", false).unwrap();
    first.write_at(&[0; 48], 0).unwrap();

    let (store, mut logs) = open(&disk);
    logs[0].log.append(0, b"kept").unwrap();
    let (mut busy, mut messages) = store.create_log();
    publish(&store, &mut busy, &mut messages, 40);
    checkpoint(&store, &mut busy, &mut messages);
    for _ in 0..2 {
        assert_eq!(restart(&disk).1[0].log.read(1).unwrap().data, b"kept");
    }
}
