//! `top` and `cluster`, by system account and by monitoring port.

use serde_json::json;

use crate::harness::{ClosedPort, Midge, Outcome, Server, eventually};

const CONFIG: &str = "
    http: \"127.0.0.1:-1\"
    accounts {
        APP { users: [{user: app, password: p}] }
        SYS { users: [{user: admin, password: p}] }
    }
    system_account: SYS
    no_auth_user: app";

const ADMIN: &str = "--user admin --password p";

/// Repeats a command while the cluster forms.
#[track_caller]
fn once_it_succeeds(command: impl Fn() -> Midge) -> Outcome {
    eventually(|| match command().run() {
        outcome if outcome.code == Some(0) => Ok(outcome),
        outcome => Err(outcome.stderr),
    })
}

fn three_nodes() -> [Server; 3] {
    let a = Server::node("a", None, CONFIG);
    let [b, c] = ["b", "c"].map(|name| Server::node(name, Some(&a), CONFIG));
    [a, b, c]
}

#[test]
fn cluster_shows_the_same_full_mesh_by_either_way() {
    let nodes = three_nodes();
    let ports = nodes.each_ref().map(Server::monitoring).join(",");
    for access in [ADMIN, &format!("--monitor {ports}")] {
        let line = format!("cluster --json --expect 3 --timeout 2s {access}");
        let outcome = once_it_succeeds(|| nodes[1].midge(&line));
        assert_eq!(outcome.stderr, "3 nodes, full mesh\n");
        let peers = |node: &serde_json::Value| {
            json!([node["name"], node["routes"][0]["to"], node["routes"][1]["to"]])
        };
        let mesh: Vec<_> = outcome.json_lines().iter().map(peers).collect();
        assert_eq!(json!(mesh), json!([["a", "b", "c"], ["b", "a", "c"], ["c", "a", "b"]]));
    }

    let partial = nodes[0].midge("cluster --monitor").arg(nodes[0].monitoring()).run().succeeds();
    assert_eq!(partial.text().matches("(not asked)").count(), 2);
    assert!(!partial.stderr.contains("full mesh"));
}

#[test]
fn cluster_flags_missing_routes_and_nodes() {
    let [a, b] = ["a", "b"].map(|name| Server::node(name, None, CONFIG));
    let split = a.midge(&format!("cluster --monitor {},{}", a.monitoring(), b.monitoring())).run();
    let split = split.ends_with_error("a has no route to b; b has no route to a");
    assert!(split.text().contains("b MISSING") && split.text().contains("a MISSING"));

    a.midge(&format!("cluster --expect 2 {ADMIN}")).run().ends_with_error("only 1 of 2 nodes");
    let nobody = ClosedPort::new();
    let line = format!("cluster --monitor {},{}", a.monitoring(), nobody.address());
    a.midge(&line).run().ends_with_error(&format!("cannot get http://{}/varz", nobody.address()));
}

#[test]
fn top_lists_the_connections_of_the_named_node_by_either_way() {
    let [a, b, _c] = three_nodes();
    let _idle = b.midge("sub one --connection-name idle").listen();
    let _busy = b.midge("sub one two three --connection-name bu\x1bsy").listen();
    for access in [ADMIN, &format!("--monitor {},http://{}/", a.monitoring(), b.monitoring())] {
        let line = format!("top b --sort subs -n 1 --interval 50ms --timeout 2s {access}");
        let outcome = once_it_succeeds(|| a.midge(&line));
        let lines: Vec<Vec<_>> =
            outcome.text().lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!((lines[0][0], lines.len()), ("b", 7), "{}", outcome.text());
        assert_eq!(lines[6][1..3], ["bu\\x1bsy", "3"]);
    }
}

#[test]
fn without_access_the_error_says_what_is_needed() {
    let server = Server::start(CONFIG);
    for command in ["top", "cluster"] {
        server.midge(command).run().fails_with("system account, or a monitoring port: --monitor");
    }
    let wrong_path = format!("top --monitor {}/elsewhere", server.monitoring());
    server.midge(&wrong_path).run().fails_with("404");
    let wrong_name = format!("top other --monitor {}", server.monitoring());
    server.midge(&wrong_name).run().fails_with("no node is named \"other\"");
}
