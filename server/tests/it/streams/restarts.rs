//! What a store keeps from one run to the next, and which stores are refused.

use std::fs;

use serde_json::json;

use super::client::{SECOND, code, options_in, with_stream};
use crate::fixture::eventually;

#[test]
fn a_restart_keeps_file_streams_as_they_were() {
    let (mut server, mut client) =
        with_stream(json!({"max_msgs_per_subject": 2, "allow_msg_ttl": true}));
    client.try_create("MEMORY", json!({"storage": "memory"}));
    client.try_create("GONE", json!({}));
    client.ok("STREAM.DELETE.GONE", json!({}));
    client.fill(&["s.a", "s.b", "s.a", "s.a"]);
    client.publish("s.c", &[("Nats-Msg-Id", "job")], "");
    client.ok("STREAM.MSG.DELETE.S", json!({"seq": 5}));
    let before = client.update(json!({"description": "kept"}));
    server.restart();

    let mut client = server.connect();
    assert_eq!(client.ok("STREAM.NAMES", json!({}))["streams"], json!(["S"]));
    let after = client.ok("STREAM.INFO.S", json!({}));
    for part in ["config", "created", "state"] {
        assert_eq!(after[part], before[part]);
    }
    assert_eq!(client.seqs(), [2, 3, 4]);
    assert_eq!(client.publish("s.c", &[("Nats-Msg-Id", "job")], "")["duplicate"], true);
    assert_eq!(client.publish("s.c", &[("Nats-Expected-Last-Msg-Id", "job")], "")["seq"], 6);
    assert_eq!(code(&client.try_create("T", json!({"subjects": ["s.a"]}))), Some(10065));
}

#[test]
fn ttls_run_on_after_a_restart() {
    let (mut server, mut client) =
        with_stream(json!({"allow_msg_ttl": true, "max_age": 3600 * SECOND}));
    client.publish("s.a", &[("Nats-TTL", "1s")], "");
    client.fill(&["s.b"]);
    server.restart();
    let mut client = server.connect();
    eventually("expiry", || (client.seqs() == [2]).then_some(()));
}

#[test]
fn a_shutdown_stores_what_it_has_accepted() {
    let (mut server, mut client) = with_stream(json!({}));
    client.wire.exchange("PUB s.a 1\r\nx\r\n".repeat(2000));
    server.restart();
    assert_eq!(server.connect().state()["messages"], 2000);
}

#[test]
fn a_store_that_is_in_use_is_refused() {
    let (server, mut client) = with_stream(json!({}));
    let error = midge_server::start(options_in(&server.folder, "")).unwrap_err().to_string();
    assert!(error.contains("in use by another server"), "{error}");
    client.fill(&["s.a"]);
}

#[test]
fn a_store_of_nats_server_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("jetstream");
    fs::create_dir_all(store.join("$G/streams/S")).unwrap();
    fs::write(store.join("$G/streams/S/meta.inf"), "{}").unwrap();
    let error = midge_server::start(options_in(&folder, "")).unwrap_err().to_string();
    assert!(error.contains("nats-server's streams"), "{error}");
    assert_eq!(fs::read_dir(store).unwrap().count(), 1);
}
