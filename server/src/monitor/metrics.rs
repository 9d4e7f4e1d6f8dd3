//! `/metrics`: the snapshots in Prometheus's text format.
//!
//! A label is a configured account, a peer or one of a fixed set of words, never a client's text.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::reply::Reply;
use crate::client::PROTOCOL_VERSION;
use crate::cluster::RouteView;
use crate::snapshot::{AccountStats, Health, Load, Observer};
use crate::transport::{CloseReason, Traffic};

pub(super) fn render(node: &Observer) -> Reply {
    let (load, mut scrape) = (node.load(), Scrape::default());
    describe_node(&mut scrape, node, &load);
    describe_certificates(&mut scrape, node);
    describe_traffic(&mut scrape, &load);
    describe_trouble(&mut scrape, node, &load);
    describe_routes(&mut scrape, &load.routes);
    describe_leaves(&mut scrape, &load);
    describe_accounts(&mut scrape, &node.accstatz(|_| true).account_statz);

    let (mut registry, mut body) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_text::encode(&mut body, &registry).expect("writing to a string cannot fail");
    Reply::new(prometheus_text::CONTENT_TYPE, body)
}

fn describe_node(scrape: &mut Scrape, node: &Observer, load: &Load) {
    let identity = [
        ("server_id", node.context.node.id.as_str()),
        ("server_name", &node.context.node.name),
        ("version", env!("CARGO_PKG_VERSION")),
        ("protocol_version", PROTOCOL_VERSION),
    ];
    scrape.gauge("midge_server_info", "Who this node is; always 1.").labelled(&identity, 1.0);
    scrape.gauge("midge_healthy", "1 while the node accepts clients.").is(matches!(
        node.health(&Default::default()),
        Health::Ok
    )
    .into());
    scrape
        .gauge("process_start_time_seconds", "When the node started, in Unix time.")
        .is(node.start.as_duration().as_secs_f64());
    scrape.gauge("process_resident_memory_bytes", "Resident memory.").is(load.usage.memory as f64);
    scrape.counter("process_cpu_seconds", "CPU time used.").is(load.usage.cpu_time.as_secs_f64());
    scrape
        .gauge("midge_connections", "Open client connections.")
        .is(load.clients.connections as f64);
    scrape
        .gauge("midge_max_connections", "The limit on client connections.")
        .is(node.options().max_connections as f64);
    scrape
        .counter("midge_connections_accepted", "Client connections accepted.")
        .is(load.clients.total_connections as f64);
    scrape
        .gauge("midge_subscriptions", "Subscriptions of clients, of peers and of the node itself.")
        .is(load.subscriptions as f64);
}

fn describe_certificates(scrape: &mut Scrape, node: &Observer) {
    let expiry = scrape.gauge(
        "midge_tls_certificate_expiry_time_seconds",
        "When the listener's certificate expires, in Unix time.",
    );
    for (listener, tls) in node.options().tls_blocks() {
        if let Some(end) = tls.not_after() {
            expiry.labelled(&[("listener", listener)], end.as_second() as f64);
        }
    }
}

fn describe_traffic(scrape: &mut Scrape, load: &Load) {
    let (clients, routes) = (&load.clients, &load.route_totals);
    let kind = |kind| vec![("kind", String::from(kind))];
    let rows = [
        (kind("client"), clients.received, clients.sent),
        (kind("route"), routes.received, routes.sent),
        (kind("leaf"), load.leaf_totals.received, load.leaf_totals.sent),
    ];
    scrape.traffic("midge", "clients, routes and leaf links", &rows);
}

fn describe_trouble(scrape: &mut Scrape, node: &Observer, load: &Load) {
    let (clients, routes, budget) =
        (&load.clients, &load.route_totals, node.context.broker.budget());
    scrape
        .gauge("midge_pending_bytes", "Bytes held in backlogs and half-received messages.")
        .is(budget.used() as f64);
    scrape
        .gauge("midge_max_pending_bytes", "The limit on those bytes, max_total_pending.")
        .is(budget.limit() as f64);
    scrape
        .counter("midge_publisher_pauses", "Times that a publisher was paced for a receiver.")
        .is(budget.pacings() as f64);
    scrape
        .counter("midge_slow_consumers", "Connections cut for their backlog.")
        .labelled(&[("kind", "client")], clients.slow_consumers() as f64)
        .labelled(&[("kind", "route")], routes.slow_consumers as f64)
        .labelled(&[("kind", "leaf")], load.leaf_totals.slow_consumers as f64);
    scrape
        .counter("midge_stale_connections", "Connections dropped for their silence.")
        .labelled(&[("kind", "client")], clients.closed(CloseReason::Stale) as f64)
        .labelled(&[("kind", "route")], routes.stale as f64)
        .labelled(&[("kind", "leaf")], load.leaf_totals.stale as f64);
    scrape
        .counter("midge_authentication_failures", "Clients closed for their credentials.")
        .is(clients.closed(CloseReason::AuthenticationFailure) as f64);
    let closed = scrape.counter("midge_connections_closed", "Client connections closed.");
    for (reason, &count) in &clients.closed_for {
        closed.labelled(&[("reason", &reason.to_string())], count as f64);
    }
}

