//! A map of bounded size that forgets its oldest entries in bulk.
//!
//! New entries go into the young generation. When that is full or has aged, it becomes the old
//! generation and the previous old one is dropped. No entry needs a timer or a place in a list.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::mem;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(crate) struct TwoGenerationMap<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    capacity: usize,
    weigh: fn(&K) -> usize,
    young_weight: usize,
    young_since: Option<Instant>,
}

impl<K: Hash + Eq, V> TwoGenerationMap<K, V> {
    /// A generation is full once the weights of its keys add up to `capacity`.
    pub fn new(capacity: usize, weigh: fn(&K) -> usize) -> Self {
        let (young, old) = Default::default();
        Self { young, old, capacity, weigh, young_weight: 0, young_since: None }
    }

    /// Adds an entry to the young generation, replacing any entry with the same key.
    pub fn insert(&mut self, key: K, value: V) {
        self.remove(&key);
        if self.young_weight >= self.capacity {
            self.rotate(None);
        }
        self.young_weight += (self.weigh)(&key);
        self.young.insert(key, value);
    }

    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        match self.young.remove_entry(key) {
            Some((key, _)) => self.young_weight -= (self.weigh)(&key),
            None => _ = self.old.remove(key),
        }
    }

    /// Starts a new generation if the young one is older than `lifetime`, and says whether it did.
    /// No entry younger than `lifetime` is dropped.
    pub fn age(&mut self, now: Instant, lifetime: Duration) -> bool {
        let is_due = now.duration_since(*self.young_since.get_or_insert(now)) > lifetime;
        if is_due {
            self.rotate(Some(now));
        }
        is_due
    }

    fn rotate(&mut self, now: Option<Instant>) {
        self.old = mem::take(&mut self.young);
        (self.young_weight, self.young_since) = (0, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(map: &mut TwoGenerationMap<u8, ()>) -> Vec<u8> {
        (0..10).filter(|key| map.get_mut(key).is_some()).collect()
    }

    #[test]
    fn the_oldest_generation_makes_room_and_removed_entries_take_none() {
        let mut map = TwoGenerationMap::new(2, |_| 1);
        (0..5).for_each(|key| map.insert(key, ()));
        assert_eq!(keys(&mut map), [2, 3, 4]);
        for key in 5..10 {
            map.insert(key, ());
            map.remove(&key);
        }
        assert_eq!(keys(&mut map), [2, 3, 4]);
    }

    #[test]
    fn an_entry_lasts_between_one_and_two_lifetimes() {
        let (mut map, start) = (TwoGenerationMap::new(100, |_| 1), Instant::now());
        for second in 0..7 {
            map.age(start + Duration::from_secs(second.into()), Duration::from_secs(2));
            map.insert(second, ());
        }
        assert_eq!(keys(&mut map), [3, 4, 5, 6]);
    }
}
