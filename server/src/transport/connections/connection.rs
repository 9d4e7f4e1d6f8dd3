//! One connection as its task sees it: input, a timer and notifications, with writing kept going
//! in the background of every wait. Every kind of session runs on this.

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
use super::yielding::let_ready_tasks_run;
use crate::transport::close::CloseReason;
use crate::transport::output::flush::{Congestion, Unflushed};
use crate::transport::output::outbox::{Outbox, Status};
use crate::transport::output::pacing::Pace;
use crate::transport::stream::{READ_BUFFER_SIZE, Stream};
use crate::transport::threads::{coalescing, polling};

/// After a read this small, other connections get a turn first, and may share its writes.
const SMALL_READ: usize = 64 << 10;

/// Unfinished frames up to this size are not charged to the budget.
const FREE_INPUT: usize = 4 << 10;

/// Closing a socket with unread input resets it and discards its unsent output. So the peer gets
/// this long to hang up first, or longer if it was behind.
const LINGER: Duration = Duration::from_millis(100);
const LINGER_BEHIND: Duration = Duration::from_secs(2);

/// How long a reader that was cut has to take the notice that says so.
const NOTICE_PATIENCE: Duration = Duration::from_secs(5);

/// A login is awaited this long even if its peer has hung up. Clients wait at least two seconds
/// for their first PONG.
const PROMPT_LOGIN: Duration = Duration::from_secs(1);

/// A login that has no verdict after this long is refused.
const SLOWEST_LOGIN: Duration = Duration::from_secs(30);

/// What [`Connection::next`] has waited for.
pub(crate) enum Event<T> {
    /// Input has been acted on, with this outcome, and the output that it caused is on its way.
    Read(T),
    /// The deadline has passed.
    Timer {
        /// Whether the peer may have been unable to answer a PING since the last timer, and yet is
        /// alive: it was sending a large frame, reading from a full socket, or being paced.
        was_busy: bool,
    },
    /// Somebody called [`Outbox::notify`].
    Notified,
    Closed(CloseReason),
}

