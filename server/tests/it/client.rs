//! The client protocol on one node.

use std::io::{Read, Write};
use std::net::Shutdown;

use crate::fixture::{Wire, connect_line, eventually, node};

const NOTHING: [&str; 0] = [];

#[test]
fn operations_work_without_connect_under_the_defaults() {
    let node = node("");
    let mut wire = Wire::open(node.addresses().client);
    assert_eq!(wire.exchange("SUB a 1\r\nPUB a r 2\r\nhi\r\n"), ["+OK", "+OK", "MSG a 1 r 2|hi"]);
    assert_eq!(wire.exchange("PUB a.* 0\r\n\r\n"), ["-ERR 'Invalid Publish Subject'"]);
}

#[test]
fn bad_input_ends_only_its_own_connection_after_what_came_before() {
    let node = node("max_payload: 10");
    let mut bystander = Wire::subscribe(&node, "> 1");
    let long_line = format!("SUB {} 1\r\n", "a".repeat(5000));
    for (input, error) in [
        ("HELLO\r\n", "Unknown Protocol Operation"),
        ("PUB a 1\r\nxy\r\n", "Unknown Protocol Operation"),
        ("CONNECT {nope\r\n", "Unknown Protocol Operation"),
        ("PUB a 11\r\n", "Maximum Payload Violation"),
        (&long_line, "maximum control line exceeded"),
        ("CONNECT {\"protocol\":2}\r\n", "invalid client protocol"),
    ] {
        let mut wire = Wire::connect(&node);
        wire.send(format!("PUB before 0\r\n\r\n{input}PUB after 0\r\n\r\n"));
        assert_eq!(wire.until_closed(), [format!("-ERR '{error}'")]);
        assert_eq!(bystander.flush(), ["MSG before 1 0|"]);
    }
}

#[test]
fn whole_publishes_survive_a_disconnect_and_half_ones_do_not() {
    let node = node("");
    let (mut subscriber, mut publisher) = (Wire::subscribe(&node, "a 1"), Wire::connect(&node));
    publisher.send("PUB a 5\r\nwhole\r\nPUB a 5\r\npar");
    publisher.stream.shutdown(Shutdown::Write).unwrap();
    publisher.until_closed();
    assert_eq!(subscriber.flush(), ["MSG a 1 5|whole"]);
}

#[test]
fn payloads_of_every_size_arrive_intact_however_the_stream_is_cut() {
    let node = node("max_payload: 4MB");
    let sizes = [0, 1, 255, 4097, 16 << 10, 65_530, 70_000, 128 << 10, 300_000, 3 << 20, 7];
    let payloads =
        sizes.map(|size| (0..size).map(|n| char::from(b'a' + (n % 23) as u8)).collect::<String>());
    let stream: String =
        payloads.iter().map(|it| format!("PUB a {}\r\n{it}\r\n", it.len())).collect();
    let mut subscribers = [(); 2].map(|()| Wire::subscribe(&node, "a 1"));
    for chunk_size in [997, 70_001, usize::MAX] {
        let mut publisher = Wire::connect(&node);
        stream.as_bytes().chunks(chunk_size).for_each(|chunk| publisher.send(chunk));
        publisher.flush();
        for subscriber in &mut subscribers {
            let expected = payloads.iter().map(|it| format!("MSG a 1 {}|{it}", it.len()));
            assert!(subscriber.flush().into_iter().eq(expected), "chunks of {chunk_size}");
        }
    }
}

