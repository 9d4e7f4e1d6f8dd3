//! What a node says on a link, and what it does with a peer that misbehaves.

use std::net::TcpListener;

use super::peer::Peer;
use super::{hub, remotes, user};
use crate::fixture::{Wire, eventually, node};

const NOTHING: [&str; 0] = [];

#[test]
fn plain_interest_is_told_once_and_a_queue_by_its_weight() {
    let hub = hub("", "");
    let (mut client, mut other) = (Wire::subscribe(&hub, "a 1"), Peer::leaf(&hub, ""));
    let mut leaf = Peer::leaf(&hub, "");
    assert_eq!(leaf.exchange(""), ["LS+ a"]);
    client.exchange("SUB a 2\r\nSUB w g 3\r\n");
    other.exchange("LS+ a\r\nLS+ w g 4\r\n");
    assert_eq!(leaf.exchange(""), ["LS+ w g 1", "LS+ w g 5"]);
    client.exchange("UNSUB 1\r\nUNSUB 2\r\nUNSUB 3\r\n");
    assert_eq!(leaf.exchange(""), ["LS+ w g 4"]);
    assert_eq!(other.exchange(""), ["LS- a", "LS- w g"]);
    drop(other);
    let mut withdrawn = [leaf.next().unwrap(), leaf.next().unwrap()];
    withdrawn.sort();
    assert_eq!(withdrawn, ["LS- a", "LS- w g"]);
}

#[test]
fn nothing_returns_to_the_cluster_that_it_came_from_and_isolated_leaves_learn_nothing() {
    let hub = hub("", "");
    let [mut one, mut same, mut other, mut isolated] = [
        r#","cluster":"edge""#,
        r#","cluster":"edge""#,
        r#","cluster":"far""#,
        r#","isolate":true"#,
    ]
    .map(|it| Peer::leaf(&hub, it));
    assert_eq!(same.exchange("LS+ a\r\n"), NOTHING);
    assert_eq!(other.exchange(""), ["LS+ a"]);
    assert_eq!([one.exchange(""), isolated.exchange("")], [NOTHING; 2]);
    one.exchange("LMSG a 1\r\n1\r\n");
    other.exchange("LMSG a 1\r\n2\r\n");
    assert_eq!(same.exchange(""), ["LMSG a 1|2"]);
}

