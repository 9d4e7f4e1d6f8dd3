//! Receivers that fall behind: who is waited for, who is cut, and who never notices.

use std::io::{ErrorKind, Read};
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;
use std::time::{Duration, Instant};

use midge_server::Node;
use midge_server::config::Options;
use socket2::SockRef;

use crate::fixture::{PATIENCE, Wire, eventually, is_cut, node, options};

pub const SIZE: usize = 64 << 10;

pub const SLOW_CONSUMER: &str = "-ERR 'Slow Consumer'";

/// A subscriber whose kernel buffer hides little.
pub fn sleeper(node: &Node, arguments: &str) -> Wire {
    let wire = Wire::subscribe(node, arguments);
    SockRef::from(&wire.stream).set_recv_buffer_size(SIZE).unwrap();
    wire
}

pub fn publish_numbered(publisher: &mut Wire, subject: &str, numbers: std::ops::Range<usize>) {
    for number in numbers {
        publisher.publish(subject, &format!("{number:06}{}", "x".repeat(SIZE - 6)));
    }
    publisher.flush();
}

fn number(frame: &str) -> usize {
    frame.split_once('|').unwrap().1[..6].parse().unwrap()
}

pub fn is_gapless(frames: &[String]) -> bool {
    frames.iter().map(|frame| number(frame)).eq(0..frames.len())
}

/// Reads `payload_bytes` of `x`. Fails on a cut, unless a busy machine kept this thread from
/// reading for so long that the cut was deserved: then it returns `None`.
pub fn read_steadily(mut reader: Wire, payload_bytes: usize) -> Option<()> {
    let (mut chunk, mut seen) = ([0; 4096], 0);
    // The node sees progress only once a good part of the socket's buffers has been read.
    let (mut lap, mut longest_lap) = ((Instant::now(), 0), Duration::ZERO);
    while seen < payload_bytes {
        let count = match reader.stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome.unwrap_or(0),
        };
        seen += chunk[..count].iter().filter(|&&byte| byte == b'x').count();
        longest_lap = longest_lap.max(lap.0.elapsed());
        if count == 0 {
            assert!(longest_lap > Duration::from_millis(75), "cut after {seen} bytes");
            return None;
        } else if seen > lap.1 + (1 << 20) || lap.1 == 0 {
            lap = (Instant::now(), seen);
        }
    }
    Some(())
}

pub fn until_undisturbed(attempt: impl FnMut() -> Option<()>) {
    eventually("a reader is left to run", attempt);
}

#[test]
fn a_stuck_subscriber_is_cut_after_a_gapless_prefix_and_its_neighbour_gets_everything() {
    let node = node("max_pending: 2MB");
    let (mut stuck, mut healthy) = (sleeper(&node, "a 1"), Wire::subscribe(&node, "a 1"));
    let (mut publisher, mut received) = (Wire::connect(&node), Vec::new());
    for start in (0..200).step_by(10) {
        publish_numbered(&mut publisher, "a", start..start + 10);
        received.extend(healthy.flush());
    }
    assert!(received.len() == 200 && is_gapless(&received));
    let mut prefix = stuck.until_closed();
    prefix.pop_if(|last| last == SLOW_CONSUMER);
    assert!(prefix.len() < 200 && is_gapless(&prefix));
}

#[test]
fn a_backlog_within_the_limits_is_kept_and_delivered_at_shutdown() {
    let node = node("");
    let mut late = sleeper(&node, "a 1");
    publish_numbered(&mut Wire::connect(&node), "a", 0..150);
    drop(node);
    let received = late.until_closed();
    assert!(received.len() == 150 && is_gapless(&received));
}

#[test]
fn a_reader_that_stops_is_cut_at_the_write_deadline() {
    let node = node("write_deadline: 50ms");
    let mut stuck = sleeper(&node, "a 1");
    let mut publisher = Wire::connect_with(&node, r#""no_responders":true"#);
    publish_numbered(&mut publisher, "a", 0..150);
    publisher.exchange("SUB r 1\r\n");
    eventually("nobody is subscribed", || publisher.exchange("PUB a r 0\r\n\r\n").pop());
    assert!(stuck.until_closed().len() < 150);
}

#[test]
fn publishers_are_paced_so_that_a_steady_reader_survives_bursts_far_past_max_pending() {
    until_undisturbed(|| {
        let node = node("max_pending: 1MB");
        let reader = sleeper(&node, "a 1");
        scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| publish_numbered(&mut Wire::connect(&node), "a", 0..100));
            }
            read_steadily(reader, 400 * (SIZE - 6))
        })
    });
}

