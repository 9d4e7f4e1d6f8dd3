//! Runs steps on a sublist and on a plain list, and panics where they disagree.
//!
//! The fuzz crate includes this file too.

use std::collections::{BTreeMap, BTreeSet};

use midge_sublist::{Filter, Key, Matches, Set, Subject, Sublist, Word};

/// One action. Text that is no valid filter or subject makes the step do nothing.
#[derive(Debug, Clone)]
pub enum Step {
    Insert {
        filter: Vec<u8>,
        queue: Option<Vec<u8>>,
    },
    /// Removes the live value at this position, modulo their number.
    Remove(usize),
    Match(Vec<u8>),
    /// Advances a scan by one set.
    Scan,
}

/// A filter and a queue name.
type Name = (Vec<u8>, Option<Vec<u8>>);

struct Live {
    name: Name,
    key: Key,
    value: usize,
}

#[derive(Default)]
struct Scan {
    cursor: usize,
    /// The sets that have lived since the scan began, and how often it has seen each.
    sightings: BTreeMap<Name, usize>,
}

#[derive(Default)]
struct Model {
    list: Sublist<usize>,
    found: Matches,
    live: Vec<Live>,
    removed: Vec<Key>,
    scan: Scan,
}

/// Runs `steps`, then removes whatever is left.
pub fn check(steps: impl IntoIterator<Item = Step>) {
    let mut model = Model::default();
    for (value, step) in steps.into_iter().enumerate() {
        match step {
            Step::Insert { filter, queue } => model.insert((filter, queue), value),
            Step::Remove(choice) => model.remove(choice),
            Step::Match(subject) => model.compare_matches(&subject),
            Step::Scan => model.advance_scan(),
        }
        assert_eq!(model.list.len(), model.live.len());
    }
    for key in model.removed.drain(..) {
        assert_eq!((model.list.get(key).copied(), model.list.remove(key)), (None, None));
    }
    while !model.live.is_empty() {
        model.remove(0);
    }
    assert!(model.list.is_empty() && model.list.sets().next().is_none());
}

fn name_of(set: Set<'_, usize>) -> Name {
    (set.filter.as_bytes().to_vec(), set.queue.map(|queue| queue.as_bytes().to_vec()))
}

fn sorted<'a>(values: impl IntoIterator<Item = &'a usize>) -> Vec<usize> {
    let mut values: Vec<_> = values.into_iter().copied().collect();
    values.sort_unstable();
    values
}

impl Model {
    fn insert(&mut self, name: Name, value: usize) {
        let queue = name.1.as_ref().map(Word::parse).transpose();
        if let (Ok(filter), Ok(queue)) = (Filter::parse(&name.0), queue) {
            let key = self.list.insert(filter, queue, value);
            self.live.push(Live { name, key, value });
        }
    }

    fn remove(&mut self, choice: usize) {
        let Some(position) = choice.checked_rem(self.live.len()) else { return };
        let Live { name, key, value } = self.live.swap_remove(position);
        let others = self.live.iter().filter(|other| other.name == name);
        let expected = sorted(others.map(|other| &other.value).chain([&value]));

        let set = self.list.set_of(key).unwrap();
        assert_eq!((&name_of(set), &sorted(set.members)), (&name, &expected));
        assert_eq!(self.list.get(key), Some(&value));
        assert_eq!(self.list.get_mut(key).copied(), Some(value));
        assert_eq!(self.list.remove(key), Some(value));
        self.removed.push(key);
        if expected.len() == 1 {
            self.scan.sightings.remove(&name);
        }
    }

    fn compare_matches(&mut self, subject: &[u8]) {
        let Ok(subject) = Subject::parse(subject) else { return };
        let mut expected: BTreeMap<Option<&[u8]>, Vec<usize>> = BTreeMap::new();
        for Live { name: (filter, queue), value, .. } in &self.live {
            if Filter::parse(filter).unwrap().matches(subject) {
                expected.entry(queue.as_deref()).or_default().push(*value);
            }
        }
        expected.values_mut().for_each(|values| values.sort_unstable());

        let exact = self.live.iter().filter(|live| live.name.0 == subject.as_bytes());
        let exact = if subject.is_literal() { exact.count() } else { 0 };
        assert_eq!(self.list.exact_counts(&[None, Some(subject)]), [0, exact]);

        self.list.matches(subject, &mut self.found);
        let plain = Some(self.found.plain()).filter(|sets| !sets.is_empty());
        let mut actual = BTreeMap::new();
        for sets in plain.into_iter().chain(self.found.groups()) {
            let queue = self.list.set(sets[0]).queue.map(Word::into_bytes);
            assert_eq!(actual.insert(queue, sorted(self.list.members_of(sets))), None);
        }
        assert_eq!(actual, expected);
        assert_eq!(plain.is_some(), expected.contains_key(&None));
        assert_eq!(self.found.has_groups(), expected.keys().any(Option::is_some));
        assert_eq!(self.found.is_empty(), expected.is_empty());
        assert_eq!(self.list.has_interest(subject), !expected.is_empty());
        assert_eq!(sorted(self.list.matching(subject)), sorted(expected.values().flatten()));
    }

    fn advance_scan(&mut self) {
        if self.scan.cursor == 0 {
            let names: BTreeSet<_> = self.live.iter().map(|live| &live.name).collect();
            assert_eq!(self.list.sets().count(), names.len());
            self.scan.sightings = names.into_iter().map(|name| (name.clone(), 0)).collect();
        }
        if let Some((cursor, set)) = self.list.sets_from(self.scan.cursor).next() {
            self.scan.cursor = cursor;
            self.scan.sightings.entry(name_of(set)).and_modify(|count| *count += 1);
        } else {
            assert!(self.scan.sightings.values().all(|&count| count == 1));
            self.scan.cursor = 0;
        }
    }
}
