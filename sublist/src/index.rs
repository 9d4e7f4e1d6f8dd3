//! A hash table of small values whose names live elsewhere.

use std::ops::Range;

use hashbrown::HashTable;

/// A table this small is not worth shrinking.
const SMALL: usize = 32;

/// Finds small values, such as [`Key`](crate::Key)s, by a name that it does not store.
///
/// It keeps each value beside 32 bits of its name's hash, so that resizing reads no name. Its
/// size follows its contents down as well as up.
///
/// ```
/// use std::hash::{BuildHasher, RandomState};
///
/// use midge_sublist::{Filter, Index, Sublist};
///
/// let (mut list, mut by_sid, seed) = (Sublist::new(), Index::default(), RandomState::new());
/// let hash = seed.hash_one("sid 7") as u32;
/// by_sid.insert(hash, list.insert(Filter::parse("a.*")?, None, "sid 7"));
///
/// let key = by_sid.find(hash, |key| list.get(key) == Some(&"sid 7")).unwrap();
/// by_sid.remove(hash, key);
/// assert!(by_sid.is_empty());
/// # Ok::<(), midge_sublist::SubjectError>(())
/// ```
#[derive(Debug)]
pub struct Index<T>(HashTable<(u32, T)>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<T: Copy + Eq> Index<T> {
    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no values.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A value with this hash that `is_wanted`, which has to compare the names.
    #[inline]
    pub fn find(&self, hash: u32, is_wanted: impl Fn(T) -> bool) -> Option<T> {
        let found = self.0.find(widen(hash), |&(other, value)| other == hash && is_wanted(value));
        found.map(|&(_, value)| value)
    }

    /// Adds a value, without looking for another of the same name.
    #[inline]
    pub fn insert(&mut self, hash: u32, value: T) {
        self.0.insert_unique(widen(hash), (hash, value), |&(hash, _)| widen(hash));
    }

    /// Takes out a value, if it is there.
    #[inline]
    pub fn remove(&mut self, hash: u32, value: T) {
        if let Ok(entry) = self.0.find_entry(widen(hash), |&entry| entry == (hash, value)) {
            entry.remove();
        }
        if self.0.num_buckets() > SMALL.max(8 * self.len()) {
            self.0.shrink_to(2 * self.len(), |&(hash, _)| widen(hash));
        }
    }

    /// Every value with its hash, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, T)> {
        self.0.iter().copied()
    }

    /// The number of places for values. See [`Index::values_at`].
    pub fn places(&self) -> usize {
        self.0.num_buckets()
    }

    /// The values in a range of places, for a scan in steps. Values move when the index is
    /// resized, so a scan across that may miss or repeat some.
    pub fn values_at(&self, places: Range<usize>) -> impl Iterator<Item = T> {
        let places = places.start..places.end.min(self.places());
        places.filter_map(|at| self.0.get_bucket(at)).map(|&(_, value)| value)
    }

    /// Every value, in no particular order.
    pub fn into_values(self) -> impl ExactSizeIterator<Item = T> {
        self.0.into_iter().map(|(_, value)| value)
    }
}

/// hashbrown takes the bucket from the low bits, and a tag from the high ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
