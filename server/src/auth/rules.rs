//! An allow or deny list, indexed for the lookup that every message needs.

use midge_proto::{Filter, Subject, Word};
use midge_sublist::Sublist;

use crate::config::Rule;

/// Up to this many entries, trying each in turn beats an index.
const MAX_SCANNED: usize = 12;

/// The filters of one list. Entries that name a queue are rare, and kept apart.
pub(super) struct RuleList {
    plain: Vec<Filter>,
    /// The positions in `plain`, if that is long.
    index: Option<Sublist<usize>>,
    queued: Vec<(Filter, Filter)>,
}

impl RuleList {
    pub fn new(rules: &[Rule]) -> Self {
        let (mut plain, mut queued) = (Vec::new(), Vec::new());
        for Rule { subject, queue } in rules.iter().cloned() {
            match queue {
                None => plain.push(subject),
                Some(queue) => queued.push((subject, queue)),
            }
        }
        let index = (plain.len() > MAX_SCANNED).then(|| {
            let mut index = Sublist::new();
            for (position, filter) in plain.iter().enumerate() {
                index.insert(filter.borrowed(), None, position);
            }
            index
        });
        Self { plain, index, queued }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.queued.is_empty()
    }

    /// Whether an entry without a queue matches.
    #[inline]
    pub fn matches(&self, subject: Subject<&[u8]>) -> bool {
        match &self.index {
            Some(index) => index.has_interest(subject),
            None => self.plain.iter().any(|filter| filter.matches(subject)),
        }
    }

    /// Among the queue entries that match `subject`, whether one names `queue`; `None` if there are none.
    pub fn matches_in_queue(&self, subject: Subject<&[u8]>, queue: Word<&[u8]>) -> Option<bool> {
        let about_subject = self.queued.iter().filter(|(filter, _)| filter.matches(subject));
        about_subject.map(|(_, names)| names.matches_name(queue)).max()
    }

    /// Whether one entry without a queue matches every subject that `filter` does.
    pub fn covers(&self, filter: Filter<&[u8]>) -> bool {
        let covers = |entry: &Filter| entry.covers(filter);
        match &self.index {
            // An entry that covers a filter also matches it as a subject.
            Some(index) => index.matching(filter.as_subject()).any(|&at| covers(&self.plain[at])),
            None => self.plain.iter().any(covers),
        }
    }

    /// False only if no entry without a queue shares a subject with `filter`. A long list is
    /// assumed to share one, since searching it would cost more than checking each message.
    pub fn may_overlap(&self, filter: Filter<&[u8]>) -> bool {
        self.index.is_some() || self.plain.iter().any(|it| it.intersection(filter).is_some())
    }

    /// Whether an entry without a queue shares a subject with `filter`.
    pub fn overlaps(&self, filter: Filter<&[u8]>) -> bool {
        match filter.is_literal() {
            true => self.matches(filter.as_subject()),
            false => self.plain.iter().any(|it| it.intersection(filter).is_some()),
        }
    }

    /// The entries as a config file has them.
    pub fn texts(&self) -> Vec<String> {
        let text = |filter: &Filter| String::from_utf8_lossy(filter.as_bytes()).into_owned();
        let queued = self.queued.iter().map(|(filter, queue)| text(filter) + " " + &text(queue));
        self.plain.iter().map(text).chain(queued).collect()
    }

    /// How many entries a look-up tries one after another.
    pub fn scanned_entries(&self) -> usize {
        self.plain.len().min(MAX_SCANNED) + self.queued.len()
    }

    /// The filters of the entries with a queue, whichever that is.
    pub fn queued(&self) -> impl Iterator<Item = &Filter> {
        self.queued.iter().map(|(filter, _)| filter)
    }

    /// The filters of the entries that name `queue`.
    pub fn naming(&self, queue: Option<Word<&[u8]>>) -> impl Iterator<Item = &Filter> {
        let named = self
            .queued
            .iter()
            .filter(move |(_, names)| queue.is_some_and(|queue| names.matches_name(queue)));
        named.map(|(filter, _)| filter)
    }
}
