//! The node's statistics, for the reply to `SERVER.PING` and for the heartbeat.

use jiff::Timestamp;
use serde::Serialize;

use super::client::{ServerInfo, System};
use crate::cluster::{DialectKind, RouteView};
use crate::jetstream::Overview;
use crate::transport::Traffic;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    server: ServerInfo<'a>,
    statsz: Statistics,
}

#[derive(Serialize)]
struct Statistics {
    start: Timestamp,
    mem: u64,
    cores: usize,
    cpu: f64,
    gomaxprocs: usize,
    connections: usize,
    total_connections: u64,
    active_accounts: usize,
    subscriptions: usize,
    sent: Traffic,
    sent_to_clients: Traffic,
    received: Traffic,
    received_from_clients: Traffic,
    slow_consumers: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    routes: Vec<Route>,
    /// Tools stop waiting after this many replies.
    active_servers: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    jetstream: Option<Overview>,
}

#[derive(Serialize)]
struct Route {
    rid: u64,
    name: String,
    sent: Traffic,
    received: Traffic,
    pending: usize,
}

impl From<RouteView> for Route {
    fn from(RouteView { rid, remote_name, sent, received, pending, .. }: RouteView) -> Self {
        Self { rid, name: remote_name, sent, received, pending }
    }
}

impl System {
    pub(super) fn report(&self) -> Report<'_> {
        let load = self.node.load();
        // A gnatsd route does not carry the system account.
        let would_answer =
            |route: &&RouteView| route.dialect == DialectKind::Nats && !route.is_silent;
        let statsz = Statistics {
            start: self.node.start,
            mem: load.usage.memory,
            cores: load.cores,
            cpu: load.usage.cpu,
            gomaxprocs: self.node.options().workers.get(),
            connections: load.clients.connections,
            total_connections: load.clients.total_connections,
            active_accounts: self.node.context.registry.active_accounts(),
            subscriptions: load.subscriptions,
            sent: load.sent(),
            sent_to_clients: load.clients.sent,
            received: load.received(),
            received_from_clients: load.clients.received,
            slow_consumers: load.slow_consumers(),
            active_servers: 1 + load.routes.iter().filter(would_answer).count(),
            jetstream: self.node.jetstream_overview(),
            routes: load.routes.into_iter().map(Route::from).collect(),
        };
        Report { server: self.server_info(), statsz }
    }
}
