//! Finds one subscriber's or link's subscriptions by their names, which the sublist stores.

use std::ops::Range;

use hashbrown::HashTable;
use midge_sublist::Key;

/// A table this small is not worth shrinking.
const SMALL: usize = 32;

/// Keeps each key beside 32 bits of its name's hash, so that resizing reads no name. Its size
/// follows its contents down as well as up.
#[derive(Debug, Default)]
pub(crate) struct KeyIndex(HashTable<(u32, Key)>);

impl KeyIndex {
    /// The number of keys.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A key with this hash that `is_wanted`, which has to compare the names.
    #[inline]
    pub fn find(&self, hash: u32, is_wanted: impl Fn(Key) -> bool) -> Option<Key> {
        let found = self.0.find(widen(hash), |&(other, key)| other == hash && is_wanted(key));
        found.map(|&(_, key)| key)
    }

    /// Adds a key, without looking for another of the same name.
    #[inline]
    pub fn insert(&mut self, hash: u32, key: Key) {
        self.0.insert_unique(widen(hash), (hash, key), |&(hash, _)| widen(hash));
    }

    /// Takes out a key, if it is there.
    #[inline]
    pub fn remove(&mut self, hash: u32, key: Key) {
        if let Ok(entry) = self.0.find_entry(widen(hash), |&entry| entry == (hash, key)) {
            entry.remove();
        }
        if self.0.num_buckets() > SMALL.max(8 * self.len()) {
            self.0.shrink_to(2 * self.len(), |&(hash, _)| widen(hash));
        }
    }

    /// Every key with its hash, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Key)> {
        self.0.iter().copied()
    }

    /// The number of buckets for keys. See [`Self::keys_at`].
    pub fn buckets(&self) -> usize {
        self.0.num_buckets()
    }

    /// The keys in a range of buckets, for a scan in steps. Keys move when the index is
    /// resized, so a scan across that may miss or repeat some.
    pub fn keys_at(&self, buckets: Range<usize>) -> impl Iterator<Item = Key> {
        let buckets = buckets.start..buckets.end.min(self.buckets());
        buckets.filter_map(|at| self.0.get_bucket(at)).map(|&(_, key)| key)
    }

    /// Every key, in no particular order.
    pub fn into_keys(self) -> impl ExactSizeIterator<Item = Key> {
        self.0.into_iter().map(|(_, key)| key)
    }
}

/// hashbrown takes the bucket from the low bits, and a tag from the high ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
