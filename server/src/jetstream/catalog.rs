//! Which streams an account has, and which subjects and reservations they have claimed.
//!
//! A claim is made before its command is proposed and undone if that fails, so two streams never
//! hold one name or subject. The catalog is not stored: each stream's log has its own config, and
//! the catalog is rebuilt from those at the start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use midge_proto::Filter;

use super::claims::{self, no_room};
use super::error::ApiError;
use super::handle::StreamHandle;
use super::origin_rules;
use super::overlap::OverlapIndex;
use super::quota::Quotas;
use super::stream_config::{Storage, StreamConfig};
use crate::config::AccountJetStream;

pub(crate) struct Catalog {
    streams: BTreeMap<Arc<str>, Entry>,
    subjects: OverlapIndex<Arc<str>>,
    pub limits: AccountJetStream,
    account: Arc<Quotas>,
    node: Arc<Quotas>,
}

struct Entry {
    handle: Arc<StreamHandle>,
    config: Arc<StreamConfig>,
}

impl Catalog {
    pub fn new(account: Arc<Quotas>, node: Arc<Quotas>) -> Self {
        let (streams, subjects, limits) = Default::default();
        Self { streams, subjects, limits, account, node }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<StreamHandle>> {
        self.streams.get(name).map(|entry| &entry.handle)
    }

    /// The config that a stream has, or has claimed.
    pub fn config(&self, name: &str) -> Option<&StreamConfig> {
        self.streams.get(name).map(|entry| &*entry.config)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<StreamHandle>)> {
        self.streams.iter().map(|(name, entry)| (name, &entry.handle))
    }

    /// The streams that have a subject in common with `filter`.
    pub fn overlapping(&self, filter: Filter<&[u8]>) -> BTreeSet<Arc<str>> {
        self.subjects.overlapping(filter).cloned().collect()
    }

    /// Checks a new stream against the others and the limits, and makes its reservation.
    /// [`Self::insert`] must follow.
    pub fn admit(&mut self, config: &StreamConfig) -> Result<(), ApiError> {
        claims::check_tier(&self.limits, config)?;
        claims::check_count(&self.limits, self.len())?;
        let mut quotas = [&self.account, &self.node].into_iter();
        if quotas.any(|quotas| quotas[config.storage].limit() == Some(0)) {
            return Err(no_room(config, 0));
        }
        origin_rules::check_among(config, |name| self.config(name))?;
        self.claim(config, 0)
    }

    /// Makes the reservation of a stored stream, which loads even if it is over the limits.
    /// [`Self::insert`] must follow.
    pub fn admit_stored(&mut self, config: &StreamConfig) {
        self.change_reservation(config.storage, 0, config.reservation());
    }

    pub fn insert(&mut self, config: Arc<StreamConfig>, handle: Arc<StreamHandle>) {
        let name: Arc<str> = config.name.as_str().into();
        config.filters().for_each(|filter| self.subjects.insert(filter, name.clone()));
        self.streams.insert(name, Entry { handle, config });
    }

    /// Checks a stream's new config against the others and the limits, and claims it.
    pub fn update(&mut self, config: &StreamConfig) -> Result<(), ApiError> {
        let entry = self.streams.get(&*config.name).ok_or(ApiError::STREAM_NOT_FOUND)?;
        origin_rules::check_among(config, |name| self.config(name))?;
        self.claim(config, entry.config.reservation())?;
        if let Some(entry) = self.take(&config.name) {
            self.insert(Arc::new(config.clone()), entry.handle);
        }
        Ok(())
    }

    /// Takes `config` unchecked: the one in force after a failed update, or the meta group's.
    pub fn revert(&mut self, config: &Arc<StreamConfig>) {
        if let Some(entry) = self.take(&config.name) {
            self.change_reservation(
                config.storage,
                entry.config.reservation(),
                config.reservation(),
            );
            self.insert(config.clone(), entry.handle);
        }
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(Entry { config, .. }) = self.take(name) {
            self.change_reservation(config.storage, config.reservation(), 0);
        }
    }

    /// Removes an entry and its subjects, and leaves its reservation.
    fn take(&mut self, name: &str) -> Option<Entry> {
        let (name, entry) = self.streams.remove_entry(name)?;
        entry.config.filters().for_each(|filter| self.subjects.remove(filter, &name));
        Some(entry)
    }

    fn change_reservation(&self, storage: Storage, old: u64, new: u64) {
        self.account[storage].change_reservation(old, new);
        self.node[storage].change_reservation(old, new);
    }

    /// Checks the subjects and the size of `config`, and reserves that in place of `old` bytes.
    fn claim(&self, config: &StreamConfig, old: u64) -> Result<(), ApiError> {
        claims::check_subjects(&self.subjects, config)?;
        claims::check_size(&self.limits, config)?;
        let new = config.reservation();
        let (account, node) = (&self.account[config.storage], &self.node[config.storage]);
        account.try_change_reservation(old, new).map_err(|left| no_room(config, left))?;
        node.try_change_reservation(old, new).map_err(|left| {
            account.change_reservation(new, old);
            no_room(config, left)
        })
    }
}
