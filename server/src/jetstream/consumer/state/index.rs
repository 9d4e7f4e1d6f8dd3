//! Finds the consumers whose filters match a subject, without looking at the others.

use std::collections::BTreeSet;

use midge_proto::Subject;
use midge_sublist::{Key, Matches, Sublist};
use smallvec::SmallVec;

use crate::jetstream::consumer::config::ConsumerConfig;

/// `T` identifies a consumer.
pub(crate) struct FilterIndex<T> {
    unfiltered: BTreeSet<T>,
    filtered: Sublist<T>,
    matches: Matches,
    found: Vec<T>,
}

/// What [`FilterIndex::remove`] needs to take a consumer out again.
#[derive(Debug, Default)]
pub(crate) struct IndexKeys(SmallVec<[Key; 1]>);

impl<T> Default for FilterIndex<T> {
    fn default() -> Self {
        let (unfiltered, matches, found) = Default::default();
        Self { unfiltered, filtered: Sublist::new(), matches, found }
    }
}

impl<T: Copy + Ord> FilterIndex<T> {
    pub fn insert(&mut self, consumer: T, config: &ConsumerConfig) -> IndexKeys {
        let keys = config.filters().map(|filter| self.filtered.insert(filter, None, consumer));
        let keys = IndexKeys(keys.collect());
        if keys.0.is_empty() {
            self.unfiltered.insert(consumer);
        }
        keys
    }

    pub fn remove(&mut self, consumer: T, keys: &IndexKeys) {
        self.unfiltered.remove(&consumer);
        for &key in &keys.0 {
            self.filtered.remove(key);
        }
    }

    /// The consumers that take every subject.
    #[inline]
    pub fn unfiltered(&self) -> impl Iterator<Item = T> {
        self.unfiltered.iter().copied()
    }

    #[inline]
    pub fn has_filtered(&self) -> bool {
        !self.filtered.is_empty()
    }

    /// The filtered consumers that take `subject`, each once.
    #[inline]
    pub fn filtered(&mut self, subject: &[u8]) -> &[T] {
        let Ok(subject) = Subject::new(subject) else { return &[] };
        self.filtered.matches(subject, &mut self.matches);
        match self.matches.plain() {
            [] => &[],
            // No consumer has the same filter twice.
            [only] => self.filtered.members(*only),
            several => {
                self.found.clear();
                self.found.extend(self.filtered.members_of(several));
                self.found.sort_unstable();
                self.found.dedup();
                &self.found
            }
        }
    }
}
