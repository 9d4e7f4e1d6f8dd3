//! midge as a full member of clusters of nats-server.

use std::time::{Duration, Instant};

use crate::certificates::Authority;
use crate::fixture::eventually;
use crate::harness::Kind::{Midge, Nats, OldNats};
use crate::harness::{Cluster, Node, await_path};

#[test]
fn midge_seeds_a_cluster_of_nats_server() {
    check_traffic(&Cluster::start(&[Midge, Nats, Nats], ""));
}

#[test]
fn midge_joins_a_cluster_of_nats_server() {
    check_traffic(&Cluster::start(&[Nats, Nats, Midge], ""));
}

#[test]
fn midge_seeds_a_cluster_of_old_nats_server() {
    check_traffic(&Cluster::start(&[Midge, OldNats, OldNats], ""));
}

#[test]
fn midge_joins_a_cluster_of_old_nats_server() {
    check_traffic(&Cluster::start(&[OldNats, OldNats, Midge], ""));
}

#[test]
fn all_three_makes_form_one_cluster_over_mutual_tls() {
    let authority = Authority::new();
    // A node is dialled by those before it, and dials the seed: each make is on both ends.
    for kinds in [[Midge, Nats, OldNats, Midge], [Nats, Midge, OldNats, Nats]] {
        check_traffic(&Cluster::with_route_options(&kinds, "", &authority.block("timeout: 20")));
    }
}

#[test]
fn a_node_without_jetstream_serves_the_streams_of_its_nats_server_peers() {
    let stores = tempfile::tempdir().unwrap();
    let jetstream =
        |index| format!("jetstream {{ store_dir: {:?} }}", stores.path().join(format!("{index}")));
    let cluster = Cluster::of_differing_nodes(
        &[(Midge, String::new()), (Nats, jetstream(1)), (Nats, jetstream(2))],
        "",
    );
    let mut client = cluster.nodes[0].connect(r#""no_responders":true"#);
    client.exchange("SUB inbox 1\r\n");
    // A nats-server that has no leader yet gives no answer, so a request is repeated.
    let mut ask = |subject: &str, body: &str, wanted: &str| {
        let request = format!("PUB {subject} inbox {}\r\n{body}\r\n", body.len());
        let mut asked_at = None::<Instant>;
        eventually(&format!("{wanted} from {subject}"), || {
            if asked_at.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
                client.send(&request);
                asked_at = Some(Instant::now());
            }
            let mut answers = client.flush().into_iter().inspect(|answer| println!("{answer}"));
            answers.find(|answer| answer.contains(wanted))
        })
    };
    ask("$JS.API.STREAM.CREATE.S", r#"{"name":"S","subjects":["s.>"]}"#, "created");
    ask("s.new", "17", r#""seq":"#);
    let consumer = r#"{"stream_name":"S","config":{"durable_name":"C","ack_policy":"explicit"}}"#;
    ask("$JS.API.CONSUMER.DURABLE.CREATE.S.C", consumer, "ack_floor");
    let delivery = ask("$JS.API.CONSUMER.MSG.NEXT.S.C", "1", "MSG s.new 1 $JS.ACK.S.C.");
    ask(delivery.split(' ').nth(3).unwrap(), "+ACK", " 1 0|");
    ask("$JS.API.CONSUMER.INFO.S.C", "", r#""ack_floor":{"consumer_seq":1"#);
}

fn check_traffic(cluster: &Cluster) {
    for (from, to) in cluster.pairs() {
        check_messages_and_requests(from, to);
    }
    for origin in &cluster.nodes {
        check_queue_group(cluster, origin);
    }
}

fn check_messages_and_requests(from: &Node, to: &Node) {
    let (subject, inbox) = (format!("{}.{}", from.name, to.name), format!("re.{}", to.name));
    let (mut caller, mut responder) = (from.connect(""), to.connect(""));
    caller.send(format!("SUB {inbox} 1\r\n"));
    responder.send(format!("SUB {}.* 2\r\n", from.name));
    await_path(&mut caller, &subject, &mut responder);
    await_path(&mut responder, &inbox, &mut caller);

    caller.publish(&subject, "plain");
    caller.send(format!("HPUB {subject} {inbox} 18 21\r\nNATS/1.0\r\nA: b\r\n\r\nask\r\n"));
    assert_eq!(responder.receive().unwrap(), format!("MSG {subject} 2 5|plain"));
    let request = format!("HMSG {subject} 2 {inbox} 18 21|NATS/1.0|A: b||ask");
    assert_eq!(responder.receive().unwrap(), request);

    responder.publish(&inbox, "answer");
    assert_eq!(caller.receive().unwrap(), format!("MSG {inbox} 1 6|answer"));
}

/// With a member on each other node, every message goes to one of them, and each gets some.
fn check_queue_group(cluster: &Cluster, origin: &Node) {
    let (jobs, end) = (format!("jobs.{}", origin.name), format!("end.{}", origin.name));
    let mut publisher = origin.connect("");
    let others = cluster.nodes.iter().filter(|node| node.name != origin.name);
    let join = |node: &Node| {
        let (mut member, end) = (node.connect(""), format!("{end}.{}", node.name));
        // A route keeps the order of subscriptions, so the second vouches for the first.
        member.send(format!("SUB {jobs} workers 1\r\nSUB {end} 2\r\n"));
        await_path(&mut publisher, &end, &mut member);
        (member, end)
    };
    let members: Vec<_> = others.map(join).collect();

    (0..200).for_each(|job| publisher.publish(&jobs, &job.to_string()));
    let mut done = Vec::new();
    for (mut member, end) in members {
        publisher.publish(&end, "end");
        let frames = std::iter::from_fn(|| member.receive());
        let share: Vec<u32> = frames.map_while(|f| f.rsplit('|').next()?.parse().ok()).collect();
        assert!(!share.is_empty(), "no work before {end}");
        done.extend(share);
    }
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..200));
}
