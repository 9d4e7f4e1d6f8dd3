//! Ties a node's leaf links to its list of connections, its WebSocket port and its cluster.

use std::sync::Arc;

use midge_proto::Info;
use tokio::sync::watch;
use tokio::task::unconstrained;

use super::Addresses;
use super::addresses::listener_urls;
use crate::broker::Client;
use crate::client::ClientContext;
use crate::cluster::{Cluster, ListenerUrls};
use crate::config::Options;
use crate::leaf::{Gate, Leaves, Neighbourhood, Roster, Settings};
use crate::login::Logins;
use crate::transport::Offload;

struct Connections(Arc<ClientContext>);

impl Roster for Connections {
    fn next_id(&self) -> u64 {
        self.0.registry.next_id()
    }

    fn note(&self, link: &Arc<Client>, is_open: bool) {
        self.0.registry.note_leaf(link, is_open);
    }
}

struct ClientLogins(Arc<ClientContext>, Offload);

impl Gate for ClientLogins {
    fn logins(&self) -> &Logins {
        &self.0.logins
    }

    fn offload(&self) -> &Offload {
        &self.1
    }
}

pub(super) fn new(
    settings: Settings,
    clients: &Arc<ClientContext>,
    addresses: Addresses,
    offload: Offload,
) -> Arc<Leaves> {
    let node = Info { port: addresses.leafnodes.map_or(0, |it| it.port()), ..clients.node.info() };
    let gate = Arc::new(ClientLogins(clients.clone(), offload));
    let roster = Box::new(Connections(clients.clone()));
    let leaves = Arc::new(Leaves::new(settings, node, clients.broker.clone(), roster, gate));
    let for_websockets = Arc::downgrade(&leaves);
    clients.divert_leaves(move |established, address| {
        if let Some(leaves) = for_websockets.upgrade() {
            tokio::spawn(unconstrained(leaves.serve_websocket(established, address)));
        }
    });
    leaves
}

/// Tells the leaves where else they could link.
pub(super) fn tell(
    leaves: &Leaves,
    options: &Options,
    addresses: Addresses,
    cluster: Option<&Cluster>,
) {
    let view = cluster.map(|cluster| cluster.view().borrow().clone());
    let (name, peers) = view.map(|view| (view.name, view.peer_urls)).unzip();
    let ListenerUrls { leaf, websocket, .. } =
        listener_urls(options, addresses).followed_by(&peers.unwrap_or_default());
    leaves.set_neighbourhood(Neighbourhood {
        cluster: name,
        leaf_urls: leaf,
        websocket_urls: websocket,
    });
}

/// Passes every change in the cluster on to the leaves.
pub(super) async fn follow(
    leaves: Arc<Leaves>,
    options: watch::Receiver<Arc<Options>>,
    addresses: Addresses,
    cluster: Arc<Cluster>,
) {
    let mut view = cluster.view();
    loop {
        tell(&leaves, &options.borrow(), addresses, Some(&cluster));
        if view.changed().await.is_err() {
            return;
        }
    }
}
