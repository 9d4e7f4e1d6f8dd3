//! Strangers on the route port are told why they are refused, and disturb no route.

use super::peer::{GNATSD, NATS, Peer};
use super::{member, route_port, sync_nodes, trio};
use crate::fixture::{Wire, node};

#[test]
fn garbage_clients_and_other_clusters_are_refused_and_the_routes_carry_on() {
    let [node, other, _third] = trio("name: east");
    let mut subscriber = Wire::subscribe(&other, "news 1");
    sync_nodes(&node, &other);
    let mut publisher = Wire::connect(&node);
    let openings: [(&str, &[&str]); 6] = [
        ("GET / HTTP/1.1", &["-ERR 'Unknown Protocol Operation'"]),
        ("CONNECT {oops", &[]),
        (r#"CONNECT {"lang":"go"}"#, &["-ERR 'attempted to connect to route port'"]),
        ("RS+ $G news", &["-ERR 'Authorization Violation'"]),
        ("RMSG $G news 4|fake", &["-ERR 'Authorization Violation'"]),
        (
            r#"CONNECT {"cluster":"west"}"#,
            &[r#"-ERR 'Rejecting connection, cluster name "west" does not match "east"'"#],
        ),
    ];
    for (opening, answer) in openings {
        let mut stranger = Peer::open(route_port(&node));
        stranger.send(opening);
        assert_eq!(stranger.until_closed(), answer, "{opening}");
        publisher.publish("news", "real");
        assert_eq!(subscriber.receive().unwrap(), "MSG news 1 4|real");
    }
}

#[test]
fn a_peer_needs_the_password_and_must_give_it_in_time() {
    let node = member(&[], "authorization { user: ru, password: secret }");
    let connect = |password| {
        format!(r#"CONNECT {{"user":"ru","pass":"{password}"}}|INFO {{"server_id":"A"}}"#)
    };

    let mut wrong = Peer::open(route_port(&node));
    wrong.send(&connect("guess"));
    assert_eq!(wrong.until_closed(), ["-ERR 'Authorization Violation'"]);
    assert!(wrong.infos[0].auth_required);

    assert_eq!(Peer::open(route_port(&node)).exchange(&connect("secret")), [""; 0]);

    let impatient = member(&[], "authorization { user: ru, password: secret, timeout: 0.05 }");
    assert_eq!(
        Peer::open(route_port(&impatient)).until_closed(),
        ["-ERR 'Authentication Timeout'"]
    );
}

#[test]
fn a_route_keeps_to_its_dialect() {
    let node = member(&[], "");
    for (kind, foreign) in [(GNATSD, "RS+ $G news"), (NATS, "SUB news RSID:1:1")] {
        let mut peer = Peer::join(route_port(&node), &foreign[..2], kind);
        peer.send(foreign);
        assert_eq!(peer.until_closed(), ["-ERR 'Unknown Protocol Operation'"]);
    }
}

#[test]
fn a_node_that_speaks_only_gnatsd_says_so_and_hangs_up_on_nats_server() {
    let node = member(&[], "dialect: gnatsd");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    assert_eq!(peer.until_closed(), [""; 0]);
    assert_eq!((peer.infos[0].proto, &peer.infos[0].route_dialects[..]), (1, &[1][..]));
}

#[test]
fn a_second_connection_from_a_live_peer_is_closed_and_the_first_stays() {
    let node = member(&[], "ping_interval: \"1m\"");
    let mut first = Peer::join(route_port(&node), "A", NATS);
    first.exchange("RS+ $G news");
    assert_eq!(Peer::join(route_port(&node), "A", NATS).until_closed(), [""; 0]);
    Wire::connect(&node).exchange("PUB news 0\r\n\r\n");
    assert_eq!(first.exchange(""), ["RMSG $G news 0|"]);
}

#[test]
fn a_node_with_jetstream_refuses_only_a_nats_server_that_has_it_too() {
    let folder = tempfile::tempdir().unwrap();
    // It needs a route, which leads to a listener that never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let node = node(&format!(
        "server_name: a, jetstream {{ store_dir: {:?} }}
        cluster {{ name: east, listen: '127.0.0.1:-1', routes: ['nats://{}'] }}",
        folder.path(),
        silent.local_addr().unwrap(),
    ));
    let fields = |jetstream| format!(r#"{NATS},"cluster":"east","jetstream":{jetstream}"#);
    assert_eq!(Peer::join(route_port(&node), "1", &fields(true)).until_closed(), [""; 0]);
    let interest = Peer::join(route_port(&node), "2", &fields(false)).exchange("");
    assert!(interest.iter().any(|frame| frame.contains("$JS.API.INFO")), "{interest:?}");
    futures::executor::block_on(node.shutdown());
}
