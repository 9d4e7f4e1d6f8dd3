//! Writes the sockets that a batch has queued output for.
//!
//! A publisher writes a few sockets itself, so that a message wakes no other task. It hands the
//! rest of a wide fan-out to the threads that own them, which write in short turns.

use std::collections::HashMap;
use std::iter;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::runtime::{Handle, Id};
use tokio::task::{JoinHandle, unconstrained, yield_now};

use super::budget::Charge;
use super::outbox::Outbox;
use super::pacing::Pace;
use super::pool;

/// A publisher writes up to this many sockets without looking at who owns them.
const NARROW_FAN_OUT: usize = 16;

/// Waking a thread costs about as much as this many writes, so a smaller share is not handed over.
const MIN_SHARE: usize = 4;

/// After this many writes a thread polls its sockets and serves its other connections.
const WRITES_PER_TURN: usize = 64;

/// Output up to this size may wait for a turn without being charged.
const FREE_BYTES: usize = 4 << 10;

/// What a batch leaves to be done once it has released its lock.
#[derive(Default)]
#[must_use = "its frames are not written until it is flushed"]
pub(crate) struct Unflushed {
    pub outboxes: Vec<Arc<Outbox>>,
    /// Whether somebody is probably waiting for an answer to this batch.
    pub expects_answer: bool,
    pub deliveries: u64,
    /// The memory that the batch's frames take.
    pub bytes: usize,
}

impl Unflushed {
    /// Writes what each socket takes, and waits for nobody.
    pub(crate) fn flush(self) {
        drop(self.write(Pace::Incidental));
    }

    /// The same, for a publisher inside the node that slows down for its receivers.
    #[allow(dead_code, reason = "for bulk deliveries from streams")]
    pub(crate) fn flush_paced(self) -> Congestion {
        self.write(Pace::ByReceivers)
    }

    /// Charges the output for as long as its writing is put off. Fails if memory is too short for
    /// that, in which case it has to be written at once.
    pub(in crate::transport) fn try_postpone(&self) -> Result<Option<Charge>, ()> {
        match self.outboxes.first() {
            Some(first) if self.bytes > FREE_BYTES => {
                first.budget().try_charge(self.bytes).map(Some).ok_or(())
            }
            _ => Ok(None),
        }
    }

    pub(in crate::transport) fn write(mut self, pace: Pace) -> Congestion {
        let mut writers = Vec::new();
        if self.outboxes.len() > NARROW_FAN_OUT
            && let Ok(charge) = self.try_postpone()
        {
            let charge = Arc::new(charge);
            for (runtime, share) in self.take_shares() {
                if share.len() < MIN_SHARE {
                    self.outboxes.extend(share);
                } else {
                    let writer = write_share(share, pace, charge.clone());
                    // tokio's own budget would make a socket that has room look full.
                    writers.push(runtime.spawn(unconstrained(writer)));
                }
            }
        }
        write_all(&mut self.outboxes, pace);
        Congestion { receivers: self.outboxes, writers }
    }

    /// Removes the outboxes that have a socket, grouped by the thread that owns it.
    fn take_shares(&mut self) -> impl Iterator<Item = (Handle, Vec<Arc<Outbox>>)> + use<> {
        let mut shares = HashMap::<Id, _, hashbrown::DefaultHashBuilder>::default();
        for outbox in std::mem::take(&mut self.outboxes) {
            let share = outbox.runtime().map_or(&mut self.outboxes, |runtime| {
                &mut shares.entry(runtime.id()).or_insert_with(|| (runtime.clone(), Vec::new())).1
            });
            share.push(outbox);
        }
        shares.into_values()
    }
}

/// Writes each socket, and keeps the outboxes that the publisher has to wait for.
fn write_all(outboxes: &mut Vec<Arc<Outbox>>, pace: Pace) {
    let Some(first) = outboxes.first() else { return };
    pool::charge_to(first.budget());
    let now = Instant::now();
    outboxes.retain(|outbox| outbox.flush(now, pace));
}

/// What a thread reports of its share of a fan-out.
struct Written {
    to_wait_for: Vec<Arc<Outbox>>,
    /// The emptied buffers go back, or the publisher's thread would allocate anew for every batch.
    buffers: Vec<Vec<u8>>,
}

async fn write_share(share: Vec<Arc<Outbox>>, pace: Pace, _charge: Arc<Option<Charge>>) -> Written {
    let (count, mut rest, mut to_wait_for) = (share.len(), share.into_iter(), Vec::new());
    loop {
        let mut turn = rest.by_ref().take(WRITES_PER_TURN).collect();
        write_all(&mut turn, pace);
        to_wait_for.append(&mut turn);
        if rest.len() == 0 {
            return Written {
                to_wait_for,
                buffers: iter::from_fn(pool::take).take(count).collect(),
            };
        }
        yield_now().await;
    }
}

/// What a publisher has to wait for before its next batch. Any waker will do, on any thread.
#[derive(Default)]
pub(crate) struct Congestion {
    /// Those that are far behind, but reading.
    receivers: Vec<Arc<Outbox>>,
    /// The tasks that are writing a wide fan-out.
    writers: Vec<JoinHandle<Written>>,
}

impl Congestion {
    pub(crate) fn is_empty(&self) -> bool {
        self.receivers.is_empty() && self.writers.is_empty()
    }

    /// Ready once every socket has been offered its output.
    pub(in crate::transport) fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(writer) = self.writers.last_mut() {
            // A writer fails only if its thread has stopped, and its connections with it.
            if let Ok(written) = ready!(Pin::new(writer).poll(cx)) {
                self.receivers.extend(written.to_wait_for);
                written.buffers.into_iter().for_each(pool::put);
            }
            self.writers.pop();
        }
        Poll::Ready(())
    }

    /// Ready once the receivers that are behind have room, or have stopped reading.
    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.poll_written(cx));
        while let Some(receiver) = self.receivers.last() {
            ready!(receiver.poll_room(cx));
            self.receivers.pop();
        }
        Poll::Ready(())
    }
}
