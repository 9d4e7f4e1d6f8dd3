//! Operator mode's wiring: the accounts that the resolver loads go to the broker and to JetStream.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::warn;

use crate::broker::AccountSpec;
use crate::client::ClientContext;
use crate::cluster::{Cluster, ServerId};
use crate::config::{Account, Options};
use crate::jetstream::JetStream;
use crate::jwt::AccountKey;
use crate::resolver::{AccountHost, Admin, Resolver};

/// How often a node with clustered JetStream looks for accounts that it has not loaded.
const LOAD_INTERVAL: Duration = Duration::from_millis(500);

/// The context holds the resolver, which holds this, so the way back is weak.
struct Host {
    context: Weak<ClientContext>,
    jetstream: Weak<JetStream>,
    peers: Option<watch::Receiver<Vec<ServerId>>>,
    options: watch::Receiver<Arc<Options>>,
}

/// In operator mode, starts the resolver and loads the accounts that have streams.
pub(super) fn start(
    options: &watch::Sender<Arc<Options>>,
    context: &Arc<ClientContext>,
    jetstream: Option<&Arc<JetStream>>,
    cluster: Option<&Cluster>,
    control: &Handle,
) -> io::Result<()> {
    let (updates, options) = (options.subscribe(), options.borrow().clone());
    let Some(mode) = &options.authorization.operator else { return Ok(()) };
    let host = Box::new(Host {
        context: Arc::downgrade(context),
        jetstream: jetstream.map(Arc::downgrade).unwrap_or_default(),
        peers: cluster.map(Cluster::peers),
        options: updates.clone(),
    });
    let (system_account, broker) = (options.system_account.as_deref(), context.broker.clone());
    let resolver = Resolver::start(mode, system_account, broker, host, control)?;
    let resolver = context.logins.resolver.get_or_init(|| resolver);

    if jetstream.is_some() && cluster.is_some() {
        control.spawn(keep_all_loaded(resolver.clone(), updates));
    }
    let names = jetstream.map(|jetstream| jetstream.accounts_with_streams()).unwrap_or_default();
    let load = async |name: String| match name.parse() {
        Ok(key) => resolver.load(key).await.map_err(|error| (name, error.to_string())),
        Err(_) => Err((name, "it is no account of an operator".into())),
    };
    for outcome in futures::executor::block_on(join_all(names.into_iter().map(load))) {
        if let Err((name, reason)) = outcome {
            warn!("The streams of the account {name:?} are kept but not served: {reason}");
        }
    }
    Ok(())
}

/// Any node may have to answer an account's JetStream requests, whichever node its clients use.
async fn keep_all_loaded(resolver: Arc<Resolver>, options: watch::Receiver<Arc<Options>>) {
    loop {
        let (options, mut keys) = (options.borrow().clone(), Admin(resolver.clone()).keys());
        let preloaded = options.authorization.operator.iter().flat_map(|mode| mode.preload.keys());
        keys.extend(preloaded.filter_map(|name| name.parse::<AccountKey>().ok()));
        for key in keys.into_iter().filter(|key| resolver.find(key.as_str()).is_none()) {
            // A token that cannot be used is reported when somebody logs in with it.
            _ = resolver.load(key).await;
        }
        tokio::time::sleep(LOAD_INTERVAL).await;
    }
}

impl AccountHost for Host {
    fn upsert(&self, account: &Account) {
        let Some(context) = self.context.upgrade() else { return };
        let options = self.options.borrow().clone();
        let config = &options.on_this_node(account.clone());
        let system_account = options.system_account.as_deref();
        context.broker.upsert_account(AccountSpec { config, system_account });
        if let Some(jetstream) = self.jetstream.upgrade() {
            jetstream.upsert_account(config, &options);
        }
    }

    fn remove(&self, name: &str) {
        // The node's own subscriptions keep the system account, with or without its JWT.
        if self.is_system(name) {
            return self.upsert(&Account::new(name));
        }
        if let Some(jetstream) = self.jetstream.upgrade() {
            jetstream.remove_account(name);
        }
        if let Some(context) = self.context.upgrade() {
            context.broker.remove_account(name);
            context.registry.forget_account(name);
        }
    }

    fn is_in_use(&self, name: &str) -> bool {
        let is_linked = self.options.borrow().leafnodes.remotes.iter().any(|it| it.account == name);
        let is_needed = |it: Arc<JetStream>| self.peers.is_some() || it.has_streams(name);
        is_linked || self.is_system(name) || self.jetstream.upgrade().is_some_and(is_needed)
    }

    fn peer_count(&self) -> usize {
        self.peers.as_ref().map_or(0, |peers| peers.borrow().len())
    }
}

impl Host {
    fn is_system(&self, name: &str) -> bool {
        self.options.borrow().system_account.as_deref() == Some(name)
    }
}
