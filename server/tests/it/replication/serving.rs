//! A healthy cluster: every node takes every request, and one reply comes back.

use serde_json::json;

use super::fixture::{Cluster, index_of};
use crate::fixture::eventually;
use crate::streams::client::{Received, code};

#[test]
fn every_copy_has_what_any_node_took_and_shows_it() {
    let cluster = Cluster::start(3);
    cluster.create(3, json!({"allow_direct": true}));
    for n in 1..=9 {
        cluster.fill(n..=n);
        let get = || cluster.ask((n as usize + 1) % 3, "a", ("$JS.API.DIRECT.GET.S.s.x", "", ""));
        assert_eq!(eventually("a direct get", get).payload, format!("m{n}"));
    }
    cluster.assert_all_hold(9);
    for index in 0..3 {
        let jsz = cluster.monitor(index, "JSZ", json!({}));
        assert_eq!([&jsz["messages"], &jsz["ha_assets"]], [9, 2]);
        assert_eq!(jsz["meta_cluster"]["name"], "C");
        assert_eq!(cluster.monitor(index, "RAFTZ", json!({}))["SYS"]["_meta_"]["quorum_needed"], 2);
    }
    let bytes = cluster.ok("STREAM.INFO.S", json!({}))["state"]["bytes"].as_u64().unwrap();
    assert_eq!(cluster.ok("INFO", json!({}))["storage"], 3 * bytes);
}

#[test]
fn each_request_draws_one_reply() {
    let cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    let calls =
        ["INFO", "STREAM.LIST", "STREAM.INFO.S", "STREAM.INFO.X", "CONSUMER.INFO.S.X", "STREAM.X"];
    let mut wire = cluster.login(0, "a");
    wire.send("SUB reply.* 1\r\n");
    // A second reply to one round would turn up in the next, or push one of its replies there.
    for round in 0..3 {
        let replies = (0..calls.len()).map(|index| format!("reply.{round}-{index}"));
        let expected: Vec<_> = replies.collect();
        for (call, reply) in calls.iter().zip(&expected) {
            wire.send(format!("PUB $JS.API.{call} {reply} 0\r\n\r\n"));
        }
        let mut got = calls.map(|_| Received::parse(&wire.receive().unwrap()).1.subject);
        got.sort();
        assert_eq!(got[..], expected);
    }
}

#[test]
fn the_meta_leader_keeps_names_and_subjects_apart() {
    let cluster = Cluster::start(3);
    cluster.create(1, json!({"placement": {"tags": ["n2"]}}));
    cluster.fill(1..=2);
    let other = json!({"name": "T", "subjects": ["s.x"], "placement": {"tags": ["n1"]}});
    assert_eq!(code(&cluster.api("STREAM.CREATE.T", other)), Some(10065));
    assert_eq!(code(&cluster.api("STREAM.CREATE.S", json!({"name": "S"}))), Some(10058));
    cluster.update("max_msgs", json!(1));
    let listed = cluster.ok("STREAM.LIST", json!({}))["streams"][0].take();
    assert_eq!(listed["cluster"], json!({"name": "C", "leader": "n2"}));
    assert_eq!(listed["state"]["messages"], 1);
    assert_eq!(cluster.ok("STREAM.CREATE.S", listed["config"].clone())["state"]["last_seq"], 2);

    cluster.carry_out("a", "STREAM.DELETE.S", json!({}), 10059);
    assert_eq!(code(&cluster.api("STREAM.INFO.S", json!({}))), Some(10059));
    cluster.create(3, json!({}));
    cluster.fill(1..=1);
}

#[test]
fn a_step_down_is_announced_and_moves_the_consumers_too() {
    let cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    let config = json!({"durable_name": "C", "ack_policy": "explicit", "mem_storage": true});
    cluster.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}));
    let heir = (cluster.leader() + 1) % 3;
    let mut watcher = cluster.login(heir, "a");
    watcher.exchange("SUB $JS.EVENT.ADVISORY.CONSUMER.LEADER_ELECTED.S.C 1\r\n");
    let stranger = json!({"placement": {"preferred": "n9"}});
    assert_eq!(code(&cluster.api("STREAM.LEADER.STEPDOWN.S", stranger)), Some(10005));

    cluster.hand_to(heir);
    let advisory = Received::parse(&watcher.receive().unwrap()).1.json();
    assert_eq!(index_of(&advisory["leader"]), Some(heir));
    let info = cluster.ok("CONSUMER.INFO.S.C", json!({}));
    assert_eq!(index_of(&info["cluster"]["leader"]), Some(heir));
}

#[test]
fn a_mirror_follows_its_origin_through_a_change_of_leader() {
    let cluster = Cluster::start(3);
    cluster.create(3, json!({}));
    cluster.fill(1..=3);
    cluster.ok("STREAM.CREATE.M", json!({"name": "M", "mirror": {"name": "S"}, "num_replicas": 3}));
    let await_copies = |count: u64| {
        let state = || cluster.ok("STREAM.INFO.M", json!({}))["state"].take();
        let state = eventually("the copies", || Some(state()).filter(|it| it["last_seq"] == count));
        assert_eq!(state["messages"], count);
    };
    await_copies(3);
    cluster.ok("STREAM.LEADER.STEPDOWN.M", json!({}));
    cluster.fill(4..=6);
    await_copies(6);
}
