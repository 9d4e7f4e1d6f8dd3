//! Imports across a mixed cluster, and mappings that must give what nats-server gives.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::Wire;
use crate::harness::Kind::{Midge, Nats, OldNats};
use crate::harness::{Cluster, Node, await_path};

const ACCOUNTS: &str = r#"accounts {
    SHOP {
        users: [{ user: shop, password: secret }]
        exports: [{ service: "price.>" }, { stream: "sold.>" }]
    }
    APP {
        users: [{ user: app, password: secret }]
        imports: [
            { service: { account: SHOP, subject: "price.>" }, to: "quote.>" }
            { stream: { account: SHOP, subject: "sold.>" }, prefix: shop }
        ]
    }
}"#;

fn log_in(node: &Node, user: &str) -> Wire {
    node.connect(&format!(r#""user":"{user}","pass":"secret""#))
}

#[test]
fn a_service_import_crosses_a_mixed_cluster_in_every_direction() {
    let cluster = Cluster::start(&[Midge, Nats, OldNats], ACCOUNTS);
    for (from, to) in cluster.pairs() {
        let item = format!("{}-{}", from.name, to.name);
        let (mut caller, mut service) = (log_in(from, "app"), log_in(to, "shop"));
        service.send(format!("SUB price.{item} 1\r\n"));
        await_path(&mut caller, &format!("quote.{item}"), &mut service);

        caller.send(format!("SUB inbox 2\r\nPUB quote.{item} inbox 3\r\nask\r\n"));
        let request = service.receive().unwrap();
        assert!(request.starts_with(&format!("HMSG price.{item} 1 _R_.")), "{request}");
        assert!(request.contains(r#"|Nats-Request-Info: {"acc":"APP""#), "{request}");
        assert!(request.ends_with("||ask"), "{request}");

        service.publish(request.split(' ').nth(3).unwrap(), "answer");
        assert_eq!(caller.receive().unwrap(), "MSG inbox 2 6|answer", "{item}");
    }
}

#[test]
fn a_stream_import_crosses_a_mixed_cluster_in_every_direction() {
    let cluster = Cluster::start(&[Midge, Nats, OldNats], ACCOUNTS);
    for ((from, to), queue) in cluster.pairs().flat_map(|pair| [(pair, ""), (pair, "workers")]) {
        let subject = format!("sold.{}-{}{queue}", from.name, to.name);
        let (mut publisher, mut subscriber) = (log_in(from, "shop"), log_in(to, "app"));
        subscriber.send(format!("SUB shop.{subject} {queue} 1\r\n"));
        await_path(&mut publisher, &subject, &mut subscriber);

        for payload in ["one", "two"] {
            publisher.publish(&subject, payload);
            assert_eq!(subscriber.receive().unwrap(), format!("MSG shop.{subject} 1 3|{payload}"));
        }
    }
}

#[test]
fn mapping_functions_give_the_subjects_that_nats_server_gives() {
    let destinations = [
        "$2.$1",
        "{{wildcard(2)}}",
        "{{partition(7,1)}}",
        "{{partition(1000, 2, 1)}}",
        "{{partition(2147483647,1,2)}}",
        "{{partition(10)}}",
        "{{split(1,-)}}",
        "{{split(2,ab)}}",
        "{{splitFromLeft(1,3)}}",
        "{{SplitFromRight(1,3)}}",
        "{{slicefromleft(1,2)}}",
        "{{sliceFromRight(2,3)}}",
    ];
    let mapping = |(index, destination)| format!(r#""in{index}.*.*": "out.{destination}.end""#);
    let mappings: Vec<_> = destinations.iter().enumerate().map(mapping).collect();
    let config = format!("mappings {{\n{}\n}}", mappings.join("\n"));
    let nodes = [Midge, Nats].map(|kind| Node::alone(kind, &config));
    let [mut midge, mut nats] = nodes.each_ref().map(|node| node.connect(""));
    midge.send("SUB out.> 1\r\n");
    nats.send("SUB out.> 1\r\n");

    let mut random = StdRng::seed_from_u64(1);
    let mut token = || -> String {
        let pieces = ["a", "b", "ab", "-", "7", "é"];
        let mut pieces: Vec<_> = (0..6).map(|_| pieces[random.random_range(0..6)]).collect();
        pieces.truncate(random.random_range(0..=6));
        // Something must be left after any split.
        pieces.insert(random.random_range(0..=pieces.len()), "x");
        // Of two separators in a row, nats-server can make an empty token, and lose the message.
        pieces.concat().replace("abab", "ab7ab").replace("abab", "ab7ab")
    };
    for (index, destination) in destinations.iter().enumerate() {
        for _ in 0..100 {
            let publish = format!("PUB in{index}.{}.{} 0\r\n\r\n", token(), token());
            let expected = nats.exchange(&publish);
            assert_eq!(expected.len(), 1, "{destination} of {publish}");
            assert_eq!(midge.exchange(&publish), expected, "{destination} of {publish}");
        }
    }
}
