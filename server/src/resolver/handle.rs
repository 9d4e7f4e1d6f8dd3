//! The node's entry point to the resolver.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tracing::{debug, error, warn};

use super::account::AccountJwt;
use super::http::AccountServer;
use super::loaded::{AccountHost, Loaded, Refresh};
use super::peers::Peers;
use super::slot::{Membership, Revision, Slot};
use super::store::{Preload, Store};
use crate::broker::Broker;
use crate::config::{self, FolderKind, OperatorMode};
use crate::jwt::{self, AccountKey, Invalid, Trust};
use crate::transport::Outbox;

/// An account is unloaded after one or two of these without use.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The least time between two lookups of an account that has expired.
const RENEWAL_GAP: Duration = Duration::from_secs(1);

/// The longest that an update waits for connections to apply it.
const UPDATE_PATIENCE: Duration = Duration::from_secs(2);

/// The longest that a login or an update waits for exporters that are being looked up.
const EXPORTER_PATIENCE: Duration = Duration::from_millis(500);

/// Why there is no account for a key.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Unresolved {
    #[error("the resolver has no JWT for it")]
    Unknown,
    #[error("its JWT is refused: {0}")]
    Invalid(Invalid),
    #[error("its JWT could not be fetched: {0}")]
    Unavailable(String),
}

/// An account as monitoring shows it.
pub(crate) struct LoadedAccount {
    pub jwt: Arc<AccountJwt>,
    /// With the imports that are alive.
    pub config: Arc<config::Account>,
    pub loaded_at: Timestamp,
}

/// Where tokens that the store lacks are looked for.
enum Remote {
    None,
    Http(Box<AccountServer>),
    Peers(Peers),
}

pub(crate) struct Resolver {
    pub(super) accounts: Loaded,
    pub(super) system_account: Option<AccountKey>,
    remote: Remote,
    preload: Mutex<Preload>,
    runtime: Handle,
}

impl Resolver {
    /// Opens the store and loads the system account. It blocks, and fails if a folder or an HTTP
    /// server cannot be used.
    pub fn start(
        mode: &OperatorMode,
        system_account: Option<&str>,
        broker: Arc<Broker>,
        host: Box<dyn AccountHost>,
        runtime: &Handle,
    ) -> io::Result<Arc<Self>> {
        let trust = Trust::new(&mode.operators, &mode.trusted_keys).map_err(io::Error::other)?;
        let store = Store::open(&mode.resolver, trust)?;
        store.preload(&Preload::new(), &mode.preload)?;
        let remote = match &mode.resolver {
            config::Resolver::Memory => Remote::None,
            config::Resolver::Url { base, tls } => {
                Remote::Http(AccountServer::new(base.expose(), tls.as_deref())?.into())
            }
            config::Resolver::Folder(folder) => {
                let system_account = system_account.unwrap_or_default().into();
                Remote::Peers(Peers { broker, system_account, timeout: folder.timeout })
            }
        };
        let resolver = Arc::new(Self {
            accounts: Loaded::new(store, host),
            system_account: system_account.and_then(|name| name.parse().ok()),
            remote,
            preload: mode.preload.clone().into(),
            runtime: runtime.clone(),
        });
        futures::executor::block_on(runtime.spawn(resolver.clone().open()))??;
        runtime.spawn(resolver.clone().follow_dates());
        runtime.spawn(resolver.clone().tidy());
        Ok(resolver)
    }

    async fn open(self: Arc<Self>) -> io::Result<()> {
        if let Remote::Http(server) = &self.remote {
            server.get("").await?;
        }
        if let Some(key) = self.system_account
            && let Err(error) = self.load(key).await
        {
            warn!("Nobody can log in to the system account {key} yet: {error}");
        }
        Ok(())
    }

