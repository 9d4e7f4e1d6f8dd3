//! Many clients at once, and publishers that outrun their stream.

use std::thread;

use serde_json::json;

use super::client::{Server, code, with_stream};
use crate::fixture::eventually;

#[test]
fn pipelined_publishers_are_acked_in_order_without_gaps() {
    let (server, _) = with_stream(json!({}));
    let publish = || {
        let mut client = server.connect();
        (0..500).for_each(|_| client.send("s.a", &[], "x"));
        (0..500).map(|_| client.reply().json()["seq"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let seqs =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(publish)).map(|it| it.join().unwrap()));
    assert!(seqs.iter().all(|own| own.is_sorted()));
    let mut all = seqs.concat();
    all.sort_unstable();
    assert_eq!(all, (1..=2000).collect::<Vec<_>>());
}

#[test]
fn exactly_one_of_many_racers_gets_a_key_or_a_subject() {
    let (server, _) = with_stream(json!({}));
    let race = |number| {
        let mut client = server.connect();
        let key = client.publish("s.lock", &[("Nats-Expected-Last-Subject-Sequence", "0")], "");
        [code(&key), code(&client.try_create(&format!("T{number}"), json!({"subjects": ["t"]})))]
    };
    let results = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5]
            .map(|number| scope.spawn(move || race(number)))
            .map(|it| it.join().unwrap())
    });
    for contest in 0..2 {
        assert_eq!(
            results.iter().filter(|codes| codes[contest].is_none()).count(),
            1,
            "{results:?}"
        );
    }
}

#[test]
fn publishers_beyond_the_buffer_are_paced_and_lose_nothing() {
    let server = Server::start("jetstream { max_buffered_size: 16KB }");
    server.connect().create(json!({}));
    let flood = format!("PUB s.a 4096\r\n{}\r\n", "x".repeat(4096)).repeat(500);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| server.connect().wire.exchange(&flood));
        }
    });
    let mut client = server.connect();
    assert_eq!(client.publish("s.a", &[], "")["seq"], 2001);
}

#[test]
fn a_stream_that_republishes_into_a_slower_one_loses_nothing() {
    let server = Server::start("jetstream { max_buffered_size: 16KB }");
    let mut client = server.connect();
    client.create(json!({}));
    let copying = json!({"storage": "memory", "max_msgs": 1, "republish": {"dest": "s.>"}});
    assert_eq!(code(&client.try_create("T", copying)), None);
    client.wire.exchange(format!("PUB t.a 4096\r\n{}\r\n", "x".repeat(4096)).repeat(2000));
    eventually("every copy", || (client.state()["messages"] == 2000).then_some(()));
}

#[test]
fn one_publisher_is_acked_by_many_streams_with_or_without_syncs() {
    for config in ["", "jetstream { sync_interval: 2m }"] {
        let server = Server::start(config);
        let mut client = server.connect();
        (0..20).for_each(|stream| drop(client.try_create(&format!("S{stream}"), json!({}))));
        (0..1000).for_each(|number| client.send(&format!("s{}.a", number % 20), &[], "x"));
        let total: u64 = (0..1000).map(|_| client.reply().json()["seq"].as_u64().unwrap()).sum();
        assert_eq!(total, 20 * (1..=50).sum::<u64>());
    }
}
