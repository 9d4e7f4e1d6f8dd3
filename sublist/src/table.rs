//! An index of slots by text, with its own hasher.

use std::hash::{BuildHasher, Hasher, RandomState};

use crate::Index;
use crate::slab::Slot;

pub(crate) type Hash = u32;

#[derive(Default)]
pub(crate) struct Table {
    pub slots: Index<Slot>,
    /// Randomly seeded SipHash, since strangers choose the text.
    seed: RandomState,
}

impl Table {
    /// Hashes the concatenation of `parts`.
    #[inline]
    pub fn hash<const N: usize>(&self, parts: [&[u8]; N]) -> Hash {
        let mut hasher = self.seed.build_hasher();
        for part in parts {
            hasher.write(part);
        }
        hasher.finish() as Hash
    }
}
