//! Changes of a stream's nodes, and of the cluster's.

use serde_json::json;

use super::fixture::Cluster;
use crate::fixture::eventually;
use crate::streams::client::code;

fn await_no_copy(cluster: &Cluster, index: usize) {
    let is_empty = || cluster.monitor(index, "JSZ", json!({}))["streams"] == 0;
    eventually("the copy is deleted", || is_empty().then_some(()));
}

#[test]
fn a_stream_keeps_its_messages_as_it_grows_shrinks_and_moves() {
    let cluster = Cluster::start(3);
    cluster.create(1, json!({}));
    cluster.fill(1..=3);
    cluster.update("num_replicas", json!(3));
    cluster.fill(4..=6);
    cluster.await_hosts(|hosts| hosts.len() == 3);
    cluster.assert_all_hold(6);

    cluster.hand_to(1);
    cluster.update("num_replicas", json!(1));
    cluster.await_hosts(|hosts| hosts == [1]);
    cluster.update("placement", json!({"tags": ["n2"]}));
    cluster.fill(7..=9);
    cluster.await_hosts(|hosts| hosts == [2]);
    (0..2).for_each(|index| await_no_copy(&cluster, index));
    cluster.assert_all_hold(9);
}

#[test]
fn a_peer_is_replaced_only_if_a_spare_node_can_take_its_copy() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=3);
    let leaver = cluster.leader();
    let peer = json!({"peer": format!("n{leaver}")});
    assert_eq!(code(&cluster.api("STREAM.PEER.REMOVE.S", peer.clone())), Some(10075));
    assert_eq!(code(&cluster.api("STREAM.PEER.REMOVE.S", json!({"peer": "n9"}))), Some(10040));
    let spare = cluster.add();
    cluster.carry_out("a", "STREAM.PEER.REMOVE.S", peer, 10040);
    cluster.await_hosts(|hosts| hosts.len() == 3 && hosts.contains(&spare));
    await_no_copy(&cluster, leaver);
    cluster.assert_all_hold(3);
}

#[test]
fn a_node_that_joins_takes_the_place_of_one_that_was_removed() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=3);
    cluster.stop(2);
    cluster.carry_out("sys", "SERVER.REMOVE", json!({"peer": "n2"}), 10044);
    cluster.await_hosts(|hosts| hosts.len() == 2);
    let newcomer = cluster.add();
    cluster.await_hosts(|hosts| hosts.contains(&newcomer));
    cluster.assert_all_hold(3);
    let size = || cluster.monitor(0, "JSZ", json!({}))["meta_cluster"]["cluster_size"].take();
    eventually("three members", || (size() == 3).then_some(()));
}

#[test]
fn a_rescue_lets_the_last_node_go_on() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=3);
    let rescue =
        |cluster: &Cluster| cluster.api_as("sys", "META.RESCUE", json!({"quorum_needed": 1}));
    assert_eq!(code(&rescue(&cluster)), Some(10224), "there is a leader");
    (1..3).for_each(|index| cluster.kill(index));
    eventually("the rescue", || (rescue(&cluster)["new_quorum"] == 1).then_some(()));
    for dead in ["n1", "n2"] {
        cluster.carry_out("sys", "SERVER.REMOVE", json!({"peer": dead}), 10044);
    }
    cluster.fill(4..=5);
    cluster.assert_all_hold(5);
}
