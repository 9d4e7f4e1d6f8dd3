//! `/varz`: who the node is, its limits, and its load.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::absent::Empty;
use super::format::{Uptime, is_default};
use super::leaves::LeafBlock;
use super::tokens::TrustedOperators;
use super::{Observer, Stamp};
use crate::client::PROTOCOL_VERSION;
use crate::config::{self, Options, Tls};
use crate::jetstream::Overview;
use crate::transport::CloseReason;

#[derive(Serialize)]
struct Varz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    #[serde(flatten)]
    identity: Identity<'a>,
    #[serde(flatten)]
    limits: Limits,
    #[serde(flatten)]
    counters: Counters,
    cluster: Block<ClusterBlock>,
    websocket: Block<WebSocketBlock>,
    #[serde(flatten)]
    operators: Option<TrustedOperators>,
    gateway: Empty,
    leaf: LeafBlock,
    mqtt: Empty,
    jetstream: Block<Overview>,
}

#[derive(Serialize)]
struct Identity<'a> {
    server_name: &'a str,
    version: &'static str,
    midge_version: &'static str,
    proto: u8,
    go: &'static str,
    host: String,
    port: u16,
    #[serde(skip_serializing_if = "is_default")]
    auth_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    tls_verify: bool,
    #[serde(skip_serializing_if = "is_default")]
    connect_urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    ws_connect_urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    metadata: BTreeMap<String, String>,
    http_host: String,
    http_port: u16,
    https_port: u16,
    http_base_path: String,
    start: Timestamp,
    uptime: Uptime,
    config_load_time: Timestamp,
    config_digest: String,
    #[serde(skip_serializing_if = "is_default")]
    system_account: Option<String>,
}

/// Intervals and deadlines are in nanoseconds, and timeouts in seconds.
#[derive(Serialize)]
struct Limits {
    max_connections: usize,
    #[serde(skip_serializing_if = "is_default")]
    max_subscriptions: Option<usize>,
    max_payload: usize,
    max_pending: usize,
    max_total_pending: usize,
    max_control_line: usize,
    ping_interval: u128,
    ping_max: u32,
    write_deadline: u128,
    auth_timeout: f64,
    tls_timeout: f64,
    #[serde(skip_serializing_if = "is_default")]
    tls_cert_not_after: Option<Timestamp>,
}

#[derive(Serialize)]
struct Counters {
    mem: u64,
    cpu: f64,
    cores: usize,
    gomaxprocs: usize,
    connections: usize,
    total_connections: u64,
    subscriptions: usize,
    routes: usize,
    remotes: usize,
    leafnodes: usize,
    in_msgs: u64,
    in_bytes: u64,
    out_msgs: u64,
    out_bytes: u64,
    in_client_msgs: u64,
    in_client_bytes: u64,
    out_client_msgs: u64,
    out_client_bytes: u64,
    total_pending: usize,
    slow_consumers: u64,
    stale_connections: u64,
    stalled_clients: u64,
    slow_consumer_stats: ByKind,
    stale_connection_stats: ByKind,
    http_req_stats: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
struct ByKind {
    clients: u64,
    routes: u64,
    gateways: u64,
    leafs: u64,
}

impl ByKind {
    fn new(clients: u64, routes: u64, leafs: u64) -> Self {
        Self { clients, routes, gateways: 0, leafs }
    }
}

/// The settings of a listener, or `{}` if it is off.
#[derive(Serialize)]
struct Block<T> {
    #[serde(flatten)]
    settings: Option<T>,
}

#[derive(Serialize)]
struct ClusterBlock {
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    addr: String,
    cluster_port: u16,
    auth_timeout: f64,
    tls_timeout: f64,
    #[serde(skip_serializing_if = "is_default")]
    tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    tls_verify: bool,
    #[serde(skip_serializing_if = "is_default")]
    urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    tls_cert_not_after: Option<Timestamp>,
    pool_size: u8,
}

#[derive(Serialize)]
struct WebSocketBlock {
    host: String,
    port: u16,
    #[serde(skip_serializing_if = "is_default")]
    advertise: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    no_tls: bool,
    #[serde(skip_serializing_if = "is_default")]
    tls_cert_not_after: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    no_auth_user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    same_origin: bool,
    #[serde(skip_serializing_if = "is_default")]
    allowed_origins: Vec<String>,
    handshake_timeout: u128,
}

impl Observer {
    pub(crate) fn varz(&self) -> impl Serialize {
        // The configuration comes first: a reply with a new load time must have its effects.
        let (config, stamp) = (self.config.load(), self.stamp());
        let options = &config.options;
        Varz {
            identity: self.identity(&config, stamp.now),
            stamp,
            limits: self.limits(options),
            counters: self.counters(options),
            cluster: Block { settings: options.cluster.as_ref().map(|it| self.cluster_block(it)) },
            websocket: Block {
                settings: options.websocket.as_ref().map(|it| self.websocket_block(it)),
            },
            operators: options.authorization.operator.as_ref().map(TrustedOperators::new),
            gateway: Empty {},
            leaf: self.leaf_block(&options.leafnodes),
            mqtt: Empty {},
            jetstream: Block { settings: self.jetstream_overview() },
        }
    }

