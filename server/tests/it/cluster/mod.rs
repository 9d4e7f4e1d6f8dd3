//! Clusters on real sockets, and what their tests share.

mod clients;
mod dialects;
mod pacing;
mod peer;
#[cfg(unix)]
mod processes;
mod refusals;
mod settings;
mod strain;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use midge_server::Node;

use crate::fixture::{Wire, eventually, node};

/// A `cluster` block that listens on a free port, with `more` inside it.
fn block(seeds: &[&Node], more: &str) -> String {
    let routes: Vec<_> =
        seeds.iter().map(|seed| format!("\"nats://{}\"", route_port(seed))).collect();
    format!("cluster {{ listen: \"127.0.0.1:-1\"\n routes: [{}]\n {more} }}\n", routes.join(","))
}

fn member(seeds: &[&Node], more: &str) -> Node {
    node(&block(seeds, more))
}

fn route_port(node: &Node) -> SocketAddr {
    node.addresses().cluster.unwrap()
}

/// Three nodes, of which the last two are told only of the first.
fn trio(more: &str) -> [Node; 3] {
    let seed = member(&[], more);
    let (second, third) = (member(&[&seed], more), member(&[&seed], more));
    [&seed, &second, &third].into_iter().for_each(|node| await_size(node.addresses().client, 3));
    [seed, second, third]
}

/// Waits until a node tells new clients of this many nodes, itself included.
fn await_size(client_port: SocketAddr, size: usize) {
    let has_size = || Wire::open(client_port).infos[0].connect_urls.len() == size;
    eventually(&format!("a cluster of {size}"), || has_size().then_some(()));
}

fn client(address: SocketAddr) -> Wire {
    let mut wire = Wire::open(address);
    wire.exchange(crate::fixture::connect_line(r#""no_responders":true"#));
    wire
}

/// Waits until a message from `from` reaches `to`. A route keeps order, so `from` then knows all
/// earlier interest of `to`, and `to` has all earlier messages of `from`.
fn sync(from: SocketAddr, to: SocketAddr) {
    static MARKS: AtomicUsize = AtomicUsize::new(0);
    let mark = format!("mark.{}", MARKS.fetch_add(1, Relaxed));
    let (mut sender, mut receiver) = (client(from), client(to));
    receiver.exchange(format!("SUB {mark} 1\r\n"));
    eventually("a message crosses", || {
        sender.exchange(format!("PUB {mark} 0\r\n\r\n"));
        receiver.flush().pop()
    });
}

fn sync_nodes(from: &Node, to: &Node) {
    sync(from.addresses().client, to.addresses().client);
}

/// Whether the node knows of any subscriber for `subject`. A subscriber gets an empty message.
fn has_responders(client_port: SocketAddr, subject: &str) -> bool {
    client(client_port)
        .exchange(format!("SUB answer 1\r\nPUB {subject} answer 0\r\n\r\n"))
        .is_empty()
}
