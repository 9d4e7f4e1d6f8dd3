//! Server processes of any make on loopback or a private network. Each ends when it is dropped.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{env, iter, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::Host;
use crate::fixture::{Wire, connect_line, eventually};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Midge,
    /// The current nats-server.
    Nats,
    /// nats-server 2.9, from before route pools and compression.
    OldNats,
}

impl Kind {
    fn program(self) -> OsString {
        match self {
            Self::Midge => env::var_os("INTEROP_MIDGE")
                .unwrap_or_else(|| env!("CARGO_BIN_EXE_midge-server").into()),
            Self::Nats => "nats-server".into(),
            Self::OldNats => "nats-server-2.9".into(),
        }
    }
}

/// An address that no other test gets. Its port is below those of outgoing connections, so that
/// it stays free while a node is being replaced.
fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random()));
    iter::repeat_with(|| 10_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 4096)
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .take(4096)
        .find(|address| TcpListener::bind(address).is_ok())
        .expect("a free port")
}

pub struct Node {
    pub name: String,
    pub client: SocketAddr,
    pub monitoring: SocketAddr,
    /// Members of CONNECT's JSON that every client needs.
    pub login: &'static str,
    host: Option<Host>,
    folder: TempDir,
    process: Child,
}

impl Node {
    /// A node in no cluster.
    pub fn alone(kind: Kind, config: &str) -> Self {
        Self::start(kind, format!("{kind:?}"), config)
    }

    /// A node in no cluster, with a store in its own folder.
    pub fn with_jetstream(kind: Kind) -> Self {
        Self::alone(kind, "jetstream { store_dir: store }")
    }

    pub fn start(kind: Kind, name: String, config: &str) -> Self {
        let (client, monitoring) = (free_address(), free_address());
        let config = format!("listen: {client}\nhttp: {monitoring}\n{config}");
        Self::launch(kind, name, [client, monitoring], None, &config)
    }

    /// A node on a machine of its own, whose config names ports but no host.
    pub fn on_host(kind: Kind, name: String, host: Host, config: &str) -> Self {
        let addresses = [4222, 8222].map(|port| SocketAddr::from((host.ip, port)));
        Self::launch(kind, name, addresses, Some(host), &format!("http_port: 8222\n{config}"))
    }

    fn launch(
        kind: Kind,
        name: String,
        [client, monitoring]: [SocketAddr; 2],
        host: Option<Host>,
        config: &str,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("node.conf"), format!("server_name: {name}\n{config}"))
            .unwrap();
        let process = spawn(kind, host.as_ref(), &folder);
        let mut node = Self { name, client, monitoring, login: "", host, folder, process };
        node.await_ready();
        node
    }

    pub fn add_to_config(&self, line: &str) {
        let path = self.folder.path().join("node.conf");
        fs::write(&path, format!("{}\n{line}", fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// What `midge-server -t` says of the node's config.
    pub fn check_config(&self) -> String {
        let mut check = Command::new(Kind::Midge.program());
        let output = check.args(["-t", "-c", "node.conf"]).current_dir(&self.folder).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    }

    fn await_ready(&mut self) {
        eventually("a started node", || {
            assert_eq!(self.process.try_wait().unwrap(), None, "{} did not start", self.name);
            self.log().contains("Server is ready").then_some(())
        });
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }

    /// A free port that the config left to the node, read from the log line that has `prefix`.
    pub fn logged_address(&self, prefix: &str) -> SocketAddr {
        let log = self.log();
        log.lines().find_map(|line| line.split_once(prefix)?.1.parse().ok()).expect(prefix)
    }

    /// A quiet client with headers. `fields` are further members of CONNECT's JSON.
    pub fn connect(&self, fields: &str) -> Wire {
        let mut wire = Wire::open(self.client);
        assert_eq!(wire.exchange(connect_line(fields)), [""; 0]);
        wire
    }

    pub fn kill(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.process = spawn(Kind::Midge, self.host.as_ref(), &self.folder);
        self.await_ready();
    }

    pub fn enter_lame_duck_mode(&self) {
        kill_process(Pid::from_child(&self.process), Signal::USR2).unwrap();
    }

    pub fn await_clean_exit(&mut self) {
        assert!(eventually("an exit", || self.process.try_wait().unwrap()).success());
    }

    /// What an operator does: stop the node, and start another program on the same config file.
    pub fn replace_with(&mut self, kind: Kind) {
        self.enter_lame_duck_mode();
        self.await_clean_exit();
        self.process = spawn(kind, self.host.as_ref(), &self.folder);
        self.await_ready();
    }
}

fn spawn(kind: Kind, host: Option<&Host>, folder: &TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    let mut command =
        host.map_or_else(|| Command::new(kind.program()), |it| it.command(kind.program()));
    command.args(["-c", "node.conf"]).current_dir(folder).stderr(log);
    command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("--- the log of {} ends:\n{end}", self.name);
        }
    }
}

/// Nodes named `n0`, `n1` and so on. Each is told of the first alone, and discovers the others.
pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    pub fn start(kinds: &[Kind], config: &str) -> Self {
        Self::with_route_options(kinds, config, "")
    }

    /// `route_options` go into the `cluster` block.
    pub fn with_route_options(kinds: &[Kind], config: &str, route_options: &str) -> Self {
        let nodes: Vec<_> = kinds.iter().map(|&kind| (kind, config.to_owned())).collect();
        Self::of_differing_nodes(&nodes, route_options)
    }

    /// Each node has a config of its own.
    pub fn of_differing_nodes(nodes: &[(Kind, String)], route_options: &str) -> Self {
        let seed = free_address();
        let mut cluster = Self { nodes: Vec::new() };
        for (index, &(kind, ref config)) in nodes.iter().enumerate() {
            let (listen, routes) = match index {
                // Clustered JetStream insists on a route, and a node's own address will do.
                0 if config.contains("jetstream") => (seed, format!("nats://{seed}")),
                0 => (seed, String::new()),
                _ => (free_address(), format!("nats://{seed}")),
            };
            let block = format!("name: interop, listen: {listen}, routes: [{routes}]");
            let config = format!("{config}\ncluster {{ {block}\n{route_options}\n}}");
            cluster.nodes.push(Node::start(kind, format!("n{index}"), &config));
            cluster.await_mesh();
        }
        cluster
    }

    /// Waits until each node tells its clients of every other.
    pub fn await_mesh(&self) {
        for node in &self.nodes {
            eventually(&format!("{} routed to all others", node.name), || {
                let urls = Wire::open(node.client).infos.remove(0).connect_urls;
                let mut others = self.nodes.iter().filter(|other| other.name != node.name);
                others.all(|other| urls.contains(&other.client.to_string())).then_some(())
            });
        }
    }

    /// Every two nodes, in both orders.
    pub fn pairs(&self) -> impl Iterator<Item = (&Node, &Node)> {
        let pairs = self.nodes.iter().flat_map(|a| self.nodes.iter().map(move |b| (a, b)));
        pairs.filter(|(a, b)| a.name != b.name)
    }
}
