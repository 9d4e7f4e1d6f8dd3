//! Damages the files of a store, and opens it.

use std::sync::LazyLock;

use midge_store::{Disk, Error, MessageLog, Options, Recovered, Selector, SimDisk, Store};

const ENTRIES: u64 = 150;

fn options() -> Options {
    Options { journal_bytes: 32 << 10, cache_bytes: 2 << 10, ..Options::default() }
}

fn payload(seq: u64) -> Vec<u8> {
    seq.to_le_bytes().repeat(seq as usize % 5)
}

/// Every third entry removes an earlier message.
fn is_removed(seq: u64, applied: u64) -> bool {
    3 * seq <= applied
}

/// The files of a store with two logs, each with segments, checkpoints and later entries.
static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let disk = SimDisk::new(0);
    let (store, _) = Store::open_on(disk.clone(), options()).unwrap();
    let mut logs = [store.create_log(), store.create_log()];
    for seq in 1..=ENTRIES {
        for (log, messages) in &mut logs {
            log.append(seq, &payload(seq)).unwrap();
            store.flush().unwrap();
            messages
                .append(seq, seq, format!("s.{}", seq % 7).as_bytes(), b"", &payload(seq))
                .unwrap();
            messages.remove(seq / 3).unwrap();
            if seq % 40 == 0 {
                log.checkpoint(messages, seq, &seq.to_le_bytes()).unwrap();
                store.write_behind().unwrap();
            }
        }
    }
    store.close().unwrap();
    disk.files()
});

/// Each six bytes of `input` are one act of damage: its kind, a file, an offset and an argument.
///
/// The store must be refused untouched, or open. What it then serves must be what was written,
/// each message that it lacks must be reported, and it must take writes and open again.
pub fn store(input: &[u8]) {
    let disk = damaged_disk(input);
    let before = disk.files();
    let (store, mut logs) = match Store::open_on(disk.clone(), options()) {
        Ok(opened) => opened,
        Err(Error::Corrupt(_) | Error::NotAStore | Error::NewerFormat(_)) => {
            return assert!(disk.files() == before);
        }
        Err(error) => panic!("{error}"),
    };
    let mut states = Vec::new();
    for Recovered { log, messages, applied, state, damaged } in &mut logs {
        assert!(*applied == 0 || *state == applied.to_le_bytes());
        for index in *applied + 1..=log.last_index() {
            match log.read(index) {
                Ok(entry) => assert_eq!((entry.term, entry.data), (index, payload(index))),
                Err(error) => assert!(*damaged, "{error}"),
            }
        }
        check_messages(messages, *applied);
        let index = log.append(0, b"more").unwrap();
        store.flush().unwrap();
        log.checkpoint(messages, index, b"").unwrap();
        states.push(messages.state());
    }
    store.close().unwrap();
    disk.power_cycle();
    let (_, logs) = Store::open_on(disk, options()).unwrap();
    assert!(logs.iter().map(|recovered| recovered.messages.state()).eq(states));
}

fn damaged_disk(input: &[u8]) -> SimDisk {
    let mut files: Vec<_> = FILES.iter().map(|(_, bytes)| Some(bytes.clone())).collect();
    for &[kind, file, high, low, other, amount] in input.as_chunks().0.iter().take(32) {
        let file = &mut files[usize::from(file) % FILES.len()];
        let Some(bytes) = file.as_mut().filter(|bytes| !bytes.is_empty()) else { continue };
        let offset = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        let range = offset..bytes.len().min(offset + 8 * usize::from(amount));
        match kind % 8 {
            0 => bytes.truncate(offset),
            1 => *file = None,
            2 => bytes[range].fill(other),
            // A write that went to the wrong file.
            3 => {
                let source = FILES[usize::from(other) % FILES.len()].1.iter().skip(offset);
                bytes[range].iter_mut().zip(source).for_each(|(byte, source)| *byte = *source);
            }
            _ => bytes[offset] ^= amount,
        }
    }
    let disk = SimDisk::new(0);
    for ((name, _), bytes) in FILES.iter().zip(files) {
        let Some(bytes) = bytes else { continue };
        let file = disk.open(name, true).unwrap();
        file.write_at(&bytes, 0).and_then(|()| file.sync()).unwrap();
    }
    disk.sync().unwrap();
    disk
}

fn check_messages(messages: &mut MessageLog, applied: u64) {
    let mut count = 0;
    for seq in 1..=applied {
        if messages.get(seq).is_err() {
            messages.discard_damaged().unwrap();
        }
        let is_lost = messages.lost().ranges.iter().any(|range| range.contains(&seq));
        match messages.get(seq).unwrap() {
            Some(message) => {
                assert!(message.payload() == payload(seq) && !is_removed(seq, applied));
                count += 1;
            }
            None => assert!(is_lost || is_removed(seq, applied), "{seq} has gone silently"),
        }
    }
    let by_subject = messages.count(&Selector::new(["s.*".parse().unwrap()]), 0).unwrap();
    assert_eq!((messages.state().messages, by_subject), (count, count));
}
