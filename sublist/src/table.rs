//! A hash table of slots whose text lives elsewhere, and the hasher that goes with it.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;

use crate::slab::Slot;

/// A table this small is not worth shrinking.
const SMALL: usize = 32;

pub(crate) type Hash = u32;

/// Randomly keyed aHash, since strangers choose the text.
#[derive(Default)]
pub(crate) struct TextHasher(ahash::RandomState);

impl TextHasher {
    #[inline(always)]
    pub fn hash(&self, text: &[u8]) -> Hash {
        let mut hasher = self.0.build_hasher();
        if let 16..=48 = text.len() {
            // Most subjects are this long. Three overlapping blocks take no branch on the length.
            let last = text.len() - 16;
            hasher.write_usize(last);
            for at in [0, last / 2, last] {
                hasher.write_u128(
                    text[at..].first_chunk().map_or(0, |block| u128::from_le_bytes(*block)),
                );
            }
        } else {
            hasher.write(text);
        }
        hasher.finish() as Hash
    }

    pub fn hash_pair(&self, first: &[u8], second: &[u8]) -> Hash {
        self.0.hash_one((first, second)) as Hash
    }
}

/// Keeps each slot beside its text's hash, so that resizing reads no text. Its size follows its
/// contents down as well as up.
#[derive(Default)]
pub(crate) struct Table(HashTable<(Hash, Slot)>);

impl Table {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first result of `check` for a slot with this hash. `check` has to compare the texts.
    #[inline(always)]
    pub fn find_map<T>(&self, hash: Hash, check: impl Fn(Slot) -> Option<T>) -> Option<T> {
        // The closures of `HashTable::find` and `Iterator::find_map` would not be inlined.
        for &(other, slot) in self.0.iter_hash(widen(hash)) {
            if other == hash
                && let Some(found) = check(slot)
            {
                return Some(found);
            }
        }
        None
    }

    /// Adds a slot, without looking for another with the same text.
    #[inline]
    pub fn insert(&mut self, hash: Hash, slot: Slot) {
        self.0.insert_unique(widen(hash), (hash, slot), |&(hash, _)| widen(hash));
    }

    #[inline]
    pub fn remove(&mut self, hash: Hash, slot: Slot) {
        if let Ok(entry) = self.0.find_entry(widen(hash), |&entry| entry == (hash, slot)) {
            entry.remove();
        }
        if self.0.num_buckets() > SMALL.max(8 * self.len()) {
            self.0.shrink_to(2 * self.len(), |&(hash, _)| widen(hash));
        }
    }
}

/// hashbrown takes the bucket from the low bits, and a tag from the high ones.
#[inline]
fn widen(hash: Hash) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
