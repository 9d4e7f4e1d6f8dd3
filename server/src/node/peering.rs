//! Ties a node to its cluster: peers learn where its clients connect, and its clients learn of the
//! peers.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Addresses;
use super::addresses::listener_urls;
use crate::client::ClientContext;
use crate::cluster::{Cluster, Settings};
use crate::config::Options;
use crate::transport::TlsError;

pub(super) struct Peering {
    pub cluster: Arc<Cluster>,
    context: Arc<ClientContext>,
    /// Locked while clients are updated, so that an older update cannot overtake a newer one.
    is_lame_duck: Mutex<bool>,
}

/// Builds the route settings, if the node has a route listener.
pub(super) fn settings(
    options: &Options,
    context: &ClientContext,
    addresses: Addresses,
) -> Result<Option<Settings>, TlsError> {
    let Some((cluster, bound)) = options.cluster.as_ref().zip(addresses.cluster) else {
        return Ok(None);
    };
    let urls = listener_urls(options, addresses);
    Settings::new(options, cluster, &context.node.info(), bound.port(), urls).map(Some)
}

impl Peering {
    pub fn new(cluster: Cluster, context: Arc<ClientContext>) -> Arc<Self> {
        let peering =
            Arc::new(Self { cluster: Arc::new(cluster), context, is_lame_duck: Mutex::new(false) });
        peering.tell_clients();
        peering
    }

    /// Passes every change in the cluster on to the clients.
    pub async fn follow(self: Arc<Self>) {
        let mut view = self.cluster.view();
        loop {
            self.tell_clients();
            if view.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn reload(&self, settings: Settings) {
        self.cluster.reload(settings);
        self.tell_clients();
    }

    pub fn enter_lame_duck(&self) {
        *self.is_lame_duck.lock() = true;
        self.cluster.enter_lame_duck();
        self.tell_clients();
    }

    /// Closes the routes, once the clients are gone. Queue messages that were on their way to them are
    /// passed on to other members before the routes close.
    pub async fn shut_down(&self) {
        self.context.broker.sync_peers().await;
        self.cluster.shut_down().await;
    }

    fn tell_clients(&self) {
        let is_lame_duck = self.is_lame_duck.lock();
        let view = self.cluster.view().borrow().clone();
        let urls = self.cluster.client_urls(&view);
        self.context.update_presence(|presence| {
            presence.cluster = Some(view.name.clone());
            presence.connect_urls.clone_from(&urls.tcp);
            presence.ws_connect_urls.clone_from(&urls.websocket);
            presence.is_lame_duck = *is_lame_duck;
        });
        if view.is_ready {
            self.context.opened.cancel();
        }
    }
}