pub(crate) struct Connection {
    inbox: Inbox,
    outbox: Arc<Outbox>,
    timer: Pin<Box<Sleep>>,
    is_notified: bool,
    /// Whether the peer was sent anything since its last batch. If not, it is no caller that waits
    /// for each answer, and is not worth polling for.
    has_been_answered: bool,
    /// See [`Event::Timer`].
    was_busy: bool,
    /// Whether its last batch had to wait for a receiver.
    was_paced: bool,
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
            was_busy: false,
            was_paced: false,
            charged_input: 0,
        }
    }

    /// One round of every session's read loop: waits for input, `deadline` or a notification.
    ///
    /// `read` is given input from a frame boundary on. It says how much it used, and returns its
    /// batch if it ran one. That is then flushed, and `pace` says whether to wait for its receivers.
    pub(crate) async fn next<T>(
        &mut self,
        deadline: Instant,
        pace: Pace,
        read: impl FnOnce(&Bytes) -> (Consumed, Option<Unflushed>, T),
    ) -> Event<T> {
        let (unflushed, is_small, outcome) = match poll_fn(|cx| self.poll_event(cx, deadline)).await
        {
            Event::Read(input) => {
                let (is_small, (consumed, unflushed, outcome)) =
                    (input.len() <= SMALL_READ, read(&input));
                self.keep_unused(input, consumed);
                let Some(unflushed) = unflushed else { return Event::Read(outcome) };
                (unflushed, is_small, outcome)
            }
            Event::Timer { was_busy } => return Event::Timer { was_busy },
            Event::Notified => return Event::Notified,
            Event::Closed(reason) => return Event::Closed(reason),
        };
        self.flush(unflushed, pace, is_small).await;
        Event::Read(outcome)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<Event<Bytes>> {
        let (status, is_due) = self.poll_output(cx, Some(deadline));
        // A peer that hung up may have left whole publishes behind: those are still read.
        match status.ending.map(|ending| ending.reason) {
            Some(CloseReason::WriteError) | None => {}
            Some(reason) => return Poll::Ready(Event::Closed(reason)),
        }
        if mem::take(&mut self.is_notified) {
            return Poll::Ready(Event::Notified);
        } else if is_due {
            return Poll::Ready(Event::Timer { was_busy: mem::take(&mut self.was_busy) });
        }
        let unfinished_len = self.inbox.unfinished_len();
        let input = self.inbox.poll_input(cx, self.was_paced || self.is_memory_short());
        if input.is_pending() {
            self.was_busy |= self.inbox.unfinished_len() != unfinished_len;
            self.charge_input();
        }
        input.map(|input| match input {
            Ok(Some(input)) => Event::Read(input),
            Ok(None) => Event::Closed(CloseReason::PeerClosed),
            Err(_) => Event::Closed(CloseReason::ReadError),
        })
    }

    /// Takes back the bytes that `poll_event` gave out, before the thread's next read.
    fn keep_unused(&mut self, input: Bytes, consumed: Consumed) {
        self.was_busy |= matches!(consumed, Consumed::All { used: 0, .. });
        self.inbox.keep(input, consumed);
        if self.inbox.has_unread() && self.is_memory_short() {
            self.inbox.unpin();
        }
        if self.charged_input > 0 || self.inbox.has_unread() {
            self.charge_input();
        }
    }

    /// Whether the budget cannot spare a whole read buffer for this connection.
    fn is_memory_short(&self) -> bool {
        !self.outbox.budget().can_spare(READ_BUFFER_SIZE)
    }

    fn charge_input(&mut self) {
        let held = Some(self.inbox.held()).filter(|&held| held > FREE_INPUT).unwrap_or(0);
        if held != mem::replace(&mut self.charged_input, held) {
            self.outbox.charge_input(held);
        }
    }

    fn prepare_to_wait(&mut self) {
        self.inbox.unpin();
        self.charge_input();
    }

    /// Writes a batch's output, gives other connections a turn, and returns when this one may
    /// read again. `is_small` describes the input that caused the batch.
    async fn flush(&mut self, unflushed: Unflushed, pace: Pace, is_small: bool) {
        coalescing::note_deliveries(unflushed.deliveries);
        if is_small && let Ok(_charge) = unflushed.try_postpone() {
            let_ready_tasks_run().await;
        }
        let is_request = mem::take(&mut self.has_been_answered) && unflushed.expects_answer;
        let is_heavy = !is_small || self.inbox.has_unread() || unflushed.exceeds_a_turn();
        let (now, congestion) = (Instant::now(), unflushed.write(pace));
        polling::note_batch(now, is_request && is_small);
        let is_paced = !congestion.is_empty() && Box::pin(self.wait_for(congestion)).await;
        self.was_busy |= is_paced;
        self.was_paced = is_paced;
        // With more input ready, the task would not wait by itself. Unlike `let_ready_tasks_run`,
        // this lets the thread poll its other sockets.
        if is_heavy && !is_paced {
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether any receiver was behind.
    async fn wait_for(&mut self, mut congestion: Congestion) -> bool {
        poll_fn(|cx| {
            let written = congestion.poll_written(cx);
            if written.is_pending() {
                self.poll_output(cx, None);
            }
            written
        })
        .await;
        if congestion.is_empty() {
            return false;
        }
        self.prepare_to_wait();
        // Publishers that were woken along with this one queue up first, so all get turns.
        let_ready_tasks_run().await;
        self.outbox.budget().count_pacing();
        poll_fn(|cx| {
            let is_ending = self.poll_output(cx, None).0.ending.is_some();
            if is_ending || self.is_notified { Poll::Ready(()) } else { congestion.poll_room(cx) }
        })
        .await;
        true
    }

    /// Awaits `work` without reading. Fails if the connection ends first.
    pub(crate) async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, CloseReason> {
        self.prepare_to_wait();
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
    fn drained(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if self.poll_output(cx, None).0.is_drained { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Writes what it can and arms the timer. Also returns whether `deadline` has passed.
    fn poll_output(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> (Status, bool) {
        let status = self.outbox.poll(cx);
        self.is_notified |= status.is_notified;
        self.has_been_answered |= status.has_had_output;
        self.was_busy |= status.has_caught_up;
        let Some(earliest) = deadline.into_iter().chain(status.next_check).min() else {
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
        self.inbox.clear();
        self.charge_input();
        let is_behind = self.outbox.pending() > 0 || reason.is_slow_consumer();
        let linger = if is_behind { LINGER_BEHIND } else { LINGER };
        let patience =
            if reason.is_slow_consumer() { patience.min(NOTICE_PATIENCE) } else { patience };
        if timeout(patience, self.drained()).await.is_err() {
            return;
        }
        let Some(mut writer) = self.outbox.detach() else { return };
        writer.set_close_code(reason.websocket_code(), &reason.to_string());
        let hang_up = async {
            writer.shutdown().await?;
            while !matches!(reason, CloseReason::PeerClosed | CloseReason::ReadError)
                && poll_fn(|cx| self.inbox.poll_input(cx, true)).await?.is_some()
            {
                tokio::task::yield_now().await;
            }
            std::io::Result::Ok(())
        };
        _ = timeout(linger, hang_up).await;
    }
}

impl Drop for Connection {
    /// Others may hold the outbox for longer; its socket and its charge go now.
    fn drop(&mut self) {
        self.outbox.cut(CloseReason::Panic);
        self.outbox.detach();
    }
}
