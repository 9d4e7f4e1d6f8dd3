//! The broker's two halves of pacing across a link.
//!
//! The node whose readers are far behind collects their interest in [`CongestedReaders`]. Its peer
//! enters that interest in the link's [`PausedInterest`], and publishers who match it wait. The
//! link's session carries the news from one to the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use midge_proto::{Filter, Subject, Word};
use midge_sublist::{Key, Matches, Sublist};
use parking_lot::RwLock;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::subscriber::AccountName;
use crate::transport::Outbox;

/// A reader's filters in one account are merged into one wildcard once it has this many.
const MAX_FILTERS: usize = 16;

/// The most that one peer may pause at a time.
const MAX_PAUSED: usize = 1 << 16;

/// An account, and a filter in it.
pub(crate) type Interest = (AccountName, Filter);

/// The local readers that one link's messages are too fast for, and what each gets over it.
#[derive(Default)]
pub(crate) struct CongestedReaders(hashbrown::HashMap<usize, (Arc<Outbox>, Vec<Interest>)>);

impl CongestedReaders {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::broker) fn note(
        &mut self,
        outbox: &Arc<Outbox>,
        account: &AccountName,
        filter: Filter<&[u8]>,
    ) {
        let reader = self.0.entry(Arc::as_ptr(outbox).addr());
        add_interest(
            &mut reader.or_insert_with(|| (outbox.clone(), Vec::new())).1,
            account,
            filter,
        );
    }

    /// Forgets the readers that have caught up or stalled, and lists the interest of the rest.
    pub(crate) fn current(&mut self) -> impl Iterator<Item = &Interest> {
        self.0.retain(|_, (outbox, _)| outbox.is_congested());
        self.0.values().flat_map(|(_, interests)| interests)
    }
}

fn add_interest(interests: &mut Vec<Interest>, account: &AccountName, filter: Filter<&[u8]>) {
    let known = || interests.iter().filter(|it| it.0 == *account).map(|it| it.1.borrowed());
    if known().any(|known| known.covers(filter)) {
        return;
    }
    let mut added = filter.to_storage();
    if known().count() >= MAX_FILTERS {
        added = known().fold(added, |wide: Filter, known| common_wildcard(wide.borrowed(), known));
        interests.retain(|it| it.0 != *account);
    }
    interests.push((account.clone(), added));
}

/// The leading tokens that both filters have, and `>` in place of the rest.
fn common_wildcard(one: Filter<&[u8]>, other: Filter<&[u8]>) -> Filter {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let shared = &one[..one.iter().zip(other).take_while(|(one, other)| one == other).count()];
    let tokens = &shared[..memchr::memrchr(b'.', shared).map_or(0, |dot| dot + 1)];
    Filter::new([tokens, b">"].concat().into()).expect("whole tokens of a filter, and a wildcard")
}

/// The interest for which a peer has asked this node's publishers to wait.
#[derive(Default)]
pub(crate) struct PausedInterest {
    /// Lets messages skip the lock while nothing is paused.
    is_any: AtomicBool,
    table: RwLock<PauseTable>,
}

#[derive(Default)]
struct PauseTable {
    /// Each token is cancelled when its pause ends.
    by_account: HashMap<Box<[u8]>, Sublist<CancellationToken>>,
    pauses: HashMap<Interest, (Key, DropGuard)>,
}

impl PausedInterest {
    #[inline(always)]
    pub(crate) fn is_any(&self) -> bool {
        self.is_any.load(Relaxed)
    }

    pub(crate) fn pause(&self, interest: Interest) {
        let PauseTable { by_account, pauses } = &mut *self.table.write();
        if pauses.len() < MAX_PAUSED && !pauses.contains_key(&interest) {
            let filters = by_account.entry(interest.0.as_bytes().into()).or_default();
            let token = CancellationToken::new();
            let key = filters.insert(interest.1.borrowed(), None, token.clone());
            pauses.insert(interest, (key, token.drop_guard()));
            self.is_any.store(true, Relaxed);
        }
    }

    pub(crate) fn resume(&self, interest: &Interest) {
        let PauseTable { by_account, pauses } = &mut *self.table.write();
        let account = interest.0.as_bytes();
        if let Some(((key, _guard), filters)) =
            pauses.remove(interest).zip(by_account.get_mut(account))
        {
            filters.remove(key);
            if filters.is_empty() {
                by_account.remove(account);
            }
            self.is_any.store(!pauses.is_empty(), Relaxed);
        }
    }

    pub(crate) fn resume_all(&self) {
        *self.table.write() = PauseTable::default();
        self.is_any.store(false, Relaxed);
    }

    /// Adds a pause that a message on `subject` falls under to `found`, if there is one.
    #[cold]
    pub(in crate::broker) fn find(
        &self,
        account: Word<&[u8]>,
        subject: Subject<&[u8]>,
        matches: &mut Matches,
        found: &mut Vec<CancellationToken>,
    ) {
        let table = self.table.read();
        let Some(filters) = table.by_account.get(account.as_bytes()) else { return };
        filters.matches(subject, matches);
        // Only recent ones are compared, so that the cost of a message stays bounded.
        let is_new =
            |token: &&_| !found.iter().rev().take(MAX_FILTERS).any(|known| known == *token);
        found.extend(filters.members_of(matches.plain()).find(is_new).cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interest(account: &str, filter: &str) -> Interest {
        (Word::parse(account).unwrap().to_storage(), Filter::parse(filter).unwrap().to_storage())
    }

    fn merged(filters: impl IntoIterator<Item = String>) -> Vec<Interest> {
        let mut interests = vec![interest("B", "other")];
        for (account, filter) in filters.into_iter().map(|filter| interest("A", &filter)) {
            add_interest(&mut interests, &account, filter.borrowed());
        }
        assert_eq!(interests.remove(0), interest("B", "other"));
        interests
    }

    #[test]
    fn many_filters_of_one_reader_become_the_wildcard_that_covers_them() {
        let meters = |count| (0..count).map(|number| format!("site.meter.1{number}.now"));
        assert_eq!(merged(meters(16).chain(meters(16))).len(), 16);
        assert_eq!(merged(meters(1000)), [interest("A", "site.meter.>")]);
        assert_eq!(merged(meters(16).chain(["site.meter".into()])), [interest("A", "site.>")]);
        assert_eq!(merged(meters(16).chain(["sit".into()])), [interest("A", ">")]);
    }

    #[test]
    fn a_pause_holds_only_matching_subjects_of_its_account_until_it_ends() {
        let paused = PausedInterest::default();
        let find = |account: &str, subject: &str| {
            let (account, subject) =
                (Word::parse(account).unwrap(), Subject::parse(subject).unwrap());
            let mut found = Vec::new();
            (0..2).for_each(|_| paused.find(account, subject, &mut Matches::default(), &mut found));
            found
        };
        paused.pause(interest("A", "a.*"));
        paused.pause(interest("A", "b"));
        let (first, second) = (find("A", "a.1"), find("A", "b"));
        assert_eq!(
            [&first, &second, &find("A", "a"), &find("B", "a.1")].map(Vec::len),
            [1, 1, 0, 0]
        );

        paused.resume(&interest("A", "a.*"));
        assert!(first[0].is_cancelled() && !second[0].is_cancelled() && paused.is_any());
        paused.resume_all();
        assert!(second[0].is_cancelled() && !paused.is_any());
    }
}
