//! Consumers on a real node and store: across accounts, through restarts, and with many readers.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};

use super::client::{Client, Received, SECOND, Server, accounts, with_stream};

const NEXT: &str = "$JS.API.CONSUMER.MSG.NEXT.S.C";

fn add(client: &mut Client, config: Value) -> Value {
    client.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}))
}

fn add_durable(client: &mut Client) {
    add(client, json!({"durable_name": "C", "ack_policy": "explicit", "ack_wait": 3600 * SECOND}));
}

/// The stream sequence in a delivery's ack subject.
fn seq(delivery: &Received) -> u64 {
    delivery.reply.as_ref().expect("a delivery").split('.').nth(5).unwrap().parse().unwrap()
}

fn ack(client: &mut Client, delivery: &Received, kind: &str) {
    let confirmation = client.request(delivery.reply.as_ref().unwrap(), kind);
    assert_eq!((confirmation.status, &*confirmation.payload), (None, ""));
}

/// Stores `count` messages on `s.0` to `s.6`, without waiting for each.
fn flood(client: &mut Client, count: u64, payload: &str) {
    for first in (0..count).step_by(100) {
        let numbers = first..count.min(first + 100);
        numbers.clone().for_each(|number| client.send(&format!("s.{}", number % 7), &[], payload));
        numbers.for_each(|number| assert_eq!(client.reply().json()["seq"], number + 1));
    }
}

#[test]
fn four_workers_empty_a_work_queue_and_get_each_job_once() {
    let (server, mut client) = with_stream(json!({"retention": "workqueue"}));
    add_durable(&mut client);
    flood(&mut client, 200, "job");
    let work = |mut worker: Client| {
        let mut done = Vec::new();
        while let job @ Received { status: None, .. } = worker.request(NEXT, r#"{"no_wait":true}"#)
        {
            ack(&mut worker, &job, "+ACK");
            done.push(seq(&job));
        }
        done
    };
    let workers = [(); 4].map(|()| server.connect()).map(|it| thread::spawn(move || work(it)));
    let mut done: Vec<u64> = workers.into_iter().flat_map(|it| it.join().unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, (1..=200).collect::<Vec<_>>());
    assert_eq!(client.state()["messages"], 0);
}

#[test]
fn a_durable_goes_on_after_a_restart_and_one_in_memory_is_gone() {
    let (mut server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b", "s.c"]);
    add_durable(&mut client);
    let in_memory =
        json!({"stream_name": "S", "config": {"durable_name": "M", "mem_storage": true}});
    client.ok("CONSUMER.CREATE.S.M", in_memory);
    let [first, second] = [(); 2].map(|()| client.request(NEXT, ""));
    ack(&mut client, &second, "+ACK");

    server.restart();
    let mut client = server.connect();
    assert_eq!(client.ok("CONSUMER.NAMES.S", json!({}))["consumers"], json!(["C"]));
    ack(&mut client, &first, "-NAK");
    assert_eq!([(); 2].map(|()| seq(&client.request(NEXT, ""))), [1, 3]);
}

#[test]
fn a_filtered_replay_from_disk_passes_over_holes_and_other_subjects() {
    let (mut server, mut client) = with_stream(json!({}));
    flood(&mut client, 2100, &"x".repeat(200));
    client.ok("STREAM.PURGE.S", json!({"filter": "s.2"}));
    server.restart();
    let mut client = server.connect();
    client.subscribe("out");
    let config = json!({"deliver_subject": "out", "filter_subjects": ["s.1", "s.2", "s.5"]});
    assert_eq!(add(&mut client, config)["num_pending"], 600);
    for expected in (1..=2100).filter(|seq| [1, 5].contains(&((seq - 1) % 7))) {
        assert_eq!(seq(&client.next("out")), expected);
    }
}

#[test]
fn a_push_replay_larger_than_max_pending_does_not_cut_its_reader() {
    let server = Server::start("max_payload: 64KB\nmax_pending: 4MB");
    let mut client = server.connect();
    client.create(json!({}));
    flood(&mut client, 1000, &"x".repeat(32 * 1024));
    client.subscribe("out");
    add(&mut client, json!({"deliver_subject": "out"}));
    (1..=1000).for_each(|expected| assert_eq!(seq(&client.next("out")), expected));
}

#[test]
fn another_account_pulls_acknowledges_and_is_pushed_to() {
    let owner = r#"jetstream: enabled
        exports: [{service: "$JS.API.>", response_type: stream}, {service: "$JS.ACK.>"}, {stream: out}]"#;
    let guest = r#"imports: [{service: {account: A, subject: "$JS.API.>"}, to: "a.>"},
        {service: {account: A, subject: "$JS.ACK.>"}}, {stream: {account: A, subject: out}}]"#;
    let server = Server::start(&accounts(&[("A", owner), ("B", guest)]));
    let (mut owner, mut guest) = (server.login("a"), server.login("b"));
    owner.create(json!({}));
    // An empty message must not be taken for the end of the responses.
    owner.publish("s.empty", &[], "");
    owner.fill(&["s.b"]);
    add_durable(&mut owner);

    guest.send("a.CONSUMER.MSG.NEXT.S.C", &[], r#"{"batch":3,"no_wait":true}"#);
    let [first, second, end] = [(); 3].map(|()| guest.reply());
    assert_eq!((&*first.subject, &*second.subject, end.status), ("s.empty", "s.b", Some(404)));
    ack(&mut guest, &first, "+ACK");
    assert_eq!(owner.ok("CONSUMER.INFO.S.C", json!({}))["num_ack_pending"], 1);

    let pushed = json!({"stream_name": "S", "config": {"deliver_subject": "out"}});
    assert_eq!(
        guest.request("a.CONSUMER.CREATE.S.P", &pushed.to_string()).json()["num_pending"],
        2
    );
    guest.subscribe("out");
    assert_eq!([(); 2].map(|()| guest.next("out").subject), ["s.empty", "s.b"]);
}

#[test]
fn another_stream_stores_what_is_pushed_to_it_under_the_original_subjects() {
    let (_server, mut client) = with_stream(json!({}));
    client.fill(&["s.a", "s.b"]);
    let republish = json!({"src": ">", "dest": "copied.>"});
    client.subscribe("copied.>");
    client
        .ok("STREAM.CREATE.T", json!({"name": "T", "subjects": ["into"], "republish": republish}));
    add(&mut client, json!({"deliver_subject": "into", "ack_policy": "explicit"}));
    let copied: BTreeSet<String> = (0..2).map(|_| client.next("copied.>").subject).collect();
    assert!(copied.iter().eq(["copied.s.a", "copied.s.b"]));
    assert_eq!(client.ok("CONSUMER.INFO.S.C", json!({}))["num_ack_pending"], 2);
}
