//! Advisories, and JetStream in the system account's reports, which the HTTP endpoints share.

use serde_json::json;

use super::client::{Server, accounts};

#[test]
fn advisories_follow_a_stream_and_audit_the_api() {
    const ACTIONS: &str = "$JS.EVENT.ADVISORY.STREAM.>";
    const AUDITS: &str = "$JS.EVENT.ADVISORY.API";
    let server = Server::start("");
    let mut client = server.connect();
    client.subscribe(ACTIONS);
    client.subscribe(AUDITS);
    client.create(json!({}));
    client.update(json!({}));
    client.ok("STREAM.DELETE.S", json!({}));
    assert_eq!(
        [(); 3].map(|()| client.next(ACTIONS).json()["action"].take()),
        ["create", "modify", "delete"]
    );
    let audit = client.next(AUDITS).json();
    assert_eq!(
        (&audit["subject"], &audit["client"]["acc"]),
        (&json!("$JS.API.STREAM.CREATE.S"), &json!("$G"))
    );
}

#[test]
fn a_stream_can_store_the_advisories_about_itself() {
    let server = Server::start("");
    let mut client = server.connect();
    client.create(json!({"subjects": ["$JS.EVENT.ADVISORY.STREAM.>"]}));
    crate::fixture::eventually("the advisory", || (client.seqs() == [1]).then_some(()));
}

#[test]
fn reports_show_streams_consumers_and_health() {
    let server = Server::start(&accounts(&[("A", "jetstream: enabled")]));
    let (mut client, mut system) = (server.login("a"), server.login("sys"));
    client.create(json!({"max_bytes": 5000}));
    client.fill(&["s.a", "s.b"]);
    client.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": {"durable_name": "C"}}));
    let mut ask = |kind: &str, options: serde_json::Value| {
        system.request(&format!("$SYS.REQ.SERVER.PING.{kind}"), &options.to_string()).json()["data"]
            .take()
    };
    let jsz = ask("JSZ", json!({"consumer": true}));
    let totals =
        ["streams", "consumers", "messages", "storage", "reserved_storage"].map(|it| &jsz[it]);
    assert_eq!(totals, [1, 1, 2, 72, 5000]);
    assert_eq!(
        jsz["account_details"][0]["stream_detail"][0]["consumer_detail"][0]["num_pending"],
        2
    );
    assert_eq!(ask("VARZ", json!({}))["jetstream"]["config"]["sync_always"], true);
    let checks = [
        json!({}),
        json!({"account": "A", "stream": "S", "consumer": "C"}),
        json!({"account": "A", "stream": "S", "consumer": "D"}),
        json!({"account": "A", "stream": "T"}),
        json!({"stream": "S"}),
    ];
    assert_eq!(
        checks.map(|it| ask("HEALTHZ", it)["status_code"].take()),
        [200, 200, 404, 404, 400]
    );
}
