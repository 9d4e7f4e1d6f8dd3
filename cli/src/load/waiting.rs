//! How the generator waits for input. Whatever that costs is part of each latency it measures.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::Poll;

use futures::FutureExt;
use tokio::task::yield_now;

use super::Run;

/// With more receivers, trying each takes longer than asking which are ready.
const FEW_RECEIVERS: usize = 2;

/// About 100 µs, after which timers get their turn.
const DIRECT_POLLS_IN_A_ROW: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    Asleep,
    /// Asks the runtime over and over which sockets are ready.
    Polling,
    /// Reads each receiver's socket over and over, as a bare relay's client would.
    Direct,
}

impl Waiting {
    pub(super) fn new(run: &Run, receivers: usize, are_plain_tcp: bool) -> Self {
        match run.busy_poll {
            false => Self::Asleep,
            true if receivers <= FEW_RECEIVERS && are_plain_tcp => Self::Direct,
            true => Self::Polling,
        }
    }

    pub(super) async fn drive<T>(self, work: impl Future<Output = T>) -> T {
        let polls = match self {
            Self::Asleep => return work.await,
            Self::Polling => 1,
            Self::Direct => DIRECT_POLLS_IN_A_ROW,
        };
        let mut work = pin!(work);
        loop {
            if let Some(done) = (0..polls).find_map(|_| work.as_mut().now_or_never()) {
                return done;
            }
            yield_now().await;
        }
    }

    /// Lets the receivers read what has arrived.
    pub(super) async fn give_way(self) {
        if self != Self::Direct {
            return yield_now().await;
        }
        let mut has_given_way = false;
        poll_fn(|context| {
            if mem::replace(&mut has_given_way, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}
