//! The servers of one side of a load: configured, started, meshed, and with their idle clients.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use midge_cli::connection::{ConnectOptions, Dialer, TlsOptions};
use midge_cli::load::{Barrier, Client, Endpoint, Placement};
use midge_server::config::Options;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::load::{Feature, IdleClients, Layout, Load, SyncInterval};
use super::operator;
use super::shapes::{SUBJECT, numbered_subscriptions};
use crate::cores::Cores;
use crate::names::name;
use crate::node::{Launch, Node, free_port};

const PERMISSIONS: &str = r#"
authorization { users: [{ user: bench, password: bench, permissions: {
    publish: { allow: ["orders.*.created", "_INBOX.>", "bench.>"], deny: "bench.secret.>" }
    subscribe: { allow: ["orders.>", "_INBOX.>", "bench.>"], deny: "bench.secret.>" }
}}]}"#;

const IMPORT: &str = r#"
accounts {
    A { users: [{ user: bench, password: bench }], exports: [{ stream: "bench.>" }] }
    B {
        users: [{ user: importer, password: bench }]
        imports: [{ stream: { account: A, subject: "bench.>" }, prefix: from }]
    }
}"#;

const MAPPING: &str =
    r#"mappings { "bench.*.*.*": "mapped.{{wildcard(2)}}.{{wildcard(1)}}.{{wildcard(3)}}" }"#;

/// A server program, and a flag that sets it apart.
#[derive(Debug, Clone)]
pub(super) struct ServerSpec {
    pub(super) program: PathBuf,
    pub(super) flag: Option<(&'static str, &'static str)>,
    /// Whether the library takes the program's place. That has default options and one node.
    pub(super) is_embedded: bool,
}

impl ServerSpec {
    pub(super) fn new(program: &Path) -> Self {
        Self { program: program.to_owned(), flag: None, is_embedded: false }
    }
}

pub(super) struct Deployment {
    nodes: Vec<Node>,
    launches: Vec<Launch>,
    embedded: Option<midge_server::Node>,
    pub(super) placement: Placement,
    /// The first node's monitoring, WebSocket or leaf port, if the feature has one.
    pub(super) extra_port: u16,
    /// Dropped after the nodes, which therefore spend no time on their leaving.
    pub(super) idle_clients: Vec<Client>,
    _directory: TempDir,
}

impl Deployment {
    pub(super) async fn start(load: &Load, spec: &ServerSpec, cores: Cores) -> Result<Self> {
        let (directory, extra_port) = (TempDir::new()?, free_port()?);
        let size = match load.layout {
            Layout::Single => 1,
            Layout::Across(size) | Layout::Everywhere(size) => size,
        };
        let dialer = dialer(load.feature, directory.path());
        let (mut nodes, mut launches, mut embedded) = (Vec::new(), Vec::new(), None);
        let route_ports = (0..size).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
        let mut everyone = Placement { senders: Vec::new(), receivers: Vec::new() };
        for index in 0..size {
            let log = directory.path().join(node_name(index) + ".log");
            let mut launch = Launch::new(&spec.program, &log)?;
            launch = configure(launch, index, load.feature, directory.path(), extra_port)?;
            if let Some((name, value)) = spec.flag {
                launch = launch.flag(name, value);
            }
            if size > 1 && load.feature != Feature::Leaf {
                // With JetStream, nats-server takes the size of the cluster from its list of routes.
                let seeds =
                    if let Feature::JetStream(_) = load.feature { size } else { index.min(1) };
                launch = launch.cluster(route_ports[index], &route_ports[..seeds]);
            }
            if spec.is_embedded {
                let options = || Options { port: launch.port, ..Options::default() };
                embedded = Some(cores.spawn_server(|| midge_server::start(options()))??);
            } else {
                nodes.push(launch.start(cores).await?);
            }

            let [sender, receiver] = urls(load.feature, launch.port, extra_port);
            everyone.senders.push(Endpoint { url: sender.parse()?, dialer: dialer.clone() });
            everyone.receivers.push(Endpoint { url: receiver.parse()?, dialer: dialer.clone() });
            launches.push(launch);
            // Nodes that join at the same moment dial each other, and then drop spare routes.
            if index > 0 {
                Barrier::pass_all(&everyone, &name(SUBJECT)).await?;
            }
        }
        if let Layout::Across(_) = load.layout {
            everyone.senders.truncate(1);
            everyone.receivers.remove(0);
        }
        let mut deployment = Self {
            nodes,
            launches,
            embedded,
            placement: everyone,
            extra_port,
            idle_clients: Vec::new(),
            _directory: directory,
        };
        deployment.connect_idle(load.idle_clients).await?;
        Ok(deployment)
    }

    /// Connects the idle clients and makes their subscriptions.
    pub(super) async fn connect_idle(&mut self, idle_clients: IdleClients) -> Result<()> {
        let mut clients =
            Client::open_many(&self.placement.receivers, idle_clients.connections).await?;
        let each = idle_clients.subscriptions / idle_clients.connections.max(1);
        for (index, client) in clients.iter_mut().enumerate() {
            client.subscribe(&numbered_subscriptions(index * each..(index + 1) * each));
            client.flush(|_| ()).await?;
            client.outbox().shrink_to_fit();
        }
        self.idle_clients.append(&mut clients);
        Ok(())
    }

