//! Every load, by suite. Unless a title says otherwise, messages average 128 bytes and are
//! interleaved over 64 subjects.

use midge_cli::load::Flow;
use serde::Serialize;

use super::figure::Figure::{Bandwidth, CpuEach, MemoryEach, PeakMemory, TimeEach};
use super::load::Disturbance::{BcryptStorm, Departure, Polling, Pushes, StuckReader, TlsStorm};
use super::load::Exchange::{Requests, Stream};
use super::load::Feature::{
    Bcrypt, Import, JetStream, LargePayloads, Leaf, Mapping, Monitoring, Operator, Permissions,
    Tls, WebSocket,
};
use super::load::Layout::{Across, Everywhere};
use super::load::SyncInterval::{Always, TwoMinutes};
use super::load::Work::{
    AsyncNats, Backlog, Beside, Bystander, Connect, ConnectIdle, Fetch, Idle, LinkIdle, NatsBench,
    Publish, Request, Subscribe,
};
use super::load::{Comparison, Consumption, IdleClients, Load, Pace, Publishing, StreamWork, Work};
use super::shapes::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const ENDPOINTS: &[&str] = &["/varz", "/connz", "/subsz", "/routez"];

/// A group of loads with one purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Suite {
    /// Publishing, requests, routes, features and memory
    #[value(alias = "targets")]
    Core,
    /// Runs of messages with one subject and one size
    OneSubject,
    /// Shapes that nothing was tuned to
    Wide,
    /// Real client libraries, `nats bench` and the embedded library
    Clients,
    /// Latency and CPU at fixed rates
    Latency,
    /// Bystanders beside stuck readers, storms and many connections
    Strain,
    /// JetStream on one node
    Streams,
    /// JetStream with three replicas
    Replicas,
}

impl Suite {
    pub(super) fn loads(self) -> Vec<Load> {
        match self {
            Self::Core => core(),
            Self::OneSubject => one_subject_runs(),
            Self::Wide => wide(),
            Self::Clients => clients(),
            Self::Latency => latency(),
            Self::Strain => strain(),
            Self::Streams => streams(),
            Self::Replicas => replicas(),
        }
    }
}

fn flood(flow: Flow) -> Work {
    Publish(vec![flow], Pace::Flood)
}

fn idle_clients(connections: usize, subscriptions: usize) -> IdleClients {
    IdleClients { connections, subscriptions }
}

