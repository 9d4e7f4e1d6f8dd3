//! A hash table of slots whose text lives elsewhere.
//!
//! An entry is eight bytes: the slot and its hash, so that resizing reads no text.

use std::hash::{BuildHasher, Hasher, RandomState};

use hashbrown::HashTable;

use crate::slab::Slot;

/// A table this small is not worth shrinking.
const SMALL: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hash(u32);

impl Hash {
    /// hashbrown takes the bucket from the low bits, and a tag from the high ones.
    #[inline]
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

#[derive(Default)]
pub(crate) struct Table {
    entries: HashTable<(Hash, Slot)>,
    /// Randomly seeded SipHash, since strangers choose the text.
    seed: RandomState,
}

impl Table {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Hashes the concatenation of `parts`.
    #[inline]
    pub fn hash<const N: usize>(&self, parts: [&[u8]; N]) -> Hash {
        let mut hasher = self.seed.build_hasher();
        for part in parts {
            hasher.write(part);
        }
        Hash(hasher.finish() as u32)
    }

    #[inline]
    pub fn find(&self, hash: Hash, is_wanted: impl Fn(Slot) -> bool) -> Option<Slot> {
        let found = self.entries.find(hash.widened(), |&(h, slot)| h == hash && is_wanted(slot));
        found.map(|&(_, slot)| slot)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|&(_, slot)| slot)
    }

    pub fn insert(&mut self, hash: Hash, slot: Slot) {
        self.entries.insert_unique(hash.widened(), (hash, slot), |(hash, _)| hash.widened());
    }

    pub fn remove(&mut self, hash: Hash, slot: Slot) {
        if let Ok(entry) = self.entries.find_entry(hash.widened(), |&(_, s)| s == slot) {
            entry.remove();
        }
        if self.entries.num_buckets() > SMALL.max(8 * self.len()) {
            self.entries.shrink_to(2 * self.len(), |(hash, _)| hash.widened());
        }
    }
}
