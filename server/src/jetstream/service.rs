//! JetStream as its node sees it: started from a store, reconfigured by reloads, and stopped.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use midge_store::Store;
use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::account::{Accounts, NodeContext, StreamAccount};
use super::api::{ApiHandle, ApiSettings};
use super::cluster::{self, Stored};
use super::folder::{self, StoreError};
use super::meta::Member;
use super::port::Link;
use super::raft::{Consensus, StoredGroup};
use super::replica::Replica;
use super::runtime;
use super::scheduler::Scheduler;
use super::scope::{ConsumerLimits, Scope};
use crate::client::ClientContext;
use crate::config::{self, Account, Options};
use crate::transport;

/// A store that is locked and read, and does not serve yet.
pub(crate) struct Recovery {
    options: config::JetStream,
    folder: PathBuf,
    store: Store,
    streams: Vec<Replica>,
    groups: Vec<StoredGroup>,
    /// The bytes of the messages in `groups`.
    group_bytes: u64,
    faults: Vec<String>,
}

impl Recovery {
    /// Opens the store and replays each stream's log. `None` if JetStream is off.
    pub fn run(options: &Options) -> Result<Option<Self>, StoreError> {
        let Some(jetstream) = options.jetstream.clone() else { return Ok(None) };
        let folder = folder::locate(&jetstream, options.server_name.as_deref())?;
        let (store, logs) = folder::open(&folder, &jetstream, options.cluster.is_some())?;
        store.warnings().iter().for_each(|warning| warn!("JetStream store: {warning}"));
        let (mut streams, mut groups, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let mut group_bytes = 0;
        for log in logs {
            let (id, bytes) = (log.log.id().0, log.messages.state().bytes);
            let log = match StoredGroup::sort(log) {
                Ok(group) => {
                    groups.push(group);
                    group_bytes += bytes;
                    continue;
                }
                Err(log) => *log,
            };
            match Replica::recover(log) {
                Ok(replica) => streams.push(replica),
                Err(fault) => {
                    faults
                        .push(format!("the stream with log {id} could not be recovered: {fault}"));
                }
            }
        }
        Ok(Some(Self { options: jetstream, folder, store, streams, groups, group_bytes, faults }))
    }
}

pub(crate) struct JetStream {
    pub(super) node: Arc<NodeContext>,
    pub(super) accounts: Arc<Accounts>,
    pub(super) options: ArcSwap<config::JetStream>,
    pub(super) folder: PathBuf,
    /// Why stored streams are missing. Their files are left as they are.
    pub(super) faults: Vec<String>,
    /// The API of each configured account. Locked for the whole of a change or a stop.
    apis: Mutex<BTreeMap<String, ApiHandle>>,
    /// The limits on memory and files that hold unless the options set others.
    default_limits: (u64, u64),
}

impl JetStream {
    /// When this returns, every stream and the API have their subscriptions.
    pub fn start(
        recovery: Recovery,
        clients: Arc<ClientContext>,
        options: &Options,
    ) -> io::Result<Self> {
        let Recovery { options: jetstream, folder, store, streams, groups, group_bytes, faults } =
            recovery;
        // What the store holds counts as free, or the limit would shrink at each restart.
        let stored: u64 = streams.iter().map(|stream| stream.machine.contents.bytes()).sum();
        let disk = midge_store::free_space(&folder)? + stored + group_bytes;
        let scheduler = Scheduler::start(options.workers)?;
        let node = NodeContext::new(clients, store, jetstream.sync_interval.is_none(), scheduler);
        let mut service = Self {
            node: Arc::new(node),
            accounts: Arc::default(),
            options: ArcSwap::from_pointee(jetstream),
            folder,
            faults,
            apis: Mutex::default(),
            default_limits: (transport::usable_memory() as u64 / 4 * 3, disk / 4 * 3),
        };
        if let Some(cluster) = &options.cluster {
            let solitary = streams.into_iter().map(|it| Stored::Solitary(it.into()));
            let stored = solitary.chain(groups.into_iter().map(|it| Stored::Group(it.into())));
            service.join_cluster(cluster, stored.collect())?;
            service.configure(options);
            service.faults.iter().for_each(|fault| error!("JetStream: {fault}"));
            info!("JetStream keeps its streams in {}", service.folder.display());
            return Ok(service);
        } else if !groups.is_empty() {
            service
                .faults
                .push("the store has a cluster's streams, and this node has no cluster".into());
        }
        service.configure(options);
        let count = streams.len();
        streams.into_iter().for_each(|stream| service.adopt(stream));
        service.faults.iter().for_each(|fault| error!("JetStream: {fault}"));
        info!("JetStream keeps {count} streams in {}", service.folder.display());
        for (name, account) in service.accounts.lock().iter().filter(|(_, it)| !it.is_enabled()) {
            let count = account.catalog.lock().len();
            // An operator's accounts have yet to be loaded.
            if count > 0 && options.authorization.operator.is_none() {
                warn!(
                    "{count} streams of the account {name:?} are kept but not served: it has no JetStream"
                );
            }
        }
        Ok(service)
    }