    /// Loads an account for a connection, whose outbox is notified of its changes from then on.
    pub async fn join(
        self: &Arc<Self>,
        key: AccountKey,
        outbox: &Arc<Outbox>,
        is_leaf: bool,
    ) -> Result<Membership, Unresolved> {
        let slot = self.accounts.slot(key);
        self.load(key).await?;
        Ok(Membership::new(slot, outbox, is_leaf))
    }

    /// Loads an account, unless it is loaded and in date. One that is out of date stays loaded.
    pub async fn load(self: &Arc<Self>, key: AccountKey) -> Result<(), Unresolved> {
        let slot = self.accounts.slot(key);
        if is_usable(&slot) {
            return Ok(());
        }
        // As a task of its own, the work is finished even if the login gives up.
        let loading = self.runtime.spawn(self.clone().load_into(slot, key));
        loading.await.unwrap_or_else(|error| Err(Unresolved::Unavailable(error.to_string())))
    }

    async fn load_into(
        self: Arc<Self>,
        slot: Arc<Slot>,
        key: AccountKey,
    ) -> Result<(), Unresolved> {
        let asked_at = Instant::now();
        let mut last_lookup = slot.lookup.lock().await;
        let was_loaded = slot.current.load().is_some();
        let is_recent = |ended: Instant| was_loaded && ended.elapsed() < RENEWAL_GAP;
        if is_usable(&slot) || last_lookup.is_some_and(is_recent) {
            return Ok(());
        }
        let mut fault = self.refresh(key).await.map(Unresolved::Invalid);
        if is_usable(&slot) {
            if self.is_cache() {
                // The file may have missed a push while this node was down.
                self.look_up_in_background(key);
            }
        } else if last_lookup.is_none_or(|ended| ended < asked_at) {
            fault = self.look_up(key).await.err().or(fault);
            *last_lookup = Some(Instant::now());
        }
        if slot.current.load().is_some() {
            Ok(())
        } else {
            Err(fault.unwrap_or(Unresolved::Unknown))
        }
    }

    /// Applies what the store has for an account, and waits until its connections have too.
    pub(super) async fn refresh(self: &Arc<Self>, key: AccountKey) -> Option<Invalid> {
        let Refresh { applied, missing, fault } =
            self.blocking(move |this| this.accounts.refresh(key)).await;
        let lookups: Vec<_> =
            missing.into_iter().map(|key| self.look_up_in_background(key)).collect();
        _ = timeout(UPDATE_PATIENCE, join_all(applied.iter().map(|it| it.cancelled()))).await;
        _ = timeout(EXPORTER_PATIENCE, join_all(lookups)).await;
        fault
    }

    fn look_up_in_background(self: &Arc<Self>, key: AccountKey) -> tokio::task::JoinHandle<()> {
        let this = self.clone();
        self.runtime.spawn(async move {
            if let Err(error) = this.look_up(key).await {
                debug!("The lookup of account {key} failed: {error}");
            }
        })
    }

    /// Asks the remote source, and stores and applies what it has. An account that it does not
    /// know is no error.
    async fn look_up(self: &Arc<Self>, key: AccountKey) -> Result<(), Unresolved> {
        match &self.remote {
            Remote::None => Ok(()),
            Remote::Http(server) => {
                let token = server.get(key.as_str()).await;
                self.merge(key, token.map_err(|it| Unresolved::Unavailable(it.to_string()))?).await
            }
            Remote::Peers(peers) => {
                let outcome = &Mutex::new(Ok(()));
                let accept = |token| async move {
                    let merged = self.merge(key, token).await;
                    outcome.lock().clone_from(&merged);
                    merged.is_ok()
                };
                peers.look_up(key, self.accounts.host.peer_count(), accept).await;
                outcome.lock().clone()
            }
        }
    }