#[test]
fn two_clients_that_flood_each_other_without_reading_do_not_deadlock() {
    let node = node("max_pending: 24MB");
    let (mut one, mut other) = (sleeper(&node, "one 1"), sleeper(&node, "other 1"));
    let flood =
        |wire: &mut Wire, subject| (0..300).for_each(|_| wire.publish(subject, &"x".repeat(SIZE)));
    scope(|scope| {
        scope.spawn(|| flood(&mut one, "other"));
        scope.spawn(|| flood(&mut other, "one"));
    });
    for wire in [&mut one, &mut other] {
        assert_eq!(std::iter::from_fn(|| wire.receive()).take(300).count(), 300);
    }
}

#[test]
fn a_queue_group_steers_around_a_stuck_member() {
    let node = node("");
    let (_stuck, mut worker) = (sleeper(&node, "jobs q 1"), Wire::subscribe(&node, "jobs q 1"));
    let (mut publisher, mut done) = (Wire::connect(&node), 0);
    for start in (0..500).step_by(2) {
        publish_numbered(&mut publisher, "jobs", start..start + 2);
        done += worker.flush().len();
    }
    assert!(done > 400, "the stuck member swallowed {} jobs", 500 - done);
}

#[test]
fn the_total_budget_cuts_the_largest_backlog_first_and_charges_shared_payloads_once() {
    let node = node("max_total_pending: 16MB, max_pending: 64MB");
    let mut modest: Vec<_> = (0..8).map(|_| sleeper(&node, "some 1")).collect();
    let mut greedy = sleeper(&node, "much 1");
    let mut publisher = Wire::connect(&node);
    publish_numbered(&mut publisher, "some", 0..80);
    publish_numbered(&mut publisher, "much", 0..400);
    assert!(greedy.until_closed().len() < 400);
    assert!(modest.iter_mut().all(|wire| wire.flush().len() == 80));
}

#[test]
fn half_received_payloads_count_towards_the_total_budget() {
    let node = node("max_total_pending: 4MB, max_pending: 4MB");
    let mut senders: Vec<_> = (0..8).map(|_| Wire::connect(&node)).collect();
    for sender in &mut senders {
        _ = std::io::Write::write_all(
            &mut sender.stream,
            format!("PUB a 1000000\r\n{}", "x".repeat(900_000)).as_bytes(),
        );
        sender.stream.set_nonblocking(true).unwrap();
    }
    eventually("some senders are cut", || {
        senders.iter().find(|wire| is_cut(&wire.stream)).map(drop)
    });
    assert_eq!(Wire::subscribe(&node, "a 1").exchange("PUB a 2\r\nhi\r\n"), ["MSG a 1 2|hi"]);
}

#[test]
fn one_message_for_very_many_subscriptions_is_not_copied_for_each() {
    let node = node("");
    let (mut bystander, mut greedy) = (Wire::subscribe(&node, "> 1"), Wire::connect(&node));
    // The frames for all of them would take 4 GB.
    greedy.exchange((0..500_000).map(|sid| format!("SUB * {sid}\r\n")).collect::<String>());
    let mut publisher = Wire::connect(&node);
    publisher.publish(&"s".repeat(4000), &"x".repeat(4000));
    publisher.flush();
    assert_eq!(greedy.until_closed(), [SLOW_CONSUMER], "it is cut before anything is queued");
    assert_eq!(bystander.flush().len(), 1);
}

#[test]
fn a_light_publisher_gets_its_turn_beside_a_flood() {
    let node = midge_server::start(Options {
        workers: NonZero::<usize>::MIN,
        ..options("max_pending: 1MB")
    })
    .unwrap();
    let (mut reader, is_done) = (sleeper(&node, "a 1").stream, AtomicBool::new(false));
    scope(|scope| {
        let flooder = scope.spawn(|| {
            let mut flooder = Wire::connect(&node);
            while !is_done.load(Relaxed) {
                flooder.publish("a", &"x".repeat(900_000));
            }
        });
        scope.spawn(|| {
            let mut light = Wire::connect(&node);
            (0..20).for_each(|_| _ = light.exchange("PUB a 0\r\n\r\n"));
            is_done.store(true, Relaxed);
        });
        reader.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        let deadline = Instant::now() + PATIENCE;
        while !flooder.is_finished() && Instant::now() < deadline {
            _ = reader.read(&mut [0; 4096]);
        }
        assert!(is_done.swap(true, Relaxed), "the light publisher starved");
    });
}
