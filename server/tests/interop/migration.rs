//! Replacing the nodes of a live cluster, one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::harness::Kind::{Midge, Nats, OldNats};
use crate::harness::{Cluster, Kind, Node, await_path};

#[test]
fn nats_server_is_replaced_by_midge_and_back_without_loss() {
    migrate_and_return(Nats);
}

#[test]
fn old_nats_server_is_replaced_by_midge_and_back_without_loss() {
    migrate_and_return(OldNats);
}

fn migrate_and_return(original: Kind) {
    let mut cluster = Cluster::start(&[original; 3], "");
    // The seed goes first on the way there, and last on the way back.
    let steps = [(0, Midge), (1, Midge), (2, Midge), (2, original), (1, original), (0, original)];
    for (step, (replaced, kind)) in steps.into_iter().enumerate() {
        let (a, b) = (&cluster.nodes[(replaced + 1) % 3], &cluster.nodes[(replaced + 2) % 3]);
        let flows = [
            Flow::start(a, b, &format!("plain.{step}"), ""),
            Flow::start(b, a, &format!("queue.{step}"), "workers"),
        ];

        cluster.nodes[replaced].replace_with(kind);
        cluster.await_mesh();
        for (from, to) in cluster.pairs() {
            Flow::start(from, to, &format!("after.{step}.{}.{}", from.name, to.name), "").stop();
        }
        flows.into_iter().for_each(Flow::stop);
    }
}

/// Numbered messages from one node to another, each of which must arrive once and in order.
struct Flow {
    is_wanted: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Flow {
    /// Some messages are always on their way: the publisher stays this far ahead.
    const WINDOW: u64 = 20;

    fn start(from: &Node, to: &Node, subject: &str, queue: &str) -> Self {
        let (mut publisher, mut subscriber) = (from.connect(""), to.connect(""));
        subscriber.send(format!("SUB {subject} {queue} 1\r\n"));
        await_path(&mut publisher, subject, &mut subscriber);

        let (subject, is_wanted) = (subject.to_owned(), Arc::new(AtomicBool::new(true)));
        let goes_on = Arc::clone(&is_wanted);
        let thread = thread::spawn(move || {
            let (mut sent, mut received) = (0, 0);
            loop {
                // One more window follows the last look, so a late loss still shows as a gap.
                let is_last = !goes_on.load(Ordering::Relaxed);
                for _ in 0..Self::WINDOW {
                    publisher.publish(&subject, &format!("{sent:09}"));
                    sent += 1;
                }
                assert_eq!(publisher.flush(), [""; 0]);
                while received + if is_last { 0 } else { Self::WINDOW } < sent {
                    let expected = format!("MSG {subject} 1 9|{received:09}");
                    assert_eq!(subscriber.receive(), Some(expected));
                    received += 1;
                }
                if is_last {
                    return;
                }
            }
        });
        Self { is_wanted, thread }
    }

    fn stop(self) {
        self.is_wanted.store(false, Ordering::Relaxed);
        self.thread.join().expect("an unbroken flow");
    }
}
