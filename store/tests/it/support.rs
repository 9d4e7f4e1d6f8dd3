//! Stores so small that a few messages reach every limit.

use std::ops::Range;

use midge_store::{Log, MessageLog, Options, Recovered, SimDisk, Store};

/// Files of 4 KiB and blocks of 512 bytes, with room in the cache for few.
pub fn small() -> Options {
    Options { journal_bytes: 64 << 10, cache_bytes: 4 << 10, ..Options::default() }
}

pub fn open(disk: &SimDisk) -> (Store, Vec<Recovered>) {
    Store::open_on(disk.clone(), small()).unwrap()
}

pub fn restart(disk: &SimDisk) -> (Store, Vec<Recovered>) {
    disk.power_cycle();
    open(disk)
}

/// The seeds of a test: `usual` of them, or the range in `MIDGE_SEEDS`, such as `0..10000`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("MIDGE_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("MIDGE_SEEDS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Names a seed if its test panics.
pub struct Seed(pub u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat this: MIDGE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

pub fn payload(seq: u64) -> Vec<u8> {
    format!("<message {seq:06}>").into_bytes()
}

/// Journals and stores `count` messages over ten subjects, with checkpoints as they fall due.
pub fn publish(store: &Store, log: &mut Log, messages: &mut MessageLog, count: u64) {
    for _ in 0..count {
        let seq = messages.state().last_seq + 1;
        let index = log.append(0, &payload(seq)).unwrap();
        store.flush().unwrap();
        messages
            .append(seq, seq, format!("s.{}", seq % 10).as_bytes(), b"", &payload(seq))
            .unwrap();
        if log.checkpoint_due(messages, false) {
            log.checkpoint(messages, index, b"").unwrap();
            store.write_behind().unwrap();
        }
    }
}

pub fn checkpoint(store: &Store, log: &mut Log, messages: &mut MessageLog) {
    log.checkpoint(messages, log.last_index(), b"").unwrap();
    store.write_behind().unwrap();
    assert!(!log.checkpoint_pending());
}

/// The total size of the files whose names start with `prefix`.
pub fn usage(disk: &SimDisk, prefix: &str) -> u64 {
    let files = disk.files().into_iter().filter(|(name, _)| name.starts_with(prefix));
    files.map(|(_, bytes)| bytes.len() as u64).sum()
}

/// The first file whose name starts with `prefix` and that holds `text`, and where in it.
pub fn find(disk: &SimDisk, prefix: &str, text: &[u8]) -> Option<(String, u64)> {
    let mut files = disk.files().into_iter().filter(|(name, _)| name.starts_with(prefix));
    files.find_map(|(name, bytes)| {
        Some((name, bytes.windows(text.len()).position(|window| window == text)? as u64))
    })
}
