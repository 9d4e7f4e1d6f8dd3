//! Which interface each listener binds.

use std::process::Command;

use midge_server::config::LocalOnly;

use super::keys::reload;
use super::{options, refusal};

const LOCAL: &str = "127.0.0.1";
const ALL: &str = "0.0.0.0";
const TOKEN: &str = "authorization { token: t }";
const USERS: &str = "authorization { users: [{ user: u, password: p }] }";
const ROUTE_LOGIN: &str = "authorization { user: u, password: p }";

#[test]
fn a_listener_with_no_host_faces_the_network_only_if_it_requires_a_login() {
    // The hosts are those for clients, WebSocket, routes and monitoring.
    for (top, websocket, cluster, expected) in [
        ("", "", "", [LOCAL; 4]),
        (TOKEN, "", "", [ALL, ALL, LOCAL, LOCAL]),
        ("", TOKEN, "", [LOCAL, ALL, LOCAL, LOCAL]),
        ("", "", ROUTE_LOGIN, [LOCAL, LOCAL, ALL, LOCAL]),
        (&format!("{USERS}, no_auth_user: u"), "", "", [LOCAL; 4]),
        (USERS, "no_auth_user: u", "", [ALL, LOCAL, LOCAL, LOCAL]),
        ("accounts { $SYS { users: [{ user: admin }] } }", "", "", [LOCAL; 4]),
        ("listen: 0.0.0.0:4", "", "", [ALL; 4]),
        ("host: a", "", "host: b", ["a", "a", "b", "a"]),
        ("host: a", "", ROUTE_LOGIN, ["a"; 4]),
        ("host: localhost", "", "", ["localhost"; 4]),
        ("host: localhost", "", ROUTE_LOGIN, ["localhost", "localhost", ALL, "localhost"]),
    ] {
        let text = format!(
            "{top}\nhttp: 1, websocket {{ port: 2, no_tls: true, {websocket} }}, cluster {{ port: 3, {cluster} }}"
        );
        let read = options(&text);
        let hosts = [
            read.host,
            read.websocket.unwrap().listen.host,
            read.cluster.unwrap().listen.host,
            read.monitor.unwrap().listen.host,
        ];
        assert_eq!(hosts, expected, "{text}");
        let [client, websocket, cluster, monitor] = expected.map(|host| host == LOCAL);
        assert_eq!(
            read.local_only,
            LocalOnly { client, websocket, cluster, monitor, leafnodes: false },
            "{text}"
        );
        let notices = read.warnings.iter().filter(|warning| warning.contains("host: 0.0.0.0"));
        assert_eq!(notices.count(), expected.iter().filter(|host| **host == LOCAL).count());
    }
}

#[test]
fn a_route_listener_is_not_on_loopback_unasked_if_its_peers_are_elsewhere() {
    for top in ["", TOKEN, "listen: 127.0.0.1:4222"] {
        let config = |rest: &str| format!("{top}\ncluster {{ port: 6222, {rest} }}");
        for remote in ["routes: [localhost:1, nats-1:6222]", "advertise: 192.0.2.1"] {
            assert!(refusal(&config(remote)).contains("`host: 0.0.0.0` in the `cluster` block"));
            for cure in ["host: 0.0.0.0", "host: 127.0.0.1", ROUTE_LOGIN] {
                options(&config(&format!("{remote}, {cure}")));
            }
        }
        options(&config("routes: [localhost:1, 127.0.0.2:1, \"[::1]:1\", 0.0.0.0:1]"));
    }
}

#[test]
fn a_reload_may_lock_a_node_but_not_open_it_to_the_network_unasked() {
    let locked = reload("", TOKEN).unwrap();
    assert_eq!(locked.host, LOCAL);
    assert!(locked.warnings[0].contains("until a restart"));
    for opened in ["debug: true".into(), format!("{USERS}, no_auth_user: u")] {
        assert!(reload(TOKEN, &opened).unwrap_err().contains("without authentication"));
    }
    assert_eq!(reload(TOKEN, "host: 0.0.0.0").unwrap().authorization.token, None);
}

#[test]
fn the_environment_gives_the_host_unless_a_flag_or_the_file_does() {
    // The check passes only if the route listener is off loopback.
    let check = |variable: &str, flags: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_midge-server"))
            .args(["-t", "--cluster", "nats://:6222", "--routes", "nats://192.0.2.1:6222"])
            .args(flags)
            .env("MIDGE_HOST", variable)
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(check(ALL, &[]).contains("is valid"));
    assert!(check("", &[]).contains("would be on 127.0.0.1"));
    assert!(check(ALL, &["-a", "localhost"]).contains("would be on localhost"));
    assert!(check("0.0.0.0:4222", &[]).contains("MIDGE_HOST: expected a host"));
}
