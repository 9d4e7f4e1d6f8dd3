//! One connection as its task sees it: input, a timer and notifications, with writing kept going
//! in the background of every wait. Client and route sessions both run on this.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::{Sleep, sleep_until, timeout};

use super::inbox::{Consumed, Inbox};
use crate::transport::output::outbox::Status;
use crate::transport::threads::{coalescing, dialogue, idleness, polling};
use crate::transport::{CloseReason, Outbox, Pace, Stream};

/// After a read this small, other connections get a turn first, and may share its writes.
const SMALL_READ: usize = 64 << 10;

/// Unfinished frames up to this size are not charged to the budget.
const FREE_INPUT: usize = 4 << 10;

/// Closing a socket with unread input resets it, and takes unsent output along. So the peer gets
/// a moment to hang up first: a longer one if it was behind.
const LINGER: Duration = Duration::from_millis(100);
const LINGER_BEHIND: Duration = Duration::from_secs(2);

/// See [`Connection::during_login`]. Clients wait at least two seconds for their first PONG.
const PROMPT_LOGIN: Duration = Duration::from_secs(1);
const SLOWEST_LOGIN: Duration = Duration::from_secs(30);

pub(crate) enum Event {
    /// Bytes from a frame boundary on. Give them back with [`Connection::consumed`].
    Input(Bytes),
    /// The deadline given to [`Connection::next`] has passed.
    Timer,
    /// Somebody called [`Outbox::notify`].
    Notified,
    Closed(CloseReason),
}

/// What a batch leaves to be done once it has released its lock.
#[derive(Default)]
#[must_use = "its frames are not written until it is flushed"]
pub(crate) struct Unflushed {
    pub outboxes: Vec<Arc<Outbox>>,
    /// Whether somebody is probably waiting for an answer to this batch.
    pub expects_answer: bool,
    pub deliveries: u64,
}

impl Unflushed {
    /// Writes what each socket takes, and waits for nobody.
    pub(crate) fn flush(self) {
        let now = Instant::now();
        self.outboxes.iter().for_each(|outbox| _ = outbox.flush(now, Pace::Incidental));
    }
}

pub(crate) struct Connection {
    inbox: Inbox,
    outbox: Arc<Outbox>,
    timer: Pin<Box<Sleep>>,
    is_notified: bool,
    /// Whether it was sent anything since its last batch. If not, it does not wait for answers.
    has_been_answered: bool,
    last_input_len: usize,
    charged_input: usize,
}

impl Connection {
    pub(crate) fn new(stream: Stream, outbox: Arc<Outbox>) -> Self {
        outbox.attach(stream.writer);
        Self {
            inbox: Inbox::new(stream.reader),
            outbox,
            timer: Box::pin(tokio::time::sleep(Duration::MAX)),
            is_notified: false,
            has_been_answered: false,
            last_input_len: 0,
            charged_input: 0,
        }
    }

    pub(crate) fn next(&mut self, deadline: Instant) -> impl Future<Output = Event> {
        poll_fn(move |cx| {
            let (status, is_due) = self.poll_output(cx, Some(deadline));
            // A peer that hung up may have left whole publishes behind: those are still read.
            match status.ending.map(|ending| ending.reason) {
                Some(CloseReason::WriteError) | None => {}
                Some(reason) => return Poll::Ready(Event::Closed(reason)),
            }
            if mem::take(&mut self.is_notified) {
                return Poll::Ready(Event::Notified);
            } else if is_due {
                return Poll::Ready(Event::Timer);
            }
            let input = self.inbox.poll_input(cx);
            if input.is_pending() {
                self.charge_input();
            }
            input.map(|input| match input {
                Ok(Some(input)) => {
                    dialogue::note_input(cx.waker());
                    idleness::note_input();
                    Event::Input(input)
                }
                Ok(None) => Event::Closed(CloseReason::PeerClosed),
                Err(_) => Event::Closed(CloseReason::ReadError),
            })
        })
    }

    /// Takes back the bytes of an [`Event::Input`]. Call it before the next `await`.
    pub(crate) fn consumed(&mut self, input: Bytes, consumed: Consumed) {
        self.last_input_len = input.len();
        self.inbox.keep(input, consumed);
        if self.charged_input > 0 {
            self.charge_input();
        }
    }

    fn charge_input(&mut self) {
        let held = Some(self.inbox.held()).filter(|&held| held > FREE_INPUT).unwrap_or(0);
        if held != mem::replace(&mut self.charged_input, held) {
            self.outbox.charge_input(held);
        }
    }

