//! The `leafnodes` block.

use std::time::Duration;

use midge_server::config::{Compression, Options};

use crate::fixture::options;

#[test]
fn a_remotes_url_gives_its_transport_port_and_login() {
    for (text, expected, user) in [
        ("hub.test", "nats-leaf://hub.test:7422", None),
        ("TLS://u:p%40ss@hub.test:1", "tls://hub.test:1", Some("u")),
        ("wss://token@[::1]:443/nats/", "wss://[::1]:443/nats", Some("token")),
    ] {
        let options = options(&format!("leafnodes {{ remotes: [{{ url: {text:?} }}] }}"));
        let url = &options.leafnodes.remotes[0].urls[0];
        assert_eq!(
            (&*url.to_string(), url.credentials.as_ref().map(|it| &*it.user)),
            (expected, user)
        );
    }
}

#[test]
fn the_listener_faces_the_network_only_if_it_requires_a_login() {
    let host = |login| {
        let text = format!("leafnodes {{ port: 7422, {login} }}");
        Options::from_config_text(&text).unwrap().leafnodes.listener.unwrap().listen.host
    };
    assert_eq!(
        [host(""), host("authorization { user: u, password: p }")],
        ["127.0.0.1", "0.0.0.0"]
    );
}

#[test]
fn compression_may_have_its_own_thresholds() {
    let options =
        options(r#"leaf { port: -1, compression { mode: auto, rtt_thresholds: [0, "5ms"] } }"#);
    let expected = Compression::Auto(vec![Duration::ZERO, Duration::from_millis(5)]);
    assert_eq!(options.leafnodes.listener.unwrap().compression, expected);
}

#[test]
fn a_block_that_cannot_work_is_refused_with_the_reason() {
    for (block, reason) in [
        ("remotes: [{ account: \"$G\" }]", "needs a `url`"),
        ("remotes: [{ url: h, account: A }]", "no account `A`"),
        ("remotes: [{ url: h }, { url: h }]", "two remotes"),
        ("remotes: [{ urls: [\"ws://h\", \"nats://h\"] }]", "all for WebSocket"),
        ("remotes: [{ url: h, nkey: UABC }]", "seed"),
        ("remotes: [{ url: h, deny_exports: \"a..b\" }]", "valid subject"),
        ("port: 1, authorization { password: p }", "either `user`"),
        ("port: 1, authorization { users: [] }", "empty list"),
        ("port: 1, min_version: \"2.7.0\"", "2.8.0"),
    ] {
        let error =
            Options::from_config_text(&format!("leafnodes {{ {block} }}")).unwrap_err().to_string();
        assert!(error.contains(reason), "{block}: {error}");
    }
}
