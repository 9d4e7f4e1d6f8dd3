//! The accounts that are in memory. They are brought into line with the store, and leave when
//! nothing uses them.
//!
//! Only [`Loaded::slot`] and the views are for I/O threads. Every other call may block.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::account::AccountJwt;
use super::linker::{Changes, Linker};
use super::slot::Slot;
use super::store::Store;
use crate::config;
use crate::jwt::{self, AccountKey, Invalid};

/// The rest of the node, which serves the accounts.
pub(crate) trait AccountHost: Send + Sync {
    fn upsert(&self, account: &config::Account);
    fn remove(&self, name: &str);
    /// Whether the account has work here without any login, such as streams or a dialled link.
    fn is_in_use(&self, name: &str) -> bool;
    /// The other nodes of the cluster.
    fn peer_count(&self) -> usize;
}

/// What a look at the store has led to.
#[derive(Default)]
pub(super) struct Refresh {
    /// Each is cancelled once an account's connections have applied its change.
    pub applied: Vec<CancellationToken>,
    /// Exporters that are newly needed, and that the store lacks.
    pub missing: Vec<AccountKey>,
    /// Why the stored token of the account itself cannot be used.
    pub fault: Option<Invalid>,
}

pub(super) struct Loaded {
    pub store: Store,
    pub host: Box<dyn AccountHost>,
    slots: Mutex<HashMap<AccountKey, Arc<Slot>>>,
    /// Held for the whole of a change. The store is read under it, so the last token stored is
    /// the last one applied.
    linker: Mutex<Linker>,
    /// A copy of the linker's, for a timer that must not wait for that lock.
    next_deadline: AtomicI64,
}

impl Loaded {
    pub fn new(store: Store, host: Box<dyn AccountHost>) -> Self {
        let (slots, linker) = Default::default();
        Self { store, host, slots, linker, next_deadline: i64::MAX.into() }
    }

    /// The account's slot, which may be empty. The account stays loaded while the slot is held.
    pub fn slot(&self, key: AccountKey) -> Arc<Slot> {
        let slot = self.slots.lock().entry(key).or_default().clone();
        slot.was_used.store(true, Relaxed);
        slot
    }

