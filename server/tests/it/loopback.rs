//! Listeners that are on loopback because no host was named.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};

use crate::fixture::{PATIENCE, Wire, node};

const UPGRADE: &str = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
const LISTENERS: &str = "http_port: -1, websocket { port: -1, no_tls: true }";

fn status(address: SocketAddr, request: &str) -> u16 {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("{request}\r\n").as_bytes()).unwrap();
    let line = BufReader::new(socket).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

/// The statuses of a monitoring request and of a WebSocket upgrade with these headers.
fn statuses(config: &str, headers: &str) -> [u16; 2] {
    let node = node(config);
    let addresses = node.addresses();
    [
        status(addresses.monitor.unwrap(), &format!("GET /connz HTTP/1.1\r\n{headers}\r\n")),
        status(addresses.websocket.unwrap(), &format!("GET / HTTP/1.1\r\n{headers}\r\n{UPGRADE}")),
    ]
}

#[test]
fn pages_of_other_sites_are_refused_unless_a_host_is_named() {
    assert_eq!(statuses(LISTENERS, "Host: localhost:1\r\nOrigin: http://[::1]:5173"), [200, 101]);
    for foreign in ["Host: rebound.test", "Host: localhost\r\nOrigin: https://elsewhere.test"] {
        assert_eq!(statuses(LISTENERS, foreign), [403, 403]);
        assert_eq!(statuses(&format!("host: 127.0.0.1, {LISTENERS}"), foreign), [200, 101]);
    }
}

#[test]
fn a_listed_origin_may_use_the_websocket_listener() {
    let config = "http_port: -1, ws { port: -1, no_tls: true, origins: [https://app.test] }";
    assert_eq!(statuses(config, "Host: localhost\r\nOrigin: https://app.test"), [403, 101]);
}

#[test]
fn every_listener_also_binds_the_ipv6_loopback_address() {
    let node = node(&format!("{LISTENERS}, cluster {{ port: -1 }}"));
    let addresses = node.addresses();
    assert_eq!(Wire::open(addresses.client).infos[0].server_id, node.id());
    // On a machine without IPv6 the node must start all the same.
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    for address in
        [Some(addresses.client), addresses.cluster, addresses.monitor, addresses.websocket]
    {
        let port = address.unwrap().port();
        assert_eq!(TcpStream::connect((Ipv6Addr::LOCALHOST, port)).is_ok(), has_ipv6);
    }
}

#[test]
fn a_health_check_may_use_any_method_and_no_host() {
    let node = node("http_port: -1");
    for probe in ["OPTIONS /healthz", "HEAD /healthz", "OPTIONS /"] {
        assert_eq!(
            status(node.addresses().monitor.unwrap(), &format!("{probe} HTTP/1.0\r\n")),
            200
        );
    }
}
