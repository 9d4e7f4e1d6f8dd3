//! The public face of the table, and the keys that name single values in it.

use std::fmt;
use std::num::NonZeroU32;

use midge_proto::{Filter, Subject, Word};

use crate::matches::{Matches, SetId};
use crate::sets::{Entry, Sets};
use crate::slab::{Slab, Slot};

/// Names one inserted value, in eight bytes.
///
/// Once that value is removed, the key never names another in the same [`Sublist`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    slot: Slot,
    serial: NonZeroU32,
}

/// All the values that share one filter and one queue name, or the lack of one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Set<'a, T> {
    /// The filter that they were inserted with.
    pub filter: Filter<&'a [u8]>,
    /// The queue name that they were inserted with.
    pub queue: Option<Word<&'a [u8]>>,
    /// The values: at least one, in no particular order.
    pub members: &'a [T],
}

impl<T> Copy for Set<'_, T> {}

impl<T> Clone for Set<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> Set<'a, T> {
    #[inline]
    fn of(entry: &'a Entry<T>) -> Self {
        let (filter, members) = (entry.filter.borrowed(), entry.members.values());
        Self { filter, queue: entry.queue(), members }
    }
}

/// Where the value of a key is now.
#[derive(Clone, Copy)]
struct Location {
    serial: NonZeroU32,
    set: Slot,
    position: u32,
}

/// A table from subject filters to values. See the [crate documentation](crate) for examples.
pub struct Sublist<T> {
    sets: Sets<T>,
    locations: Slab<Location>,
}

impl<T> Sublist<T> {
    /// An empty table. It allocates nothing.
    pub fn new() -> Self {
        Self { sets: Sets::default(), locations: Slab::default() }
    }

    /// Adds `value` under `filter`, as a member of the group `queue` if there is one.
    ///
    /// Equal values may be inserted any number of times; each has its own key.
    ///
    /// # Panics
    ///
    /// If the table would hold 2<sup>32</sup> values, or as many tokens of wildcard filters.
    pub fn insert(&mut self, filter: Filter<&[u8]>, queue: Option<Word<&[u8]>>, value: T) -> Key {
        let set = self.sets.find_or_add(filter, queue);
        let members = &mut self.sets.entries[set].members;
        let position = members.values().len() as u32;
        let slot = self.locations.insert_with(|serial| Location { serial, set, position });
        members.push(slot, value);
        Key { slot, serial: self.locations[slot].serial }
    }

    /// Takes a value out, in a time that does not depend on the size of its set.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let Location { set, position, .. } = self.location(key)?;
        self.locations.remove(key.slot);
        let members = &mut self.sets.entries[set].members;
        let value = members.swap_remove(position as usize);
        if let Some(moved) = members.key_at(position as usize) {
            self.locations[moved].position = position;
        } else if members.values().is_empty() {
            self.sets.remove(set);
        }
        Some(value)
    }

    /// The value of `key`, unless it was removed.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let location = self.location(key)?;
        self.sets.entries[location.set].members.values().get(location.position as usize)
    }

    /// The value of `key`, unless it was removed. Changing it leaves every [`SetId`] valid.
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let location = self.location(key)?;
        self.sets.entries[location.set].members.values_mut().get_mut(location.position as usize)
    }

    /// The set that holds the value of `key`, unless it was removed.
    pub fn set_of(&self, key: Key) -> Option<Set<'_, T>> {
        Some(self.set(SetId(self.location(key)?.set)))
    }

    /// A matched set.
    ///
    /// # Panics
    ///
    /// An `id` from before an insertion or removal may panic, or name another set.
    #[inline]
    pub fn set(&self, id: SetId) -> Set<'_, T> {
        Set::of(&self.sets.entries[id.0])
    }

    /// The members of a matched set.
    ///
    /// # Panics
    ///
    /// As [`Sublist::set`] does.
    #[inline]
    pub fn members(&self, id: SetId) -> &[T] {
        self.sets.entries[id.0].members.values()
    }

    /// The members of several matched sets, such as [`Matches::plain`] or one queue group.
    ///
    /// # Panics
    ///
    /// As [`Sublist::set`] does.
    pub fn members_of(&self, ids: &[SetId]) -> impl Iterator<Item = &T> + Clone {
        ids.iter().flat_map(|&id| self.members(id))
    }

    /// Replaces the contents of `out` with the sets that `subject` reaches.
    ///
    /// It allocates only to grow `out`. A subject with an empty token reaches nothing, and `*` and
    /// `>` in a subject are ordinary tokens.
    pub fn matches(&self, subject: Subject<&[u8]>, out: &mut Matches) {
        self.sets.matches(subject, out);
    }

    /// Every value that `subject` reaches, with a queue name or not.
    ///
    /// This is the short way. [`Sublist::matches`] tells queue groups apart, and reuses memory.
    pub fn matching(&self, subject: Subject<&[u8]>) -> impl Iterator<Item = &T> + use<'_, T> {
        let mut found = Matches::default();
        self.matches(subject, &mut found);
        found.plain.into_iter().chain(found.queued).flat_map(|id| self.members(id))
    }

    /// Whether `subject` reaches any value. It stops at the first.
    ///
    /// It allocates only if filters branch into both a literal and `*` at more than 16 of the
    /// subject's tokens.
    pub fn has_interest(&self, subject: Subject<&[u8]>) -> bool {
        self.sets.has_interest(subject)
    }

    /// For each subject, how many values have exactly that subject as their literal filter, with a
    /// queue name or not. `None` counts as 0.
    ///
    /// In a table of tens of thousands of filters, a lookup is mostly a wait for memory. Looking up
    /// several subjects together overlaps those waits.
    pub fn exact_counts<const N: usize>(
        &self,
        subjects: &[Option<Subject<&[u8]>>; N],
    ) -> [usize; N] {
        self.sets.exact_counts(subjects)
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.locations.len()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every set, in no particular order.
    pub fn sets(&self) -> impl Iterator<Item = Set<'_, T>> {
        self.sets_from(0).map(|(_, set)| set)
    }

    /// Scans the sets from `cursor`, which is 0 at first. Each comes with the cursor that resumes
    /// after it, so that a long scan can let go of a lock now and then.
    ///
    /// Whatever changes in between, a scan sees each set that lives throughout exactly once.
    ///
    /// ```
    /// use midge_sublist::{Filter, Sublist};
    ///
    /// let mut list = Sublist::new();
    /// let first = list.insert(Filter::parse("a")?, None, 1);
    /// list.insert(Filter::parse("b")?, None, 2);
    ///
    /// let (cursor, _) = list.sets_from(0).next().unwrap();
    /// list.remove(first);
    /// let (_, set) = list.sets_from(cursor).next().unwrap();
    /// assert_eq!(set.members, [2]);
    /// # Ok::<(), midge_sublist::SubjectError>(())
    /// ```
    pub fn sets_from(&self, cursor: usize) -> impl Iterator<Item = (usize, Set<'_, T>)> {
        self.sets.entries.iter_from(cursor).map(|(cursor, entry)| (cursor, Set::of(entry)))
    }

    #[inline]
    fn location(&self, key: Key) -> Option<Location> {
        self.locations.get(key.slot).copied().filter(|location| location.serial == key.serial)
    }
}

impl<T> Default for Sublist<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for Sublist<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sets()).finish()
    }
}
