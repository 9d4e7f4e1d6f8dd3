//! The part of an account that can be read without its lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use midge_proto::Word;
use parking_lot::{Mutex, RwLock};

use super::reply_paths::ReplyPaths;
use super::tables::Tables;
use crate::auth::Permissions;
use crate::broker::endpoint::AccountName;

pub(crate) struct Account {
    pub(in crate::broker) key: AccountName,
    name: Box<str>,
    /// Peers may announce interest in accounts that this node does not have, or not yet.
    pub(in crate::broker) is_configured: AtomicBool,
    pub(in crate::broker) tables: Arc<RwLock<Tables>>,
    /// For the requests that this account has sent to others.
    pub(in crate::broker) reply_paths: Mutex<ReplyPaths>,
    /// Held while new rules are applied, which takes several turns at the lock of `tables`.
    pub(in crate::broker) updating: Mutex<()>,
    /// Copies of the tables' counts, so that monitoring never waits for their lock.
    entries: AtomicUsize,
    removed: AtomicUsize,
}

impl Account {
    pub(super) fn new(name: Word<&[u8]>, link_permissions: Option<Arc<Permissions>>) -> Self {
        let (is_configured, reply_paths, updating, entries, removed) = Default::default();
        Self {
            key: name.to_storage(),
            name: String::from_utf8_lossy(name.as_bytes()).into(),
            is_configured,
            tables: Arc::new(RwLock::new(Tables::new(link_permissions))),
            reply_paths,
            updating,
            entries,
            removed,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Clients' subscriptions, the node's own, and peers' interest.
    pub(crate) fn subscriptions(&self) -> usize {
        self.entries.load(Relaxed)
    }

    /// How many subscriptions have come and gone.
    pub(crate) fn subscriptions_removed(&self) -> usize {
        self.removed.load(Relaxed)
    }

    #[cfg(test)]
    pub(crate) fn hold_write_lock(&self) -> impl Sized {
        self.tables.write()
    }

    /// Call this before giving up the write lock.
    pub(in crate::broker) fn publish_counts(&self, tables: &Tables) {
        let Tables { local, remote, leaves, .. } = tables;
        self.entries.store(local.len() + remote.len() + leaves.interest.len(), Relaxed);
        self.removed.store(tables.removed, Relaxed);
    }
}
