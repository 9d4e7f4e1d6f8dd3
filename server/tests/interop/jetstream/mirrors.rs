//! Copying between midge and nats-server, in two domains that a leaf link joins.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fixture::{Wire, eventually};
use crate::harness::Kind::{self, Midge, Nats, OldNats};
use crate::harness::{Cluster, Node};

/// With [`PAYLOAD`], more than an origin sends before it needs an answer to flow control.
const MESSAGES: u64 = 30;
const PAYLOAD: usize = 200_000;

/// Each connection has its own inbox, since replies cross the link too.
fn request(wire: &mut Wire, subject: &str, payload: &str) -> Value {
    let inbox = format!("inbox.{}", wire.infos[0].server_id);
    wire.send(format!("SUB {inbox} 1\r\nPUB {subject} {inbox} {}\r\n{payload}\r\n", payload.len()));
    let frame = wire.receive().expect("an open connection");
    serde_json::from_str(frame.split_once('|').unwrap().1).unwrap()
}

fn call(wire: &mut Wire, call: &str, body: Value) -> Value {
    let reply = request(wire, &format!("$JS.API.STREAM.{call}"), &body.to_string());
    assert_eq!(reply["error"], Value::Null, "{call}");
    reply
}

fn await_messages(wire: &mut Wire, stream: &str, count: u64) {
    eventually("the copies", || {
        let info = call(wire, &format!("INFO.{stream}"), json!({}));
        (info["state"]["messages"] == count).then_some(())
    });
}

fn move_a_stream(from: Kind, to: Kind) {
    let jetstream = |domain| format!("jetstream {{ store_dir: store, domain: {domain} }}\n");
    let hub = Node::alone(from, &(jetstream("old") + "leafnodes { listen: \"127.0.0.1:-1\" }"));
    let address = hub.logged_address("Listening for leafnode connections on ");
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats-leaf://{address}\" }}] }}");
    let mut leaf = Node::alone(to, &(jetstream("new") + &remote));
    let (old, new) = (&mut hub.connect(""), &mut leaf.connect(""));
    call(old, "CREATE.S", json!({"name": "S", "subjects": ["s.>"]}));
    for number in 1..=MESSAGES {
        request(old, &format!("s.{}", number % 2), &"x".repeat(PAYLOAD));
    }
    call(old, "MSG.DELETE.S", json!({"seq": 2}));

    let external = json!({"api": "$JS.old.API"});
    call(new, "CREATE.S", json!({"name": "S", "mirror": {"name": "S", "external": external}}));
    let odd = json!({"name": "S", "filter_subject": "s.1", "external": external});
    call(new, "CREATE.ODD", json!({"name": "ODD", "sources": [odd]}));
    await_messages(new, "S", MESSAGES - 1);
    await_messages(new, "ODD", MESSAGES / 2);
    if matches!(to, Midge) {
        leaf.kill_and_restart();
        *new = leaf.connect("");
    }
    request(old, "s.1", "last");
    await_messages(new, "S", MESSAGES);
    await_messages(new, "ODD", MESSAGES / 2 + 1);
    for seq in [1, 3, MESSAGES + 1] {
        let get = |wire: &mut Wire| call(wire, "MSG.GET.S", json!({"seq": seq}))["message"].take();
        assert!(get(old) == get(new), "message {seq} differs");
    }

    call(old, "DELETE.S", json!({}));
    call(new, "UPDATE.S", json!({"name": "S", "subjects": ["s.>"]}));
    assert_eq!(request(new, "s.0", "own")["seq"], MESSAGES + 2);
}

#[test]
fn a_stream_moves_from_nats_server() {
    move_a_stream(Nats, Midge);
}

#[test]
fn a_stream_moves_from_an_old_nats_server() {
    move_a_stream(OldNats, Midge);
}

#[test]
fn a_stream_moves_to_nats_server() {
    move_a_stream(Midge, Nats);
}

#[test]
fn a_stream_moves_between_midge_domains() {
    move_a_stream(Midge, Midge);
}

/// Repeats a call until it succeeds, since a cluster without a leader refuses it or stays silent.
fn call_when_ready(node: &Node, call: &str, body: &Value) {
    let (mut wire, body) = (node.connect(""), body.to_string());
    wire.send(format!("SUB ready.{} 1\r\n", node.name));
    let request =
        format!("PUB $JS.API.STREAM.{call} ready.{} {}\r\n{body}\r\n", node.name, body.len());
    let mut asked_at = None::<Instant>;
    eventually(call, || {
        if asked_at.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
            wire.send(&request);
            asked_at = Some(Instant::now());
        }
        wire.flush().into_iter().find(|reply| reply.contains(r#""created""#))
    });
}

/// Three nodes of one kind, whose cluster and domain have this name.
fn domain(kind: Kind, name: &str, leafnodes: &str) -> Cluster {
    let config = |index| {
        let jetstream = format!("jetstream {{ store_dir: store, domain: {name} }}");
        (kind, format!("server_name: {name}{index}\n{jetstream}\nleafnodes {{ {leafnodes} }}"))
    };
    Cluster::of_differing_nodes(&[0, 1, 2].map(config), &format!("name: {name}"))
}

#[test]
fn a_replicated_stream_moves_from_a_nats_server_cluster_under_traffic() {
    const BEFORE: u64 = 100;
    const TOTAL: u64 = 400;
    let hub = domain(Nats, "old", r#"listen: "127.0.0.1:-1""#);
    let address = hub.nodes[0].logged_address("Listening for leafnode connections on ");
    let edge = domain(Midge, "new", &format!(r#"remotes: [{{ url: "nats-leaf://{address}" }}]"#));
    let stream = json!({"name": "S", "subjects": ["s.>"], "num_replicas": 3});
    call_when_ready(&hub.nodes[0], "CREATE.S", &stream);

    let (old, new) = (&mut hub.nodes[1].connect(""), &mut edge.nodes[1].connect(""));
    let mut write = |numbers: std::ops::RangeInclusive<u64>| {
        numbers.for_each(|seq| assert_eq!(request(old, "s.x", &seq.to_string())["seq"], seq));
    };
    write(1..=BEFORE);
    let origin = json!({"name": "S", "external": {"api": "$JS.old.API"}});
    std::thread::scope(|scope| {
        scope.spawn(|| write(BEFORE + 1..=TOTAL / 2));
        let mirror = json!({"name": "S", "mirror": origin, "num_replicas": 3});
        call_when_ready(&edge.nodes[0], "CREATE.S", &mirror);
    });
    write(TOTAL / 2 + 1..=TOTAL);
    await_messages(new, "S", TOTAL);
    for seq in 1..=TOTAL {
        let get = |wire: &mut Wire| call(wire, "MSG.GET.S", json!({"seq": seq}))["message"].take();
        assert_eq!(get(old), get(new));
    }

    call(old, "DELETE.S", json!({}));
    call(new, "UPDATE.S", stream);
    assert_eq!(request(new, "s.x", "own")["seq"], TOTAL + 1);
}
