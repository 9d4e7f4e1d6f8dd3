//! A full disk refuses writes, serves reads and deletions, and recovers.

use midge_store::{Error, Log, MessageLog, Selector, SimDisk, Store};

use crate::support::{open, payload, publish, restart, usage};

/// Publishes until the store refuses. All that it has accepted must commit.
fn fill(store: &Store, log: &mut Log, messages: &mut MessageLog) {
    loop {
        let seq = messages.state().last_seq + 1;
        let index = match log.append(0, &payload(seq)) {
            Err(Error::Full) => return,
            result => result.unwrap(),
        };
        store.flush().unwrap();
        messages.append(seq, seq, b"s", b"", &payload(seq)).unwrap();
        if log.checkpoint_due(messages, false) {
            log.checkpoint(messages, index, b"").unwrap();
        }
        assert!(matches!(store.write_behind(), Ok(()) | Err(Error::Full)));
    }
}

fn full_store(disk: &SimDisk) -> (Store, Log, MessageLog) {
    let (store, _) = open(disk);
    let (mut log, mut messages) = store.create_log();
    publish(&store, &mut log, &mut messages, 2000);
    store.write_behind().unwrap();
    disk.set_capacity(Some(usage(disk, "")));
    fill(&store, &mut log, &mut messages);
    assert!(matches!(store.health(), Err(Error::Full)) && !log.is_congested());
    (store, log, messages)
}

#[test]
fn writes_resume_when_there_is_room_and_nothing_is_lost() {
    let disk = SimDisk::new(0);
    let (store, mut log, mut messages) = full_store(&disk);
    for seq in 1..=messages.state().last_seq {
        assert_eq!(messages.get(seq).unwrap().unwrap().payload(), payload(seq));
    }
    disk.set_capacity(None);
    store.write_behind().unwrap();
    publish(&store, &mut log, &mut messages, 10);
    assert_eq!(restart(&disk).1[0].log.last_index(), log.last_index());
}

#[test]
fn a_purge_makes_room_even_if_others_took_what_was_left() {
    let disk = SimDisk::new(0);
    let (store, mut log, mut messages) = full_store(&disk);
    let capacity = usage(&disk, "");
    disk.set_capacity(Some(capacity));
    let index = log.append_reserved(0, b"purge").unwrap();
    store.flush().unwrap();
    messages.purge(&Selector::all(), 1500, u64::MAX, |_| ()).unwrap();
    assert!(log.checkpoint_due(&messages, false));
    log.checkpoint(&mut messages, index, b"").unwrap();
    store.write_behind().unwrap();
    publish(&store, &mut log, &mut messages, 10);
}

#[test]
fn a_store_opens_on_a_full_disk_and_deleting_a_log_makes_room() {
    let disk = SimDisk::new(0);
    let last_index = full_store(&disk).1.last_index();
    disk.set_capacity(Some(usage(&disk, "")));
    let (store, mut logs) = restart(&disk);
    assert_eq!(logs[0].log.last_index(), last_index);
    logs[0].log.delete().unwrap();
    store.flush().unwrap();
    store.write_behind().unwrap();
    assert_eq!(usage(&disk, "segment"), 0);
    store.create_log().0.append(0, b"").unwrap();
}
