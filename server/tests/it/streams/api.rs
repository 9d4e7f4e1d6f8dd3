//! Creating, changing, listing and deleting streams.

use serde_json::{Value, json};

use super::client::{SECOND, Server, code, with_stream};

#[test]
fn a_config_is_completed_and_may_be_sent_again() {
    let (_server, mut client) =
        with_stream(json!({"MAX_MSGS": 5, "mirror": null, "placement": {}}));
    assert_eq!((client.wire.infos[0].jetstream, client.wire.infos[0].api_lvl), (true, Some(1)));
    let config = client.ok("STREAM.INFO.S", json!({}))["config"].take();
    let shown = ["max_msgs", "max_bytes", "num_replicas", "duplicate_window"].map(|it| &config[it]);
    assert_eq!(shown, [5, -1, 1, 120 * SECOND]);
    assert_eq!(config["metadata"]["_nats.req.level"], "0");
    client.fill(&["s.a"]);
    assert_eq!(client.ok("STREAM.CREATE.S", config)["state"]["messages"], 1);
    assert_eq!(code(&client.try_create("S", json!({"max_msgs": 6}))), Some(10058));
}

#[test]
fn an_invalid_config_is_refused_with_its_code() {
    let (_server, mut client) = with_stream(json!({}));
    for (fields, expected) in [
        (json!({"name": "other"}), 10056),
        (json!({"storage": "tape"}), 10025),
        (json!({"colour": "red"}), 10025),
        (json!({"subjects": ["s.x"]}), 10065),
        (json!({"subjects": ["*.x"], "no_ack": true}), 10065),
        (json!({"subjects": ["a.*", "a.b"]}), 10052),
        (json!({"subjects": ["$JS.API.>"]}), 10052),
        (json!({"max_age": 1000}), 10052),
        (json!({"max_age": SECOND, "pedantic": true}), 10157),
        (json!({"max_bytes": i64::MAX}), 10047),
        (json!({"first_seq": u64::MAX}), 10052),
        (json!({"num_replicas": 3}), 10074),
        (json!({"sealed": true}), 10052),
        (json!({"republish": {"src": "t.>", "dest": "t.copy.>"}}), 10052),
        (json!({"subject_transform": {"src": "t.*", "dest": "u.$2"}}), 10156),
    ] {
        assert_eq!(code(&client.try_create("T", fields.clone())), Some(expected), "{fields}");
    }
    assert_eq!(code(&client.try_create("a/b", json!({}))), Some(10128));
    assert_eq!(client.ok("STREAM.NAMES", json!({}))["streams"], json!(["S"]));
}

#[test]
fn missing_features_are_refused_by_name() {
    let (_server, mut client) = with_stream(json!({}));
    for (field, value) in [
        ("allow_atomic", json!(true)),
        ("allow_batched", json!(true)),
        ("allow_msg_counter", json!(true)),
        ("allow_msg_schedules", json!(true)),
        ("persist_mode", json!("async")),
    ] {
        let error = client.try_create("T", json!({field: value}))["error"].take();
        assert_eq!(error["err_code"], 10052);
        assert!(error["description"].as_str().unwrap().contains(field), "{error}");
    }
    for (header, expected) in
        [("Nats-Incr", 10168), ("Nats-Batch-Id", 10174), ("Nats-Schedule", 10188)]
    {
        assert_eq!(code(&client.publish("s.a", &[(header, "1")], "")), Some(expected));
    }
    let calls = ["STREAM.SNAPSHOT.S", "STREAM.LEADER.STEPDOWN.S", "STREAM.DANCE.S"];
    assert_eq!(
        calls.map(|call| code(&client.api(call, json!({})))),
        [10052, 10010, 10003].map(Some)
    );
    let demanding = client.publish("$JS.API.INFO", &[("Nats-Required-Api-Level", "2")], "");
    assert_eq!(code(&demanding), Some(10185));
    assert_eq!(client.state()["last_seq"], 0);
}

#[test]
fn an_update_moves_the_subjects_and_applies_tighter_limits() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b", "s.b", "s.b", "s.c"]);
    client.update(json!({"max_msgs_per_subject": 1}));
    assert_eq!(client.seqs(), [1, 4, 5]);
    client.update(json!({"max_msgs": 2, "subjects": ["t.>"]}));
    assert_eq!(client.seqs(), [4, 5]);
    assert_eq!(client.request("s.a", "").status, Some(503));
    client.fill(&["t.a"]);
    assert_eq!(code(&client.try_create("U", json!({"subjects": ["s.>"]}))), None);
    assert_eq!(code(&client.update(json!({"subjects": ["s.a"]}))), Some(10065));
    assert_eq!(code(&client.update(json!({"storage": "memory"}))), Some(10052));
}

#[test]
fn a_sealed_stream_can_only_be_read_and_deleted() {
    let (_server, mut client) = with_stream(json!({"allow_rollup_hdrs": true}));
    client.fill(&["s.a"]);
    assert_eq!(client.update(json!({"sealed": true}))["config"]["deny_purge"], true);
    assert_eq!(code(&client.publish("s.a", &[], "")), Some(10109));
    assert_eq!(code(&client.api("STREAM.PURGE.S", json!({}))), Some(10109));
    assert_eq!(code(&client.update(json!({"sealed": false}))), Some(10052));
    assert_eq!(client.seqs(), [1]);
    client.ok("STREAM.DELETE.S", json!({}));
    assert_eq!(code(&client.api("STREAM.INFO.S", json!({}))), Some(10059));
    assert_eq!(client.request("s.a", "").status, Some(503));
}

#[test]
fn lists_are_sorted_paged_and_filtered() {
    let server = Server::start("");
    let mut client = server.connect();
    assert_eq!(client.ok("STREAM.NAMES", json!({}))["streams"], Value::Null);
    for number in (0..260).rev() {
        client.try_create(&format!("S{number:03}"), json!({"storage": "memory"}));
    }
    let page = client.ok("STREAM.LIST", json!({"offset": 257}));
    let names: Vec<_> =
        page["streams"].as_array().unwrap().iter().map(|it| &it["config"]["name"]).collect();
    assert_eq!((&page["total"], &page["limit"]), (&json!(260), &json!(256)));
    assert_eq!(names, ["S257", "S258", "S259"]);
    assert_eq!(client.ok("STREAM.NAMES", json!({"subject": "s007.*"}))["streams"], json!(["S007"]));
}

#[test]
fn calls_that_are_sent_together_take_effect_in_order() {
    let server = Server::start("");
    let mut client = server.connect();
    client.send("$JS.API.STREAM.CREATE.S", &[], r#"{"name":"S"}"#);
    client.send("$JS.API.STREAM.UPDATE.S", &[], r#"{"name":"S","max_msgs":7}"#);
    client.send("$JS.API.STREAM.INFO.S", &[], "");
    client.send("$JS.API.STREAM.DELETE.S", &[], "");
    client.send("$JS.API.STREAM.INFO.S", &[], "");
    let replies = [(); 5].map(|()| client.reply().json());
    assert_eq!(replies.each_ref().map(code), [None, None, None, None, Some(10059)]);
    assert_eq!(replies[2]["config"]["max_msgs"], 7);
}
