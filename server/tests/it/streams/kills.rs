//! A real server is killed, again and again, while publishers and a worker keep it busy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use serde_json::json;

use super::client::{Client, Received, code};
use crate::binary::Server;
use crate::fixture::{Wire, connect_line, eventually};

const PUBLISHERS: usize = 4;
/// How many publishes each publisher has open at a time.
const WINDOW: usize = 50;

/// What the clients have been told.
#[derive(Default)]
struct Ledger {
    /// The payload of each acknowledged publish, by stream and sequence.
    published: BTreeMap<(String, u64), String>,
    /// The jobs that the worker has finished, and those whose ack was confirmed.
    finished: BTreeSet<u64>,
    confirmed: BTreeSet<u64>,
}

fn start(store: &Path) -> Server {
    Server::start("", &["-js", "-sd", store.to_str().unwrap()], &[])
}

fn connect(server: &Server) -> Wire {
    let mut wire = Wire::open(server.ports()["nats"][0].as_str().unwrap()[7..].parse().unwrap());
    wire.exchange(connect_line(""));
    wire
}

fn receive(wire: &mut Wire) -> Option<Received> {
    wire.receive().map(|frame| Received::parse(&frame).1)
}

/// Publishes to both streams until the server dies.
fn publish(mut wire: Wire, name: &str, ledger: &Mutex<Ledger>) -> Option<()> {
    let payload = |number: usize| format!("{name}.{number}.{}", "x".repeat(number % 2000));
    let mut requests = format!("SUB {name}.* 1\r\n");
    for number in 0.. {
        let (stream, body) = (["s", "q"][number % 2], payload(number));
        requests +=
            &format!("PUB {stream}.{} {name}.{number} {}\r\n{body}\r\n", number % 100, body.len());
        wire.stream.write_all(std::mem::take(&mut requests).as_bytes()).ok()?;
        if number >= WINDOW {
            let reply = receive(&mut wire)?;
            let (ack, body) =
                (reply.json(), payload(reply.subject.rsplit('.').next()?.parse().unwrap()));
            let key = (ack["stream"].as_str().unwrap().into(), ack["seq"].as_u64().unwrap());
            assert_eq!(code(&ack), None);
            assert_eq!(
                ledger.lock().unwrap().published.insert(key, body),
                None,
                "a sequence is reused"
            );
        }
    }
    None
}

/// Takes jobs and acknowledges them until the server dies.
fn work(mut wire: Wire, ledger: &Mutex<Ledger>) -> Option<()> {
    let pull = |count: usize| format!("PUB $JS.API.CONSUMER.MSG.NEXT.Q.W jobs 2\r\n{count:<2}\r\n");
    wire.stream.write_all(format!("SUB jobs 1\r\nSUB done.* 2\r\n{}", pull(20)).as_bytes()).ok()?;
    loop {
        let message = receive(&mut wire)?;
        let mut ledger = ledger.lock().unwrap();
        if let Some(reply) = message.reply {
            let seq = reply.split('.').nth(5).unwrap().parse().unwrap();
            assert!(!ledger.confirmed.contains(&seq), "job {seq} came again");
            ledger.finished.insert(seq);
            drop(ledger);
            let ack = format!("PUB {reply} done.{seq} 0\r\n\r\n{}", pull(1));
            wire.stream.write_all(ack.as_bytes()).ok()?;
        } else if let Some(seq) = message.subject.strip_prefix("done.") {
            ledger.confirmed.insert(seq.parse().unwrap());
        }
    }
}

fn check(client: &mut Client, ledger: &Ledger) {
    let published: Vec<_> = ledger.published.iter().collect();
    for batch in published.chunks(200) {
        for ((stream, seq), _) in batch {
            client.send(
                &format!("$JS.API.DIRECT.GET.{stream}"),
                &[],
                &json!({"seq": seq}).to_string(),
            );
        }
        let replies = batch.iter().map(|_| client.reply()).filter(|reply| reply.status.is_none());
        let key = |it: &Received| {
            (it.headers["Nats-Stream"].clone(), it.headers["Nats-Sequence"].parse().unwrap())
        };
        let stored: BTreeMap<(String, u64), _> = replies.map(|it| (key(&it), it.payload)).collect();
        for &(key @ (stream, seq), payload) in batch {
            let is_job = stream == "Q";
            match stored.get(key) {
                Some(found) => {
                    assert!(found == payload && !(is_job && ledger.confirmed.contains(seq)));
                }
                None => assert!(is_job && ledger.finished.contains(seq), "{key:?} is lost"),
            }
        }
    }
}

/// Waits until the mirror and the source of `S` have taken each of its messages once.
fn check_copies(client: &mut Client) {
    let origin = client.state();
    eventually("the copies", || {
        let [mirror, merged] =
            ["MIRROR", "MERGED"].map(|name| client.ok(&format!("STREAM.INFO.{name}"), json!({})));
        let is_merged =
            merged["sources"][0]["lag"] == 0 && merged["state"]["messages"] == origin["messages"];
        (is_merged && mirror["state"] == origin).then_some(())
    });
}

#[test]
fn a_kill_under_load_loses_nothing_acknowledged_and_revives_no_finished_job() {
    let kills = std::env::var("MIDGE_KILLS").map_or(3, |count| count.parse().unwrap());
    let (store, ledger) = (tempfile::tempdir().unwrap(), &Mutex::new(Ledger::default()));
    let mut server = start(store.path());
    let mut client = Client::new(connect(&server));
    // Made before its origin, so that it does not answer the direct gets that check the origin.
    client.try_create("MIRROR", json!({"subjects": [], "mirror": {"name": "S"}}));
    client.create(json!({"allow_direct": true}));
    client.try_create("Q", json!({"allow_direct": true, "retention": "workqueue"}));
    client.try_create("MERGED", json!({"sources": [{"name": "S"}]}));
    let config = json!({"durable_name": "W", "ack_policy": "explicit"});
    client.ok("CONSUMER.CREATE.Q.W", json!({"stream_name": "Q", "config": config}));

    for round in 0..kills {
        let progress = || {
            let ledger = ledger.lock().unwrap();
            (ledger.published.len(), ledger.confirmed.len())
        };
        let (published, confirmed) = progress();
        thread::scope(|scope| {
            // Dropping it kills it, which ends the clients even if this thread panics.
            let server = server;
            for publisher in 0..PUBLISHERS {
                let wire = connect(&server);
                scope.spawn(move || publish(wire, &format!("r{round}p{publisher}"), ledger));
            }
            let wire = connect(&server);
            scope.spawn(move || work(wire, ledger));
            let has_worked =
                |now: (usize, usize)| now.0 > published + 1500 && now.1 > confirmed + 50;
            eventually("load", || has_worked(progress()).then_some(()));
        });
        server = start(store.path());
        let mut client = Client::new(connect(&server));
        check_copies(&mut client);
        check(&mut client, &ledger.lock().unwrap());
    }
    println!("{} acknowledged publishes were checked", ledger.lock().unwrap().published.len());
}
