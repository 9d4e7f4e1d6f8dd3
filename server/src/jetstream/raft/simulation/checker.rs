//! What clients have seen, and the promises that it must keep.
//!
//! The stream's sequences order the writes to a key. So a key is a linearizable register exactly if
//! each operation comes out no lower in that order than all that ended before it began.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use bytes::Bytes;
use midge_store::{MessageLog, Selector};

/// A fault put in on purpose, to show that the checks can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    EarlyAck,
    StaleRead,
}

/// A read or a write that has begun.
pub struct Operation {
    pub subject: String,
    /// The subject's highest sequence that any client had seen by then.
    floor: u64,
}

/// Each message's subject and payload, by sequence.
pub type Contents = BTreeMap<u64, (Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub struct Checker {
    pub sabotage: Option<Sabotage>,
    pub violation: Option<String>,
    pub acks: u64,
    pub reads: u64,
    seen: BTreeMap<String, u64>,
    acknowledged: BTreeSet<String>,
    entries: BTreeMap<u64, Bytes>,
    /// The totals and the saved state after each entry.
    states: BTreeMap<u64, String>,
}

impl Checker {
    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violation.get_or_insert_with(violation);
        }
    }

    pub fn begin(&self, subject: String) -> Operation {
        Operation { floor: self.seen.get(&subject).copied().unwrap_or(0), subject }
    }

    pub fn acknowledge(&mut self, subject: &str) {
        self.acknowledged.insert(subject.into());
    }

    pub fn wrote(&mut self, write: &Operation, seq: u64) {
        let Operation { subject, floor } = write;
        self.require(seq > *floor, || format!("a write to {subject} got {seq}, after {floor}"));
        self.acknowledge(subject);
        self.observe(subject, seq);
        self.acks += 1;
    }

    pub fn read(&mut self, read: &Operation, seq: u64) {
        let Operation { subject, floor } = read;
        self.require(seq >= *floor, || format!("a stale read of {subject}: {seq} after {floor}"));
        self.observe(subject, seq);
        self.reads += 1;
    }

    fn observe(&mut self, subject: &str, seq: u64) {
        let seen = self.seen.entry(subject.into()).or_default();
        *seen = seq.max(*seen);
    }

    pub fn committed(&mut self, index: u64, entry: &Bytes) {
        let is_same = self.entries.entry(index).or_insert_with(|| entry.clone()) == entry;
        self.require(is_same, || format!("two entries were committed at {index}"));
    }

    pub fn reached(&mut self, index: u64, state: impl Debug) {
        let state = format!("{state:?}");
        let first = self.states.entry(index).or_insert_with(|| state.clone()).clone();
        self.require(first == state, || format!("replicas differ at {index}: {first}, {state}"));
    }

    /// Checks the messages of all replicas, once they have come to rest.
    pub fn finish(&mut self, copies: &[Contents]) {
        self.require(copies.iter().all(|copy| *copy == copies[0]), || "the copies differ".into());
        let last: BTreeMap<_, _> = copies[0].iter().map(|(&seq, it)| (&it.0[..], seq)).collect();
        for subject in self.acknowledged.clone() {
            let floor = self.seen.get(&subject).copied().unwrap_or(1);
            let is_kept = last.get(subject.as_bytes()).is_some_and(|&seq| seq >= floor);
            self.require(is_kept, || format!("an acknowledged write is lost: {subject}"));
        }
    }
}

/// `None` if a message is damaged.
pub fn contents(log: &MessageLog) -> Option<Contents> {
    let (mut contents, mut from) = (Contents::new(), 0);
    while let Some(message) = log.next(&Selector::all(), from).ok()? {
        contents.insert(message.seq(), (message.subject().into(), message.payload().into()));
        from = message.seq() + 1;
    }
    Some(contents)
}