    fn identity(&self, config: &super::Config, now: Timestamp) -> Identity<'_> {
        let (options, presence) = (&config.options, self.context.presence());
        let (monitor, requirements) = (options.monitor.as_ref(), self.context.requirements());
        let is_https = monitor.is_some_and(|monitor| monitor.https);
        Identity {
            server_name: &self.context.node.name,
            version: PROTOCOL_VERSION,
            midge_version: env!("CARGO_PKG_VERSION"),
            proto: 1,
            go: "rust",
            host: options.host.clone(),
            port: self.context.node.client_port,
            auth_required: requirements.auth_required,
            tls_required: requirements.tls_required,
            tls_verify: requirements.tls_verify,
            connect_urls: presence.connect_urls.clone(),
            ws_connect_urls: presence.ws_connect_urls.clone(),
            tags: options.tags.clone(),
            metadata: options.metadata.clone(),
            http_host: monitor.map_or(&options.host, |monitor| &monitor.listen.host).clone(),
            http_port: if is_https { 0 } else { self.ports.monitor },
            https_port: if is_https { self.ports.monitor } else { 0 },
            http_base_path: monitor.map(|monitor| monitor.base_path.clone()).unwrap_or_default(),
            start: self.start,
            uptime: Uptime::between(self.start, now),
            config_load_time: config.load_time,
            config_digest: options.config_digest.clone().unwrap_or_default(),
            system_account: options.system_account.clone(),
        }
    }

    fn limits(&self, options: &Options) -> Limits {
        Limits {
            max_connections: options.max_connections,
            max_subscriptions: options.max_subscriptions,
            max_payload: options.max_payload,
            max_pending: options.max_pending,
            max_total_pending: self.context.broker.budget().limit(),
            max_control_line: options.max_control_line,
            ping_interval: options.ping_interval.as_nanos(),
            ping_max: options.ping_max,
            write_deadline: options.write_deadline.as_nanos(),
            auth_timeout: options.authorization.timeout.as_secs_f64(),
            tls_timeout: tls_timeout(options.tls.as_ref()).as_secs_f64(),
            tls_cert_not_after: options.tls.as_ref().and_then(Tls::not_after),
        }
    }

    fn counters(&self, options: &Options) -> Counters {
        let (load, budget) = (self.load(), self.context.broker.budget());
        let (clients, routes) = (&load.clients, load.route_totals);
        let stale_clients = clients.closed(CloseReason::Stale);
        Counters {
            mem: load.usage.memory,
            cpu: load.usage.cpu,
            cores: load.cores,
            gomaxprocs: options.workers.get(),
            connections: clients.connections,
            total_connections: clients.total_connections,
            subscriptions: load.subscriptions,
            routes: load.routes.len(),
            remotes: load.routes.len(),
            leafnodes: load.leaves.len(),
            in_msgs: load.received().msgs,
            in_bytes: load.received().bytes,
            out_msgs: load.sent().msgs,
            out_bytes: load.sent().bytes,
            in_client_msgs: clients.received.msgs,
            in_client_bytes: clients.received.bytes,
            out_client_msgs: clients.sent.msgs,
            out_client_bytes: clients.sent.bytes,
            total_pending: budget.used(),
            slow_consumers: load.slow_consumers(),
            stale_connections: stale_clients + routes.stale + load.leaf_totals.stale,
            stalled_clients: budget.pacings(),
            slow_consumer_stats: ByKind::new(
                clients.slow_consumers(),
                routes.slow_consumers,
                load.leaf_totals.slow_consumers,
            ),
            stale_connection_stats: ByKind::new(
                stale_clients,
                routes.stale,
                load.leaf_totals.stale,
            ),
            http_req_stats: self.http_requests.lock().clone(),
        }
    }

    fn cluster_block(&self, cluster: &config::Cluster) -> ClusterBlock {
        ClusterBlock {
            name: self.context.presence().cluster.clone(),
            addr: cluster.listen.host.clone(),
            cluster_port: self.ports.cluster,
            auth_timeout: cluster.auth_timeout.as_secs_f64(),
            tls_timeout: tls_timeout(cluster.tls.as_ref()).as_secs_f64(),
            tls_required: cluster.tls.is_some(),
            tls_verify: cluster.tls.is_some(),
            urls: cluster.routes.iter().map(|route| route.address.to_string()).collect(),
            tls_cert_not_after: cluster.tls.as_ref().and_then(Tls::not_after),
            pool_size: 1,
        }
    }

    fn websocket_block(&self, websocket: &config::WebSocket) -> WebSocketBlock {
        WebSocketBlock {
            host: websocket.listen.host.clone(),
            port: self.context.node.websocket_port,
            advertise: websocket.advertise.as_ref().map(ToString::to_string),
            no_tls: websocket.tls.is_none(),
            tls_cert_not_after: websocket.tls.as_ref().and_then(Tls::not_after),
            no_auth_user: websocket.no_auth_user.clone(),
            same_origin: websocket.same_origin,
            allowed_origins: websocket.allowed_origins.clone(),
            handshake_timeout: websocket.handshake_timeout.as_nanos(),
        }
    }
}

fn tls_timeout(tls: Option<&Tls>) -> Duration {
    tls.map_or_else(|| Tls::default().timeout, |tls| tls.timeout)
}
