//! Mirrors and sources.

use serde_json::{Value, json};

use super::client::{Client, SECOND, Server, accounts, code, with_stream};
use crate::fixture::eventually;

/// Creates a stream that has no subjects.
#[track_caller]
fn create(client: &mut Client, name: &str, mut config: Value) -> Value {
    config["name"] = json!(name);
    client.ok(&format!("STREAM.CREATE.{name}"), config)
}

fn info(client: &mut Client, name: &str) -> Value {
    client.ok(&format!("STREAM.INFO.{name}"), json!({}))
}

/// A stream's messages, once it has `count`.
fn messages(client: &mut Client, name: &str, count: usize) -> Vec<Value> {
    eventually("the copies", || (info(client, name)["state"]["messages"] == count).then_some(()));
    let mut from = 1;
    let next = |_| {
        let body = json!({"seq": from, "next_by_subj": ">"});
        let message = client.ok(&format!("STREAM.MSG.GET.{name}"), body)["message"].take();
        from = message["seq"].as_u64().unwrap() + 1;
        message
    };
    (0..count).map(next).collect()
}

/// Each message as `sequence:subject`.
fn outline(client: &mut Client, name: &str, count: usize) -> String {
    let show = |it: &Value| format!("{}:{}", it["seq"], it["subject"].as_str().unwrap());
    messages(client, name, count).iter().map(show).collect::<Vec<_>>().join(" ")
}

fn await_error(client: &mut Client, name: &str, origin: &str, err_code: u64) {
    eventually("the error", || {
        (code(info(client, name).pointer(origin).unwrap()) == Some(err_code)).then_some(())
    });
}

#[test]
fn a_mirror_keeps_sequences_times_and_holes_and_can_be_promoted() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b"]);
    client.publish("s.c", &[("Own", "kept")], "");
    client.ok("STREAM.MSG.DELETE.S", json!({"seq": 2}));
    create(&mut client, "M", json!({"mirror": {"name": "S"}}));
    client.fill(&["s.d"]);
    assert_eq!(messages(&mut client, "M", 3), messages(&mut client, "S", 3));
    assert_eq!(info(&mut client, "M")["mirror"]["lag"], 0);
    assert_eq!(client.state()["consumer_count"], 0);
    assert_eq!(client.ok("CONSUMER.NAMES.S", json!({}))["consumers"], json!([]));

    let changed = json!({"name": "M", "mirror": {"name": "S", "filter_subject": "s.a"}});
    assert_eq!(code(&client.api("STREAM.UPDATE.M", changed)), Some(10055));
    client.ok("STREAM.DELETE.S", json!({}));
    client.ok("STREAM.UPDATE.M", json!({"name": "M", "subjects": ["s.>"]}));
    client.fill(&["s.e"]);
    assert_eq!(outline(&mut client, "M", 4), "1:s.a 3:s.c 4:s.d 5:s.e");
}

#[test]
fn filters_transforms_and_starts_choose_what_is_copied() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b", "s.a"]);
    let time = messages(&mut client, "S", 3)[1]["time"].take();
    let transforms = json!([{"src": "s.b", "dest": "t.b"}, {"src": "s.c"}]);
    let cases = [
        ("filter_subject", json!("s.a"), "1:s.a 3:s.a"),
        ("opt_start_seq", json!(5), "5:s.d"),
        ("opt_start_time", time, "2:s.b 3:s.a 4:s.c 5:s.d"),
        ("subject_transforms", transforms, "2:t.b 4:s.c"),
    ];
    for (field, value, _) in &cases {
        create(&mut client, field, json!({"mirror": {"name": "S", *field: value}}));
    }
    client.fill(&["s.c", "s.d"]);
    for (name, _, expected) in cases {
        assert_eq!(outline(&mut client, name, expected.split(' ').count()), expected);
    }
}

#[test]
fn a_source_labels_its_copies_and_drops_repeated_ids() {
    let (_server, mut client) = with_stream(json!({}));
    let sources = json!([{"name": "S", "subject_transforms": [{"src": "s.*", "dest": "x.$1"}]}]);
    let window = 60 * SECOND;
    client.try_create(
        "T",
        json!({"sources": sources, "duplicate_window": window, "allow_direct": true}),
    );
    client.publish("t.own", &[("Nats-Msg-Id", "1")], "");
    client.publish("s.a", &[("Nats-Msg-Id", "1")], "");
    client.publish("s.b", &[("Nats-Expected-Stream", "S")], "");
    assert_eq!(outline(&mut client, "T", 2), "1:t.own 2:x.b");
    let headers = client.request("$JS.API.DIRECT.GET.T.x.b", "").headers;
    assert_eq!(headers["Nats-Stream-Source"], "S 2 s.* x.$1 s.b");
    assert!(!headers.contains_key("Nats-Expected-Stream"));
}