#[rustfmt::skip]
fn core() -> Vec<Load> {
    let load = Load::new;
    vec![
        load("16b", "1 to 1, 16 B", flood(pair(16))).times(7.0),
        load("128b", "1 to 1", flood(pair(128))).times(6.0),
        load("128b-wildcard", "1 to 1 through a wildcard", flood(heard_through("bench.*.*.*"))).times(6.0),
        load("128b-2000", "1 to 1, 2,000 subjects", flood(pair_over(2000))).times(6.0),
        load("headers", "1 to 1 with headers", flood(with_headers())).times(4.0),
        load("1k", "1 to 1, 1 KiB", flood(pair(KIB))).judged_by(Bandwidth).times(2.0),
        load("4k", "1 to 1, 4 KiB", flood(pair(4 * KIB))).judged_by(Bandwidth).times(2.2),
        load("64k", "1 to 1, 64 KiB", flood(pair(64 * KIB))).judged_by(Bandwidth).times(2.0),
        load("fanout10", "Fan-out to 10", flood(fan_out(10))).times(4.5),
        load("fanout300", "Fan-out to 300", flood(fan_out(300))).times(3.5),
        load("fanin", "Fan-in from 40", flood(fan_in(40))).times(6.0),
        load("queue", "Queue group of 12", flood(queue_groups(1, 12))).times(6.0),
        load("wildcard", "200,000 subjects under one wildcard", flood(under_wildcard(200_000))).times(12.0),
        load("literals", "100,000 literal subscriptions", flood(literals(100_000))).times(15.0),
        load("churn", "SUB and UNSUB every 20 messages", flood(with_churn(20))).times(12.0),
        load("route", "Across a route: 1 to 1", flood(pair(128))).on(Across(2)).times(6.0),
        load("route-fanout", "Across routes: fan-out to 10", flood(fan_out(10))).on(Across(3)).times(4.0),
        load("route-queue", "Across routes: queue of 12", flood(queue_groups(1, 12))).on(Across(3)).times(5.0),
        load("leaf", "Across a leaf link: 1 to 1", flood(pair(128))).on(Across(2)).with(Leaf).times(5.0),
        load("request", "Requests, one caller", Request(1)).times(2.5),
        load("request50", "Requests, 50 callers", Request(50)).times(3.0),
        load("route-request", "Requests across a route", Request(1)).on(Across(2)).times(2.5),
        load("subs", "300,000 SUBs", Subscribe(300_000)).times(4.0),
        load("route-subs", "300,000 SUBs over a route", Subscribe(300_000)).on(Across(2)).times(4.0),
        load("connect", "Connect, subscribe, first message", Connect).times(2.0),
        load("jwt-connect", "Connect with a JWT, subscribe, first message", Connect).with(Operator).times(2.0),
        load("tls", "TLS", flood(pair(128))).with(Tls).times(2.0),
        load("websocket", "WebSocket", flood(pair(128))).with(WebSocket).times(2.0),
        load("permissions", "Permissions", flood(heard_through("bench.>"))).with(Permissions).times(2.0),
        load("import", "Stream import", flood(heard_through("from.bench.>"))).with(Import).times(2.0),
        load("mapping", "Subject mapping", flood(heard_through("mapped.>"))).with(Mapping).times(2.0),
        load("monitoring", "/connz with 1,000 connections", Fetch(&["/connz"])).with(Monitoring).among(idle_clients(1000, 1000)).times(2.0),
        load("connection-memory", "Memory per idle connection", ConnectIdle(idle_clients(5000, 0))).judged_by(MemoryEach).at_most(1500.0).heavy(3),
        load("leaf-memory", "Memory per idle leaf link", LinkIdle(2000)).with(Leaf).judged_by(MemoryEach).times(10.0).heavy(3),
        load("subscription-memory", "Memory per subscription", ConnectIdle(idle_clients(10, 300_000))).judged_by(MemoryEach).at_most(176.0).heavy(3),
    ]
}

#[rustfmt::skip]
fn one_subject_runs() -> Vec<Load> {
    let (load, plain) = (Load::new, one_subject(128, 1));
    vec![
        load("one-16b", "One subject: 1 to 1, 16 B", flood(one_subject(16, 1))).times(7.0),
        load("one-128b", "One subject: 1 to 1", flood(plain.clone())).times(6.0),
        load("one-fanout10", "One subject: fan-out to 10", flood(one_subject(128, 10))).times(4.5),
        load("one-fanin", "One subject: fan-in from 40", flood(Flow { publishers: 40, ..plain.clone() })).times(6.0),
        load("one-route", "One subject: across a route", flood(plain)).on(Across(2)).times(6.0),
    ]
}

#[rustfmt::skip]
fn wide() -> Vec<Load> {
    let load = Load::new;
    let gnatsd = Comparison::PeerWithFlag("--cluster_dialect", "gnatsd");
    let trickle = Publish(vec![one_subject_each(10_000)], Pace::PerSecond(1000.0));
    vec![
        load("mixed", "Mixed sizes, 0 B to 8 MiB", flood(mixed_sizes())).with(LargePayloads).judged_by(Bandwidth).times(2.0),
        load("long-subjects", "Subjects of 16 tokens and 250 B", flood(long_subjects())).times(2.0),
        load("overlap", "4,096 overlapping wildcards", flood(overlapping_wildcards())).times(2.0),
        load("mostly-idle", "10,000 connections at 1,000/s", trickle).judged_by(CpuEach).times(1.0).heavy(3),
        load("unbuffered", "One message per system call", Publish(vec![fan_in(8)], Pace::OnePerWrite)).judged_by(CpuEach).times(2.0),
        load("tls-request", "Requests over TLS, one caller", Request(1)).with(Tls).times(2.0),
        load("request4", "Requests, 4 callers", Request(4)).times(2.0),
        load("1m", "1 to 1, 1 MiB", flood(pair(MIB))).with(LargePayloads).judged_by(Bandwidth).times(2.0),
        load("queues", "50 queue groups of 4", flood(queue_groups(50, 4))).times(2.0),
        load("five-nodes", "Five nodes, each to all", flood(Flow { publishers: 5, ..fan_out(5) })).on(Everywhere(5)).times(2.0),
        load("gnatsd", "gnatsd dialect: 1 to 1", flood(pair(128))).on(Across(2)).comparison(gnatsd).times(2.0),
        load("gnatsd-queue", "gnatsd dialect: queue of 12", flood(queue_groups(1, 12))).on(Across(3)).comparison(gnatsd).times(2.0),
        load("workers", "Two workers against one: 8 flows", Publish(independent(8), Pace::Flood)).comparison(Comparison::Workers),
        load("workers-fanin", "Two workers against one: fan-in", flood(fan_in(40))).comparison(Comparison::Workers),
    ]
}

