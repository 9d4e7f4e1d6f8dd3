//! Gets, direct gets, deletions and purges.

use serde_json::{Value, json};

use super::client::{Client, code, with_stream};

/// The sequences that a batched direct get sends, and the status that ends it.
fn batch(client: &mut Client, request: Value) -> (Vec<u64>, u16) {
    client.send("$JS.API.DIRECT.GET.S", &[], &request.to_string());
    let mut seqs = Vec::new();
    loop {
        let message = client.reply();
        match message.status {
            Some(status) => return (seqs, status),
            None => seqs.push(message.headers["Nats-Sequence"].parse().unwrap()),
        }
    }
}

#[test]
fn a_get_finds_by_sequence_subject_and_time() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b", "s.a", "s.c.d"]);
    let mut get = |request| client.api("STREAM.MSG.GET.S", request);
    let second = get(json!({"seq": 2}))["message"].take();
    assert_eq!((&second["subject"], &second["data"]), (&json!("s.b"), &json!("cy5i")));
    assert_eq!(get(json!({"last_by_subj": "s.*"}))["message"]["seq"], 3);
    assert_eq!(
        get(json!({"start_time": second["time"], "next_by_subj": "s.a"}))["message"]["seq"],
        3
    );
    let bad = [json!({"seq": 5}), json!({}), json!({"seq": 1, "last_by_subj": "s.a"})];
    assert_eq!(bad.map(|request| code(&get(request))), [10037, 10003, 10003].map(Some));
}

#[test]
fn info_lists_subjects_and_holes() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b.x", "s.c", "s.a"]);
    client.ok("STREAM.MSG.DELETE.S", json!({"seq": 3}));
    let deletions = [3, 9].map(|seq| code(&client.api("STREAM.MSG.DELETE.S", json!({"seq": seq}))));
    assert_eq!(deletions, [Some(10043), Some(10057)]);
    let info =
        client.ok("STREAM.INFO.S", json!({"subjects_filter": "s.*", "deleted_details": true}));
    assert_eq!(
        (&info["state"]["subjects"], &info["state"]["deleted"]),
        (&json!({"s.a": 2}), &json!([3]))
    );
    assert_eq!(info["state"]["bytes"], 2 * (3 + 5 + 3) + 3 * 30);
}

#[test]
fn a_purge_takes_what_its_request_selects() {
    let (_server, mut client) = with_stream(json!({}));
    for (request, left, next) in [
        (json!({}), &[][..], 6),
        (json!({"seq": 3}), &[3, 4, 5], 6),
        (json!({"seq": 50}), &[], 50),
        (json!({"keep": 2}), &[4, 5], 6),
        (json!({"filter": "s.a", "keep": 1}), &[2, 4, 5], 6),
        (json!({"filter": "*.b", "seq": 4}), &[1, 3, 4, 5], 6),
    ] {
        client.fill(&["s.a", "s.b", "s.a", "s.b", "s.a"]);
        assert_eq!(client.ok("STREAM.PURGE.S", request.clone())["purged"], 5 - left.len());
        assert_eq!(client.seqs(), left, "{request}");
        assert_eq!(client.publish("s.a", &[], "")["seq"], next);
        client.ok("STREAM.DELETE.S", json!({}));
        client.create(json!({}));
    }
    client.fill(&["s.a"]);
    assert_eq!(code(&client.api("STREAM.PURGE.S", json!({"filter": "s..a"}))), Some(10003));
    assert_eq!(client.seqs(), [1]);
}

#[test]
fn a_direct_get_needs_allow_direct_and_replaces_stored_origin_headers() {
    let (_server, mut client) = with_stream(json!({}));
    client.publish("s.a", &[("Own", "kept"), ("Nats-Sequence", "99")], "body");
    assert_eq!(client.request("$JS.API.DIRECT.GET.S.s.a", "").status, Some(503));
    client.update(json!({"allow_direct": true}));
    for (subject, body) in
        [("S.s.a", ""), ("S", r#"{"seq":1}"#), ("S", r#"{"Last_By_Subj":"s.*","seq":null}"#)]
    {
        let found = client.request(&format!("$JS.API.DIRECT.GET.{subject}"), body);
        let fields =
            ["Own", "Nats-Stream", "Nats-Subject", "Nats-Sequence"].map(|it| &found.headers[it]);
        assert_eq!(
            (fields.map(String::as_str), &*found.payload),
            (["kept", "S", "s.a", "1"], "body")
        );
    }
    let failures = [("S.s.b", ""), ("S", ""), ("S", "{"), ("S.s.b", r#"{"seq":1}"#)];
    let statuses =
        failures.map(|(to, body)| client.request(&format!("$JS.API.DIRECT.GET.{to}"), body).status);
    assert_eq!(statuses, [404, 408, 408, 408].map(Some));
}

#[test]
fn direct_gets_come_in_batches() {
    let (_server, mut client) = with_stream(json!({"allow_direct": true}));
    client.fill(&["s.a", "s.b", "s.a", "s.c", "s.a"]);
    for (request, seqs, status) in [
        (json!({"next_by_subj": "s.a", "batch": 2}), &[1, 3][..], 204),
        (json!({"seq": 2, "batch": 9, "max_bytes": 7}), &[2, 3], 204),
        (json!({"seq": 6, "batch": 9}), &[], 404),
        (json!({"multi_last": ["s.*", "s.a"]}), &[2, 4, 5], 204),
        (json!({"multi_last": ["s.*"], "up_to_seq": 3}), &[2, 3], 204),
        (json!({"multi_last": ["s.none"]}), &[], 404),
    ] {
        assert_eq!(batch(&mut client, request.clone()), (seqs.into(), status), "{request}");
    }
}

#[test]
fn a_read_sees_the_unacknowledged_publish_before_it() {
    let (_server, mut client) = with_stream(json!({"allow_direct": true}));
    for round in 1..=50 {
        client.wire.publish("s.a", &round.to_string());
        match round % 2 {
            0 => assert_eq!(
                client.request("$JS.API.DIRECT.GET.S.s.a", "").payload,
                round.to_string()
            ),
            _ => assert_eq!(client.state()["messages"], round),
        }
    }
}
