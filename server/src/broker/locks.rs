//! The account locks that one batch holds.
//!
//! A batch works in one account at a time. It may keep read locks on a few that it has left, so
//! that going back and forth is cheap, but it never waits for a lock while it holds any.

use std::mem;
use std::sync::Arc;

use parking_lot::{ArcRwLockReadGuard, ArcRwLockWriteGuard, RawRwLock};

use super::account::{Account, Tables};
use super::endpoint::Link;

/// The most read locks that are kept beside the current one.
const MAX_KEPT: usize = 8;

type ReadGuard = ArcRwLockReadGuard<RawRwLock, Tables>;
type WriteGuard = ArcRwLockWriteGuard<RawRwLock, Tables>;

#[derive(Default)]
pub(super) struct Locks {
    current: Current,
    kept: Vec<(Arc<Account>, ReadGuard)>,
}

#[derive(Default)]
enum Current {
    #[default]
    None,
    Read(Arc<Account>, ReadGuard),
    /// With the links that its changes are announced to.
    Write(Arc<Account>, WriteGuard, arc_swap::Guard<Arc<Vec<Arc<Link>>>>),
}

impl Locks {
    /// The current account, if it is locked for reading.
    #[inline(always)]
    pub(super) fn reading(&self) -> Option<&Arc<Account>> {
        if let Current::Read(account, _) = &self.current { Some(account) } else { None }
    }

    /// The current account, if it is locked for writing.
    #[inline(always)]
    pub(super) fn writing(&self) -> Option<&Arc<Account>> {
        if let Current::Write(account, ..) = &self.current { Some(account) } else { None }
    }

    #[inline(always)]
    pub(super) fn current(&self) -> Option<(&Arc<Account>, &Tables)> {
        match &self.current {
            Current::Read(account, tables) => Some((account, tables)),
            Current::Write(account, tables, _) => Some((account, tables)),
            Current::None => None,
        }
    }

    pub(super) fn current_mut(&mut self) -> Option<(&Account, &mut Tables, &[Arc<Link>])> {
        let Current::Write(account, tables, links) = &mut self.current else { return None };
        Some((account, tables, links))
    }

    /// An account that is locked already, which saves a look in the directory.
    pub(super) fn find(&self, name: &[u8]) -> Option<&Arc<Account>> {
        let current = self.current().map(|(account, _)| account);
        let mut held = current.into_iter().chain(self.kept.iter().map(|(account, _)| account));
        held.find(|account| account.key.as_bytes() == name)
    }

    /// Makes `account` current for reading, if that needs no wait and gives up no lock.
    pub(super) fn try_read(&mut self, account: &Arc<Account>) -> bool {
        self.downgrade();
        if self.reading().is_some_and(|current| Arc::ptr_eq(current, account)) {
            return true;
        }
        let next = match self.kept.iter().position(|(kept, _)| Arc::ptr_eq(kept, account)) {
            Some(at) => Some(self.kept.swap_remove(at)),
            None if self.kept.len() == MAX_KEPT => None,
            None => account.tables.try_read_arc().map(|guard| (account.clone(), guard)),
        };
        let Some((account, guard)) = next else { return false };
        if let Current::Read(account, guard) =
            mem::replace(&mut self.current, Current::Read(account, guard))
        {
            self.kept.push((account, guard));
        }
        true
    }

    /// Gives up every lock, and waits for this one.
    pub(super) fn wait_to_read(&mut self, account: &Arc<Account>) {
        self.release();
        self.current = Current::Read(account.clone(), account.tables.read_arc());
    }

    /// Gives up every lock, and waits for this one.
    pub(super) fn wait_to_write(
        &mut self,
        account: &Arc<Account>,
        links: &arc_swap::ArcSwap<Vec<Arc<Link>>>,
    ) {
        self.release();
        let guard = account.tables.write_arc();
        self.current = Current::Write(account.clone(), guard, links.load());
    }

    pub(super) fn release(&mut self) {
        self.kept.clear();
        if let Current::Write(account, guard, _) = mem::take(&mut self.current) {
            account.publish_counts(&guard);
            // Otherwise a thread that edits batch after batch could keep the readers out.
            WriteGuard::unlock_fair(guard);
        }
    }

    fn downgrade(&mut self) {
        self.current = match mem::take(&mut self.current) {
            Current::Write(account, guard, _) => {
                account.publish_counts(&guard);
                Current::Read(account, WriteGuard::downgrade(guard))
            }
            other => other,
        };
    }
}