    /// Writes a batch's output, gives other connections a turn, and returns when this one may
    /// read again. Returns whether it had to wait for a receiver.
    pub(crate) async fn flush(&mut self, unflushed: Unflushed, pace: Pace) -> bool {
        let Unflushed { mut outboxes, expects_answer, deliveries } = unflushed;
        coalescing::note_deliveries(deliveries);
        let is_small = self.last_input_len <= SMALL_READ;
        if is_small {
            let_ready_tasks_run().await;
        }
        let now = Instant::now();
        outboxes.retain(|outbox| outbox.flush(now, pace));
        let has_been_answered = mem::take(&mut self.has_been_answered);
        polling::note_batch(now, expects_answer && has_been_answered && is_small);
        let is_paced = !outboxes.is_empty();
        self.inbox.is_throttled = is_paced;
        if is_paced {
            self.charge_input();
            // Publishers that were woken along with this one queue up first, so all get turns.
            let_ready_tasks_run().await;
            self.outbox.budget().count_pacing();
            self.wait_for_room(&mut outboxes).await;
        } else if !is_small {
            tokio::task::yield_now().await;
        }
        is_paced
    }

    fn wait_for_room(&mut self, receivers: &mut Vec<Arc<Outbox>>) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            while let Some(receiver) = receivers.last() {
                let Some(until) = receiver.poll_room(cx, Instant::now()) else {
                    receivers.pop();
                    continue;
                };
                let (status, is_due) = self.poll_output(cx, Some(until));
                if status.ending.is_some() || self.is_notified {
                    break;
                } else if !is_due {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
    }

    /// Awaits `work` without reading. Fails if the connection ends first.
    pub(crate) async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, CloseReason> {
        let mut work = pin!(work);
        poll_fn(|cx| match (work.as_mut().poll(cx), self.poll_output(cx, None).0.ending) {
            (Poll::Ready(done), _) => Poll::Ready(Ok(done)),
            (_, Some(ending)) if ending.reason != CloseReason::WriteError => {
                Poll::Ready(Err(ending.reason))
            }
            _ => Poll::Pending,
        })
        .await
    }

    /// Awaits the verdict on a login, which may be queued behind many password hashes.
    ///
    /// It gives up on a peer that has hung up, or else abandoned logins would keep the queue
    /// long for ever. A prompt verdict is still awaited, for a peer that publishes and leaves.
    pub(crate) async fn during_login<T>(
        &mut self,
        verdict: impl Future<Output = T>,
    ) -> Result<T, CloseReason> {
        let mut verdict = pin!(verdict);
        if let Ok(prompt) = timeout(PROMPT_LOGIN, self.during(&mut verdict)).await {
            return prompt;
        }
        tokio::select! {
            done = timeout(SLOWEST_LOGIN, verdict) => done.map_err(|_| CloseReason::AuthenticationTimeout),
            reason = poll_fn(|cx| match self.poll_output(cx, None).0.ending {
                Some(ending) => Poll::Ready(ending.reason),
                None => self.inbox.poll_hangup(cx).map(|()| CloseReason::PeerClosed),
            }) => Err(reason),
        }
    }

    /// Waits until everything queued has been written or thrown away.
    pub(crate) fn drained(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if self.poll_output(cx, None).0.is_drained { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Writes what it can and arms the timer. Also returns whether `deadline` has passed.
    fn poll_output(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> (Status, bool) {
        let status = self.outbox.poll(cx);
        self.is_notified |= status.is_notified;
        self.has_been_answered |= status.has_had_output;
        let Some(earliest) = deadline.into_iter().chain(status.write_deadline).min() else {
            return (status, false);
        };
        if self.timer.deadline().into_std() != earliest {
            self.timer.set(sleep_until(earliest.into()));
        }
        let has_fired = self.timer.as_mut().poll(cx).is_ready();
        if has_fired && Some(earliest) != deadline {
            cx.waker().wake_by_ref();
        }
        (status, has_fired && Some(earliest) == deadline)
    }

    /// Writes what is queued, for at most `patience`, and hangs up.
    pub(crate) async fn close(mut self, reason: CloseReason, patience: Duration) {
        self.outbox.close(reason);
        let linger = if self.outbox.pending() > 0 { LINGER_BEHIND } else { LINGER };
        if reason.is_slow_consumer() || timeout(patience, self.drained()).await.is_err() {
            return;
        }
        let Some(mut writer) = self.outbox.detach() else { return };
        writer.set_close_code(reason.websocket_code(), &reason.to_string());
        let farewell = async {
            writer.shutdown().await?;
            while !matches!(reason, CloseReason::PeerClosed | CloseReason::ReadError)
                && poll_fn(|cx| self.inbox.poll_input(cx)).await?.is_some()
            {
                tokio::task::yield_now().await;
            }
            std::io::Result::Ok(())
        };
        _ = timeout(linger, farewell).await;
    }
}

impl Drop for Connection {
    /// Others may hold the outbox for longer; its socket and its charge go now.
    fn drop(&mut self) {
        self.outbox.cut(CloseReason::Panic);
        self.outbox.detach();
    }
}

/// Goes to the back of the run queue. Unlike `yield_now`, it costs no system call.
pub(in crate::transport) fn let_ready_tasks_run() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
