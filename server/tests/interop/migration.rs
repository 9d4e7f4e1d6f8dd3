//! Replacing the nodes of a live cluster, one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::harness::Kind::{Midge, Nats, OldNats};
use crate::harness::{Cluster, Host, Kind, Node, await_path, in_private_network};

#[test]
fn nats_server_is_replaced_by_midge_and_back_without_loss() {
    migrate_and_return(Cluster::start(&[Nats; 3], ""), Nats);
}

#[test]
fn old_nats_server_is_replaced_by_midge_and_back_without_loss() {
    migrate_and_return(Cluster::start(&[OldNats; 3], ""), OldNats);
}

#[test]
fn hosts_on_a_private_network_stay_one_mesh_once_their_configs_name_a_host() {
    in_private_network(|| {
        let cluster = cluster_of_hosts("", "");
        // The steps of docs/clustering.md: check each config, add the host, and check again.
        for (node, is_seed) in cluster.nodes.iter().zip([true, false, false]) {
            let verdict = node.check_config();
            assert!(verdict.contains("`host: 0.0.0.0` in the `cluster` block"), "{verdict}");
            assert_eq!(verdict.contains("is valid"), is_seed, "{verdict}");
            node.add_to_config("host: 0.0.0.0");
            let verdict = node.check_config();
            assert!(verdict.contains("is valid") && !verdict.contains("warning"), "{verdict}");
        }
        migrate_and_return(cluster, Nats);
    });
}

#[test]
fn hosts_on_a_private_network_stay_one_mesh_unchanged_if_routes_have_a_password() {
    in_private_network(|| {
        let login = "authorization { user: route, password: secret, timeout: 20 }";
        migrate_and_return(cluster_of_hosts(login, "route:secret@"), Nats);
    });
}

/// Three nats-server machines whose clients must log in. The first is the seed.
fn cluster_of_hosts(route_options: &str, route_login: &str) -> Cluster {
    let mut cluster = Cluster { nodes: Vec::new() };
    for number in 1..=3 {
        let seed = cluster.nodes.first().map(|seed| seed.client.ip());
        let routes = seed.map(|ip| format!("nats://{route_login}{ip}:6222")).unwrap_or_default();
        let config = format!(
            "authorization {{ user: app, password: secret, timeout: 20 }}
            cluster {{ name: interop, port: 6222, routes: [{routes}]\n{route_options}\n}}"
        );
        let mut node = Node::on_host(Nats, format!("n{number}"), Host::new(number), &config);
        node.login = r#""user": "app", "pass": "secret""#;
        cluster.nodes.push(node);
        cluster.await_mesh();
    }
    cluster
}

fn migrate_and_return(mut cluster: Cluster, original: Kind) {
    // The seed goes first on the way there, and last on the way back.
    let steps = [(0, Midge), (1, Midge), (2, Midge), (2, original), (1, original), (0, original)];
    for (step, (replaced, kind)) in steps.into_iter().enumerate() {
        let (a, b) = (&cluster.nodes[(replaced + 1) % 3], &cluster.nodes[(replaced + 2) % 3]);
        let flows = [
            Flow::start(a, b, &format!("plain.{step}"), ""),
            Flow::start(b, a, &format!("queue.{step}"), "workers"),
        ];

        cluster.nodes[replaced].replace_with(kind);
        cluster.await_mesh();
        for (from, to) in cluster.pairs() {
            Flow::start(from, to, &format!("after.{step}.{}.{}", from.name, to.name), "").stop();
        }
        flows.into_iter().for_each(Flow::stop);
    }
}

/// Numbered messages from one node to another, each of which must arrive once and in order.
struct Flow {
    is_wanted: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Flow {
    /// Some messages are always on their way: the publisher stays this far ahead.
    const WINDOW: u64 = 20;

    fn start(from: &Node, to: &Node, subject: &str, queue: &str) -> Self {
        let (mut publisher, mut subscriber) = (from.connect(from.login), to.connect(to.login));
        subscriber.send(format!("SUB {subject} {queue} 1\r\n"));
        await_path(&mut publisher, subject, &mut subscriber);

        let (subject, is_wanted) = (subject.to_owned(), Arc::new(AtomicBool::new(true)));
        let goes_on = Arc::clone(&is_wanted);
        let thread = thread::spawn(move || {
            let (mut sent, mut received) = (0, 0);
            loop {
                // One more window follows the last look, so a late loss still shows as a gap.
                let is_last = !goes_on.load(Ordering::Relaxed);
                for _ in 0..Self::WINDOW {
                    publisher.publish(&subject, &format!("{sent:09}"));
                    sent += 1;
                }
                assert_eq!(publisher.flush(), [""; 0]);
                while received + if is_last { 0 } else { Self::WINDOW } < sent {
                    let expected = format!("MSG {subject} 1 9|{received:09}");
                    assert_eq!(subscriber.receive(), Some(expected));
                    received += 1;
                }
                if is_last {
                    return;
                }
            }
        });
        Self { is_wanted, thread }
    }

    fn stop(self) {
        self.is_wanted.store(false, Ordering::Relaxed);
        self.thread.join().expect("an unbroken flow");
    }
}
