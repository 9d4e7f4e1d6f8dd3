//! Server processes, other programs, and raw clients.

mod cluster;
mod network;
mod program;
mod requests;

use std::thread::sleep;
use std::time::Duration;

pub use cluster::{Cluster, Kind, Node};
pub use network::{Host, in_private_network};
pub use program::{Transcript, go_program, interpreter, nats_cli, output};
pub use requests::{request, request_json};

use crate::fixture::{Wire, eventually};

/// Waits until what `publisher` sends on `subject` reaches `subscriber`, and leaves nothing on
/// the way. nats-server does not say when its peers have learnt of a subscription.
pub fn await_path(publisher: &mut Wire, subject: &str, subscriber: &mut Wire) {
    eventually(&format!("a path for {subject}"), || {
        publisher.publish(subject, "probe");
        sleep(Duration::from_millis(5));
        subscriber.flush().pop()
    });
    publisher.publish(subject, "last probe");
    while !subscriber.receive().unwrap().ends_with("|last probe") {}
}