#[test]
fn headers_reach_only_clients_that_take_them() {
    let node = node("");
    let mut old = Wire::connect_with(&node, r#""headers":false"#);
    old.exchange("SUB a 1\r\n");
    let mut new = Wire::subscribe(&node, "a 1");
    let received = new.exchange("HPUB a 12 14\r\nNATS/1.0\r\n\r\nhi\r\nHPUB a 0 1\r\nx\r\n");
    assert_eq!(received, ["HMSG a 1 12 14|NATS/1.0||hi", "MSG a 1 1|x"]);
    assert_eq!(old.flush(), ["MSG a 1 2|hi", "MSG a 1 1|x"]);
}

#[test]
fn a_request_that_nobody_hears_draws_a_503() {
    let node = node("");
    let mut wire = Wire::connect_with(&node, r#""no_responders":true,"echo":false"#);
    let received = wire.exchange("SUB svc 1\r\nSUB in.* 2\r\nPUB svc in.1 0\r\n\r\n");
    assert_eq!(received, ["HMSG in.1 2 35 35|NATS/1.0 503|Nats-Subject: svc||"]);
}

#[test]
fn an_unsubscribe_limit_counts_from_the_start_and_frees_the_sid() {
    let node = node("");
    let five = "PUB a 0\r\n\r\n".repeat(5);
    let script = format!("SUB a 1\r\n{five}UNSUB 1 7\r\n{five}SUB b 1\r\nPUB b 0\r\n\r\n");
    let received = Wire::connect(&node).exchange(script);
    assert_eq!(received, [vec!["MSG a 1 0|"; 7], vec!["MSG b 1 0|"]].concat());
}

#[test]
fn an_unsubscribe_limit_is_exact_under_competing_publishers() {
    let node = node("");
    let mut subscriber = Wire::subscribe(&node, "a 1\r\nUNSUB 1 7000");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| Wire::connect(&node).exchange("PUB a 0\r\n\r\n".repeat(5000)));
        }
    });
    assert_eq!(subscriber.flush().len(), 7000);
}

#[test]
fn a_queue_group_shares_evenly_across_patterns() {
    let node = node("");
    let mut members =
        ["a.b", "a.b", "a.*", ">"].map(|it| Wire::subscribe(&node, &format!("{it} q 1")));
    Wire::connect(&node).exchange("PUB a.b 0\r\n\r\n".repeat(4000));
    let shares = members.each_mut().map(|member| member.flush().len());
    assert_eq!(shares.iter().sum::<usize>(), 4000);
    // 1,000 expected, and the bound is seven standard deviations.
    assert!(shares.iter().all(|share| share.abs_diff(1000) < 200), "{shares:?}");
}

#[test]
fn a_queue_member_that_leaves_under_traffic_loses_nothing() {
    let node = node("");
    let (mut stayer, mut leaver) = (Wire::subscribe(&node, "a q 1"), Wire::connect(&node));
    let drained = std::thread::scope(|scope| {
        let publisher =
            scope.spawn(|| Wire::connect(&node).exchange("PUB a 0\r\n\r\n".repeat(50_000)));
        let mut drained = 0;
        while !publisher.is_finished() {
            drained +=
                leaver.exchange("SUB a q 1\r\n").len() + leaver.exchange("UNSUB 1\r\n").len();
            assert_eq!(leaver.flush(), NOTHING, "a message came after the UNSUB was confirmed");
        }
        drained
    });
    assert_eq!(stayer.flush().len() + drained, 50_000);
}

#[test]
fn limits_on_subscriptions_leave_the_connection_open() {
    let node = node("max_subscriptions: 1, max_subscription_tokens: 2");
    let received = Wire::connect(&node)
        .exchange("SUB a. 1\r\nSUB a.b.c 1\r\nSUB a _sys_ 1\r\nSUB a 1\r\nSUB b 2\r\n");
    let expected = [
        "-ERR 'Invalid Subject'",
        "-ERR 'Permissions Violation for Subscription to \"a.b.c\", too many tokens'",
        "-ERR 'Permissions Violation for Subscription to \"a\" using queue \"_sys_\"'",
        "-ERR 'maximum subscriptions exceeded'",
    ];
    assert_eq!(received, expected);
}

#[test]
fn a_connection_too_many_is_told_so() {
    let node = node("max_connections: 1");
    let _first = Wire::connect(&node);
    assert_eq!(
        Wire::open(node.addresses().client).until_closed(),
        ["-ERR 'maximum connections exceeded'"]
    );
}

