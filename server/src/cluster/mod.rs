//! Routes: the full mesh of connections between the nodes of a cluster.
//!
//! | Part | Its job |
//! |---|---|
//! | `membership`, `handshake` | Decide whom to dial, and which connection to keep |
//! | `dialect` | Translates interest and messages between the broker and the wire |
//! | `session`, `mesh` | Apply those to one connection, and to all of them |
//! | `driver`, `dialling` | Own the sockets and the clock |
//! | `raft` | Sets up the separate connection that replicated streams use |
//!
//! The first three rows reach a socket only through a link's outbox, which never blocks. So the
//! simulation runs them unchanged.

mod dialect;
mod dialling;
mod driver;
mod handshake;
mod hangup;
mod link;
mod membership;
mod mesh;
mod peer;
mod profile;
mod raft;
mod session;
#[cfg(test)]
mod simulation;
mod socketless;
mod view;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;

use self::driver::Driver;
pub(crate) use self::mesh::ClusterView;
use self::mesh::Mesh;
pub(crate) use self::peer::{DialectKind, ListenerUrls, ServerId};
pub(crate) use self::profile::Settings;
use self::raft::RaftConnector;
pub(crate) use self::raft::RaftPort;
pub(crate) use self::socketless::RouteEnd;
pub(crate) use self::view::RouteView;
use crate::broker::Broker;
use crate::config::Address;
use crate::link::LinkTotals;
use crate::transport::{Listener, Offload, Workers};

/// This node's part in a cluster.
pub(crate) struct Cluster {
    mesh: Arc<Mesh>,
    driver: AbortHandle,
    sessions: TaskTracker,
    offload: Offload,
    raft: Arc<OnceLock<RaftConnector>>,
}

impl Cluster {
    /// Starts accepting and dialling routes on `control`. Their sessions run on `workers`.
    pub fn start(
        settings: Settings,
        listener: Listener,
        broker: Arc<Broker>,
        workers: &Workers,
        control: &Handle,
        offload: Offload,
    ) -> Self {
        let address = Address::new(&settings.cluster.listen.host, listener.address().port());
        tracing::info!("Listening for route connections on {address}");
        let (mesh, commands) = Mesh::new(Instant::now(), broker, settings, rand::random());
        let sessions = TaskTracker::new();
        let raft = Arc::<OnceLock<_>>::default();
        let driver = Driver {
            mesh: mesh.clone(),
            workers: workers.clone(),
            offload: offload.clone(),
            sessions: sessions.clone(),
            raft: raft.clone(),
        };
        let driver = control.spawn(driver.run(listener, commands)).abort_handle();
        Self { mesh, driver, sessions, offload, raft }
    }

    /// Keeps a Raft connection to every peer that has JetStream, from now on.
    pub fn carry_raft(&self, port: RaftPort) {
        let (mesh, offload) = (self.mesh.clone(), self.offload.clone());
        self.raft.get_or_init(|| RaftConnector { port, mesh, offload }).start();
    }

    /// Watches what clients need to know of the cluster.
    pub fn view(&self) -> watch::Receiver<ClusterView> {
        self.mesh.view.subscribe()
    }

    /// Where this node's clients could connect instead.
    pub fn client_urls(&self, view: &ClusterView) -> ListenerUrls {
        self.mesh.profile().client_urls(&view.peer_urls)
    }

    /// Applies new routes, credentials, certificates, permissions and advertised addresses.
    pub fn reload(&self, settings: Settings) {
        self.mesh.configure(Instant::now(), Arc::new(settings));
    }

    /// Tells the peers to stop sending clients here. Routes carry on.
    pub fn enter_lame_duck(&self) {
        self.mesh.enter_lame_duck();
    }

    /// Closes the listener, and every route once it has been sent what is queued for it.
    pub async fn shut_down(&self) {
        self.driver.abort();
        self.mesh.stop();
        self.sessions.close();
        self.sessions.wait().await;
    }

    /// Watches which nodes this one has a route to.
    pub fn peers(&self) -> watch::Receiver<Vec<ServerId>> {
        self.mesh.peers.subscribe()
    }

    /// One entry for each peer.
    pub fn routes(&self) -> Vec<RouteView> {
        self.mesh.routes()
    }

    pub fn totals(&self) -> LinkTotals {
        self.mesh.totals()
    }
}
