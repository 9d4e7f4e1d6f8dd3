//! midge as a full member of clusters of nats-server.

use crate::certificates::Authority;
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
