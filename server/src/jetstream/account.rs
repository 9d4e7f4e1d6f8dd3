//! The state that an account's API and streams share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use midge_store::{Error, Store};
use parking_lot::Mutex;
use serde_json::json;

use super::catalog::Catalog;
use super::flusher::Flusher;
use super::membership::Membership;
use super::output::Output;
use super::port::{Link, Port};
use super::quota::Quotas;
use super::responder::Responder;
use super::scheduler::Scheduler;
use super::scope::Scope;
use crate::client::ClientContext;

/// What all accounts share.
pub(crate) struct NodeContext {
    pub clients: Arc<ClientContext>,
    pub store: Store,
    /// False if the options allow a `sync_interval`.
    pub syncs_every_commit: bool,
    pub scheduler: Scheduler,
    pub flusher: Flusher,
    pub quotas: Arc<Quotas>,
    /// JetStream's presence in the system account, if there is one.
    pub system: ArcSwapOption<Link>,
    /// Set at the start of a clustered node, before any account is served.
    pub cluster: OnceLock<Arc<Membership>>,
    pub is_stopping: AtomicBool,
    /// Whether the disk has been reported as full, and has taken no publish since.
    is_disk_full: AtomicBool,
}

impl NodeContext {
    pub fn new(
        clients: Arc<ClientContext>,
        store: Store,
        syncs_every_commit: bool,
        scheduler: Scheduler,
    ) -> Self {
        let flusher = Flusher::start(&scheduler, store.clone());
        let (quotas, system, is_stopping, is_disk_full) = Default::default();
        Self {
            clients,
            store,
            syncs_every_commit,
            scheduler,
            flusher,
            quotas,
            system,
            cluster: OnceLock::new(),
            is_stopping,
            is_disk_full,
        }
    }

    /// Notes whether a file stream's publishes were written, and reports when the disk fills up
    /// and when it has room again.
    pub fn note_write(&self, stream: &str, is_written: bool, scope: &Scope) {
        let is_full = !is_written && matches!(self.store.health(), Err(Error::Full));
        if self.is_disk_full.load(Relaxed) == is_full
            || self.is_disk_full.swap(is_full, Relaxed) == is_full
        {
            return;
        } else if !is_full {
            return tracing::info!("JetStream's disk is no longer full");
        }
        tracing::error!("JetStream's disk is full: publishes are refused until there is room");
        let Some(mut port) = self.system.load_full().map(Port::new) else { return };
        let (node, mut output) = (&self.clients.node, Output::default());
        Responder { scope, output: &mut output, network: &mut port }.advise(
            format_args!("ADVISORY.SERVER.OUT_OF_STORAGE"),
            "advisory.v1.server_out_of_space",
            || json!({"server": node.name, "server_id": node.id, "stream": stream, "cluster": ""}),
        );
        port.send(&mut output);
    }
}

/// Every account that is configured or has stored streams, by name.
pub(crate) type Accounts = Mutex<BTreeMap<String, Arc<StreamAccount>>>;

/// It outlives reloads, so an account that loses JetStream and gets it back has its streams again.
pub(crate) struct StreamAccount {
    pub node: Arc<NodeContext>,
    pub scope: ArcSwap<Scope>,
    /// Set while the account is configured and has JetStream. Without it, its streams lie still.
    pub link: ArcSwapOption<Link>,
    pub catalog: Mutex<Catalog>,
    pub quotas: Arc<Quotas>,
    pub consumers: AtomicU64,
}

impl StreamAccount {
    pub fn new(node: Arc<NodeContext>, name: &str) -> Self {
        let quotas = Arc::new(Quotas::default());
        Self {
            scope: ArcSwap::from_pointee(Scope { account: name.into(), ..Scope::default() }),
            link: ArcSwapOption::empty(),
            catalog: Mutex::new(Catalog::new(quotas.clone(), node.quotas.clone())),
            quotas,
            consumers: AtomicU64::new(0),
            node,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.link.load().is_some()
    }

    /// Turns JetStream on or off in the account.
    pub fn set_link(&self, link: Option<Arc<Link>>) {
        let address = |link: &Option<Arc<Link>>| link.as_ref().map(Arc::as_ptr);
        if address(&link) != address(&self.link.swap(link.clone())) {
            self.wake_streams();
        }
    }

    /// Sends replies or advisories from outside a session, if the account has JetStream.
    pub fn with_responder(&self, send: impl FnOnce(&mut Responder<'_>)) {
        if let Some(link) = self.link.load_full() {
            self.respond_in(link, send);
        }
    }

    /// Sends replies or advisories through `link`, and counts them as this account's.
    pub fn respond_in(&self, link: Arc<Link>, send: impl FnOnce(&mut Responder<'_>)) {
        let (mut port, mut output) = (Port::new(link), Output::default());
        send(&mut Responder { scope: &self.scope.load(), output: &mut output, network: &mut port });
        port.send(&mut output);
    }

    /// Gives every stream a turn, in which it sees the account's new settings.
    pub fn wake_streams(&self) {
        self.catalog.lock().iter().for_each(|(_, stream)| stream.waker.wake_by_ref());
    }
}