    /// Takes a token that nobody has pushed, unless the store has a newer one.
    pub(super) async fn merge(
        self: &Arc<Self>,
        key: AccountKey,
        token: String,
    ) -> Result<(), Unresolved> {
        let must_refresh = self.blocking(move |this| {
            let store = &this.accounts.store;
            if store.contains(key) && store.read(key).is_ok_and(|it| it.as_ref() == Some(&token)) {
                return Ok(false);
            }
            let account =
                AccountJwt::verify_as(key, &token, &store.trust).map_err(Unresolved::Invalid)?;
            store.merge(&account).map_err(|error| Unresolved::Unavailable(error.to_string()))?;
            this.accounts.evict();
            Ok(this.accounts.is_wanted(key))
        });
        if must_refresh.await? {
            self.refresh(key).await;
        }
        Ok(())
    }

    /// Applies new preloads, and reads the folder again.
    pub async fn reload(self: &Arc<Self>, mode: &OperatorMode) {
        let new = mode.preload.clone();
        let keys = self.blocking(move |this| {
            let (store, mut old) = (&this.accounts.store, this.preload.lock());
            let scan = store.folder().map_or(Ok(()), |folder| folder.scan());
            match scan.and_then(|()| store.preload(&old, &new)) {
                Ok(()) => *old = new,
                Err(error) => error!("Cannot update the resolver's folder: {error}"),
            }
            this.accounts.reapply()
        });
        for key in keys.await.into_iter().chain(self.system_account) {
            if let Some(fault) = self.refresh(key).await {
                error!("Account {key} is not updated, since its new JWT is refused: {fault}");
            }
        }
    }

    /// The accounts in memory, in no order.
    pub fn loaded(&self) -> Vec<LoadedAccount> {
        self.accounts.slots().iter().filter_map(|slot| view(slot)).collect()
    }

    /// An account that is in memory.
    pub fn find(&self, name: &str) -> Option<LoadedAccount> {
        view(&*self.accounts.find(name.parse().ok()?)?)
    }

    /// As [`Self::find`], and loads an account that is only in the store. It may block.
    pub fn find_stored(&self, name: &str) -> Option<LoadedAccount> {
        self.find(name).or_else(|| {
            self.accounts.refresh(name.parse().ok()?);
            self.find(name)
        })
    }

    pub(super) fn folder_kind(&self) -> Option<FolderKind> {
        self.accounts.store.folder().map(|folder| folder.options.kind)
    }

    pub(super) fn has_remote_source(&self) -> bool {
        !matches!(self.remote, Remote::None)
    }

    fn is_cache(&self) -> bool {
        matches!(self.folder_kind(), Some(FolderKind::Cache { .. }))
    }

    /// Runs `work` on a thread that may block.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        match self.runtime.spawn_blocking(move || work(&this)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The node is stopping, and this task goes with its runtime.
            Err(_) => std::future::pending().await,
        }
    }

    /// Tokens begin and end on whole seconds of the wall clock, which may be set at any time.
    async fn follow_dates(self: Arc<Self>) {
        loop {
            let into_second = Timestamp::now().subsec_nanosecond().unsigned_abs();
            sleep(Duration::from_secs(1) - Duration::from_nanos(into_second.into())).await;
            let now = jwt::now();
            if self.accounts.has_deadline_passed(now) {
                self.blocking(move |this| this.accounts.advance(now)).await;
            }
        }
    }

    /// Unloads unused accounts, and looks again for exporters that were not found.
    async fn tidy(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let missing = self.blocking(|this| {
                this.accounts.sweep();
                this.accounts.evict();
                this.accounts.missing_exporters()
            });
            join_all(missing.await.into_iter().map(|key| self.look_up_in_background(key))).await;
        }
    }
}

fn is_usable(slot: &Slot) -> bool {
    slot.current.load().as_ref().is_some_and(|it| it.jwt.token.is_in_date(jwt::now()))
}

fn view(slot: &Slot) -> Option<LoadedAccount> {
    let Revision { jwt, loaded_at, .. } = &*slot.current.load_full()?;
    Some(LoadedAccount {
        jwt: jwt.clone(),
        config: slot.config.load_full()?,
        loaded_at: *loaded_at,
    })
}
