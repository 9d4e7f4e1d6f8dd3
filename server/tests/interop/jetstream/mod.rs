//! The official clients and CLI with streams, consumers, key-value buckets and object stores.
//!
//! Each language has a thin program that takes a node's URL, tries each feature, and prints what it
//! saw. It then watches the key `b` until that is 3, while this driver changes the key and kills
//! the node, and at last takes one more message from its durable consumer.

mod cli;
mod mirrors;
mod rust;

use crate::harness::Kind::Midge;
use crate::harness::{Node, Transcript, go_program, interpreter, request_json};

const FEATURES: [&str; 16] = [
    "streams: ORDERS, limited to 1000",
    "missing stream: 10059",
    "published again: sequence 7, duplicate true",
    "wrong expectation: 10071",
    "last on orders.3: 93",
    "purged: 10",
    "redelivered: 5, delivery 2",
    "worker: 91 deliveries, 0 open",
    "ordered: 2,12,22,32,42,52,62,72,82,92",
    "key: revision 2 is 2",
    "existing key: refused",
    "history: 3 entries",
    "keys: b",
    "object: 3000000 bytes, intact true",
    "objects: blob",
    "after deleting it: 1 message",
];

#[test]
fn go() {
    drive(|url| Transcript::of_process(go_program("jetstream").arg(url)));
}

#[test]
fn python() {
    drive(|url| Transcript::of_process(interpreter("python3", "python/jetstream.py").arg(url)));
}

#[test]
fn javascript() {
    drive(|url| Transcript::of_process(interpreter("node", "javascript/jetstream.js").arg(url)));
}

#[test]
fn rust() {
    drive(|url| Transcript::of_thread(|lines| rust::run(url, lines)));
}

fn drive(start: impl FnOnce(String) -> Transcript) {
    let mut node = Node::with_jetstream(Midge);
    let publish = |node: &Node, subject, payload| {
        request_json(&mut node.connect(""), subject, payload)["seq"].as_u64()
    };
    let client = start(format!("nats://{}", node.client));
    FEATURES.iter().for_each(|line| client.expect(line));

    client.expect("watch: b is 1");
    assert_eq!(publish(&node, "$KV.config.b", "2"), Some(5));
    client.expect("watch: b is 2");

    // A watcher's consumer is in memory only, so the client has to notice its loss and make another.
    node.kill_and_restart();
    assert_eq!(publish(&node, "orders.1", "101"), Some(101));
    assert_eq!(publish(&node, "$KV.config.b", "3"), Some(6));
    client.expect("watch: b is 3");
    assert_eq!(client.finish(), "worker resumes: sequence 101, delivery 1");
}
