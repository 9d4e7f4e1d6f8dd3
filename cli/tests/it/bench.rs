//! `midge bench`, and through it the load engine.

use serde_json::Value;

use crate::harness::{Midge, Server, midge};

fn report(bench: Midge) -> Value {
    bench.arg("--json").run().succeeds().json_lines().remove(0)
}

#[test]
fn each_mode_sends_exactly_the_messages_asked_for_and_counts_every_delivery() {
    let server = Server::start("");
    for (mode, deliveries) in [("pubsub", 3003), ("queue", 1001), ("request", 1001)] {
        let line = format!("bench {mode} --clients 2 --subscribers 3 --msgs 1001 --size 10");
        let report = report(server.midge(&line));
        assert_eq!(report["sent"]["msgs"], 1001, "{mode}");
        assert_eq!(report["received"]["msgs"], deliveries, "{mode}");
        assert_eq!(report["received"]["bytes"], deliveries * 10, "{mode}");
        assert_eq!(report["lost"], 0, "{mode}");
    }
}

#[test]
fn messages_of_any_size_arrive_over_tcp_and_websocket_beyond_one_window() {
    let server = Server::start("websocket { listen: \"127.0.0.1:-1\", no_tls: true }");
    for url in [server.address.clone(), format!("ws://{}", server.websocket())] {
        for (size, count) in [("0", 30_000), ("1KiB", 6000), ("1MiB", 9)] {
            let bench = midge(&format!("bench --size {size} --msgs {count} -s {url}"));
            assert_eq!(report(bench)["received"]["msgs"], count, "{size} over {url}");
        }
    }
}

#[test]
fn at_a_fixed_rate_every_message_is_in_the_histogram() {
    let server = Server::start("");
    let report = report(server.midge("bench --rate 5000 --msgs 200 --clients 3"));
    let buckets = report["latency"]["histogram"].as_array().unwrap();
    assert_eq!(buckets.iter().map(|bucket| bucket["count"].as_u64().unwrap()).sum::<u64>(), 200);
}

#[test]
fn subscribers_may_be_on_another_node() {
    let near = Server::node("near", None, "");
    let far = Server::node("far", Some(&near), "");
    for mode in ["pubsub", "request"] {
        let line = format!("bench {mode} --msgs 100 --sub-server {}", far.address);
        assert!(near.midge(&line).run().succeeds().text().contains("nothing was lost"));
    }
}

#[test]
fn lost_messages_are_counted_and_fail_the_run() {
    let server = Server::start("mappings { lossy: elsewhere }");
    let outcome = server.midge("bench pubsub lossy --msgs 100 --timeout 5s --json").run();
    let outcome = outcome.ends_with_error("100 of 100 messages did not arrive");
    assert_eq!(outcome.json_lines()[0]["lost"], 100);
}

#[test]
fn what_cannot_work_fails_with_its_cause() {
    let server = Server::start(
        "max_payload: 1024
        no_auth_user: u
        authorization { users: [{ user: u, password: p, permissions: { publish: { deny: x } } }] }",
    );
    server.midge("bench --size 2KiB").run().fails_with("maximum payload of 1024");
    server.midge("bench pubsub x").run().fails_with("Permissions Violation");
    server.midge("bench pubsub a.*").run().fails_with("invalid subject");
    server.midge("bench request --rate 5").run().fails_with("--rate does not apply");
}
