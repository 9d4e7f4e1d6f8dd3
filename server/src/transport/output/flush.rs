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
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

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
    /// For receivers on other nodes that are far behind. Each is cancelled when its wait is over.
    pub pauses: Vec<CancellationToken>,
}

impl Unflushed {
    /// Writes what each socket takes, and waits for nobody.
    pub(crate) fn flush(self) {
        drop(self.write(Pace::Incidental));
    }

    /// Writes what each socket takes, for a publisher inside the node that waits for its receivers.
    pub(crate) fn flush_paced(self) -> Congestion {
        self.write(Pace::ByReceivers)
    }

    /// Whether there are more sockets to write than fit into one turn of a thread.
    pub(in crate::transport) fn exceeds_a_turn(&self) -> bool {
        self.outboxes.len() > WRITES_PER_TURN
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
        self.pauses.retain(|pause| pace == Pace::ByReceivers && !pause.is_cancelled());
        let pauses = self.pauses.into_iter().map(|it| Box::pin(it.cancelled_owned())).collect();
        Congestion { receivers: self.outboxes, writers, pauses }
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
    pauses: Vec<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl Congestion {
    pub(crate) fn is_empty(&self) -> bool {
        self.receivers.is_empty() && self.writers.is_empty() && self.pauses.is_empty()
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
        while let Some(pause) = self.pauses.last_mut() {
            ready!(pause.as_mut().poll(cx));
            self.pauses.pop();
        }
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io;
    use std::task::Waker;
    use std::thread::{self, ThreadId};
    use std::time::Duration;

    use midge_proto::Buffer;
    use parking_lot::Mutex;
    use tokio::io::AsyncWrite;
    use tokio::runtime::Builder;

    use super::*;
    use crate::transport::close::CloseReason;
    use crate::transport::output::budget::Budget;
    use crate::transport::output::frames::Frames;
    use crate::transport::output::pacing::OutputLimits;
    use crate::transport::stream::Writer;

    /// Sockets that take everything, and note the thread of each write.
    #[derive(Clone, Default)]
    struct Sockets(Arc<Mutex<Vec<ThreadId>>>);

    impl Sockets {
        /// Opens `count` on the current runtime.
        fn open(&self, budget: &Arc<Budget>, count: usize) -> Vec<Arc<Outbox>> {
            let limits = OutputLimits { max_pending: 1 << 20, write_deadline: Duration::MAX };
            let outboxes: Vec<_> =
                (0..count).map(|_| Outbox::new(budget.clone(), limits)).collect();
            outboxes.iter().for_each(|outbox| outbox.attach(Box::new(self.clone())));
            outboxes
        }

        fn writes(&self) -> usize {
            self.0.lock().len()
        }
    }

    impl Writer for Sockets {}

    impl AsyncWrite for Sockets {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.0.lock().push(thread::current().id());
            Poll::Ready(Ok(bytes.len()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// Sends 100 bytes to each of `outboxes`.
    fn publish(outboxes: &[Arc<Outbox>]) -> Congestion {
        for outbox in outboxes {
            let mut frames = Frames::default();
            frames.put(&[b'x'; 100]);
            outbox.push(frames);
        }
        let bytes = 100 * outboxes.len();
        Unflushed { outboxes: outboxes.to_vec(), bytes, ..Unflushed::default() }.flush_paced()
    }

    #[tokio::test]
    async fn a_wide_fan_out_is_written_in_turns_and_charged_meanwhile() {
        let (sockets, budget) = (Sockets::default(), Budget::new(1 << 20));
        let mut congestion = publish(&sockets.open(&budget, 1000));
        assert_eq!(budget.used(), 100_000);
        while sockets.writes() < 1000 {
            let before = sockets.writes();
            yield_now().await;
            assert!(sockets.writes() - before <= 2 * WRITES_PER_TURN);
        }
        poll_fn(|cx| congestion.poll_room(cx)).await;
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test]
    async fn a_fan_out_that_is_narrow_or_has_no_memory_to_wait_in_is_written_at_once() {
        for (count, limit) in [(NARROW_FAN_OUT, usize::MAX), (1000, 100_000)] {
            let sockets = Sockets::default();
            assert!(publish(&sockets.open(&Budget::new(limit), count)).is_empty());
            assert_eq!(sockets.writes(), count);
        }
    }

    #[test]
    fn each_thread_writes_its_own_share_of_a_wide_fan_out() {
        let budget = Budget::new(usize::MAX);
        let owners = [100, 30, MIN_SHARE, MIN_SHARE - 1].map(|count| {
            let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
            let sockets = Sockets::default();
            let outboxes = runtime.block_on(async { sockets.open(&budget, count) });
            (runtime, sockets, outboxes)
        });
        let all: Vec<_> = owners.iter().flat_map(|(.., outboxes)| outboxes.clone()).collect();
        let mut congestion = publish(&all);
        futures::executor::block_on(poll_fn(|cx| congestion.poll_room(cx)));
        for (runtime, sockets, outboxes) in owners {
            let owner = runtime.block_on(runtime.spawn(async { thread::current().id() })).unwrap();
            let writer = if outboxes.len() < MIN_SHARE { thread::current().id() } else { owner };
            assert_eq!(*sockets.0.lock(), vec![writer; outboxes.len()]);
        }
    }

    #[test]
    fn a_full_internal_outbox_holds_its_publishers_until_its_frames_are_done_with() {
        let outbox = [Outbox::internal(Budget::new(1), 150)];
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(publish(&outbox).is_empty());
        let mut congestion = publish(&outbox);
        let Poll::Ready(taken) = outbox[0].poll_take(cx) else { panic!("nothing was queued") };
        assert_eq!(taken.runs().map(<[u8]>::len).sum::<usize>(), 200);
        assert!(congestion.poll_room(cx).is_pending());
        drop(taken);
        assert!(congestion.poll_room(cx).is_ready());

        publish(&outbox);
        let mut congestion = publish(&outbox);
        assert!(congestion.poll_room(cx).is_pending());
        outbox[0].close(CloseReason::Shutdown);
        assert!(congestion.poll_room(cx).is_ready());
    }
}