fn describe_routes(scrape: &mut Scrape, routes: &[RouteView]) {
    scrape.gauge("midge_routes", "Peers that this node has a route to.").is(routes.len() as f64);
    // Two peers may share a name, as when one restarts, and series must differ.
    let labels = |route: &RouteView| {
        vec![("peer", route.remote_name.clone()), ("peer_id", route.remote_id.to_string())]
    };
    let mut gauge = |name, help, read: &dyn Fn(&RouteView) -> Option<f64>| {
        let samples = routes.iter().filter_map(|route| Some((labels(route), read(route)?)));
        scrape.gauge(name, help).samples.extend(samples);
    };
    gauge("midge_route_up", "1 while the peer answers, 0 while it is silent.", &|route| {
        Some((!route.is_silent).into())
    });
    gauge("midge_route_rtt_seconds", "The latest round trip to the peer.", &|route| {
        Some(route.rtt?.as_secs_f64())
    });
    gauge("midge_route_pending_bytes", "Bytes waiting to be written to the peer.", &|route| {
        Some(route.pending as f64)
    });
    gauge("midge_route_subscriptions", "The interest that the peer has announced.", &|route| {
        Some(route.subscriptions as f64)
    });
    let rows: Vec<_> = routes.iter().map(|it| (labels(it), it.received, it.sent)).collect();
    scrape.traffic("midge_route", "the peer", &rows);
}

/// Leaves choose their own names and may be thousands, so they get no series of their own.
fn describe_leaves(scrape: &mut Scrape, load: &Load) {
    let spokes = load.leaves.iter().filter(|peer| peer.is_spoke()).count();
    scrape
        .gauge("midge_leaf_links", "Open leaf links, by this node's role.")
        .labelled(&[("role", "hub")], (load.leaves.len() - spokes) as f64)
        .labelled(&[("role", "spoke")], spokes as f64);
    let pending: usize = load.leaves.iter().map(|peer| peer.client.outbox.pending()).sum();
    scrape
        .gauge("midge_leaf_pending_bytes", "Bytes waiting to be written to leaf links.")
        .is(pending as f64);
}

fn describe_accounts(scrape: &mut Scrape, accounts: &[AccountStats]) {
    let labels = |account: &AccountStats| vec![("account", account.acc.clone())];
    let samples =
        |read: fn(&AccountStats) -> f64| accounts.iter().map(move |it| (labels(it), read(it)));
    scrape
        .gauge("midge_account_connections", "The account's open connections.")
        .samples
        .extend(samples(|account| account.conns as f64));
    scrape
        .gauge("midge_account_subscriptions", "Subscriptions in the account.")
        .samples
        .extend(samples(|account| account.num_subscriptions as f64));
    scrape
        .counter("midge_account_slow_consumers", "The account's clients cut for their backlog.")
        .samples
        .extend(samples(|account| account.slow_consumers as f64));
    let rows: Vec<_> = accounts.iter().map(|it| (labels(it), it.received, it.sent)).collect();
    scrape.traffic("midge_account", "the account's clients", &rows);
}

type Labels = Vec<(&'static str, String)>;

/// The values of one scrape.
#[derive(Debug, Default)]
struct Scrape(Vec<Family>);

#[derive(Debug)]
struct Family {
    name: String,
    help: String,
    kind: MetricType,
    samples: Vec<(Labels, f64)>,
}

impl Scrape {
    fn gauge(&mut self, name: &str, help: &str) -> &mut Family {
        self.add(name, help, MetricType::Gauge)
    }

    /// The encoder adds `_total` to the name.
    fn counter(&mut self, name: &str, help: &str) -> &mut Family {
        self.add(name, help, MetricType::Counter)
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType) -> &mut Family {
        self.0.push_mut(Family { name: name.into(), help: help.into(), kind, samples: Vec::new() })
    }

    /// Adds counters of messages and bytes in both directions, from rows of (received, sent).
    fn traffic(&mut self, prefix: &str, whom: &str, rows: &[(Labels, Traffic, Traffic)]) {
        let mut counter = |name, help, read: fn(&Traffic, &Traffic) -> u64| {
            let samples =
                rows.iter().map(|(labels, from, to)| (labels.clone(), read(from, to) as f64));
            self.counter(&format!("{prefix}_{name}"), &format!("{help} {whom}."))
                .samples
                .extend(samples);
        };
        counter("received_messages", "Messages from", |received, _| received.msgs);
        counter("received_bytes", "Header and payload bytes from", |received, _| received.bytes);
        counter("sent_messages", "Messages to", |_, sent| sent.msgs);
        counter("sent_bytes", "Header and payload bytes to", |_, sent| sent.bytes);
    }
}

impl Family {
    fn is(&mut self, value: f64) {
        self.labelled(&[], value);
    }

    fn labelled(&mut self, labels: &[(&'static str, &str)], value: f64) -> &mut Self {
        self.samples
            .push((labels.iter().map(|&(name, text)| (name, text.into())).collect(), value));
        self
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, samples } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let sample = family.encode_family(labels)?;
                match kind {
                    MetricType::Counter => ConstCounter::new(*value).encode(sample)?,
                    _ => ConstGauge::new(*value).encode(sample)?,
                }
            }
        }
        Ok(())
    }
}
