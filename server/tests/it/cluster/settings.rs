//! Route TLS, credentials and permissions, at start and after a reload.

use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use midge_server::Node;

use super::peer::{NATS, Peer};
use super::{await_size, block, member, route_port, sync_nodes};
use crate::fixture::{Wire, eventually, node, options};

/// A node, and the means to reload it from another config.
fn reloadable(config: &str) -> (Node, impl Fn(&Node, &str) + use<>) {
    let text = Arc::new(Mutex::new(config.to_owned()));
    let source = text.clone();
    let node = midge_server::start_reloadable(options(config), move || {
        Ok(options(&source.lock().unwrap()))
    });
    let reload = move |node: &Node, config: &str| {
        *text.lock().unwrap() = config.to_owned();
        block_on(node.reload()).unwrap();
    };
    (node.unwrap(), reload)
}

/// A `tls` block with a new certificate for `localhost`, which is its own authority.
fn tls(folder: &Path, name: &str) -> String {
    crate::config::issue(folder, name);
    let (cert, key) = (folder.join(format!("{name}.pem")), folder.join(format!("{name}-key.pem")));
    format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}, timeout: 20 }}")
}

#[test]
fn discovered_routes_use_the_clusters_password_and_the_seeds_host_name_for_tls() {
    let folder = tempfile::tempdir().unwrap();
    let guard =
        format!("{}\nauthorization {{ user: ru, password: rp }}", tls(folder.path(), "node"));
    let config = |port: u16| {
        format!(
            "cluster {{ listen: \"127.0.0.1:-1\"\nroutes: [\"nats://ru:rp@localhost:{port}\"]\n{guard} }}"
        )
    };
    let seed = member(&[], &guard);
    let [second, third] = [(); 2].map(|()| node(&config(route_port(&seed).port())));
    sync_nodes(&second, &third);
    sync_nodes(&third, &seed);

    let plain = Peer::join(route_port(&seed), "A", NATS);
    assert!(!plain.ignore_pings_until_closed().contains("INFO"));
}

#[test]
fn a_reload_dials_new_routes_and_closes_removed_ones() {
    let seed = member(&[], "");
    let (joiner, reload) = reloadable(&block(&[], ""));
    reload(&joiner, &block(&[&seed], ""));
    sync_nodes(&joiner, &seed);

    reload(&joiner, &block(&[], ""));
    await_size(joiner.addresses().client, 1);
    await_size(seed.addresses().client, 1);
}

#[test]
fn a_reload_that_changes_the_password_closes_routes_that_gave_the_old_one() {
    let guarded =
        |password| block(&[], &format!("authorization {{ user: ru, password: {password} }}"));
    let (node, reload) = reloadable(&guarded("old"));
    let mut peer = Peer::open(route_port(&node));
    peer.exchange(r#"CONNECT {"user":"ru","pass":"old"}|INFO {"server_id":"A"}"#);
    reload(&node, &guarded("new"));
    assert_eq!(peer.until_closed(), ["-ERR 'Authorization Violation'"]);
}

#[test]
fn imports_limit_what_is_announced_and_a_reload_revises_that() {
    let importing = |filter| block(&[], &format!("permissions {{ import: \"{filter}\" }}"));
    let (node, reload) = reloadable(&importing("a.>"));
    let mut client = Wire::connect(&node);
    client.exchange("SUB a.1 1\r\nSUB a.1 2\r\nSUB b.1 g 3\r\nSUB > 4\r\n");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    assert_eq!(peer.exchange(""), ["RS+ $G a.1"]);

    reload(&node, &importing("b.>"));
    assert_eq!(peer.exchange(""), ["RS- $G a.1", "RS+ $G b.1 g 1"]);
    eventually("the new rules are announced", || {
        peer.exchange("");
        peer.infos.last()?.import.as_ref().filter(|rules| rules.allow == ["b.>"]).map(drop)
    });
}

#[test]
fn a_wildcard_does_not_widen_an_export() {
    let node = member(&[], "permissions { export { allow: \"out.>\", deny: \"out.secret\" } }");
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    peer.exchange("RS+ $G >|RS+ $G out.secret g 1");
    Wire::connect(&node)
        .exchange("PUB out.secret 0\r\n\r\nPUB inside 0\r\n\r\nPUB out.news 0\r\n\r\n");
    assert_eq!(peer.exchange(""), ["RMSG $G out.news 0|"]);
}

#[test]
fn a_node_with_no_advertise_is_hidden_and_tells_its_clients_of_nobody() {
    let seed = member(&[], "");
    let hidden = member(&[&seed], "no_advertise: true");
    sync_nodes(&seed, &hidden);
    assert_eq!(Wire::connect(&seed).infos[0].connect_urls, [seed.addresses().client.to_string()]);
    assert_eq!(Wire::connect(&hidden).infos[0].connect_urls, [""; 0]);
}

#[test]
fn peers_are_told_of_the_websocket_listener() {
    let websocket = "websocket { listen: \"127.0.0.1:-1\", no_tls: true }\n";
    let node = node(&format!("{websocket}{}", block(&[], "")));
    let mut peer = Peer::join(route_port(&node), "A", NATS);
    peer.exchange("");
    assert_eq!(peer.infos[0].ws_connect_urls, [node.addresses().websocket.unwrap().to_string()]);
}

#[test]
fn a_wildcard_does_not_widen_an_import() {
    let node = member(&[], "permissions { import { deny: \"secret.>\" } }");
    let mut subscriber = Wire::subscribe(&node, "> 1");
    Peer::join(route_port(&node), "A", NATS).exchange("RMSG $G secret.x 0||RMSG $G news 0|");
    assert_eq!(subscriber.flush(), ["MSG news 1 0|"]);
}

#[test]
fn nodes_with_a_hashed_route_password_discover_each_other() {
    let hash = bcrypt::hash("secret", 4).unwrap();
    let login = format!("authorization {{ user: ru, password: \"{hash}\" }}");
    let seed = member(&[], &login);
    let joining = format!("{login}\nroutes: [\"nats://ru:secret@{}\"]", route_port(&seed));
    let [one, other] = [(); 2].map(|()| member(&[], &joining));
    await_size(one.addresses().client, 3);
    sync_nodes(&one, &other);
}