#[rustfmt::skip]
fn clients() -> Vec<Load> {
    let load = Load::new;
    vec![
        load("rust", "async-nats: 1 to 1", AsyncNats(Stream)).judged_by(CpuEach).times(2.0),
        load("rust-request", "async-nats: requests", AsyncNats(Requests)),
        load("go", "nats bench: 1 to 1", NatsBench(Stream)).with(Monitoring).judged_by(CpuEach).times(2.0),
        load("go-request", "nats bench: requests", NatsBench(Requests)).with(Monitoring),
        load("embedded", "Embedded: 1 to 1", flood(pair(128))).comparison(Comparison::Embedded).times(2.0),
        load("embedded-64k", "Embedded: 64 KiB", flood(pair(64 * KIB))).judged_by(Bandwidth).comparison(Comparison::Embedded).times(2.0),
        load("embedded-request", "Embedded: requests", Request(1)).comparison(Comparison::Embedded).times(2.0),
    ]
}

#[rustfmt::skip]
fn latency() -> Vec<Load> {
    let load = Load::new;
    let paced = |pace| Publish(vec![pair(128)], pace);
    vec![
        load("idle", "CPU with 100 idle connections", Idle).among(idle_clients(100, 100)).times(1.0).heavy(3),
        load("paced-1k", "p99 at 1,000/s", paced(Pace::PerSecond(1e3))).times(1.0),
        load("paced-contended", "p99 at 1,000/s on a busy core", paced(Pace::PerSecondContended(1e3))).times(1.0),
        load("paced-100k", "p99 at 100,000/s", paced(Pace::PerSecond(1e5))).times(1.0),
        load("paced-half", "p99 at half the peer's peak", paced(Pace::HalfOfPeak)).times(1.0),
    ]
}

#[rustfmt::skip]
fn strain() -> Vec<Load> {
    let load = Load::new;
    let big = idle_clients(10_000, 1_000_000);
    vec![
        load("stuck", "Rate kept beside a stuck reader", Beside(pair(128), StuckReader)).at_least(0.8).heavy(3),
        load("backlog", "50 stuck readers of 60 MiB", Backlog { readers: 50, bytes: 60 * MIB }).at_most((150 * MIB) as f64).heavy(1),
        load("departure", "Worst wait while 200,000 subscriptions leave", Bystander(Departure(200_000))).at_most(0.02).heavy(3),
        load("bcrypt-storm", "Worst wait in a storm of bcrypt logins", Bystander(BcryptStorm)).with(Bcrypt).heavy(3),
        load("tls-storm", "Worst wait in a storm of TLS handshakes", Bystander(TlsStorm)).with(Tls).heavy(3),
        load("jwt-pushes", "Worst wait while 10,000 accounts are pushed to", Bystander(Pushes)).with(Operator).at_most(0.01).heavy(3),
        load("scale-tenth", "1,500 connections, 300,000 subscriptions", ConnectIdle(idle_clients(1500, 300_000))).judged_by(TimeEach).heavy(1),
        load("scale", "15,000 connections, 3 million subscriptions", ConnectIdle(idle_clients(15_000, 3_000_000))).judged_by(TimeEach).heavy(1),
        load("polling", "Rate kept while a big node is polled", Beside(pair(128), Polling(ENDPOINTS))).with(Monitoring).among(big).at_least(0.95).heavy(3),
        load("big-replies", "Reply time of a big node's endpoints", Fetch(ENDPOINTS)).with(Monitoring).among(big).judged_by(TimeEach).times(2.0).heavy(1),
    ]
}