#[test]
fn a_restart_repeats_nothing_even_if_the_copies_are_gone() {
    let (mut server, mut client) = with_stream(json!({}));
    create(&mut client, "T", json!({"sources": [{"name": "S"}]}));
    client.fill(&["s.a", "s.b"]);
    messages(&mut client, "T", 2);
    client.ok("STREAM.PURGE.T", json!({}));
    server.restart();
    let mut client = server.connect();
    client.fill(&["s.c"]);
    assert_eq!(outline(&mut client, "T", 1), "3:s.c");
}

#[test]
fn a_full_stream_waits_and_its_work_queue_origin_keeps_the_rest() {
    let (_server, mut client) = with_stream(json!({"retention": "workqueue"}));
    client.fill(&["s.a", "s.b", "s.c"]);
    create(&mut client, "T", json!({"sources": [{"name": "S"}], "max_msgs": 2, "discard": "new"}));
    await_error(&mut client, "T", "/sources/0", 10077);
    assert_eq!(outline(&mut client, "S", 1), "3:s.c");
    client.ok("STREAM.PURGE.T", json!({}));
    assert_eq!(outline(&mut client, "T", 1), "3:s.c");
    messages(&mut client, "S", 0);
}

#[test]
fn a_replaced_origin_stops_a_mirror_and_restarts_a_source() {
    let (_server, mut client) = with_stream(json!({}));
    create(&mut client, "M", json!({"mirror": {"name": "S"}}));
    create(&mut client, "T", json!({"sources": [{"name": "S"}]}));
    client.fill(&["s.old"]);
    assert_eq!(["M", "T"].map(|name| outline(&mut client, name, 1)), ["1:s.old"; 2]);
    client.ok("STREAM.DELETE.S", json!({}));
    client.create(json!({}));
    client.fill(&["s.a", "s.b"]);
    assert_eq!(outline(&mut client, "T", 3), "1:s.old 2:s.a 3:s.b");
    eventually("the mirror to stop", || {
        let description = info(&mut client, "M")["mirror"]["error"]["description"].take();
        description.as_str()?.contains("replaced").then_some(())
    });
    assert_eq!(outline(&mut client, "M", 1), "1:s.old");
}

#[test]
fn a_mirror_answers_direct_gets_when_its_origin_is_gone() {
    let (_server, mut client) = with_stream(json!({"allow_direct": true}));
    client.fill(&["s.a"]);
    let created = create(&mut client, "COPY", json!({"mirror": {"name": "S"}}));
    assert_eq!(created["config"]["mirror_direct"], true);
    messages(&mut client, "COPY", 1);
    client.ok("STREAM.DELETE.S", json!({}));
    let answer = client.request("$JS.API.DIRECT.GET.S.s.a", "");
    assert_eq!((&*answer.headers["Nats-Stream"], &*answer.payload), ("COPY", "s.a"));
}

#[test]
fn streams_may_copy_from_each_other_only_if_no_message_can_go_round() {
    let (_server, mut client) = with_stream(json!({}));
    let source = |name, filter| json!({"sources": [{"name": name, "filter_subject": filter}]});
    assert_eq!(code(&client.try_create("T", source("S", "s.>"))), None);
    assert_eq!(code(&client.update(source("T", "*.a"))), Some(10052));
    assert_eq!(code(&client.update(source("T", "t.>"))), None);
    assert_eq!(code(&client.try_create("U", source("U", ""))), Some(10052));
}

#[test]
fn an_origin_in_another_account_is_copied_under_flow_control() {
    let exports = r#"jetstream: enabled, exports: [{stream: "to.b.>"}, {service: "$JS.FC.>"}
        {service: "$JS.API.CONSUMER.>", response: stream}]"#;
    let imports = r#"jetstream: enabled, imports: [{stream: {account: A, subject: "to.b.>"}}
        {service: {account: A, subject: "$JS.FC.>"}}
        {service: {account: A, subject: "$JS.API.CONSUMER.>"}, to: "A.API.CONSUMER.>"}]"#;
    let server = Server::start(&accounts(&[("A", exports), ("B", imports)]));
    let [mut a, mut b] = ["a", "b"].map(|user| server.login(user));
    let external = json!({"api": "A.API", "deliver": "to.b"});
    create(&mut b, "S", json!({"mirror": {"name": "S", "external": external}}));
    await_error(&mut b, "S", "/mirror", 10059);
    a.create(json!({}));
    for _ in 0..12 {
        a.publish("s.a", &[], &"x".repeat(400_000));
    }
    eventually("the copies", || (b.state()["messages"] == 12).then_some(()));
    assert_eq!(a.state(), b.state());
}

#[test]
fn an_external_prefix_reaches_a_domain_but_no_other_call() {
    let server = Server::start("jetstream { domain: hub }");
    let mut client = server.connect();
    client.create(json!({}));
    client.fill(&["s.a"]);
    let mirror = |api| json!({"mirror": {"name": "S", "external": {"api": api}}});
    create(&mut client, "M", mirror("$JS.hub.API"));
    assert_eq!(outline(&mut client, "M", 1), "1:s.a");
    create(&mut client, "N", mirror("$JS.hub.API.STREAM.PURGE"));
    await_error(&mut client, "N", "/mirror", 10029);
}