#[test]
fn a_client_that_answers_no_ping_is_stale() {
    let node = node("ping_interval: 20ms");
    // A bare socket, since one read may bring both INFO and a PING.
    let mut stream = std::net::TcpStream::connect(node.addresses().client).unwrap();
    stream.set_read_timeout(Some(crate::fixture::PATIENCE)).unwrap();
    stream.write_all(connect_line("").as_bytes()).unwrap();
    let mut said = String::new();
    // The node resets the connection if CONNECT comes after it has given up.
    _ = stream.read_to_string(&mut said);
    let (_info, rest) = said.split_once("\r\n").unwrap();
    assert_eq!(rest, "PING\r\nPING\r\n-ERR 'Stale Connection'\r\n");
}

#[test]
fn lame_duck_mode_warns_keeps_serving_and_stops_with_its_last_client() {
    let node = node("lame_duck_grace_period: 100s");
    let mut wire = Wire::subscribe(&node, "a 1");
    node.lame_duck();
    eventually("an INFO with ldm", || {
        (wire.flush().is_empty() && wire.infos.last()?.ldm).then_some(())
    });
    assert_eq!(wire.exchange("PUB a 0\r\n\r\n"), ["MSG a 1 0|"]);
    drop(wire);
    futures::executor::block_on(node.stopped());
}

/// Runs on one subject take a short cut, which must not show.
#[test]
fn a_burst_on_one_subject_is_delivered_just_like_single_messages() {
    let node = node(r#"mappings { m: a, half: [{dest: a, weight: 50}] }"#);
    let frames = |subject: &str| -> Vec<String> {
        let frame = |n: usize| match (n / 25, "x".repeat(n * n % 300)) {
            (0 | 1, body) => format!("PUB {subject} {}\r\n{body}\r\n", body.len()),
            (2, body) => format!("PUB {subject} 0{}\n{body}\r\n", body.len()),
            (_, body) => {
                format!("HPUB {subject} 12 {}\r\nNATS/1.0\r\n\r\n{body}\r\n", 12 + body.len())
            }
        };
        (0..100).map(frame).collect()
    };
    let subscribers = [
        ("", "SUB a 1\r\n"),
        (r#""headers":false"#, "SUB a 1\r\n"),
        ("", "SUB a 1\r\nSUB * 2\r\n"),
        ("", "SUB a 1\r\nUNSUB 1 40\r\n"),
        ("", "SUB a q 1\r\n"),
    ];
    for ((fields, script), subject) in subscribers.into_iter().flat_map(|it| [(it, "a"), (it, "m")])
    {
        let [singly, in_a_burst] = [1, 100].map(|per_write| {
            let (mut subscriber, mut publisher) =
                (Wire::connect_with(&node, fields), Wire::connect(&node));
            subscriber.exchange(script);
            frames(subject)
                .chunks(per_write)
                .for_each(|chunk| _ = publisher.exchange(chunk.concat()));
            // The limit shows whether every delivery was counted.
            let mut received = subscriber.exchange("UNSUB 2\r\nUNSUB 1 103\r\n");
            publisher.exchange(frames(subject).concat());
            received.extend(subscriber.flush());
            received
        });
        assert!(!singly.is_empty() && singly == in_a_burst, "{fields} {script} {subject}");
    }

    let mut subscriber = Wire::subscribe(&node, "a 1");
    Wire::connect(&node).exchange("PUB half 0\r\n\r\n".repeat(1000));
    assert!(subscriber.flush().len().abs_diff(500) < 120);
    let mut verbose = Wire::open(node.addresses().client);
    assert_eq!(verbose.exchange("PUB b 0\r\n\r\n".repeat(50)), ["+OK"; 50]);
}

#[test]
fn a_late_limit_counts_every_earlier_message_however_the_subscriptions_took_turns() {
    let node = node("");
    for count in [2, 7, 700] {
        let each = |line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
        let round = each(&|n| format!("PUB s.{n} 0\r\n\r\n"));
        let mut client = Wire::connect(&node);
        client.exchange(each(&|n| format!("SUB s.{n} {n}\r\n")));
        let limits = each(&|n| format!("UNSUB {n} 7\r\n"));
        let frames = client.exchange([round.repeat(5), limits, round.repeat(5)].concat());
        assert_eq!(frames.len(), 7 * count);
    }
}
