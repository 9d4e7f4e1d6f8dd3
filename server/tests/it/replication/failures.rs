//! Nodes that stop, crash or lose their stores.

use serde_json::json;

use super::fixture::Cluster;
use crate::fixture::eventually;
use crate::streams::client::code;

#[test]
fn publishes_ids_and_confirmed_acks_outlive_their_leader() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    let config = json!({"durable_name": "C", "ack_policy": "explicit"});
    cluster.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}));
    cluster.fill(1..=5);
    let pull = || cluster.ask(0, "a", ("$JS.API.CONSUMER.MSG.NEXT.S.C", "", "1"))?.reply;
    let ack = eventually("a delivery", pull);
    eventually("a confirmed ack", || cluster.ask(0, "a", (&ack, "", "+ACK")));

    let leader = cluster.leader();
    cluster.kill(leader);
    cluster.fill(1..=10);
    assert_eq!(cluster.ok("CONSUMER.INFO.S.C", json!({}))["ack_floor"]["stream_seq"], 1);
    cluster.restart(leader);
    cluster.assert_all_hold(10);
}

#[test]
fn a_wiped_node_is_refilled_and_a_full_restart_loses_nothing() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=5);
    cluster.wipe(1);
    cluster.restart(1);
    cluster.await_health();
    (0..3).for_each(|index| cluster.kill(index));
    (0..3).for_each(|index| cluster.restart(index));
    cluster.assert_all_hold(5);
}

#[test]
fn a_memory_stream_outlives_a_rolling_restart_and_is_empty_after_a_full_one() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({"storage": "memory"}));
    cluster.fill(1..=5);
    for index in 0..3 {
        cluster.stop(index);
        cluster.restart(index);
        cluster.await_health();
    }
    cluster.assert_all_hold(5);
    (0..3).for_each(|index| cluster.kill(index));
    (0..3).for_each(|index| cluster.restart(index));
    cluster.assert_all_hold(0);
}

#[test]
fn a_node_that_missed_a_deletion_drops_its_copy_of_the_old_stream() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=5);
    cluster.stop(2);
    cluster.carry_out("a", "STREAM.DELETE.S", json!({}), 10059);
    cluster.ok("STREAM.CREATE.S", json!({"name": "S", "subjects": ["s.>"], "num_replicas": 3}));
    cluster.fill(1..=2);
    cluster.restart(2);
    cluster.assert_all_hold(2);
}

#[test]
fn a_stream_with_one_copy_is_missing_while_its_node_is_down() {
    let mut cluster = Cluster::start(3);
    cluster.create(1, json!({"placement": {"tags": ["n2"]}}));
    cluster.fill(1..=3);
    cluster.stop(2);
    assert_eq!(cluster.ok("STREAM.LIST", json!({}))["missing"], json!(["S"]));
    assert_eq!(code(&cluster.api("STREAM.INFO.S", json!({}))), Some(10118));
    cluster.restart(2);
    cluster.assert_all_hold(3);
}

#[test]
fn without_a_quorum_nothing_is_acknowledged_and_the_api_says_so() {
    let mut cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    let hosts = cluster.await_hosts(|_| true);
    hosts[1..].iter().for_each(|follower| cluster.kill(*follower));
    let ask = |subject| cluster.ask(hosts[0], "a", (subject, "", "")).map(|reply| reply.json());
    assert!(ask("s.x").is_none_or(|ack| code(&ack) == Some(10008)));
    assert_eq!(code(&eventually("a refusal", || ask("$JS.API.STREAM.NAMES"))), Some(10008));
    let info = eventually("the info", || ask("$JS.API.STREAM.INFO.S"));
    assert_eq!(info["cluster"]["replicas"].as_array().map(Vec::len), Some(3), "{info}");
    assert_eq!(cluster.monitor(hosts[0], "HEALTHZ", json!({}))["status_code"], 503);
    assert_eq!(
        cluster.monitor(hosts[0], "HEALTHZ", json!({"js-enabled-only": true}))["status"],
        "ok"
    );
}
