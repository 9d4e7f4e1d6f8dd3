//! JetStream among accounts: who has it, their limits, imports, domains and reloads.

use midge_server::config::{Command, Options};
use serde_json::json;

use super::client::{Server, accounts, code};
use crate::fixture::eventually;

#[test]
fn each_enabled_account_has_its_own_streams() {
    let server =
        Server::start(&accounts(&[("A", "jetstream: enabled"), ("B", "jetstream {}"), ("C", "")]));
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|user| server.login(user));
    a.create(json!({}));
    b.create(json!({}));
    a.fill(&["s.1", "s.2"]);
    assert_eq!((b.publish("s.1", &[], "")["seq"].take(), a.seqs()), (json!(1), vec![1, 2]));
    assert_eq!(code(&c.api("INFO", json!({}))), Some(10039));
    assert_eq!(c.request("s.1", "").status, Some(503));
}

#[test]
fn max_bytes_is_reserved_until_the_stream_goes() {
    let server = Server::start(&accounts(&[(
        "A",
        "jetstream { max_file: 1000, max_mem: 0, max_streams: 2 }",
    )]));
    let mut client = server.login("a");
    client.create(json!({"max_bytes": 600}));
    let refusal = client.try_create("T", json!({"max_bytes": 600}))["error"].take();
    assert!(
        refusal["description"].as_str().unwrap().contains("600 bytes, and 400 are"),
        "{refusal}"
    );
    assert_eq!(code(&client.update(json!({"max_bytes": 1001}))), Some(10047));
    assert_eq!(code(&client.try_create("T", json!({"storage": "memory"}))), Some(10028));
    client.ok("STREAM.DELETE.S", json!({}));
    assert_eq!(code(&client.try_create("T", json!({"max_bytes": 1000}))), None);
    assert_eq!(code(&client.try_create("U", json!({}))), None);
    assert_eq!(code(&client.try_create("V", json!({}))), Some(10027));
}

#[test]
fn a_full_account_refuses_growth_but_not_replacement() {
    let server = Server::start(&accounts(&[("A", "jetstream { max_file: 10KB }")]));
    let (mut client, payload) = (server.login("a"), "x".repeat(4000));
    client.create(json!({}));
    (0..3).for_each(|_| client.send("s.a", &[], &payload));
    assert_eq!([(); 3].map(|()| code(&client.reply().json())), [None, None, Some(10002)]);
    assert_eq!(client.ok("INFO", json!({}))["storage"], client.state()["bytes"]);
    client.update(json!({"max_bytes": 10240}));
    assert_eq!(client.publish("s.a", &[], &payload)["seq"], 3);
}

#[test]
fn an_importer_uses_the_exporter_s_streams_even_under_the_same_subjects() {
    let exports = "jetstream: enabled, exports: [{service: '$JS.API.>'}, {service: 's.>'}]";
    let imports = "imports: [{service: {account: A, subject: '$JS.API.>'}}, {service: {account: A, subject: 's.>'}}]";
    let server = Server::start(&accounts(&[("A", exports), ("B", imports)]));
    let mut importer = server.login("b");
    importer.create(json!({}));
    importer.fill(&["s.a"]);
    let stored = server.login("a").ok("STREAM.MSG.GET.S", json!({"seq": 1}));
    assert_eq!(stored["message"].get("hdrs"), None, "the import's own header is not stored");
}

#[test]
fn a_domain_is_a_second_prefix() {
    let server = Server::start("jetstream { domain: hub }");
    let mut client = server.connect();
    client.request("$JS.hub.API.STREAM.CREATE.KV_b", r#"{"name":"KV_b","subjects":["$KV.b.>"]}"#);
    let ack = client.publish("$JS.hub.API.$KV.b.key", &[], "");
    assert_eq!(ack, json!({"stream": "KV_b", "domain": "hub", "seq": 1}));
    assert_eq!(client.request("$JS.other.API.INFO", "").status, Some(503));
}

#[test]
fn a_reload_changes_limits_and_turns_an_account_off_and_on_with_its_data() {
    let server = Server::start(&accounts(&[("A", "jetstream: enabled")]));
    let mut client = server.login("a");
    client.create(json!({}));
    client.fill(&["s.a"]);
    server.reload(&accounts(&[("A", "")]));
    assert_eq!(code(&client.api("STREAM.INFO.S", json!({}))), Some(10039));
    server.reload(&accounts(&[]));
    server.reload(&accounts(&[("A", "jetstream { max_streams: 1 }")]));
    let mut client = server.login("a");
    eventually("the stream", || client.api("STREAM.INFO.S", json!({})).get("state").cloned());
    assert_eq!(client.publish("s.a", &[], "")["seq"], 2);
    assert_eq!(code(&client.try_create("T", json!({}))), Some(10027));
}

#[test]
fn the_system_account_purges_an_account() {
    let server = Server::start(&accounts(&[("A", "jetstream: enabled")]));
    let mut client = server.login("a");
    client.create(json!({}));
    assert_eq!(client.request("$JS.API.ACCOUNT.PURGE.A", "").status, Some(503));
    assert_eq!(server.login("sys").ok("ACCOUNT.PURGE.A", json!({}))["initiated"], true);
    eventually("the purge", || (client.ok("INFO", json!({}))["streams"] == 0).then_some(()));
}

#[test]
fn flags_and_keys_turn_it_on() {
    let Ok(Command::Run(source)) = Command::parse(["-js", "-sd", "data"]) else { panic!() };
    assert_eq!(source.load().unwrap().jetstream.unwrap().store_dir, Some("data".into()));
    let read = |text| Options::from_config_text(text).unwrap().jetstream;
    let sized = read("jetstream { max_mem: 2M, max_file: '2M', sync_interval: always }").unwrap();
    assert_eq!((sized.max_memory, sized.max_storage), (Some(2_000_000), Some(2 << 20)));
    assert_eq!([read("store_dir: x"), read("jetstream { enabled: false, key: k }")], [None, None]);
}

#[test]
fn settings_that_cannot_hold_are_refused() {
    for (text, reason) in [
        ("jetstream { key: secret }", "encryption at rest"),
        ("jetstream: on, cluster { port: 6222 }", "needs a `server_name`"),
        ("jetstream: on, server_name: a, cluster { port: 6222 }", "needs a `cluster.name`"),
        ("jetstream: on, server_name: a, cluster { name: c, port: 6222 }", "`cluster.routes`"),
        ("jetstream { store_dir: a }, store_dir: b", "named twice"),
        ("jetstream { domain: 'a.b' }", "one token"),
        ("jetstream: on, system_account: S, accounts { S { jetstream: on } }", "system account"),
    ] {
        let error = Options::from_config_text(text).unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("secret"), "{error}");
    }
}
