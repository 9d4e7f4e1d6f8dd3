//! Routes whose peer is slow, or leaves at an awkward moment.

use std::io::Write;
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use super::peer::{NATS, Peer};
use super::{block, member, route_port};
use crate::fixture::{PATIENCE, Wire, node};

#[test]
fn interest_reaches_a_peer_whose_route_publishers_keep_full() {
    let node = node(&format!("max_pending: 16MB\n{}", block(&[], "ping_interval: \"1m\"")));
    let _subscriber = Wire::subscribe(&node, "mine 1");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    assert_eq!(peer.exchange("RS+ $G flood"), ["RS+ $G mine"]);
    let mut publisher = Wire::connect(&node);
    let frame = format!("PUB flood 65536\r\n{}\r\n", "x".repeat(65536));
    let flood =
        thread::spawn(move || while publisher.stream.write_all(frame.as_bytes()).is_ok() {});

    let read_slowly = |peer: &mut Peer| {
        thread::sleep(Duration::from_millis(1));
        peer.receive().unwrap()
    };
    (0..300).for_each(|_| drop(read_slowly(&mut peer)));
    // New export rules make the node send all its interest again.
    peer.send(r#"INFO {"server_id":"zA","export":{"deny":["other"]}}"#);
    assert!((0..2000).any(|_| read_slowly(&mut peer) == "RS+ $G mine"));
    node.kill();
    flood.join().unwrap();
}

#[tokio::test]
async fn a_stranger_that_resets_during_its_login_neither_names_the_cluster_nor_blocks_a_shutdown() {
    let hash = bcrypt::hash("secret", 10).unwrap();
    let node = member(&[], &format!("authorization {{ user: ru, password: \"{hash}\" }}"));
    let name = || Wire::connect(&node).infos[0].cluster.clone();
    let (before, mut stranger) = (name(), Peer::open(route_port(&node)));
    let login = r#"CONNECT {"user":"ru","pass":"guess"}"#;
    stranger.send(&format!(r#"{login}|INFO {{"server_id":"X","proto":2,"cluster":"x"}}"#));
    stranger.await_greeting();
    SockRef::from(stranger.socket()).set_linger(Some(Duration::ZERO)).unwrap();
    drop(stranger);

    // Hashes are checked in turn, so the stranger's verdict is in once these are.
    for _ in 0..3 {
        let mut later = Peer::open(route_port(&node));
        later.send(login);
        later.until_closed();
    }
    assert_eq!(name(), before);
    tokio::time::timeout(PATIENCE, node.shutdown()).await.unwrap();
}

#[test]
fn a_lame_duck_without_clients_tells_its_peers_before_it_stops() {
    let node = member(&[], "");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    peer.exchange("");
    node.lame_duck();
    peer.until_closed();
    assert!(peer.infos.last().unwrap().ldm);
}
