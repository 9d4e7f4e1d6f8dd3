//! Lets a client's flush wait until every peer knows of its subscriptions.
//!
//! A route is ordered, so the PONG to a PING sent after the interest proves that the peer has it.
//! All waiters share that PING.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use midge_proto::Control;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{Broker, Route};

/// The longest that a flush waits for peers.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Barrier {
    pings: AtomicU64,
    pongs: watch::Sender<u64>,
    is_wanted: AtomicBool,
    /// A waiter has given up on this peer. Later ones skip it until it answers again.
    is_overdue: AtomicBool,
}

impl Barrier {
    pub(crate) fn unanswered_pings(&self) -> u64 {
        self.pings.load(SeqCst).saturating_sub(*self.pongs.borrow())
    }

    /// Whether a flush is waiting for a PING. The route's task is notified when one starts to.
    pub(crate) fn wants_ping(&self) -> bool {
        self.is_wanted.load(SeqCst) && self.unanswered_pings() == 0
    }

    pub(crate) fn note_pong(&self) {
        self.is_overdue.store(false, SeqCst);
        let pings = self.pings.load(SeqCst);
        self.pongs.send_modify(|pongs| *pongs += u64::from(*pongs < pings));
    }

    /// Lets all waiters go, for good.
    pub(super) fn lift(&self) {
        self.pongs.send_replace(u64::MAX);
    }

    /// Asks for a PING and returns its number.
    fn request(&self) -> u64 {
        let ticket = self.pings.load(SeqCst) + 1;
        self.is_wanted.store(true, SeqCst);
        ticket
    }
}

impl Route {
    /// Sends a PING. Every PING on a route must be sent this way, and only once the interest
    /// snapshot is out, since its PONG releases the flushes that are waiting.
    pub(crate) fn ping(&self) {
        self.barrier.is_wanted.store(false, SeqCst);
        self.barrier.pings.fetch_add(1, SeqCst);
        self.outbox.send(&Control::Ping);
    }
}

impl Broker {
    /// Waits until the peers that are answering have acted on all that they were sent so far.
    pub(crate) async fn sync_peers(&self) {
        let request = |route: &Arc<Route>| {
            let is_skipped = route.is_silent.load(SeqCst) || route.barrier.is_overdue.load(SeqCst);
            (!is_skipped).then(|| (route.clone(), route.barrier.request()))
        };
        let tickets: Vec<_> =
            self.tables.read().peers.iter().filter_map(|(_, peer)| request(&peer.route)).collect();
        tickets.iter().for_each(|(route, _)| route.outbox.notify());

        let deadline = Instant::now() + MAX_WAIT;
        for (route, ticket) in tickets {
            let mut pongs = route.barrier.pongs.subscribe();
            if timeout_at(deadline, pongs.wait_for(|&pongs| pongs >= ticket)).await.is_err() {
                route.barrier.is_overdue.store(true, SeqCst);
            }
        }
    }
}
