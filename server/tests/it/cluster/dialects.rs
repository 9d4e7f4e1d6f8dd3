//! What a node says on a route, frame by frame, and what it makes of a peer's frames.

use midge_server::Node;

use super::peer::{GNATSD, MIDGE, NATS, Peer};
use super::{has_responders, member, route_port};
use crate::fixture::{Wire, eventually};

const NOTHING: [&str; 0] = [];

fn peer_of(node: &Node, id: &str, kind: &str) -> Peer {
    let mut peer = Peer::join(route_port(node), id, kind);
    peer.exchange("");
    peer
}

fn cid(wire: &Wire) -> u64 {
    wire.infos[0].client_id.unwrap()
}

#[test]
fn nats_peers_are_told_of_first_and_last_subscribers_and_of_every_queue_count() {
    let node = member(&[], "");
    let mut client = Wire::connect(&node);
    client.exchange("SUB foo 1\r\nSUB foo 2\r\nSUB w g 3\r\nSUB w g 4\r\n");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    assert_eq!(peer.exchange(""), ["RS+ $G foo", "RS+ $G w g 2"]);

    client.exchange("UNSUB 1\r\nUNSUB 3\r\nUNSUB 4\r\nUNSUB 2\r\n");
    assert_eq!(peer.exchange(""), ["RS+ $G w g 1", "RS- $G w g", "RS- $G foo"]);
}

#[test]
fn a_nats_peer_gets_one_frame_that_lists_its_groups() {
    let node = member(&[], "");
    let mut peer = peer_of(&node, "A", NATS);
    peer.exchange("RS+ $G bar|RS+ $G *|RS+ $G bar g1 1|RS+ $G bar g2 2|RS+ $G p.q|RS+ OTHER p.r");
    Wire::connect(&node).exchange(
        "PUB bar 2\r\nhi\r\nPUB p.q re 0\r\n\r\nPUB p.r 0\r\n\r\nHPUB bar re 12 13\r\nNATS/1.0\r\n\r\nx\r\n",
    );
    let frames = [
        "RMSG $G bar ¦ g1 g2 2|hi",
        "RMSG $G p.q re 0|",
        "HMSG $G bar + re g1 g2 12 13|NATS/1.0||x",
    ];
    assert_eq!(peer.exchange(""), frames);
}

