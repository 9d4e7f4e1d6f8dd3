//! Nodes as real processes: killed, frozen, and read from their logs.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::peer::Peer;
use super::{await_size, client, has_responders, sync};
use crate::fixture::eventually;

struct Process {
    child: Child,
    log: NamedTempFile,
    clients: SocketAddr,
    routes: SocketAddr,
    _config: NamedTempFile,
}

impl Process {
    /// `cluster` goes inside the `cluster` block.
    fn start(seed: Option<&Self>, cluster: &str) -> Self {
        let routes = seed.map(|seed| format!("\"nats://{}\"", seed.routes)).unwrap_or_default();
        let (config, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let block = format!("listen: \"127.0.0.1:-1\"\nroutes: [{routes}]\n{cluster}");
        fs::write(&config, format!("listen: \"127.0.0.1:-1\"\ncluster {{ {block} }}")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_midge-server"));
        command.arg("-c").arg(config.path()).stderr(File::create(&log).unwrap());
        let unknown = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut process = Self {
            child: command.spawn().unwrap(),
            log,
            clients: unknown,
            routes: unknown,
            _config: config,
        };
        process.await_line("Server is ready");
        let address = |kind| process.await_line(kind).rsplit(' ').next().unwrap().parse().unwrap();
        (process.clients, process.routes) =
            (address("client connections on"), address("route connections on"));
        process
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap();
        log.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }

    fn await_line(&self, text: &str) -> String {
        eventually(text, || self.lines_with(text).pop())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn a_killed_node_costs_only_its_own_clients_and_its_successor_rejoins() {
    let seed = Process::start(None, "");
    let (survivor, victim) = (Process::start(Some(&seed), ""), Process::start(Some(&seed), ""));
    let (mut kept, mut lost) = (client(survivor.clients), client(victim.clients));
    kept.exchange("SUB news 1\r\n");
    lost.exchange("SUB news 1\r\nSUB only.there 2\r\n");
    sync(seed.clients, survivor.clients);
    sync(seed.clients, victim.clients);

    let mut publisher = client(seed.clients);
    for number in 1000..2000 {
        if number == 1500 {
            victim.signal(Signal::KILL);
        }
        publisher.publish("news", &number.to_string());
    }
    for number in 1000..2000 {
        assert_eq!(kept.receive(), Some(format!("MSG news 1 4|{number}")));
    }
    await_size(seed.clients, 2);
    assert!(!has_responders(seed.clients, "only.there"));

    let successor = Process::start(Some(&seed), "");
    sync(successor.clients, survivor.clients);
    assert!(has_responders(successor.clients, "news"));
}

#[test]
fn a_frozen_node_gets_no_queue_work_until_it_thaws() {
    let near = Process::start(None, "ping_interval: \"100ms\", ping_max: 1000");
    let far = Process::start(Some(&near), "");
    let (mut local, mut remote) = (client(near.clients), client(far.clients));
    local.exchange("SUB jobs q 1\r\n");
    remote.exchange("SUB jobs q 1\r\n");
    sync(near.clients, far.clients);
    let mut jobs_done_locally = || local.exchange("PUB jobs 0\r\n\r\n".repeat(60)).len();

    far.signal(Signal::STOP);
    eventually("all work stays local", || (jobs_done_locally() == 60).then_some(()));
    far.signal(Signal::CONT);
    eventually("work is shared again", || (jobs_done_locally() < 60).then_some(()));
    assert_eq!(near.lines_with("Route closed"), [""; 0]);
}

#[test]
fn a_node_frozen_for_long_is_dropped_and_rejoins_when_it_thaws() {
    let near = Process::start(None, "ping_interval: \"100ms\", ping_max: 5");
    let far = Process::start(Some(&near), "");
    let mut subscriber = client(far.clients);
    subscriber.exchange("SUB news 1\r\n");
    sync(near.clients, far.clients);

    far.signal(Signal::STOP);
    await_size(near.clients, 1);
    assert!(!has_responders(near.clients, "news"));
    far.signal(Signal::CONT);
    eventually("its interest is back", || has_responders(near.clients, "news").then_some(()));
}

#[test]
fn repeated_refusals_make_one_log_line_each_and_show_no_password() {
    let node = Process::start(None, "authorization { user: ru, password: right }");
    let refuse = |opening: &str| {
        let mut stranger = Peer::open(node.routes);
        stranger.send(opening);
        stranger.until_closed();
    };
    for _ in 0..20 {
        refuse(r#"CONNECT {"user":"ru","pass":"hunter2"}"#);
        refuse("GET / HTTP/1.1");
    }
    refuse(r#"CONNECT {"lang":"go"}"#);
    node.await_line("attempted to connect to route port");
    assert_eq!(node.lines_with("Refused a route from 127.0.0.1").len(), 3);
    assert_eq!(node.lines_with("hunter2"), [""; 0]);
}
