//! What a stream does with a published message.

use serde_json::json;

use super::client::{SECOND, code, with_stream};
use crate::fixture::eventually;

const ID: &str = "Nats-Msg-Id";
const LAST_OF_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence";

#[test]
fn the_retry_of_a_conditional_publish_is_a_duplicate() {
    let (_server, mut client) = with_stream(json!({}));
    let headers = [(ID, "x"), (LAST_OF_SUBJECT, "0")];
    assert_eq!(client.publish("s.a", &headers, ""), json!({"stream": "S", "seq": 1}));
    assert_eq!(
        client.publish("s.a", &headers, ""),
        json!({"stream": "S", "seq": 1, "duplicate": true})
    );
}

#[test]
fn an_id_is_forgotten_after_the_window() {
    let (_server, mut client) = with_stream(json!({"duplicate_window": SECOND / 10}));
    eventually("a second copy", || {
        (client.publish("s.a", &[(ID, "x")], "")["seq"] == 2).then_some(())
    });
}

#[test]
fn a_failed_expectation_uses_no_sequence_and_no_id() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a"]);
    client.publish("s.b", &[(ID, "b")], "");
    let about = ("Nats-Expected-Last-Subject-Sequence-Subject", "s.*");
    for (headers, expected) in [
        (&[("Nats-Expected-Stream", "T")][..], 10060),
        (&[("Nats-Expected-Last-Sequence", "1")], 10071),
        (&[("Nats-Expected-Last-Sequence", "two")], 10071),
        (&[(LAST_OF_SUBJECT, "0")], 10071),
        (&[(LAST_OF_SUBJECT, "1"), about], 10071),
        (&[about], 10193),
        (&[("Nats-Expected-Last-Msg-Id", "a")], 10070),
        (&[("Nats-Rollup", "sub")], 10111),
        (&[("Nats-TTL", "5")], 10166),
    ] {
        let ack = client.publish("s.a", &[headers, &[(ID, "c")]].concat(), "");
        assert_eq!((code(&ack), &ack["seq"]), (Some(expected), &json!(0)), "{headers:?}");
    }
    let right = [(ID, "c"), (LAST_OF_SUBJECT, "2"), about, ("Nats-Expected-Last-Msg-Id", "b")];
    assert_eq!(client.publish("s.a", &right, ""), json!({"stream": "S", "seq": 3}));
}

#[test]
fn limits_discard_old_messages_or_refuse_new_ones() {
    let (_server, mut client) = with_stream(json!({}));
    for storage in ["file", "memory"] {
        for (mut limits, refused, left) in [
            (json!({"max_msgs": 2}), &[][..], &[3, 4][..]),
            (json!({"max_bytes": 2500}), &[], &[3, 4]),
            (json!({"max_bytes": 500}), &[1, 2, 3, 4], &[]),
            (json!({"max_msgs_per_subject": 1}), &[], &[2, 4]),
            (json!({"max_bytes": 2500, "discard": "new"}), &[3, 4], &[1, 2]),
            (json!({"max_msgs": 2, "max_msgs_per_subject": 1, "discard": "new"}), &[], &[2, 4]),
            (
                json!({"max_msgs_per_subject": 2, "discard": "new", "discard_new_per_subject": true}),
                &[4],
                &[1, 2, 3],
            ),
        ] {
            client.ok("STREAM.DELETE.S", json!({}));
            limits["storage"] = storage.into();
            client.create(limits.clone());
            let acks =
                ["s.a", "s.b", "s.a", "s.a"].map(|it| client.publish(it, &[], &"x".repeat(1000)));
            let expected = [1, 2, 3, 4].map(|number| refused.contains(&number).then_some(10077));
            assert_eq!(
                (acks.each_ref().map(code), &client.seqs()[..]),
                (expected, left),
                "{limits}"
            );
        }
    }
}