const PIPELINED: Publishing =
    Publishing { publishers: 1, window: 2000, streams: 1, size: SIZE, in_memory: false };

fn waiting(publishers: usize) -> StreamWork {
    StreamWork::Publish(Publishing { publishers, window: 1, ..PIPELINED })
}

#[rustfmt::skip]
fn streams() -> Vec<Load> {
    use StreamWork::{Consume, Get, Publish, Put, Restart};
    let load = |name, title, work| Load::new(name, title, Work::JetStream(work));
    let (large, restart) = (Publish(Publishing { size: 4 * KIB, ..PIPELINED }), Restart { subjects: 1_000_000 });
    vec![
        load("js-publish", "Publish with 2,000 acks open", Publish(PIPELINED)).times(5.0),
        load("js-publish50", "Publish to 50 streams", Publish(Publishing { streams: 50, ..PIPELINED })).times(5.0),
        load("js-memory", "Publish in memory", Publish(Publishing { in_memory: true, ..PIPELINED })).times(4.0),
        load("js-waiting64", "64 publishers that each wait", waiting(64)).times(2.0),
        load("js-waiting", "One publisher that waits", waiting(1)),
        load("js-waiting-always", "One that waits, both on sync always", waiting(1)).with(JetStream(Always)).times(2.0),
        load("js-waiting-2m", "One that waits, both on sync 2m", waiting(1)).with(JetStream(TwoMinutes)).times(2.0),
        load("js-4k", "Publish 4 KiB", large),
        load("js-4k-always", "Publish 4 KiB, both on sync always", large).with(JetStream(Always)).times(2.0),
        load("js-4k-2m", "Publish 4 KiB, both on sync 2m", large).with(JetStream(TwoMinutes)).times(2.0),
        load("kv-put", "Key-value: put over 5,000 keys", Put { keys: 5000 }).times(5.0),
        load("kv-get", "Key-value: get among 100,000", Get { keys: 100_000 }).times(6.0),
        load("js-replay", "Replay without acks", Consume(Consumption::Replay)).times(5.0),
        load("js-pull", "Pull and ack", Consume(Consumption::PullAndAck)).times(5.0),
        load("js-filtered", "37 filtered consumers", Consume(Consumption::Filtered)).times(8.0),
        load("js-workqueue", "Work queue with 8 workers", Consume(Consumption::WorkQueue { workers: 8 })).times(4.0),
        load("js-restart", "Restart with a million subjects", restart).times(4.0).heavy(3),
        load("js-restart-memory", "Memory after that restart", restart).judged_by(PeakMemory).times(2.0).heavy(1),
    ]
}

#[rustfmt::skip]
fn replicas() -> Vec<Load> {
    use StreamWork::{Consume, Create, Idle, Publish};
    let load = |name, title, work| Load::new(name, title, Work::JetStream(work)).on(Everywhere(3));
    vec![
        load("r3-publish", "Three replicas: publish", Publish(PIPELINED)).times(5.0),
        load("r3-waiting64", "Three replicas: 64 waiting publishers", waiting(64)).times(2.0),
        load("r3-pull", "Three replicas: pull and ack", Consume(Consumption::PullAndAck)).times(4.0),
        load("r3-workqueue", "Three replicas: work queue", Consume(Consumption::WorkQueue { workers: 8 })).times(3.0),
        load("r3-idle", "Three replicas: CPU with 300 idle streams", Idle { streams: 300 }).times(10.0).heavy(1),
        load("r3-create", "Three replicas: 300 streams made", Create { streams: 300 }).times(10.0).heavy(1),
    ]
}
