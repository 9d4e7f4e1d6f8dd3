//! Accounts, imports and mappings on one node.

mod boundaries;
mod tracing;

use std::sync::{Arc, Mutex};

use midge_server::Node;

use crate::fixture::{Wire, connect_line, node, options};

/// Accounts A, B and C, each with a user of its own name in lower case.
fn accounts(bodies: [&str; 3]) -> String {
    let block = |(name, body): (&str, &str)| {
        format!("{name} {{ users: [{{user: {}}}]\n{body}\n}}\n", name.to_lowercase())
    };
    format!(
        "accounts {{\n{}}}",
        ["A", "B", "C"].into_iter().zip(bodies).map(block).collect::<String>()
    )
}

fn login(node: &Node, user: &str, script: &str) -> Wire {
    let mut wire = Wire::connect_with(node, &format!(r#""user":"{user}","no_responders":true"#));
    assert_eq!(wire.exchange(script), [""; 0]);
    wire
}

const FEED: &str = r#"exports: [{stream: "feed.>"}]"#;
const TAKES_FEED: &str =
    r#"imports: [{stream: {account: A, subject: "feed.*.*"}, to: "by.$2.$1"}]"#;
const TAKES_HELP: &str = "imports: [{service: {account: A, subject: help}, to: desk}]";

/// The reply subject of an `HMSG subject sid reply ...`.
fn reply_of(frame: &str) -> &str {
    frame.split(' ').nth(3).unwrap()
}

#[test]
fn a_stream_reaches_its_importers_renamed_and_nobody_else() {
    let node = node(&accounts([FEED, TAKES_FEED, ""]));
    let mut b = login(&node, "b", "SUB by.*.eu 1\r\nUNSUB 1 2\r\n");
    let mut c = login(&node, "c", "SUB > 1\r\n");
    login(
        &node,
        "a",
        &["us.0", "eu.1", "eu.2", "eu.3"].map(|it| format!("PUB feed.{it} 0\r\n\r\n")).concat(),
    );
    assert_eq!(b.flush(), ["MSG by.1.eu 1 0|", "MSG by.2.eu 1 0|"]);
    assert_eq!(c.flush(), [""; 0]);
}

#[test]
fn a_reload_grants_and_revokes_an_import_for_live_subscribers() {
    let config = Arc::new(Mutex::new(accounts([FEED, "", ""])));
    let source = config.clone();
    let load = move || Ok(options(&source.lock().unwrap()));
    let node = midge_server::start_reloadable(load().unwrap(), load).unwrap();
    let (mut a, mut b) = (login(&node, "a", ""), login(&node, "b", "SUB > 1\r\n"));
    for (imports, expected) in [(TAKES_FEED, 1), (TAKES_FEED, 1), ("", 0)] {
        *config.lock().unwrap() = accounts([FEED, imports, ""]);
        futures::executor::block_on(node.reload()).unwrap();
        a.exchange("PUB feed.eu.1 0\r\n\r\n");
        assert_eq!(b.flush().len(), expected);
    }
}

#[test]
fn a_service_learns_the_true_caller_and_answers_once() {
    let node = node(&accounts(["exports: [{service: help}]", TAKES_HELP, ""]));
    let (mut a, mut b) =
        (login(&node, "a", "SUB help 1\r\n"), login(&node, "b", "SUB inbox 1\r\n"));
    let headers = "NATS/1.0\r\nNats-Request-Info: {\"acc\":\"C\"}\r\nKept: yes\r\n\r\n";
    b.exchange(format!("HPUB desk inbox {0} {0}\r\n{headers}\r\n", headers.len()));
    let request = a.flush().remove(0);
    assert!(request.contains("|NATS/1.0|Kept: yes|Nats-Request-Info: {\"acc\":\"B\""), "{request}");

    let reply = reply_of(&request);
    login(&node, "c", &format!("PUB {reply} 5\r\nwrong\r\n"));
    a.exchange(format!("PUB {reply} 5\r\nfirst\r\nPUB {reply} 6\r\nsecond\r\n"));
    assert_eq!(b.flush(), ["MSG inbox 1 5|first"]);

    let forged = a.exchange(format!("HPUB help {0} {0}\r\n{headers}\r\n", headers.len()));
    assert_eq!(forged, ["HMSG help 1 23 23|NATS/1.0|Kept: yes||"]);
}

#[test]
fn a_streaming_service_answers_until_an_empty_response() {
    let node =
        node(&accounts(["exports: [{service: help, response_type: stream}]", TAKES_HELP, ""]));
    let mut a = login(&node, "a", "SUB help 1\r\n");
    let mut b = login(&node, "b", "SUB inbox 1\r\nPUB desk inbox 0\r\n\r\n");
    let request = a.flush().remove(0);
    ["1", "", "late"].iter().for_each(|part| a.publish(reply_of(&request), part));
    a.flush();
    assert_eq!(b.flush(), ["MSG inbox 1 1|1", "MSG inbox 1 0|"]);
}

#[test]
fn an_imported_service_that_is_down_has_no_responders() {
    let node = node(&accounts(["exports: [{service: help}]", TAKES_HELP, ""]));
    let received = login(&node, "b", "SUB inbox 1\r\n").exchange("PUB desk inbox 0\r\n\r\n");
    assert!(received[0].contains("NATS/1.0 503"), "{received:?}");
}

#[test]
fn a_second_connect_into_another_account_takes_no_subscription_along() {
    let node = node(&accounts(["", "", ""]));
    let mut mover = login(&node, "a", "SUB x 1\r\n");
    mover.exchange(connect_line(r#""user":"b""#));
    login(&node, "a", "PUB x 0\r\n\r\n");
    assert_eq!(mover.exchange("PUB x 0\r\n\r\n"), [""; 0]);
}

#[test]
fn an_account_has_limits_of_its_own() {
    let node = node(&accounts(["limits { max_connections: 1, max_payload: 2 }", "", ""]));
    let (mut first, mut second) = (login(&node, "a", ""), Wire::open(node.addresses().client));
    second.send(connect_line(r#""user":"a""#));
    assert_eq!(second.until_closed(), ["-ERR 'maximum account active connections exceeded'"]);
    first.publish("x", "123");
    assert_eq!(first.until_closed(), ["-ERR 'Maximum Payload Violation'"]);
    assert_eq!(first.infos.last().unwrap().max_payload, 2);
}

#[test]
fn a_mapping_rewrites_once() {
    let node = node(r#"mappings { "old.*.*": "new.$2.$1", "new.>": "newer.>" }"#);
    let received =
        Wire::subscribe(&node, "> 1").exchange("PUB old.a.b 0\r\n\r\nPUB other 0\r\n\r\n");
    assert_eq!(received, ["MSG new.b.a 1 0|", "MSG other 1 0|"]);
}
