//! Links over TLS, WebSocket, S2 and a proxy, and to a hub that was only heard of.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::{assert_linked, hub, leaf, remotes, settle, url};
use crate::certificates::Authority;
use crate::fixture::{Wire, node};

#[test]
fn a_link_works_over_mutual_tls_whichever_comes_first() {
    let authority = Authority::new();
    for settings in ["timeout: 30", "timeout: 30, handshake_first: true"] {
        let hub = hub(&authority.block(&format!("{settings}, verify: true")), "");
        assert_linked(&hub, &leaf(&hub, "tls://", &authority.block(settings), ""));
    }
}

#[test]
fn a_link_works_over_websocket_with_and_without_tls() {
    let tls = Authority::new();
    for (scheme, security) in [("ws", "no_tls: true".into()), ("wss", tls.block("timeout: 30"))] {
        let hub = hub(
            "",
            &format!("websocket {{ listen: \"127.0.0.1:-1\", handshake_timeout: 30, {security} }}"),
        );
        let own = if scheme == "wss" { &security } else { "" };
        let remote =
            format!("url: \"{scheme}://{}/path\"\n{own}", hub.addresses().websocket.unwrap());
        assert_linked(&hub, &node(&format!("leafnodes {{ {} }}", remotes(&remote))));
    }
}

#[test]
fn any_two_settings_for_compression_carry_a_large_message() {
    let payload = "much the same ".repeat(20_000);
    for (own, hubs) in
        [("s2_fast", "accept"), ("accept", "s2_better"), ("off", "on"), ("s2_auto", "off")]
    {
        let hub = hub(&format!("compression: {hubs}"), "");
        let leaf = leaf(&hub, "", &format!("compression: {own}"), "");
        for (from, to) in [(&hub, &leaf), (&leaf, &hub)] {
            let (mut sender, mut receiver) = (Wire::connect(from), Wire::subscribe(to, "a 1"));
            settle(&mut sender, &mut receiver);
            sender.publish("a", &payload);
            assert!(receiver.receive().unwrap().ends_with(&payload), "{own}, {hubs}");
        }
    }
}

#[test]
fn a_link_works_through_a_proxy() {
    let (hub, proxy) = (hub("", ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let leaf = leaf(
        &hub,
        "",
        &format!("proxy {{ url: \"http://u:p@{}\", timeout: 30 }}", proxy.local_addr().unwrap()),
        "",
    );
    let mut near = proxy.accept().unwrap().0;
    let lines = BufReader::new(&near).lines().map(Result::unwrap);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(request[0], format!("CONNECT {} HTTP/1.1", url(&hub)));
    assert!(request.contains(&"Proxy-Authorization: Basic dTpw".into()));
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let far = TcpStream::connect(url(&hub)).unwrap();
    for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    assert_linked(&hub, &leaf);
}

#[test]
fn a_leaf_moves_to_a_hub_that_it_was_told_of() {
    let first = hub("", "cluster { name: core, listen: \"127.0.0.1:-1\" }");
    let leaf = leaf(&first, "", "", "");
    assert_linked(&first, &leaf);
    let mut observer = super::peer::Peer::leaf(&first, "");
    let seed = first.addresses().cluster.unwrap();
    let second = hub(
        "",
        &format!("cluster {{ name: core, listen: \"127.0.0.1:-1\", routes: [\"nats://{seed}\"] }}"),
    );
    while !observer.next().unwrap().contains(&url(&second)) {}
    assert_linked(&second, &leaf);
    first.kill();
    assert_linked(&second, &leaf);
}
