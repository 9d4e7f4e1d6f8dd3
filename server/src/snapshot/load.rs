//! The counters that `/varz`, the metrics and the system account's statistics share.

use std::sync::Arc;

use super::Observer;
use super::process::Usage;
use crate::client::Totals;
use crate::cluster::RouteView;
use crate::config::CORES;
use crate::leaf::LeafPeer;
use crate::link::LinkTotals;
use crate::transport::Traffic;

pub(crate) struct Load {
    pub usage: Usage,
    pub cores: usize,
    pub clients: Totals,
    pub routes: Vec<RouteView>,
    pub route_totals: LinkTotals,
    pub leaves: Vec<Arc<LeafPeer>>,
    pub leaf_totals: LinkTotals,
    /// The subscriptions of clients, of the node itself and of peers.
    pub subscriptions: usize,
}

impl Load {
    pub(crate) fn received(&self) -> Traffic {
        self.clients.received + self.route_totals.received + self.leaf_totals.received
    }

    pub(crate) fn sent(&self) -> Traffic {
        self.clients.sent + self.route_totals.sent + self.leaf_totals.sent
    }

    pub(crate) fn slow_consumers(&self) -> u64 {
        self.clients.slow_consumers()
            + self.route_totals.slow_consumers
            + self.leaf_totals.slow_consumers
    }
}

impl Observer {
    pub(crate) fn load(&self) -> Load {
        Load {
            usage: self.usage(),
            cores: CORES.get(),
            clients: self.context.registry.totals(),
            routes: self.routes(),
            leaves: self.leaves.links(),
            leaf_totals: self.leaves.totals(),
            route_totals: self.cluster.as_ref().map(|it| it.totals()).unwrap_or_default(),
            subscriptions: self.context.broker.inspect().subscriptions(),
        }
    }

    pub(crate) fn routes(&self) -> Vec<RouteView> {
        self.cluster.as_ref().map(|cluster| cluster.routes()).unwrap_or_default()
    }
}
