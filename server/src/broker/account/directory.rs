//! The accounts of a node, by name.
//!
//! The directory's lock is held for one look-up at a time, and never while waiting for another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::Word;
use parking_lot::RwLock;

use super::handle::Account;
use crate::auth::Permissions;

#[derive(Default)]
pub(crate) struct Directory(RwLock<State>);

#[derive(Default)]
struct State {
    accounts: BTreeMap<Box<[u8]>, Arc<Account>>,
    /// What a new account starts with.
    link_permissions: Option<Arc<Permissions>>,
    /// The removed subscriptions of accounts that have been forgotten.
    removed: usize,
}

impl Directory {
    pub(crate) fn find(&self, name: &[u8]) -> Option<Arc<Account>> {
        self.0.read().accounts.get(name).cloned()
    }

    /// A new account is empty and not configured.
    pub(crate) fn find_or_create(&self, name: Word<&[u8]>) -> Arc<Account> {
        self.find(name.as_bytes()).unwrap_or_else(|| {
            let State { accounts, link_permissions, .. } = &mut *self.0.write();
            let create = || Arc::new(Account::new(name, link_permissions.clone()));
            accounts.entry(name.as_bytes().into()).or_insert_with(create).clone()
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.read().accounts.len()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Account>> {
        self.0.read().accounts.values().cloned().collect()
    }

    /// Sets the permissions of future accounts, and returns the present ones.
    pub(crate) fn set_link_permissions(&self, new: Option<Arc<Permissions>>) -> Vec<Arc<Account>> {
        self.0.write().link_permissions = new;
        self.all()
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.0.read().accounts.values().map(|account| account.subscriptions()).sum()
    }

    pub(crate) fn subscriptions_removed(&self) -> usize {
        let state = self.0.read();
        let present = state.accounts.values().map(|account| account.subscriptions_removed());
        state.removed + present.sum::<usize>()
    }

    /// Forgets the accounts that are not configured, are empty, and that nobody refers to.
    pub(crate) fn forget_unused(&self) {
        let State { accounts, removed, .. } = &mut *self.0.write();
        let unused = accounts.extract_if(.., |_, account| {
            // With no other reference, nobody can be changing the account.
            Arc::get_mut(account)
                .is_some_and(|it| !it.is_configured.load(Relaxed) && it.subscriptions() == 0)
        });
        *removed += unused.map(|(_, account)| account.subscriptions_removed()).sum::<usize>();
    }
}
