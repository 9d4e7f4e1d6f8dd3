//! This node's leaf links, as the rest of the node starts, changes, watches and stops them.

use std::net::SocketAddr;
use std::sync::Arc;

use midge_proto::Info;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::acceptor::{self, Arrival};
use super::context::{Context, Gate, Neighbourhood, Roster};
use super::dialler::Dialler;
use super::hangup::Hangup;
use super::peer::LeafPeer;
use super::settings::Settings;
use super::urls::Urls;
use crate::broker::Broker;
use crate::link::LinkTotals;
use crate::transport::{Established, Listener, Workers};

pub(crate) struct Leaves {
    context: Arc<Context>,
    gate: Arc<dyn Gate>,
    diallers: Mutex<Vec<Arc<Dialler>>>,
    /// Cancelled when no more links are to be made.
    closed: CancellationToken,
    sessions: TaskTracker,
}

impl Leaves {
    /// `node` has the fields of INFO that every peer is told, and the port of the leaf listener.
    pub fn new(
        settings: Settings,
        node: Info,
        broker: Arc<Broker>,
        roster: Box<dyn Roster>,
        gate: Arc<dyn Gate>,
    ) -> Self {
        let context = Arc::new(Context::new(broker, node, settings, roster, rand::random()));
        let (diallers, closed, sessions) = Default::default();
        Self { context, gate, diallers, closed, sessions }
    }

    /// Accepts leaves until the node closes to them.
    pub async fn listen(self: Arc<Self>, mut listener: Listener, workers: Workers) {
        while let Some((socket, address)) = self.closed.run_until_cancelled(listener.accept()).await
        {
            let leaves = self.clone();
            workers.serve(socket, move |socket| leaves.serve(Arrival::LeafPort(socket), address));
        }
    }

    /// Serves a leaf whose WebSocket upgrade is done. Run it on the thread that owns the socket.
    pub fn serve_websocket(
        &self,
        established: Established,
        address: SocketAddr,
    ) -> impl Future<Output = ()> + use<> {
        self.serve(Arrival::WebSocket(Box::new(established)), address)
    }

    fn serve(&self, arrival: Arrival, address: SocketAddr) -> impl Future<Output = ()> + use<> {
        self.sessions.track_future(acceptor::serve(
            self.context.clone(),
            self.gate.clone(),
            arrival,
            address,
        ))
    }

    /// Dials the remotes that are new in the settings, and drops those that have gone or changed.
    pub fn dial(&self, workers: &Workers, control: &Handle) {
        let (settings, mut diallers) = (self.context.settings.load(), self.diallers.lock());
        let is_gone = |it: &mut Arc<Dialler>| {
            settings.remotes.iter().all(|new| new.config != it.remote.config)
        };
        diallers.extract_if(.., is_gone).for_each(|dialler| dialler.removed.cancel());
        // Before their successors dial, which would otherwise look like a second link to one hub.
        for peer in self.context.links() {
            if peer.dial.as_ref().is_some_and(CancellationToken::is_cancelled) {
                peer.hang_up(Hangup::Reconfigured);
            }
        }
        for remote in &settings.remotes {
            if diallers.iter().all(|known| known.remote.config != remote.config) {
                let dialler = diallers.push_mut(Arc::new(Dialler {
                    context: self.context.clone(),
                    remote: remote.clone(),
                    removed: CancellationToken::new(),
                    gate: self.gate.clone(),
                    urls: Mutex::new(Urls::new(&remote.config)),
                }));
                let dialling = dialler.clone().run(workers.clone(), self.sessions.clone());
                let dialling = dialler.removed.clone().run_until_cancelled_owned(dialling);
                control.spawn(self.closed.clone().run_until_cancelled_owned(dialling));
            }
        }
    }

    /// Applies new settings. Links that they do not concern are left alone.
    pub fn reload(&self, settings: Settings, workers: &Workers, control: &Handle) {
        self.context.settings.store(Arc::new(settings));
        self.dial(workers, control);
        self.context.notify_all();
    }

    /// Tells the leaves of a change in this node's cluster.
    pub fn set_neighbourhood(&self, new: Neighbourhood) {
        if **self.context.neighbourhood.load() != new {
            self.context.neighbourhood.store(Arc::new(new));
            self.context.notify_all();
        }
    }

    /// Closes the listener and stops dialling. Open links carry on.
    pub fn make_no_more_links(&self) {
        self.closed.cancel();
    }

    /// Closes every link once it has been sent what is queued for it.
    pub async fn shut_down(&self) {
        self.closed.cancel();
        self.context.stop();
        self.sessions.close();
        self.sessions.wait().await;
    }

    /// The open links, oldest first.
    pub fn links(&self) -> Vec<Arc<LeafPeer>> {
        self.context.links()
    }

    pub fn count_in(&self, account: &str) -> usize {
        self.context.count_in(account)
    }

    /// Sets how many links of `account` the other nodes have, which count towards its limit.
    pub fn set_remote_count(&self, account: &str, count: usize) {
        self.context.set_remote_count(account, count);
    }

    pub fn totals(&self) -> LinkTotals {
        self.context.totals()
    }

    /// The port of the leaf listener, or 0.
    pub fn port(&self) -> u16 {
        self.context.node.port
    }
}