#[test]
fn headers_are_stripped_for_peers_that_do_not_take_them() {
    let node = member(&[], "");
    let (mut old, mut older) = (peer_of(&node, "A", r#""proto":2"#), peer_of(&node, "B", GNATSD));
    old.exchange("RS+ $G h");
    older.exchange("SUB h  RSID:7:1");
    Wire::connect(&node).exchange("HPUB h 12 14\r\nNATS/1.0\r\n\r\nhi\r\n");
    assert_eq!(old.exchange(""), ["RMSG $G h 2|hi"]);
    assert_eq!(older.exchange(""), ["MSG h RSID:7:1 2|hi"]);
}

#[test]
fn a_job_whose_worker_has_left_goes_back_behind_the_withdrawal() {
    let node = member(&[], "");
    let mut worker = Wire::subscribe(&node, "w g 1\r\nUNSUB 1 1\r\nSUB w 2");
    let (mut origin, mut other) = (peer_of(&node, "A", MIDGE), peer_of(&node, "B", MIDGE));
    other.exchange("RS+ $G w g 1");
    let answer =
        origin.exchange("RMSG $G w ¦ g 1|a|RMSG $G w ¦ g 1|b|RMSG $G w ¦ _sys_:c9,4 g 1|c");
    assert_eq!(
        answer,
        ["RS- $G w g", "RMSG $G w ¦ _sys_:u0 g 1|b", "RMSG $G w ¦ _sys_:u9,4 g 1|c"]
    );
    assert_eq!(other.exchange(""), ["RS- $G w g"]);
    assert_eq!(worker.flush(), ["MSG w 2 1|a", "MSG w 1 1|a", "MSG w 2 1|b"]);
}

#[test]
fn a_returned_job_is_chosen_for_again_but_never_by_a_node_that_refused_it() {
    let node = member(&[], "");
    let mut plain = Wire::subscribe(&node, "w 1");
    let (mut first, mut second) = (peer_of(&node, "A", MIDGE), peer_of(&node, "B", MIDGE));
    first.exchange("RS+ $G w g 1");
    second.exchange("RS+ $G w g 1|RS+ $G w");
    assert_eq!(first.exchange("RMSG $G w ¦ _sys_:r0 g 1|a"), [""; 0]);
    let [again] = &second.exchange("")[..] else { panic!("one frame") };
    assert!(again.starts_with("RMSG $G w ¦ _sys_:c1,") && again.ends_with(" g 1|a"), "{again}");

    assert_eq!(second.exchange(&again.replace(":c", ":r")), [""; 0]);
    assert_eq!((first.exchange(""), plain.flush()), (vec![], vec![]));
}

#[test]
fn a_job_from_nats_server_is_passed_on_since_it_cannot_go_back() {
    let node = member(&[], "");
    let (mut origin, mut next) = (peer_of(&node, "A", NATS), peer_of(&node, "B", MIDGE));
    next.exchange("RS+ $G w g 1|RS+ $G w");
    assert_eq!(origin.exchange("RMSG $G w ¦ g 1|a"), [""; 0]);
    assert_eq!(next.exchange(""), ["RMSG $G w ¦ _sys_:c0 g 1|a"]);
}

#[test]
fn a_leaf_subscriber_that_leaves_cancels_nobody_else() {
    for (fields, withdrawal) in
        [(r#""lnoc":true,"lnocu":true"#, "LS- edge $G w"), (r#""lnoc":true"#, "LS-  $G w")]
    {
        let node = member(&[], "");
        let mut client = Wire::subscribe(&node, "up 1");
        let mut hub = peer_of(&node, "A", &format!("{NATS},{fields}"));
        hub.exchange(&format!("RS+ $G w|LS+ edge $G w|{withdrawal}|LMSG edge $G up 0 2|hi"));
        assert_eq!(client.exchange("PUB w 0\r\n\r\n"), ["MSG up 1 2|hi"]);
        assert_eq!(hub.exchange("RS- $G w"), ["RMSG $G w 0|"]);
        client.exchange("PUB w 0\r\n\r\n");
        assert_eq!(hub.exchange(""), [""; 0]);
    }
}

#[test]
fn a_message_from_a_peers_stream_shows_its_stored_subject_and_its_ack_subject() {
    let node = member(&[], "");
    let mut client = Wire::subscribe(&node, "inbox 1");
    let ack = "$JS.ACK.S@1.C.1.7.3.1799075950050398247.0";
    peer_of(&node, "A", NATS).exchange(&format!("RMSG $G inbox {ack}@mail.a@b 2|hi"));
    assert_eq!(client.flush(), [format!("MSG mail.a@b 1 {ack} 2|hi")]);
}

#[test]
fn a_peer_with_gateways_is_refused() {
    let node = member(&[], "");
    let fields = format!(r#"{NATS},"gateway_url":"127.0.0.1:7222""#);
    assert_eq!(Peer::join(route_port(&node), "A", &fields).until_closed(), [""; 0]);
}

#[test]
fn gnatsd_peers_are_told_of_each_subscription_under_its_own_sid() {
    let node = member(&[], "");
    let mut client = Wire::subscribe(&node, "foo 1");
    let (id, mut peer) = (cid(&client), Peer::join(route_port(&node), "A", GNATSD));
    assert_eq!(peer.exchange(""), [format!("SUB foo  RSID:{id}:1")]);

    client.exchange("SUB foo g a:b\r\nUNSUB 1 1\r\n");
    assert_eq!(peer.exchange(""), [format!("SUB foo g QRSID:{id}:a:b")]);
    peer.exchange(&format!("MSG foo QRSID:{id}:a:b 1|q"));
    peer.send("MSG foo RSID:0:0 1|p");
    assert_eq!(peer.receive(), Some(format!("UNSUB RSID:{id}:1")));
    assert_eq!(client.flush(), ["MSG foo a:b 1|q", "MSG foo 1 1|p"]);
}

#[test]
fn a_message_for_a_member_that_disconnected_goes_to_another_of_its_group() {
    let node = member(&[], "");
    let (leaver, mut stayer) = (Wire::subscribe(&node, "w g 1"), Wire::subscribe(&node, "w g 2"));
    let (id, mut peer) = (cid(&leaver), peer_of(&node, "A", GNATSD));
    drop(leaver);
    assert_eq!(peer.receive(), Some(format!("UNSUB QRSID:{id}:1")));
    peer.exchange(&format!("MSG w QRSID:{id}:1 2|hi|MSG w QRSID:999:1 2|no|MSG w QRSID:bad 2|no"));
    assert_eq!(stayer.flush(), ["MSG w 2 2|hi"]);
}

#[test]
fn lines_that_a_peer_would_hang_up_on_are_left_out() {
    let node =
        crate::fixture::node(&format!("max_control_line: 100000\n{}", super::block(&[], "")));
    let (mut old, mut new) = (peer_of(&node, "A", GNATSD), peer_of(&node, "B", NATS));
    old.exchange("SUB *  RSID:7:1");
    new.exchange("RS+ $G *");
    let (long, longer) = ("x".repeat(5000), "y".repeat(70_000));
    let mut client = Wire::connect_with(&node, r#""echo":false"#);
    client.exchange(format!(
        "SUB {long} 1\r\nSUB {longer} 2\r\nPUB {long} 0\r\n\r\nPUB {longer} 0\r\n\r\n"
    ));
    assert_eq!(old.exchange(""), NOTHING);
    assert_eq!(new.exchange(""), [format!("RS+ $G {long}"), format!("RMSG $G {long} 0|")]);
}

#[test]
fn a_list_of_groups_too_long_for_one_line_is_split_between_midge_nodes() {
    let node = member(&[], "");
    let mut peer = peer_of(&node, "A", MIDGE);
    let groups: Vec<_> = (10..30).map(|n| n.to_string().repeat(2000)).collect();
    peer.exchange(
        &groups.iter().map(|group| format!("RS+ $G w {group} 1")).collect::<Vec<_>>().join("|"),
    );
    Wire::connect(&node).exchange("PUB w 0\r\n\r\n");
    let frames = [
        format!("RMSG $G w ¦ {} 0|", groups[..16].join(" ")),
        format!("RMSG $G w ¦ _sys_:c0 {} 0|", groups[16..].join(" ")),
    ];
    assert_eq!(peer.exchange(""), frames);
}

#[test]
fn interest_far_beyond_max_pending_reaches_a_new_peer_before_its_first_pong() {
    let config = format!("max_payload: 1KB\nmax_pending: 1MB\n{}", super::block(&[], ""));
    let (node, padding) = (crate::fixture::node(&config), "x".repeat(2000));
    let mut client = Wire::connect(&node);
    client.exchange((0..8000).map(|n| format!("SUB {padding}.{n} {n}\r\n")).collect::<String>());
    assert_eq!(Peer::join(route_port(&node), "A", NATS).exchange("").len(), 8000);
}

#[test]
fn a_peer_that_widens_its_exports_is_sent_the_interest_again() {
    let node = member(&[], "");
    let _client = Wire::subscribe(&node, "news 1");
    let mut peer = peer_of(&node, "A", &format!(r#"{NATS},"export":{{"deny":["news"]}}"#));
    assert_eq!(peer.exchange(r#"INFO {"server_id":"zA"}"#), ["RS+ $G news"]);
}

#[test]
fn gossip_carries_an_address_and_no_cluster_name() {
    let node = member(&[], "name: east");
    let (mut nats, mut gnatsd) = (peer_of(&node, "A", NATS), peer_of(&node, "B", GNATSD));
    let _newcomer = peer_of(&node, "C", &format!(r#"{NATS},"cluster":"east","nonce":"n""#));
    nats.exchange("");
    gnatsd.exchange("");
    let gossip = nats.infos.iter().find(|info| info.server_id == "zC").unwrap();
    assert_eq!(
        (gossip.ip.as_deref(), &gossip.cluster, &gossip.nonce),
        (Some("nats-route://127.0.0.1:0/"), &None, &None)
    );
    assert!(gnatsd.infos.iter().all(|info| info.server_id == node.id()));
}

#[test]
fn adopting_a_name_keeps_the_other_routes_and_tells_them() {
    let node = member(&[], "");
    let mut first = peer_of(&node, "A", NATS);
    let _named = peer_of(&node, "B", &format!(r#"{NATS},"cluster":"east""#));
    eventually("the new name is announced", || {
        first.exchange("");
        first.infos.iter().any(|info| info.cluster.as_deref() == Some("east")).then_some(())
    });
}

#[test]
fn a_mute_peer_is_dropped_with_its_interest() {
    let node = member(&[], "ping_interval: \"50ms\", ping_max: 4");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    peer.send("RS+ $G news");
    assert_eq!(peer.ignore_pings_until_closed(), "-ERR 'Stale Connection'");
    eventually("the interest is gone", || {
        (!has_responders(node.addresses().client, "news")).then_some(())
    });
}
