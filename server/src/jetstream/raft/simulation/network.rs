//! Connections whose bytes move only when the simulation says so. Like TCP, they lose nothing
//! until they end.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::task::coop::unconstrained;

use crate::jetstream::raft::Consensus;

const UNBOUNDED: usize = 1 << 30;

#[derive(Default)]
pub struct Network {
    /// The far ends of the two nodes' streams, the lower node's first.
    connections: BTreeMap<(usize, usize), [DuplexStream; 2]>,
    /// Senders and receivers between which nothing passes.
    pub blocked: BTreeSet<(usize, usize)>,
}

impl Network {
    /// `nodes` has `None` for each node that is down or paused.
    pub fn step(&mut self, nodes: &[Option<Consensus>], rng: &mut SmallRng) {
        for (a, b) in (0..nodes.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let passes =
                |from, to: usize| nodes[to].is_some() && !self.blocked.contains(&(from, to));
            let (forth, back) = (passes(a, b), passes(b, a));
            if let Some([one, other]) = self.connections.get_mut(&(a, b)) {
                let has_ended = forth && rng.random_bool(0.8) && !relay(one, other)
                    || back && rng.random_bool(0.8) && !relay(other, one);
                if has_ended {
                    self.connections.remove(&(a, b));
                }
            } else if let (Some(one), Some(other)) = (&nodes[a], &nodes[b])
                && forth
                && back
                && rng.random_bool(0.2)
            {
                self.connections.insert((a, b), [connect(one), connect(other)]);
            }
        }
    }

    /// Ends a node's connections, and drops what is under way on them.
    pub fn reset(&mut self, node: usize) {
        self.connections.retain(|&(a, b), _| a != node && b != node);
    }
}

fn connect(node: &Consensus) -> DuplexStream {
    let (near, far) = duplex(UNBOUNDED);
    let (reader, writer) = split(near);
    tokio::spawn(node.clone().serve(reader, writer));
    far
}

/// False once the connection has ended.
fn relay(from: &mut DuplexStream, to: &mut DuplexStream) -> bool {
    let mut bytes = Vec::with_capacity(16 << 10);
    match unconstrained(from.read_buf(&mut bytes)).now_or_never() {
        None => true,
        Some(Ok(1..)) => matches!(unconstrained(to.write_all(&bytes)).now_or_never(), Some(Ok(()))),
        Some(_) => false,
    }
}