    fn join_cluster(&self, cluster: &config::Cluster, stored: Vec<Stored>) -> io::Result<()> {
        let node = &self.node;
        let consensus = Consensus::start(&node.clients.node.name, node.store.clone())?;
        let settings = cluster::Settings {
            cluster: cluster.name.clone().unwrap_or_default(),
            expected: cluster.routes.len().max(2),
            unique_tag: self.options.load().unique_tag.clone(),
        };
        node.cluster
            .get_or_init(|| cluster::start(node, &self.accounts, consensus, stored, settings));
        Ok(())
    }

    /// What carries Raft's traffic to the other nodes, if this one is clustered.
    pub fn raft_port(&self) -> Option<crate::cluster::RaftPort> {
        self.node.cluster.get().map(|node| node.consensus.port())
    }

    /// Has other nodes take over what this one leads. It blocks for seconds at most.
    pub fn hand_over(&self) {
        self.node.cluster.get().inspect(|node| cluster::hand_over(node, &self.accounts));
    }

    fn adopt(&mut self, replica: Replica) {
        let (account, config) =
            (self.account(&replica.machine.account), replica.machine.config.clone());
        let mut catalog = account.catalog.lock();
        if catalog.get(&config.name).is_some() {
            return self.faults.push(format!("the store has two streams called {:?}", config.name));
        }
        catalog.admit_stored(&config);
        catalog.insert(config, runtime::spawn(&account, account.link.load_full(), replica, None));
    }

    fn account(&self, name: &str) -> Arc<StreamAccount> {
        let make = || Arc::new(StreamAccount::new(self.node.clone(), name));
        self.accounts.lock().entry(name.into()).or_insert_with(make).clone()
    }

    /// Follows `options`, whose accounts the broker must have already.
    pub fn configure(&self, options: &Options) {
        self.configure_node(options);
        let configured = options.all_accounts();
        let names: HashSet<_> = configured.iter().map(|account| &account.name).collect();
        let served: Vec<_> = self.apis.lock().keys().cloned().collect();
        served.iter().filter(|it| !names.contains(it)).for_each(|name| self.remove_account(name));
        configured.iter().for_each(|config| self.upsert_account(config, options));
    }

    /// Follows the part of `options` that is about no account.
    pub fn configure_node(&self, options: &Options) {
        let Some(jetstream) = &options.jetstream else { return };
        self.options.store(Arc::new(jetstream.clone()));
        let quotas = &self.node.quotas;
        quotas.memory.set_limit(jetstream.max_memory.or(Some(self.default_limits.0)));
        quotas.file.set_limit(jetstream.max_storage.or(Some(self.default_limits.1)));
        if let Some(node) = self.node.cluster.get() {
            *node.profile.lock() = Member {
                tags: options.tags.clone(),
                max_memory: quotas.memory.limit().unwrap_or(u64::MAX),
                max_storage: quotas.file.limit().unwrap_or(u64::MAX),
                max_replicated: jetstream.limits.max_ha_assets,
            };
            node.waker.wake_by_ref();
        }
    }