    pub fn find(&self, key: AccountKey) -> Option<Arc<Slot>> {
        self.slots.lock().get(&key).cloned()
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    /// Whether the account is loaded, being looked up, or imported from.
    pub fn is_wanted(&self, key: AccountKey) -> bool {
        self.find(key).is_some() || self.linker.lock().is_imported(key)
    }

    /// Loads, updates or drops an account as the store has it, and loads its exporters.
    /// An account whose stored token is unusable stays as it is.
    pub fn refresh(&self, account: AccountKey) -> Refresh {
        let linker = &mut *self.linker.lock();
        let (mut pending, mut seen) = (vec![account], HashSet::from([account]));
        let (mut refresh, mut updates) = (Refresh::default(), Vec::new());
        while let Some(key) = pending.pop() {
            match self.read(key, linker.jwt(key)) {
                Ok(None) if key != account => refresh.missing.push(key),
                Ok(jwt) if jwt.as_ref().map(Arc::as_ptr) == linker.jwt(key).map(Arc::as_ptr) => {}
                Ok(jwt) => {
                    let exporters = jwt.iter().flat_map(|jwt| jwt.exporters());
                    pending.extend(
                        exporters.filter(|&it| linker.jwt(it).is_none() && seen.insert(it)),
                    );
                    updates.push((key, jwt));
                }
                Err(fault) if key == account => refresh.fault = Some(fault),
                Err(fault) => warn!("The stored JWT of account {key} is refused: {fault}"),
            }
        }
        let changes = linker.update(&updates, jwt::now());
        self.apply(linker, changes);
        // Logins see a JWT only now that the broker has its account.
        for (key, jwt) in updates {
            let slot = self.slot(key);
            match &jwt {
                Some(jwt) => jwt.warn_of_ignored_claims(),
                None => {
                    slot.config.store(None);
                    self.host.remove(key.as_str());
                }
            }
            refresh.applied.extend(slot.replace(jwt));
        }
        refresh
    }

    fn read(
        &self,
        key: AccountKey,
        loaded: Option<&Arc<AccountJwt>>,
    ) -> Result<Option<Arc<AccountJwt>>, Invalid> {
        let Some(text) = self.store.read(key).map_err(Invalid::new)? else { return Ok(None) };
        match loaded.filter(|loaded| *loaded.text == *text) {
            Some(unchanged) => Ok(Some(unchanged.clone())),
            None => AccountJwt::verify_as(key, &text, &self.store.trust).map(|it| Some(it.into())),
        }
    }

    fn apply(&self, linker: &Linker, changes: Changes) {
        for (key, config) in changes {
            self.host.upsert(&config);
            self.slot(key).config.store(Some(config));
        }
        self.next_deadline.store(linker.next_deadline().unwrap_or(i64::MAX), Relaxed);
    }

    /// After a reload: gives the host every account again, and returns those to refresh.
    pub fn reapply(&self) -> Vec<AccountKey> {
        let linker = self.linker.lock();
        let configs = self.slots().into_iter().filter_map(|slot| slot.config.load_full());
        configs.for_each(|config| self.host.upsert(&config));
        [linker.keys(), linker.missing_exporters()].concat()
    }

    pub fn missing_exporters(&self) -> Vec<AccountKey> {
        self.linker.lock().missing_exporters()
    }

    pub fn has_deadline_passed(&self, now: i64) -> bool {
        self.next_deadline.load(Relaxed) <= now
    }

    /// Starts and ends the imports whose tokens' dates have come.
    pub fn advance(&self, now: i64) {
        let linker = &mut *self.linker.lock();
        let changes = linker.advance(now);
        self.apply(linker, changes);
    }

    /// Unloads the accounts that nothing has used since the last sweep.
    pub fn sweep(&self) {
        let linker = &mut *self.linker.lock();
        let mut roots = linker.keys();
        roots.retain(|key| self.host.is_in_use(key.as_str()));
        // Under this lock nobody can take a slot, so one that is not held now can be dropped.
        let mut slots = self.slots.lock();
        for (&key, slot) in slots.iter() {
            if slot.was_used.swap(Arc::strong_count(slot) > 1, Relaxed)
                || Arc::strong_count(slot) > 1
            {
                roots.push(key);
            }
        }
        let needed = linker.needed_by(roots);
        let unused: Vec<_> = slots.extract_if(|key, _| !needed.contains(key)).collect();
        let room = slots.len() * 2;
        slots.shrink_to(room);
        drop(slots);

        let loaded = unused.iter().filter(|(key, _)| linker.jwt(*key).is_some());
        let removals: Vec<_> = loaded.map(|&(key, _)| (key, None)).collect();
        // No account that stays imports from these, so there are no changes to apply.
        linker.update(&removals, jwt::now());
        linker.shrink();
        removals.iter().for_each(|(key, _)| self.host.remove(key.as_str()));
    }

    /// Trims a cache's folder.
    pub fn evict(&self) {
        // With the lock, no account is being loaded from a file that goes.
        let _linker = self.linker.lock();
        let is_in_use = |key| self.find(key).is_some();
        if let Some(Err(error)) = self.store.folder().map(|folder| folder.evict(is_in_use)) {
            warn!("Cannot trim the resolver's folder: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use nkeys::KeyPair;
    use serde_json::json;

    use super::*;
    use crate::jwt::Trust;

    type Served = Arc<Mutex<BTreeSet<String>>>;

    impl AccountHost for Served {
        fn upsert(&self, account: &config::Account) {
            self.lock().insert(account.name.clone());
        }

        fn remove(&self, name: &str) {
            self.lock().remove(name);
        }

        fn is_in_use(&self, _: &str) -> bool {
            false
        }

        fn peer_count(&self) -> usize {
            0
        }
    }

    #[test]
    fn accounts_that_import_from_each_other_stay_while_one_is_used_and_then_both_go() {
        let (operator, served) = (KeyPair::new_operator(), Served::default());
        let [one, other, idle] = [(); 3].map(|()| KeyPair::new_account().public_key());
        let preload = [(&one, &other), (&other, &one), (&idle, &one)].map(|(name, exporter)| {
            let imports = json!([{"account": exporter, "subject": "a", "type": "stream"}]);
            let nats = json!({"type": "account", "limits": {"imports": -1}, "imports": imports});
            (name.clone(), jwt::encode(json!({"sub": name, "nats": nats}), &operator).into())
        });
        let trust = Trust::new(&[], &[operator.public_key()]).unwrap();
        let store = Store::open(&config::Resolver::Memory, trust).unwrap();
        store.preload(&Default::default(), &preload.into()).unwrap();
        let loaded = Loaded::new(store, Box::new(served.clone()));
        let after_sweeps = |count| {
            (0..count).for_each(|_| loaded.sweep());
            served.lock().clone()
        };

        loaded.refresh(idle.parse().unwrap());
        let held = loaded.slot(one.parse().unwrap());
        assert_eq!(after_sweeps(1).len(), 3);
        assert_eq!(after_sweeps(1), BTreeSet::from([one, other]));
        drop(held);
        assert_eq!((after_sweeps(2).len(), loaded.slots().len()), (0, 0));
    }
}
