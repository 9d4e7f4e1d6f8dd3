//! midge as headless Chromium sees it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::Kind::{Midge, Nats};
use crate::harness::{Cluster, Node, Transcript, interpreter};

#[test]
fn the_javascript_client_subscribes_and_publishes_from_a_page() {
    let node = Node::alone(
        Midge,
        "websocket { listen: '127.0.0.1:-1', no_tls: true, handshake_timeout: '20s' }
        authorization { user: app, password: secret, timeout: 20 }",
    );
    let address = node.logged_address("Listening for websocket clients on ws://");
    let mut program = interpreter("node", "javascript/websocket.js");
    let page = Transcript::of_process(program.arg(format!("ws://{address}")));
    page.expect("subscribed");

    // Long enough for the widest length field of a WebSocket frame, in both directions.
    let text = "hello".repeat(20_000);
    let mut client = node.connect(r#""user":"app","pass":"secret""#);
    client.send("SUB from.page 1\r\n");
    client.send(format!("HPUB to.page 18 100018\r\nNATS/1.0\r\nA: b\r\n\r\n{text}\r\n"));
    let shouted = format!("HMSG from.page 1 18 100018|NATS/1.0|A: b||{}", text.to_uppercase());
    assert!(client.receive().unwrap() == shouted);
    assert_eq!(page.finish(), "received 100000 characters");
}

#[test]
fn the_status_page_shows_traffic_a_death_and_names_as_text() {
    const NAME: &str = "<script>document.title='run'</script><img src=x>";
    let mut cluster = Cluster::start(&[Midge, Midge, Nats], "");
    let mut client = cluster.nodes[0].connect(&format!(r#""name":{}"#, json!(NAME)));
    let (_traffic_flows, until_dropped) = mpsc::channel::<()>();
    thread::spawn(move || {
        while until_dropped.recv_timeout(Duration::from_millis(10))
            == Err(RecvTimeoutError::Timeout)
        {
            client.publish("ticks", "tick");
        }
    });

    let mut program = interpreter("node", "javascript/status.js");
    let page =
        Transcript::of_process(program.arg(format!("http://{}", cluster.nodes[0].monitoring)));
    page.expect("n0 is healthy, with routes to n1 n2");
    page.expect("messages are coming in");
    page.expect(&format!("busiest: {NAME}"));
    page.expect("elements in its name: 0");

    cluster.nodes[1].kill();
    assert_eq!(page.finish(), "n0 is degraded, having lost n1");
}
