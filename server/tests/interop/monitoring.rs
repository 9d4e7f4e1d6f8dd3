//! The tools that operators already have: the official CLI, and Prometheus.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::fixture::eventually;
use crate::harness::Kind::{Midge, Nats};
use crate::harness::{Cluster, Node, Transcript, await_path, interpreter, nats_cli, output};

const ACCOUNTS: &str = "system_account: SYS
accounts {
    SYS { users: [{ user: admin, password: secret }] }
    APP { users: [{ user: app, password: secret }] }
}";
const APP: &str = r#""user":"app","pass":"secret""#;

/// The official CLI, with none of the developer's settings, and a mixed cluster to use it on.
struct Desk {
    cluster: Cluster,
    home: TempDir,
}

impl Desk {
    fn new() -> Self {
        let cluster = Cluster::start(&[Midge, Nats, Midge], ACCOUNTS);
        Self { cluster, home: tempfile::tempdir().unwrap() }
    }

    fn nats(&self, node: &Node, user: &str, line: &str) -> Command {
        let mut command = nats_cli(node, self.home.path(), line);
        command.env("NATS_USER", user).env("NATS_PASSWORD", "secret");
        command
    }

    /// The CLI stops listening soon after the latest answer, so a busy machine may lose it one.
    fn assert_lists(&self, node: &Node, line: &str, wanted: &[&str]) {
        eventually(&format!("{wanted:?} from `nats {line}` on {}", node.name), || {
            let text = output(&mut self.nats(node, "admin", line));
            println!("{text}");
            let words: Vec<_> = text.split_whitespace().collect();
            wanted.iter().all(|word| words.contains(word)).then_some(())
        });
    }
}

#[test]
fn the_official_cli_traces_a_route_through_a_mixed_cluster() {
    let desk = Desk::new();
    for origin in &desk.cluster.nodes {
        let (subject, mut sender) = (format!("traced.{}", origin.name), origin.connect(APP));
        let listen = |node: &Node| {
            let mut listener = node.connect(&format!(r#"{APP},"name":"on-{}""#, node.name));
            listener.send(format!("SUB {subject} 1\r\n"));
            listener
        };
        let mut listeners: Vec<_> = desk.cluster.nodes.iter().map(listen).collect();
        for (index, listener) in listeners.iter_mut().enumerate() {
            listener.send(format!("SUB ready.{index} 2\r\n"));
            await_path(&mut sender, &format!("ready.{index}"), listener);
        }

        let text = output(&mut desk.nats(origin, "app", &format!("trace {subject}")));
        println!("{text}");
        for wanted in ["on-n0", "on-n1", "on-n2", "Router: 2", "Client: 3"] {
            assert!(text.contains(wanted), "no {wanted} in a trace from {}", origin.name);
        }
        listeners.iter_mut().for_each(|listener| assert_eq!(listener.flush(), [""; 0]));
    }
}

#[test]
fn the_official_cli_publishes_subscribes_and_requests() {
    let desk = Desk::new();
    let [midge, nats, other] = &desk.cluster.nodes[..] else { unreachable!() };

    let mut listener = nats.connect(APP);
    listener.send("SUB news 1\r\n");
    await_path(&mut midge.connect(APP), "news", &mut listener);
    output(&mut desk.nats(midge, "app", "pub news hello -H A:b"));
    assert_eq!(listener.receive().unwrap(), "HMSG news 1 18 23|NATS/1.0|A: b||hello");

    let request = Transcript::of_process(&mut desk.nats(midge, "app", "request news ask --raw"));
    let asked = listener.receive().unwrap();
    listener.publish(asked.split(' ').nth(3).unwrap(), "answer");
    assert_eq!(request.finish().trim(), "answer");

    let sub = Transcript::of_process(&mut desk.nats(other, "app", "sub ticks --raw --count 1"));
    let mut publisher = nats.connect(&format!(r#"{APP},"no_responders":true"#));
    publisher.send("SUB nobody 1\r\n");
    eventually("a subscriber", || {
        publisher.exchange("PUB ticks nobody 4\r\ntick\r\n").is_empty().then_some(())
    });
    assert_eq!(sub.finish().trim(), "tick");
}

#[test]
fn the_official_cli_shows_round_trip_and_account() {
    let desk = Desk::new();
    let midge = &desk.cluster.nodes[0];

    let rtt = output(&mut desk.nats(midge, "app", "rtt --json 1"));
    let rtt: Value = serde_json::from_str(&rtt).unwrap();
    assert!(rtt[0]["results"][0]["rtt"].as_u64() > Some(0), "{rtt}");

    // This command gives the server one second, and otherwise leaves the lines out.
    eventually("the user and account", || {
        let info = output(&mut desk.nats(midge, "app", "account info"));
        println!("{info}");
        (info.contains("User: app") && info.contains("Account: APP")).then_some(())
    });
}

#[test]
fn the_official_cli_sees_every_node_from_either_make() {
    let desk = Desk::new();
    let nodes = &desk.cluster.nodes;
    let named = |node: &Node| node.connect(&format!(r#"{APP},"name":"on-{}""#, node.name));
    let clients: Vec<_> = nodes.iter().map(named).collect();

    for entry in &nodes[..2] {
        desk.assert_lists(entry, "server list", &["n0", "n1", "n2"]);
        desk.assert_lists(entry, "server ping", &["n0", "n1", "n2"]);
        desk.assert_lists(entry, "server report connections", &["on-n0", "on-n1", "on-n2"]);
        let id = format!("({})", clients[2].infos[0].server_id);
        desk.assert_lists(entry, "server info n2", &["n2", &id, "interop"]);
    }
}

#[test]
fn the_parser_of_prometheus_accepts_the_metrics() {
    let cluster = Cluster::start(&[Midge, Nats], "");
    let mut client = cluster.nodes[0].connect("");
    assert_eq!(client.exchange("SUB a 1\r\nPUB a 5\r\nhello\r\n"), ["MSG a 1 5|hello"]);

    let url = format!("http://{}/metrics", cluster.nodes[0].monitoring);
    let samples = output(interpreter("python3", "python/metrics.py").arg(url));
    for sample in [
        "midge_connections {} 1.0",
        "midge_received_bytes_total {'kind': 'client'} 5.0",
        "midge_route_up {'peer': 'n1', ",
    ] {
        assert!(samples.lines().any(|line| line.starts_with(sample)), "{sample} in:\n{samples}");
    }
}
