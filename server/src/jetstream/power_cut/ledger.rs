//! What the clients of one stream have asked for and been told. It outlives every crash.

use std::collections::{BTreeMap, BTreeSet};

use midge_store::{MessageLog, Selector};

use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Accepted, Machine, Observer};
use crate::jetstream::replica::Replica;
use crate::jetstream::stream_config::{Retention, StreamConfig, limit};
use crate::jetstream::time::Nanos;

/// The consumers' names, which are also the second tokens of the subjects that each reads.
pub const CONSUMERS: [&str; 2] = ["a", "b"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Deletion {
    #[default]
    None,
    Asked,
    Confirmed,
}

/// All of a message follows from its id.
pub fn subject(id: u64) -> String {
    format!("s.{}.{}", CONSUMERS[id as usize % 2], id % 7)
}

pub fn payload(id: u64) -> Vec<u8> {
    id.to_le_bytes().repeat(1 + id as usize % 23)
}

#[derive(Default)]
pub struct Acks(Vec<Accepted>);

impl Observer for Acks {
    fn published(&mut self, result: Result<Accepted, ApiError>) {
        self.0.push(result.unwrap());
    }
}

pub struct Proposed {
    pub entry: Vec<u8>,
    /// The ids of its messages, if it is a publish.
    pub ids: Vec<u64>,
}

#[derive(Default)]
pub struct Ledger {
    pub config: StreamConfig,
    pub elapsed: Nanos,
    pub deletion: Deletion,
    /// Every command that the log took, and how many were applied and so answered.
    pub commands: Vec<Proposed>,
    pub applied: u64,
    /// The id of each acknowledged publish, by sequence.
    pub published: BTreeMap<u64, u64>,
    /// The sequences that a delete or a purge has been asked to remove.
    pub unwanted: BTreeSet<u64>,
    /// What a reader could have found missing.
    removed: BTreeSet<u64>,
    pub consumers: BTreeSet<String>,
    /// The sequences that workers have finished, and those whose ack was confirmed.
    pub finished: BTreeSet<u64>,
    pub confirmed: BTreeSet<u64>,
}

fn contents(log: &MessageLog) -> BTreeMap<u64, (u64, Vec<u8>, Vec<u8>)> {
    let after = |seq: u64| log.next(&Selector::all(), seq + 1).unwrap();
    let messages = std::iter::successors(after(0), |message| after(message.seq()));
    messages.map(|m| (m.seq(), (m.time(), m.subject().to_vec(), m.payload().to_vec()))).collect()
}

impl Ledger {
    pub fn new(config: StreamConfig) -> Self {
        Self { config, ..Self::default() }
    }

    /// Notes that the next command has been applied and answered.
    pub fn answered(&mut self, acks: Acks) {
        let ids = self.commands[self.applied as usize].ids.clone();
        ids.into_iter().zip(acks.0).for_each(|(id, accepted)| self.acknowledged(id, accepted));
        self.applied += 1;
    }

    fn acknowledged(&mut self, id: u64, Accepted { seq, is_duplicate }: Accepted) {
        let earlier = self.published.iter().find(|(_, other)| **other == id);
        assert!(
            earlier.is_none_or(|(&first, _)| is_duplicate && first == seq),
            "{id} is stored twice"
        );
        assert_eq!(*self.published.entry(seq).or_insert(id), id, "{seq} is used twice");
    }

    pub fn delivered(&self, seq: u64, body: &[u8]) {
        assert!(!self.confirmed.contains(&seq), "{seq} came again after its ack was confirmed");
        assert!(self.published.get(&seq).is_none_or(|&id| payload(id) == body));
    }

    pub fn note_removed(&mut self, log: &MessageLog) {
        let seqs = 1..=log.state().last_seq;
        self.removed.extend(seqs.filter(|&seq| !log.contains(seq).unwrap()));
    }

    pub fn check_recovered(&mut self, replica: &Replica) {
        assert_ne!(self.deletion, Deletion::Confirmed, "a deleted stream is back");
        assert!(replica.applied() >= self.applied, "an answered command is lost");
        self.commands.truncate(replica.applied() as usize);
        self.deletion = Deletion::None;

        let stored = contents(&replica.machine.contents.log);
        let mut twin = Machine::create(&self.commands[0].entry, MessageLog::in_memory()).unwrap();
        for index in 0..replica.applied() {
            let mut acks = Acks::default();
            _ = twin.apply(&self.commands[index as usize].entry, &mut acks).unwrap();
            // A command that survived without an answer is as binding, now that readers can see it.
            if index == self.applied {
                self.answered(acks);
            }
        }
        assert_eq!(replica.machine.contents.log.state(), twin.contents.log.state());
        assert!(stored == contents(&twin.contents.log) && replica.machine.save() == twin.save());

        assert!(!stored.keys().any(|seq| self.removed.contains(seq)), "a removed message is back");
        for (&seq, &id) in &self.published {
            match stored.get(&seq) {
                Some((_, _, body)) => assert_eq!(*body, payload(id)),
                None => assert!(self.may_be_gone(seq, id), "{seq} was acknowledged, and is lost"),
            }
        }
    }

    /// Whether a client or the stream's config explains a message's absence.
    fn may_be_gone(&self, seq: u64, id: u64) -> bool {
        let is_consumed =
            self.config.retention != Retention::Limits && self.finished.contains(&seq);
        let later =
            self.published.range(seq + 1..).filter(|(_, other)| subject(**other) == subject(id));
        is_consumed
            || self.unwanted.contains(&seq)
            || later.count() as u64 >= limit(self.config.max_msgs_per_subject)
    }

    /// Checks that the consumers, having run dry, have skipped nothing. Returns how many publishes
    /// were acknowledged, and how many acks confirmed.
    pub fn check_drained(&self) -> (usize, usize) {
        for (&seq, &id) in &self.published {
            assert!(self.finished.contains(&seq) || self.may_be_gone(seq, id), "{seq} was skipped");
        }
        (self.published.len(), self.confirmed.len())
    }
}
