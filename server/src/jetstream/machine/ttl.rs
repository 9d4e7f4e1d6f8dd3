//! The stored messages that have a `Nats-TTL`.

use std::collections::{BTreeMap, BTreeSet};

use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::time::Timestamp;

/// `Nats-TTL: never` is a deadline of [`Timestamp::MAX`].
#[derive(Default)]
pub(super) struct Deadlines {
    by_seq: BTreeMap<u64, Timestamp>,
    by_time: BTreeSet<(Timestamp, u64)>,
}

impl Deadlines {
    pub fn insert(&mut self, seq: u64, deadline: Timestamp) {
        self.by_seq.insert(seq, deadline);
        self.by_time.insert((deadline, seq));
    }

    #[inline]
    pub fn remove(&mut self, seq: u64) {
        if let Some(deadline) = self.by_seq.remove(&seq) {
            self.by_time.remove(&(deadline, seq));
        }
    }

    /// The deadline that comes first, and its message.
    pub fn first(&self) -> Option<(Timestamp, u64)> {
        self.by_time.first().copied().filter(|(deadline, _)| *deadline != Timestamp::MAX)
    }

    pub fn never_expires(&self, seq: u64) -> bool {
        self.by_seq.get(&seq) == Some(&Timestamp::MAX)
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.put_varint(self.by_seq.len() as u64);
        for (seq, deadline) in &self.by_seq {
            out.put_varint(*seq);
            out.put_signed(deadline.0);
        }
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut deadlines = Self::default();
        for _ in 0..saved.varint()? {
            deadlines.insert(saved.varint()?, Timestamp(saved.signed()?));
        }
        Ok(deadlines)
    }
}