#[test]
fn a_job_whose_member_has_left_goes_back_to_a_midge_peer_and_on_to_another_member() {
    let hub = hub("", "");
    let (mut leaf, mut watcher) =
        (Peer::leaf(&hub, r#","midge_version":"1""#), Wire::subscribe(&hub, "w 1"));
    assert_eq!(leaf.exchange("LMSG w | g 1\r\n1\r\n"), ["LS+ w", "LMSG w | _sys_:u0 g 1|1"]);
    let mut member = Wire::subscribe(&hub, "w g 1");
    leaf.exchange("LMSG w | _sys_:u0 g 1\r\n2\r\n");
    assert_eq!([member.flush(), watcher.flush()], [["MSG w 1 1|2"], ["MSG w 1 1|1"]]);
}

#[test]
fn a_message_that_is_too_large_for_the_peer_is_left_out() {
    let hub = hub("", "");
    let mut leaf = Peer::leaf(&hub, r#","max_payload":3"#);
    leaf.exchange("LS+ a\r\n");
    Wire::connect(&hub).exchange("PUB a 4\r\nlong\r\nPUB a 2\r\nok\r\n");
    assert_eq!(leaf.exchange(""), ["LMSG a 2|ok"]);
}

#[test]
fn the_api_of_jetstream_does_not_cross() {
    let hub = hub("", "");
    let (mut client, mut leaf) = (Wire::subscribe(&hub, "$KV.b.k 1"), Peer::leaf(&hub, ""));
    assert_eq!(leaf.exchange("LS+ >\r\nLMSG $KV.b.k 0\r\n\r\n"), NOTHING);
    assert_eq!(client.exchange("PUB $OBJ.b 0\r\n\r\nPUB $JS.far.API.INFO 0\r\n\r\n"), NOTHING);
    assert_eq!(leaf.exchange(""), ["LMSG $JS.far.API.INFO 0|"]);
}

#[test]
fn a_node_that_is_sent_its_own_probe_breaks_the_ring() {
    let hub = hub("", "");
    let mut leaf = Peer::leaf(&hub, "");
    leaf.exchange("");
    leaf.send(&format!("{}\r\n", leaf.probe.clone()));
    assert!(leaf.last_words().starts_with("-ERR 'Loop detected"));
}

#[test]
fn the_probe_of_a_link_that_has_ended_is_no_sign_of_a_ring() {
    let hub = hub("", "");
    let mut old = Peer::leaf(&hub, r#","remote_account":"$G""#);
    old.exchange("");
    let mut new = Peer::leaf(&hub, r#","remote_account":"$G""#);
    assert_eq!(new.exchange(&format!("{}\r\n", old.probe)), [""; 0]);
}

#[test]
fn a_silent_leaf_is_dropped_with_its_interest() {
    let hub = hub("ping_interval: 20ms, ping_max: 2", "");
    let mut leaf = Peer::stranger(&hub);
    leaf.send("CONNECT {}\r\nLS+ a\r\n");
    let mut asker = Wire::connect_with(&hub, r#""no_responders":true"#);
    asker.send("SUB in 1\r\n");
    let mut unread = leaf.into_socket();
    std::io::copy(&mut unread, &mut std::io::sink()).unwrap();
    eventually("the interest is gone", || asker.exchange("PUB a in 0\r\n\r\n").pop());
}

#[test]
fn nothing_counts_before_a_login() {
    let hub = hub("authorization { user: edge, password: pw, timeout: 30 }", "");
    let mut watcher = Wire::subscribe(&hub, "a 1");
    for opening in ["", "INFO {\"connect_info\":true}\r\n", "CONNECT {\"user\":\"edge\"}\r\n"] {
        let mut stranger = Peer::stranger(&hub);
        stranger.send(&format!("{opening}LMSG a 0\r\n\r\n"));
        assert_eq!(stranger.last_words(), "-ERR 'Authorization Violation'");
    }
    assert_eq!(watcher.flush(), NOTHING);
}

#[test]
fn a_leaf_that_ignores_its_permissions_is_cut_off() {
    let hub = hub(
        "",
        r#"authorization { users: [{ user: root, password: pw },
        { user: edge, password: pw, permissions: { publish: "up.>", subscribe: "down.>" } }] }"#,
    );
    let mut root = user(&hub, "root");
    root.exchange("SUB > 1\r\n");
    for (action, refusal) in [
        ("LMSG other 0\r\n\r\n", "Publish to \"other\""),
        ("LMSG down.job | _sys_:u0 g 0\r\n\r\n", "Publish to \"down.job\""),
        ("LS+ other\r\n", "Subscription to \"other\""),
    ] {
        let mut leaf = Peer::leaf(&hub, r#","user":"edge","pass":"pw","midge_version":"1""#);
        leaf.send(action);
        assert_eq!(leaf.last_words(), format!("-ERR 'Permissions Violation for {refusal}'"));
    }
    assert_eq!(root.flush(), NOTHING);
}

#[test]
fn a_leaf_cannot_say_who_is_calling() {
    let hub = hub("", "");
    let (mut service, forged) = (
        Wire::subscribe(&hub, "a 1"),
        "NATS/1.0\r\nnats-request-info: {\"user\":\"root\"}\r\n\r\n",
    );
    Peer::leaf(&hub, "").exchange(&format!("HMSG a re {0} {0}\r\n{forged}\r\n", forged.len()));
    let request = service.receive().unwrap();
    assert!(
        request.contains(r#"Nats-Request-Info: {"acc":"$G""#) && !request.contains("root"),
        "{request}"
    );
}

#[test]
fn an_accounts_limits_bind_its_links() {
    let hub = hub(
        "authorization { account: A, timeout: 30 }",
        "accounts { A { limits { max_leafnodes: 1, max_subs: 1 } } }",
    );
    let mut leaf = Peer::leaf(&hub, "");
    assert_eq!(
        leaf.exchange("LS+ w g 1\r\nLS+ w g 2\r\nLS+ b\r\n"),
        ["-ERR 'maximum subscriptions exceeded'"]
    );
    let mut second = Peer::stranger(&hub);
    second.send("CONNECT {}\r\n");
    assert_eq!(second.last_words(), "-ERR 'maximum account active connections exceeded'");
}

fn leaf_of_fake_hub(scheme: &str, settings: &str) -> (midge_server::Node, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let remote =
        format!("url: \"{scheme}://u:secret@{}\"\n{settings}", listener.local_addr().unwrap());
    (node(&format!("leafnodes {{ {} }}", remotes(&remote))), listener)
}

#[test]
fn a_tls_url_never_sends_its_login_in_clear() {
    let (_leaf, listener) = leaf_of_fake_hub("tls", "");
    assert_eq!(Peer::hub(&listener).1, None);
}

#[test]
fn a_credentials_file_is_read_for_every_dial() {
    let (file, key) = (tempfile::NamedTempFile::new().unwrap(), nkeys::KeyPair::new_user());
    let write = |jwt| {
        std::fs::write(
            &file,
            format!("\u{feff}---\r\n{jwt}\r\n---\r\n {}\r\n", key.seed().unwrap()),
        )
        .unwrap();
    };
    write("eyFirst");
    let (_leaf, listener) = leaf_of_fake_hub("nats", &format!("credentials: {:?}", file.path()));
    let (link, connect) = Peer::hub(&listener);
    let signature = data_encoding::BASE64URL_NOPAD.encode(&key.sign(b"n").unwrap());
    assert!(connect.is_some_and(|it| it.contains("eyFirst") && it.contains(&signature)));
    write("eySecond");
    drop(link);
    assert!(Peer::hub(&listener).1.unwrap().contains("eySecond"));
}

#[test]
fn a_reply_goes_up_under_its_gateway_prefix() {
    let (leaf, listener) = leaf_of_fake_hub("nats", "");
    let (mut service, (mut hub, _)) = (Wire::subscribe(&leaf, "svc 1"), Peer::hub(&listener));
    hub.exchange("LS+ _GR_.>\r\nLMSG svc _GR_.aaaaaa.bbbbbb.inbox 0\r\n\r\n");
    assert_eq!(service.exchange("PUB inbox 2\r\nok\r\n"), ["MSG svc 1 inbox 0|"]);
    assert_eq!(hub.exchange("").last().unwrap(), "LMSG _GR_.aaaaaa.bbbbbb.inbox 2|ok");
}
