//! Leaf links between midge and nats-server, in both roles.

use crate::harness::Kind::{self, Midge, Nats, OldNats};
use crate::harness::{Cluster, Node, await_path};

const LISTENER: &str = "leafnodes { listen: \"127.0.0.1:-1\" }";

fn remote(hub: &Node, settings: &str) -> String {
    let address = hub.logged_address("Listening for leafnode connections on ");
    format!("leafnodes {{ remotes: [{{ url: \"nats-leaf://{address}\", {settings} }}] }}")
}

fn pair(hub: Kind, leaf: Kind, settings: &str) -> [Node; 2] {
    let hub = Node::alone(hub, LISTENER);
    [Node::alone(leaf, &remote(&hub, settings)), hub]
}

#[test]
fn a_large_message_crosses_at_every_level_of_compression() {
    let payload = "much the same ".repeat(50_000);
    for (hub, leaf) in [(Midge, Nats), (Nats, Midge)] {
        for mode in ["off", "s2_auto", "s2_fast", "s2_better", "s2_best"] {
            let [one, other] = &pair(hub, leaf, &format!("compression: {mode}"));
            for (from, to) in [(one, other), (other, one)] {
                let (mut sender, mut receiver) = (from.connect(""), to.connect(""));
                receiver.exchange("SUB large 1\r\n");
                await_path(&mut sender, "large", &mut receiver);
                sender.publish("large", &payload);
                assert!(receiver.receive().unwrap().ends_with(&payload), "{mode}");
            }
        }
    }
}

#[test]
fn the_leaves_of_a_mixed_hub_get_each_message_once() {
    let hubs = Cluster::start(&[Midge, Nats, OldNats], LISTENER);
    let leaves = [(Nats, 0), (Midge, 1), (Midge, 0)].map(|(kind, hub)| {
        Node::start(kind, format!("{kind:?}{hub}"), &remote(&hubs.nodes[hub], ""))
    });
    let nodes: Vec<_> = hubs.nodes.iter().chain(&leaves).collect();
    let mut receivers: Vec<_> = nodes.iter().map(|node| node.connect("")).collect();
    for (place, receiver) in receivers.iter_mut().enumerate() {
        receiver.exchange(format!("SUB roll 1\r\nSUB path.{place} 2\r\n"));
    }
    for node in nodes {
        let mut sender = node.connect("");
        for (place, receiver) in receivers.iter_mut().enumerate() {
            await_path(&mut sender, &format!("path.{place}"), receiver);
        }
        sender.send("PUB roll 1\r\n1\r\nPUB roll 1\r\n2\r\n");
        for receiver in &mut receivers {
            assert_eq!(
                [receiver.receive().unwrap(), receiver.receive().unwrap()],
                ["MSG roll 1 1|1", "MSG roll 1 1|2"]
            );
        }
    }
}
