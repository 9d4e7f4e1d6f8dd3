//! Lets a client's flush wait until every peer knows of its subscriptions.
//!
//! A link is ordered, so the PONG to a PING sent after the interest proves that the peer has it.
//! All waiters share that PING.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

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

    /// Whether a flush is waiting for a PING. The link's task is notified when one starts to.
    pub(crate) fn wants_ping(&self) -> bool {
        self.is_wanted.load(SeqCst) && self.unanswered_pings() == 0
    }

    pub(crate) fn note_pong(&self) {
        self.is_overdue.store(false, SeqCst);
        let pings = self.pings.load(SeqCst);
        self.pongs.send_modify(|pongs| *pongs += u64::from(*pongs < pings));
    }

    /// Lets all waiters go, for good.
    pub(in crate::broker) fn lift(&self) {
        self.pongs.send_replace(u64::MAX);
    }

    pub(super) fn note_ping(&self) {
        self.is_wanted.store(false, SeqCst);
        self.pings.fetch_add(1, SeqCst);
    }

    /// Asks for a PING and returns its number, unless the peer is overdue already.
    pub(in crate::broker) fn request(&self) -> Option<u64> {
        (!self.is_overdue.load(SeqCst)).then(|| {
            let ticket = self.pings.load(SeqCst) + 1;
            self.is_wanted.store(true, SeqCst);
            ticket
        })
    }

    /// Waits for the answer to the PING of this number, until `deadline` at most.
    pub(in crate::broker) async fn wait(&self, ticket: u64, deadline: Instant) {
        let mut pongs = self.pongs.subscribe();
        if timeout_at(deadline, pongs.wait_for(|&pongs| pongs >= ticket)).await.is_err() {
            self.is_overdue.store(true, SeqCst);
        }
    }
}
