//! Bursts and large messages on a route.

use std::thread::scope;

use super::peer::{NATS, Peer};
use super::{block, route_port, sync_nodes};
use crate::backpressure::{SIZE, publish_numbered, read_steadily, sleeper, until_undisturbed};
use crate::fixture::{Wire, eventually, node};
use crate::monitor::get;
use crate::overload::trickle;

/// A midge node that takes part in pacing.
const PACING: &str = r#""proto":3,"headers":true,"midge_version":"0""#;

fn pace(filter: &str, pause: bool) -> String {
    format!(r#"INFO {{"pace":{{"account":"$G","filter":"{filter}","pause":{pause}}}}}"#)
}

#[test]
fn a_steady_reader_survives_a_burst_from_another_node_whose_publishers_are_paced() {
    until_undisturbed(|| {
        let near = node(&format!("max_pending: 1MB\n{}", block(&[], "")));
        let far = node(&format!("http: \"127.0.0.1:-1\"\n{}", block(&[&near], "")));
        let reader = sleeper(&near, "a.* 1");
        sync_nodes(&far, &near);
        scope(|scope| {
            for subject in ["a.1", "a.2"] {
                scope.spawn(|| publish_numbered(&mut Wire::connect(&far), subject, 0..200));
            }
            read_steadily(reader, 400 * (SIZE - 6))
        })?;
        (get(&far, "/varz")["stalled_clients"] != 0).then_some(())
    });
}

#[test]
fn a_reader_that_has_stopped_holds_no_publisher_on_another_node() {
    let near = node(&format!("max_pending: 1MB\n{}", block(&[], "")));
    let far = node(&block(&[&near], ""));
    let mut stuck = sleeper(&near, "a 1");
    sync_nodes(&far, &near);
    let (mut publisher, mut sent) = (Wire::connect(&far), 0);
    eventually("the reader is cut", || {
        publish_numbered(&mut publisher, "a", sent..sent + 20);
        sent += 20;
        (!super::has_responders(far.addresses().client, "a")).then_some(())
    });
    assert!(stuck.until_closed().len() < sent);
}

#[test]
fn a_pause_holds_only_the_publishers_that_match_it_and_ends_on_request() {
    until_undisturbed(|| {
        let node = node(&block(&[], ""));
        let mut peer = Peer::join(route_port(&node), "1", PACING);
        peer.exchange(&format!("RS+ $G >|{}", pace("slow.*", true)));
        let (mut held, mut free) = (Wire::connect(&node), Wire::connect(&node));
        held.publish("slow.1", "");
        assert_eq!(peer.receive().unwrap(), "RMSG $G slow.1 0|");
        held.publish("slow.2", "");
        for _ in 0..20 {
            free.publish("fast", "");
            // The pause lapses if this thread is kept from running for half a second.
            (peer.receive().unwrap() == "RMSG $G fast 0|").then_some(())?;
        }
        // The PINGs keep the pause from lapsing.
        let mut frames = peer.exchange(&pace("slow.*", false));
        let frame = eventually("the publisher goes on", || {
            frames.pop().or_else(|| peer.exchange("").pop())
        });
        assert_eq!(frame, "RMSG $G slow.2 0|");
        Some(())
    });
}

#[test]
fn the_pauses_of_a_peer_that_freezes_or_leaves_come_to_an_end() {
    for does_leave in [false, true] {
        let node = node(&block(&[], "ping_max: 1000"));
        let mut peer = Peer::join(route_port(&node), "1", PACING);
        peer.exchange(&format!("RS+ $G a|{}", pace("a", true)));
        let mut publisher = Wire::connect(&node);
        publisher.publish("a", "");
        assert_eq!(peer.receive().unwrap(), "RMSG $G a 0|");
        let _frozen = (!does_leave).then_some(peer);
        assert!(publisher.flush().is_empty());
    }
}

#[test]
fn a_route_that_is_slowly_sending_one_large_message_is_kept() {
    let node = node(&block(&[], "ping_interval: 100ms, ping_max: 10"));
    let mut subscriber = Wire::subscribe(&node, "a 1");
    let mut peer = Peer::join(route_port(&node), "1", NATS);
    peer.exchange("");
    trickle(&mut peer.socket(), "RMSG $G a");
    peer.exchange("");
    assert_eq!(subscriber.flush().len(), 1);
}

#[test]
fn a_route_that_is_slowly_reading_a_backlog_is_kept() {
    use std::io::Read;

    let node = node(&block(&[], "ping_interval: 100ms, ping_max: 15"));
    let mut publisher = Wire::connect(&node);
    let mut peer = Peer::join(route_port(&node), "1", NATS);
    socket2::SockRef::from(peer.socket()).set_recv_buffer_size(SIZE).unwrap();
    peer.exchange("RS+ $G a");
    publish_numbered(&mut publisher, "a", 0..200);
    // This takes two seconds, in which no PING is answered.
    for _ in 0..100 {
        peer.socket().read_exact(&mut [0; SIZE]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(super::has_responders(node.addresses().client, "a"));
}
