//! What a restricted user may publish, subscribe to and receive.

use midge_server::Node;

use crate::auth::{NOTHING, login};
use crate::fixture::{Wire, node};

/// A client with these permissions, and one with no restrictions.
fn restricted(permissions: &str) -> (Node, Wire, Wire) {
    let node = node(&format!(
        "authorization {{ users: [
            {{user: ann, password: pw, permissions: {{ {permissions} }}}}
            {{user: root, password: pw}}
        ] }}"
    ));
    let [ann, root] = ["ann", "root"].map(|user| Wire::connect_with(&node, &login(user)));
    (node, ann, root)
}

pub fn cannot_publish(subject: &str) -> String {
    format!(r#"-ERR 'Permissions Violation for Publish to "{subject}"'"#)
}

/// Publishes an empty message on each subject, and returns what the publisher hears back.
pub fn publish_all(wire: &mut Wire, subjects: &[&str]) -> Vec<String> {
    subjects.iter().for_each(|subject| wire.publish(subject, ""));
    wire.flush()
}

#[test]
fn a_publish_needs_an_allow_entry_and_no_deny_entry() {
    let (_node, mut ann, mut root) =
        restricted(r#"publish: {allow: ["a.>", "b"], deny: "a.*.secret"}"#);
    root.exchange("SUB > 1\r\n");
    let refusals = publish_all(&mut ann, &["a", "a.x", "a.x.secret", "b", "bb", "b.c"]);
    assert_eq!(refusals, ["a", "a.x.secret", "bb", "b.c"].map(cannot_publish));
    assert_eq!(root.flush(), ["MSG a.x 1 0|", "MSG b 1 0|"]);
}

#[test]
fn a_subscription_is_admitted_by_its_filter_and_queue() {
    let cases: [(&str, &[&str], &[&str]); 5] = [
        (r#"["a.*"]"#, &["a.x", "a.*", "a.x q"], &["a.x.y", ">", "*.x", "b q"]),
        (r#"{deny: "a.>"}"#, &["a", ">", "*.x"], &["a.x", "a.*", "a.>", "a.x q"]),
        (r#"{deny: "a.*"}"#, &["a.>"], &["a.*"]),
        (r#"["a", "a v1", "b *.dev"]"#, &["a", "a v1", "b x.dev"], &["a v2", "b", "b x.y.dev"]),
        (r#"{deny: "> *.prod"}"#, &["a", "a x.dev"], &["a x.prod"]),
    ];
    for (rules, admitted, refused) in cases {
        let (_node, mut ann, _) = restricted(&format!("subscribe: {rules}"));
        for (sid, target) in admitted.iter().chain(refused).enumerate() {
            let answer = ann.exchange(format!("SUB {target} {sid}\r\n")).concat();
            assert_eq!(
                answer.contains("Permissions Violation for Subscription"),
                refused.contains(target),
                "{rules}: {target}"
            );
        }
    }
}

#[test]
fn a_wildcard_receives_only_what_is_allowed_and_counts_nothing_else() {
    let (_node, mut ann, mut root) = restricted(r#"subscribe: {allow: "a.*", deny: "a.secret"}"#);
    assert_eq!(ann.exchange("SUB a.> 1\r\nUNSUB 1 1\r\n"), NOTHING);
    publish_all(&mut root, &["a.b.deep", "a.secret", "a.open", "a.late"]);
    assert_eq!(ann.flush(), ["MSG a.open 1 0|"]);
}

#[test]
fn a_queue_passes_over_a_member_that_may_not_receive() {
    let (_node, mut ann, mut root) = restricted(r#"subscribe: {deny: "a.secret"}"#);
    ann.exchange("SUB a.* q 1\r\n");
    root.exchange("SUB a.* q 1\r\n");
    assert_eq!(publish_all(&mut root, &["a.secret"; 40]), ["MSG a.secret 1 0|"; 40]);
    assert_eq!(ann.flush(), NOTHING);
}

#[test]
fn a_request_allows_its_receiver_max_responses_and_nobody_else_any() {
    let (node, mut ann, mut root) = restricted("allow_responses: {max: 2}");
    ann.exchange("SUB service 1\r\n");
    root.exchange("SUB r 1\r\nPUB service r 0\r\n\r\n");
    assert_eq!(ann.flush(), ["MSG service 1 r 0|"]);

    let mut same_user = Wire::connect_with(&node, &login("ann"));
    assert_eq!(publish_all(&mut same_user, &["r"]), [cannot_publish("r")]);
    assert_eq!(
        publish_all(&mut ann, &["other", "r", "r", "r"]),
        ["other", "r"].map(cannot_publish)
    );
    assert_eq!(root.flush(), ["MSG r 1 0|"; 2]);
}

#[test]
fn a_reply_subject_cannot_steer_a_response_past_deny() {
    let (_node, mut ann, mut root) =
        restricted(r#"publish: {deny: "admin.>"}, allow_responses: true"#);
    ann.exchange("SUB service 1\r\n");
    root.exchange("PUB service admin.stop 0\r\n\r\n");
    assert_eq!(ann.flush(), ["MSG service 1 admin.stop 0|"]);
    assert_eq!(publish_all(&mut ann, &["admin.stop"]), [cannot_publish("admin.stop")]);
}

#[test]
fn a_request_that_was_withheld_allows_no_response() {
    let (_node, mut ann, mut root) =
        restricted(r#"subscribe: {deny: "a.secret"}, allow_responses: true"#);
    ann.exchange("SUB a.* 1\r\n");
    root.exchange("PUB a.secret r 0\r\n\r\n");
    assert_eq!(publish_all(&mut ann, &["r"]), [cannot_publish("r")]);
}

#[test]
fn default_permissions_are_replaced_not_merged() {
    let node = node(
        "authorization {
            default_permissions: {publish: open}
            users: [{user: ann, password: pw}, {user: bob, password: pw, permissions: {publish: own}}]
        }",
    );
    for (user, denied) in [("ann", "own"), ("bob", "open")] {
        let mut wire = Wire::connect_with(&node, &login(user));
        assert_eq!(publish_all(&mut wire, &["open", "own"]), [cannot_publish(denied)]);
    }
}
