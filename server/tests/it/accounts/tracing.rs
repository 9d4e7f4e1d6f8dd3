//! Message tracing (ADR-41), within an account, into others and across a route.

use serde_json::{Value, json};

use super::boundaries::{pair, until_mark};
use super::{accounts, login};
use crate::fixture::{Wire, node};

const REPORTS: &str = "SUB reports r\r\n";
const REAL: &str = "Nats-Trace-Dest: reports";
const DRY: &str = "Nats-Trace-Dest: reports\r\nNats-Trace-Only: true";
const SAMPLED: &str = "traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

fn hpub(subject: &str, fields: &str) -> String {
    let head = format!("NATS/1.0\r\n{fields}\r\n\r\n");
    format!("HPUB {subject} {} {}\r\n{head}hi\r\n", head.len(), head.len() + 2)
}

fn parse(frame: &str) -> Value {
    serde_json::from_str(frame.split_once('|').unwrap().1).unwrap()
}

/// The events of a report, without the members that differ from run to run.
fn events(report: &Value) -> Value {
    let mut events = report["events"].clone();
    for event in events.as_array_mut().unwrap() {
        event.as_object_mut().unwrap().retain(|name, _| !["ts", "cid", "kind"].contains(&&**name));
    }
    events
}

fn trace(tracer: &mut Wire, subject: &str, fields: &str) -> Value {
    events(&parse(&tracer.exchange(hpub(subject, fields))[0]))
}

#[test]
fn a_dry_run_names_each_receiver_and_changes_nothing() {
    let node = node("mappings { old: a.b }");
    let mut once = Wire::subscribe(&node, "a.* 1\r\nUNSUB 1 1\r\nSUB a.b crew 2");
    let mut tracer = Wire::subscribe(&node, "reports r");
    let expected = json!([
        {"type": "in", "acc": "$G", "subj": "old"},
        {"type": "sm", "to": "a.b"},
        {"type": "eg", "sub": "a.*"},
        {"type": "eg", "sub": "a.b", "queue": "crew"},
    ]);
    assert_eq!((trace(&mut tracer, "old", DRY), once.flush().len()), (expected.clone(), 0));
    assert_eq!((trace(&mut tracer, "old", REAL), once.flush().len()), (expected, 2));
}

#[test]
fn a_dry_run_is_not_delivered_even_if_it_cannot_be_reported() {
    let node = node("");
    let mut worker = Wire::subscribe(&node, "a 1");
    Wire::connect(&node).exchange(hpub("a", "Nats-Trace-Dest: no subject\r\nNats-Trace-Only: 1"));
    assert_eq!(worker.flush(), [""; 0]);
}

#[test]
fn refusals_are_reported_but_only_where_the_client_may_publish() {
    let node = node(
        r#"authorization { users: [{user: a, permissions: {publish: {deny: [no, hidden]}, subscribe: {deny: "x.y"}}}] }"#,
    );
    let mut tracer = login(&node, "a", &format!("{REPORTS}SUB hidden 1\r\nSUB x.* 2\r\n"));
    assert!(
        trace(&mut tracer, "no", REAL)[0]["error"]
            .as_str()
            .unwrap()
            .starts_with("Permissions Violation")
    );
    assert!(trace(&mut tracer, "x.y", REAL)[1]["error"].is_string());
    let answer = tracer.exchange(hpub("x.z", "Nats-Trace-Dest: hidden"));
    assert_eq!(answer, [r#"-ERR 'Permissions Violation for Publish to "hidden"'"#]);
}

#[test]
fn a_trace_enters_only_the_accounts_that_allow_it() {
    let node = node(&accounts([
        r#"exports: [{stream: feed}], imports: [{service: {account: B, subject: open}}, {service: {account: C, subject: shut}}]"#,
        r#"exports: [{service: open, allow_trace: true}], imports: [{stream: {account: A, subject: feed}, allow_trace: true}]"#,
        r#"exports: [{service: shut}], imports: [{stream: {account: A, subject: feed}}]"#,
    ]));
    let (mut b, mut c) = (login(&node, "b", "SUB > 1\r\n"), login(&node, "c", "SUB > 1\r\n"));
    let mut tracer = login(&node, "a", REPORTS);
    let mut after_ingress =
        |subject| json!(trace(&mut tracer, subject, DRY).as_array().unwrap()[1..]);
    assert_eq!(
        after_ingress("feed"),
        json!([{"type": "se", "acc": "B", "to": "feed"}, {"type": "eg", "acc": "B", "sub": "feed"}])
    );
    assert_eq!(
        after_ingress("open"),
        json!([{"type": "si", "acc": "B", "from": "open", "to": "open"}, {"type": "eg", "acc": "B", "sub": ">"}])
    );
    assert_eq!(
        after_ingress("shut"),
        json!([{"type": "si", "acc": "C", "from": "shut", "to": "shut"}])
    );
    assert_eq!((b.flush(), c.flush()), (vec![], vec![]));

    tracer.exchange(hpub("shut", REAL));
    assert!(c.flush()[0].contains("|Nats-Trace-Dest: trace disabled|"));
}

#[test]
fn a_report_from_a_services_node_comes_back_to_the_callers_account() {
    let [near, far] = pair(&accounts([
        "imports: [{service: {account: B, subject: help}}]",
        "exports: [{service: help, allow_trace: true}]",
        "",
    ]));
    let (mut service, mut tracer) =
        (login(&far, "b", "SUB help 1\r\n"), login(&near, "a", REPORTS));
    until_mark(&mut login(&near, "b", ""), "ready", &mut service);
    tracer.send(hpub("help", DRY));
    let mut reports = [(); 2].map(|()| parse(&tracer.receive().unwrap()));
    reports.sort_by_key(|report| report["server"]["name"].to_string());
    let [first, second] = reports;
    assert_eq!(
        (&first["hops"], &events(&first)[2]),
        (&json!(1), &json!({"type": "eg", "name": "two", "hop": "1"}))
    );
    assert_eq!(second["request"]["header"]["Nats-Trace-Hop"], json!(["1"]));
    assert_eq!(events(&second)[1], json!({"type": "eg", "sub": "help"}));
    assert_eq!(service.flush(), [""; 0]);
}

#[test]
fn an_account_traces_the_messages_whose_trace_context_is_sampled() {
    let node = node(&accounts(["msg_trace: reports", "", ""]));
    let mut tracer = login(&node, "a", REPORTS);
    assert_eq!(trace(&mut tracer, "x", SAMPLED), json!([{"type": "in", "acc": "A", "subj": "x"}]));
    assert_eq!(tracer.exchange(hpub("x", &SAMPLED.replace("-01", "-00"))), [""; 0]);
    assert_eq!(login(&node, "b", REPORTS).exchange(hpub("x", SAMPLED)), [""; 0]);
}
