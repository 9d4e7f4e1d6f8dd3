//! The official clients against three midge nodes, with TLS and a password.
//!
//! Each language has a thin program that takes the URLs of two nodes and the authority's
//! certificate, tries each feature across the route between them, and prints what it saw. It then
//! stays on the first node, answers on `echo`, and reports events while this driver takes nodes away.

mod rust;

use crate::certificates::Authority;
use crate::harness::Kind::Midge;
use crate::harness::{Cluster, Node, Transcript, go_program, interpreter};

const FEATURES: [&str; 8] = [
    "wrong password: refused",
    "message: greet.world hello",
    "headers: one,two",
    "request: ping",
    "request to nobody: no responders",
    "queue group: 100 messages, 2 busy members",
    "service: calc answers 42",
    "drain: 100 messages",
];

#[test]
fn go() {
    drive(|arguments| Transcript::of_process(go_program("client").args(arguments)));
}

#[test]
fn python() {
    let mut program = interpreter("python3", "python/client.py");
    drive(|arguments| Transcript::of_process(program.args(arguments)));
}

#[test]
fn javascript() {
    let mut program = interpreter("node", "javascript/client.js");
    drive(|arguments| Transcript::of_process(program.args(arguments)));
}

#[test]
fn rust() {
    drive(|arguments| Transcript::of_thread(|lines| rust::run(arguments, lines)));
}

fn drive(start: impl FnOnce([String; 3]) -> Transcript) {
    let certificates = Authority::new();
    let config = format!(
        "{}
        authorization {{ user: app, password: secret, timeout: 20 }}
        lame_duck_grace_period: '1s'",
        certificates.block("timeout: 20")
    );
    let mut nodes = Cluster::start(&[Midge; 3], &config).nodes;
    let url = |node: &Node| format!("tls://{}", node.client);
    let authority = certificates.ca_file();

    let client = start([url(&nodes[0]), url(&nodes[1]), authority.clone()]);
    FEATURES.iter().for_each(|line| client.expect(line));
    client.expect("ready");

    // The client can know the other two only from the first node's INFO.
    nodes.remove(0).kill();
    let line = client.line().unwrap();
    let chosen = nodes.iter().position(|node| line == format!("reconnected: {}", node.name));
    let mut chosen = nodes.remove(chosen.expect(&line));
    let last = &nodes[0];
    rust::await_echo(&url(last), &authority);

    chosen.enter_lame_duck_mode();
    client.expect("lame duck");
    client.expect(&format!("reconnected: {}", last.name));
    chosen.await_clean_exit();
    rust::await_echo(&url(last), &authority);
}