    /// The sum of a reading over the nodes, if they are processes of their own.
    pub(super) fn total(&self, reading: fn(u32) -> Option<f64>) -> Option<f64> {
        let total: Option<f64> = self.nodes.iter().map(|node| reading(node.pid())).sum();
        total.filter(|_| self.embedded.is_none() && !self.nodes.is_empty())
    }

    /// Ends every node as `kill -9` does.
    pub(super) fn kill(&mut self) {
        self.nodes.clear();
    }

    /// Starts the nodes that were killed, on the same ports and folders.
    pub(super) async fn start_again(&mut self, cores: Cores) -> Result<()> {
        for launch in &self.launches {
            self.nodes.push(launch.start(cores).await?);
        }
        Ok(())
    }

    /// The way to the JetStream node with this server name.
    pub(super) fn endpoint_of(&self, name: &str) -> Option<&Endpoint> {
        self.placement.senders.get((0..self.nodes.len()).find(|&index| node_name(index) == name)?)
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::check_alive)
    }
}

fn node_name(index: usize) -> String {
    format!("node{index}")
}

fn configure(
    launch: Launch,
    index: usize,
    feature: Feature,
    directory: &Path,
    port: u16,
) -> Result<Launch> {
    let config = match feature {
        Feature::Plain => return Ok(launch),
        Feature::Monitoring => return Ok(launch.flag("-m", port)),
        Feature::LargePayloads => "max_payload: 8MB".to_owned(),
        Feature::WebSocket => format!("websocket {{ listen: \"127.0.0.1:{port}\", no_tls: true }}"),
        Feature::Permissions => PERMISSIONS.to_owned(),
        Feature::Import => IMPORT.to_owned(),
        Feature::Leaf if index == 0 => format!("leafnodes {{ listen: \"127.0.0.1:{port}\" }}"),
        Feature::Leaf => {
            format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}")
        }
        Feature::Mapping => MAPPING.to_owned(),
        Feature::Operator => operator::config(directory)?,
        Feature::JetStream(sync) => {
            let (name, store) = (node_name(index), directory.join(node_name(index)));
            let sync = match sync {
                SyncInterval::Default => "",
                SyncInterval::Always => ", sync_interval: always",
                SyncInterval::TwoMinutes => ", sync_interval: \"2m\"",
            };
            format!("server_name: {name}\njetstream {{ store_dir: {store:?}{sync} }}")
        }
        Feature::Bcrypt => {
            // The cost that `nats server passwd` uses.
            let hash = bcrypt::hash_with_result("bench", 11)?;
            let hash = hash.format_for_version(bcrypt::Version::TwoA);
            format!(
                "authorization {{ timeout: 60, users: [\
                 {{ user: bench, password: bench }}, {{ user: hashed, password: \"{hash}\" }}] }}"
            )
        }
        Feature::Tls => {
            let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
            let (cert, key) = (directory.join("cert.pem"), directory.join("key.pem"));
            fs::write(&cert, identity.cert.pem())?;
            fs::write(&key, identity.signing_key.serialize_pem())?;
            format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 60 }}")
        }
    };
    let file = directory.join(node_name(index) + ".conf");
    fs::write(&file, config + "\n")?;
    Ok(launch.flag("-c", file.display()))
}

/// The URL for senders, and the URL for receivers.
fn urls(feature: Feature, port: u16, extra_port: u16) -> [String; 2] {
    let as_user = |user| format!("nats://{user}:bench@127.0.0.1:{port}");
    let url = match feature {
        Feature::Import => return ["bench", "importer"].map(as_user),
        Feature::Permissions | Feature::Bcrypt => as_user("bench"),
        Feature::WebSocket => format!("ws://127.0.0.1:{extra_port}"),
        _ => format!("nats://127.0.0.1:{port}"),
    };
    [url.clone(), url]
}

fn dialer(feature: Feature, directory: &Path) -> Dialer {
    let ca_file = (feature == Feature::Tls).then(|| directory.join("cert.pem"));
    Dialer::new(ConnectOptions {
        credentials: (feature == Feature::Operator).then(|| operator::user_of(operator::MEASURED)),
        tls: TlsOptions { ca_file, ..TlsOptions::default() },
        timeout: Duration::from_secs(60),
        ..ConnectOptions::default()
    })
}

/// Reads one monitoring reply to its end.
pub(super) async fn fetch(port: u16, path: &str) -> Result<Vec<u8>> {
    let mut reply = Vec::with_capacity(1 << 20);
    let exchange = async {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        socket.read_to_end(&mut reply).await
    };
    let answered = tokio::time::timeout(Duration::from_secs(60), exchange).await;
    answered.with_context(|| format!("no answer to {path}"))??;
    let is_whole = reply.get(9..12) == Some(b"200") && reply.trim_ascii_end().ends_with(b"}");
    ensure!(is_whole, "{path} did not answer with status 200 and JSON");
    Ok(reply)
}