    /// Serves an account that the broker has, or changes its limits.
    pub fn upsert_account(&self, config: &Account, options: &Options) {
        let mut apis = self.apis.lock();
        let jetstream = options.jetstream.as_ref().filter(|_| !self.node.is_stopping.load(Relaxed));
        let Some(jetstream) = jetstream else { return };
        let account = self.account(&config.name);
        self.set_limits(&account, config, jetstream, options);
        let Some(in_broker) = self.node.clients.broker.account(&config.name) else { return };
        let settings = api_settings(config, jetstream, options.cluster.is_some());
        let is_system = options.system_account.as_ref() == Some(&config.name);
        match apis.get(&config.name).filter(|api| Arc::ptr_eq(&api.link.account, &in_broker)) {
            Some(api) => api.configure(settings),
            None => {
                let link = Arc::new(Link::new(
                    &self.node.clients.broker,
                    in_broker,
                    self.node.flusher.clone(),
                ));
                let all = is_system.then(|| self.accounts.clone());
                apis.insert(config.name.clone(), ApiHandle::start(&account, link, settings, all));
            }
        }
        let link = &apis[&config.name].link;
        account.set_link(config.jetstream.map(|_| link.clone()));
        if is_system {
            self.node.system.store(Some(link.clone()));
        }
    }

    /// Stops serving an account. Its streams are kept for when it comes back.
    pub fn remove_account(&self, name: &str) {
        let mut apis = self.apis.lock();
        apis.remove(name);
        self.account(name).set_link(None);
    }

    /// Frees the accounts that are not served and have no streams.
    pub fn tidy(&self) {
        // An API holds its account for as long as it is at work.
        let is_unused =
            |it: &Arc<StreamAccount>| Arc::strong_count(it) == 1 && it.catalog.lock().len() == 0;
        self.accounts.lock().retain(|_, account| !is_unused(account));
    }

    pub fn has_streams(&self, name: &str) -> bool {
        let account = self.accounts.lock().get(name).cloned();
        account.is_some_and(|account| account.catalog.lock().len() > 0)
    }

    pub fn accounts_with_streams(&self) -> Vec<String> {
        let mut names: Vec<_> = self.accounts.lock().keys().cloned().collect();
        names.retain(|name| self.has_streams(name));
        names
    }

    fn set_limits(
        &self,
        account: &StreamAccount,
        config: &Account,
        jetstream: &config::JetStream,
        options: &Options,
    ) {
        let limits = config.jetstream.unwrap_or_default();
        account.quotas.memory.set_limit(limits.max_memory);
        account.quotas.file.set_limit(limits.max_storage);
        account.catalog.lock().limits = limits;
        let max_ack_pending =
            limits.max_ack_pending.into_iter().chain(jetstream.limits.max_ack_pending);
        account.scope.store(Arc::new(Scope {
            account: config.name.clone(),
            server_name: self.node.clients.node.name.clone(),
            domain: jetstream.domain.clone(),
            max_payload: options.max_payload,
            max_buffered: jetstream.max_buffered_size,
            max_batch_bytes: options.max_pending as u64 / 2,
            limits: ConsumerLimits {
                max_consumers: limits.max_consumers,
                default_max_consumers: jetstream.limits.default_max_consumers,
                max_ack_pending: max_ack_pending.min(),
                max_request_batch: jetstream.limits.max_request_batch,
            },
            calls: account.scope.load().calls.clone(),
            group: None,
        }));
    }

    /// Stores what has arrived, tells the consumers' clients, saves each stream and unlocks the
    /// store. It blocks until then.
    pub fn stop(&self) {
        let mut apis = self.apis.lock();
        if self.node.is_stopping.swap(true, Relaxed) {
            return;
        }
        apis.clear();
        let accounts: Vec<_> = self.accounts.lock().values().cloned().collect();
        for account in accounts {
            account.link.store(None);
            account.wake_streams();
        }
        self.node.system.store(None);
        self.node.flusher.stop();
        self.node.cluster.get().inspect(|node| node.waker.wake_by_ref());
        self.node.scheduler.finish();
        self.node.cluster.get().inspect(|node| node.consensus.stop());
        if let Err(error) = self.node.store.close() {
            error!("The JetStream store was not closed cleanly: {error}");
        }
    }
}

fn api_settings(
    account: &Account,
    jetstream: &config::JetStream,
    is_clustered: bool,
) -> ApiSettings {
    ApiSettings {
        is_clustered,
        strict: jetstream.strict,
        max_duplicate_window: jetstream.limits.duplicate_window.map(Into::into),
        max_open_calls: jetstream.request_queue_limit,
        imported: account.service_imports.iter().map(|it| it.transform.source().clone()).collect(),
    }
}
