//! The accounts whose connection counts have changed and are still to be announced.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct ChangedAccounts {
    accounts: Mutex<HashSet<Arc<str>>>,
    wake: Notify,
}

impl ChangedAccounts {
    pub(super) fn note(&self, accounts: impl IntoIterator<Item = Arc<str>>) {
        self.accounts.lock().extend(accounts);
        self.wake.notify_one();
    }

    /// Waits for a change, and takes all that have been noted.
    pub(super) async fn take(&self) -> HashSet<Arc<str>> {
        self.wake.notified().await;
        mem::take(&mut *self.accounts.lock())
    }
}
