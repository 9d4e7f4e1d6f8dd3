//! The mailboxes that want to know when interest in a literal subject comes or goes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use midge_proto::{Subject, Word};

use super::subscription::Sid;
use crate::broker::endpoint::Subscriber;

type Watcher = (Arc<Subscriber>, Sid);

#[derive(Default)]
pub(crate) struct Watches {
    by_subject: HashMap<Box<[u8]>, Vec<Watcher>>,
    /// By subscriber id, the subjects that it watches.
    by_subscriber: HashMap<u64, HashSet<Box<[u8]>>>,
}

impl Watches {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    pub(crate) fn of(&self, subject: &[u8]) -> &[Watcher] {
        self.by_subject.get(subject).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn add(&mut self, by: &Arc<Subscriber>, subject: Subject<&[u8]>, sid: Word<&[u8]>) {
        self.remove(by.id, subject, sid);
        let watchers = self.by_subject.entry(subject.as_bytes().into()).or_default();
        watchers.push((by.clone(), sid.to_storage()));
        self.by_subscriber.entry(by.id).or_default().insert(subject.as_bytes().into());
    }

    pub(crate) fn remove(&mut self, id: u64, subject: Subject<&[u8]>, sid: Word<&[u8]>) {
        let subject = subject.as_bytes();
        self.retain(subject, |(by, own)| by.id != id || *own != sid);
        if self.of(subject).iter().all(|(by, _)| by.id != id)
            && let Some(subjects) = self.by_subscriber.get_mut(&id)
        {
            subjects.remove(subject);
        }
    }

    pub(crate) fn remove_all(&mut self, id: u64) {
        for subject in self.by_subscriber.remove(&id).into_iter().flatten() {
            self.retain(&subject, |(by, _)| by.id != id);
        }
    }

    fn retain(&mut self, subject: &[u8], keep: impl Fn(&Watcher) -> bool) {
        let Some(watchers) = self.by_subject.get_mut(subject) else { return };
        watchers.retain(keep);
        if watchers.is_empty() {
            self.by_subject.remove(subject);
        }
    }
}
