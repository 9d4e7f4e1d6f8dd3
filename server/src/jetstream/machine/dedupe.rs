//! The `Nats-Msg-Id`s of the duplicate window.
//!
//! Records lie in one buffer in the order of their times, so remembering an id allocates nothing,
//! forgetting takes from the front, and a checkpoint is one copy.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::time::Timestamp;

#[derive(Default)]
pub(super) struct MessageIds {
    /// Records of a time, a sequence and an id.
    records: Vec<u8>,
    /// The bytes at the front of `records` that are forgotten.
    forgotten: usize,
    /// The bytes that have been cut from the front of `records`, so that positions stay valid.
    cut: u64,
    /// The position of each record, by the hash of its id.
    positions: HashTable<u64>,
    hasher: RandomState,
    newest: Timestamp,
}

struct Record<'a> {
    time: Timestamp,
    seq: u64,
    id: &'a [u8],
}

impl<'a> Record<'a> {
    fn decode(stored: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { time: Timestamp(stored.signed()?), seq: stored.varint()?, id: stored.bytes()? })
    }

    fn at(records: &'a [u8], offset: u64) -> Self {
        Self::decode(&mut Reader::new(&records[offset as usize..]))
            .expect("positions point at whole records")
    }
}

impl MessageIds {
    /// The sequence of the message that had this id.
    pub fn find(&self, id: &[u8]) -> Option<u64> {
        let record = |position: &u64| Record::at(&self.records, position - self.cut);
        let found = self.positions.find(self.hasher.hash_one(id), |at| record(at).id == id);
        found.map(|position| record(position).seq)
    }

    /// Remembers an id that is not known. `time` never falls from one call to the next.
    pub fn insert(&mut self, id: &[u8], seq: u64, time: Timestamp) {
        let position = self.cut + self.records.len() as u64;
        self.records.put_signed(time.0);
        self.records.put_varint(seq);
        self.records.put_bytes(id);
        self.newest = time;
        let rehash = |at: &u64| self.hasher.hash_one(Record::at(&self.records, at - self.cut).id);
        self.positions.insert_unique(self.hasher.hash_one(id), position, rehash);
    }

    /// Forgets the ids that were stored at or before `time`.
    pub fn forget_until(&mut self, time: Timestamp) {
        if self.newest().is_none_or(|newest| newest <= time) {
            return self.clear();
        }
        let mut rest = Reader::new(&self.records[self.forgotten..]);
        while let Some(record) = Record::decode(&mut rest).ok().filter(|it| it.time <= time) {
            let position = self.cut + self.forgotten as u64;
            let hash = self.hasher.hash_one(record.id);
            if let Ok(entry) = self.positions.find_entry(hash, |at| *at == position) {
                entry.remove();
            }
            self.forgotten = self.records.len() - rest.rest().len();
        }
        if self.forgotten > self.records.len() / 2 {
            self.records.drain(..self.forgotten);
            self.cut += std::mem::take(&mut self.forgotten) as u64;
        }
    }

    fn clear(&mut self) {
        (self.records, self.positions, self.forgotten) = Default::default();
    }

    /// When the last of the remembered ids was stored.
    pub fn newest(&self) -> Option<Timestamp> {
        (!self.positions.is_empty()).then_some(self.newest)
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.put_bytes(&self.records[self.forgotten..]);
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (mut ids, mut records) = (Self::default(), Reader::new(saved.bytes()?));
        while !records.is_empty() {
            let Record { time, seq, id } = Record::decode(&mut records)?;
            ids.insert(id, seq, time);
        }
        Ok(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_ids_of_the_window_are_known_also_after_a_checkpoint() {
        let mut ids = MessageIds::default();
        let id = |seq: u64| format!("id-{seq}").into_bytes();
        for seq in 1..=500 {
            ids.forget_until(Timestamp(seq as i64 - 40));
            ids.insert(&id(seq), seq, Timestamp(seq as i64));
        }
        let mut saved = Vec::new();
        ids.save(&mut saved);
        for ids in [&ids, &MessageIds::load(&mut Reader::new(&saved)).unwrap()] {
            let known: Vec<_> = (1..=500).filter_map(|seq| ids.find(&id(seq))).collect();
            assert_eq!(known, (461..=500).collect::<Vec<_>>());
        }
        assert!(ids.records.len() < 2000, "forgotten records are freed");
    }
}