#[test]
fn a_full_bucket_still_lets_each_key_be_deleted_once() {
    let bucket = json!({"max_msgs_per_subject": 5, "discard": "new", "max_bytes": 100, "allow_rollup_hdrs": true});
    let (_server, mut client) = with_stream(bucket);
    client.fill(&["s.a", "s.b"]);
    let delete = [("KV-Operation", "DEL")];
    let acks = [
        client.publish("s.a", &[], "more"),
        client.publish("s.a", &delete, ""),
        client.publish("s.a", &delete, ""),
        client.publish("s.unknown", &delete, ""),
        client.publish("s.a", &[("KV-Operation", "PURGE"), ("Nats-Rollup", "sub")], ""),
    ];
    assert_eq!(acks.each_ref().map(code), [Some(10077), None, Some(10077), Some(10077), None]);
    assert_eq!(client.seqs(), [2, 4]);
}

#[test]
fn a_rollup_replaces_its_subject_or_the_stream() {
    let (_server, mut client) = with_stream(json!({"allow_rollup_hdrs": true}));
    client.fill(&["s.a", "s.b", "s.a"]);
    client.publish("s.a", &[("Nats-Rollup", "sub")], "");
    assert_eq!(client.seqs(), [2, 4]);
    client.publish("s.c", &[("Nats-Rollup", "all")], "");
    assert_eq!(client.seqs(), [5]);
}

#[test]
fn max_age_spares_only_what_never_expires() {
    let (_server, mut client) = with_stream(json!({"allow_msg_ttl": true, "max_age": SECOND / 10}));
    for ttl in ["1h", "never", "3600"] {
        client.publish("s.a", &[("Nats-TTL", ttl)], "");
    }
    assert_eq!(code(&client.publish("s.a", &[("Nats-TTL", "500ms")], "")), Some(10165));
    eventually("expiry", || (client.seqs() == [2]).then_some(()));
}

#[test]
fn an_expired_key_leaves_a_marker_that_expires_in_turn() {
    let marking = json!({"max_msgs_per_subject": 1, "subject_delete_marker_ttl": SECOND, "republish": {"dest": "out.>"}});
    let (_server, mut client) = with_stream(marking);
    client.subscribe("out.>");
    client.publish("s.a", &[("Nats-TTL", "1")], "value");
    let [value, marker] = [(); 2].map(|()| client.next("out.>"));
    assert_eq!((&*value.payload, &*marker.payload), ("value", ""));
    let fields =
        ["Nats-Marker-Reason", "Nats-TTL", "Nats-Sequence"].map(|name| &marker.headers[name]);
    assert_eq!(fields, ["MaxAge", "1s", "2"]);
    eventually("the marker's expiry", || client.seqs().is_empty().then_some(()));
    assert_eq!(client.state()["last_seq"], 2);
}

#[test]
fn a_message_is_transformed_before_it_is_stored_and_republished() {
    let (_server, mut client) = with_stream(json!({
        "subject_transform": {"src": "s.*.*", "dest": "by.$2.$1"},
        "republish": {"src": "by.>", "dest": "out.>", "headers_only": true},
    }));
    client.subscribe("out.>");
    client.fill(&["s.a.b", "s.other"]);
    client.publish("s.a.b", &[("Own", "kept"), ("Nats-Sequence", "99")], "body");
    let [_, copy] = [(); 2].map(|()| client.next("out.>"));
    let names = ["Own", "Nats-Subject", "Nats-Sequence", "Nats-Last-Sequence", "Nats-Msg-Size"];
    assert_eq!(names.map(|name| &copy.headers[name]), ["kept", "by.b.a", "3", "1", "4"]);
    assert_eq!((&*copy.subject, &*copy.payload, copy.reply), ("out.b.a", "", None));
}

#[test]
fn an_interest_stream_without_consumers_keeps_nothing() {
    let (_server, mut client) = with_stream(json!({"retention": "interest", "first_seq": 10}));
    assert_eq!(client.publish("s.a", &[], "")["seq"], 10);
    assert_eq!((client.seqs(), client.state()["first_seq"].take()), (vec![], json!(11)));
}
