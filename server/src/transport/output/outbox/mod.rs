//! Bytes waiting to be written to one connection, and the way to get its task's attention.
//!
//! Any thread appends whole frames and then writes them itself, without blocking. The connection's
//! own task is woken only if the socket is full, and does the writing until it has caught up.
//! Frames never interleave, and each publisher's frames keep their order.

#[cfg(test)]
mod interleavings;
mod state;

use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use midge_proto::Encode;
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tokio::runtime::Handle;

use self::state::{Cut, InFlight, Receiver, State};
use super::backlog::Backlog;
use super::budget::{Budget, Holder, Holding};
use super::frames::Frames;
use super::pacing::{Condition, OutputLimits, Pace, Progress};
use super::traffic::Meter;
use crate::transport::close::{CloseReason, Ending};
use crate::transport::stream::Writer;

/// Hands out small dense numbers, so that a thread can index its staging by outbox.
static SLOTS: Mutex<Slab<()>> = Mutex::new(Slab::new());

/// What the connection's task has to act on.
pub(in crate::transport) struct Status {
    pub ending: Option<Ending>,
    pub is_notified: bool,
    /// Whether frames have been queued since the last status.
    pub has_had_output: bool,
    /// Whether the peer has made room in a full socket since the last status.
    pub has_caught_up: bool,
    pub is_drained: bool,
    /// When to poll again at the latest: a reader then counts as stalled, or is cut.
    pub next_check: Option<Instant>,
}

pub(crate) struct Outbox {
    slot: usize,
    /// These two are copies of what `state` implies, for reading per message without the lock.
    condition: AtomicU8,
    is_congested: AtomicBool,
    is_internal: bool,
    pub sent: Meter,
    budget: Arc<Budget>,
    /// The runtime of the thread that owns the socket.
    runtime: OnceLock<Handle>,
    state: Mutex<State>,
}

impl Outbox {
    pub(crate) fn new(budget: Arc<Budget>, limits: OutputLimits) -> Arc<Self> {
        Self::with_receiver(budget, Receiver::Socket(limits))
    }

    /// An outbox without a socket, emptied by [`Outbox::poll_take`]. It never drops a frame, and
    /// publishers wait for as long as it holds more than `capacity` bytes, or until it is closed.
    pub(crate) fn internal(budget: Arc<Budget>, capacity: usize) -> Arc<Self> {
        Self::with_receiver(budget, Receiver::Internal { capacity })
    }

    fn with_receiver(budget: Arc<Budget>, receiver: Receiver) -> Arc<Self> {
        Arc::new(Self {
            slot: SLOTS.lock().insert(()),
            condition: AtomicU8::new(Condition::Clear as u8),
            is_congested: AtomicBool::new(false),
            is_internal: matches!(receiver, Receiver::Internal { .. }),
            sent: Meter::default(),
            budget,
            runtime: OnceLock::new(),
            state: Mutex::new(State::new(receiver)),
        })
    }

    #[inline]
    pub(super) fn slot(&self) -> usize {
        self.slot
    }

    #[inline]
    pub(crate) fn is_internal(&self) -> bool {
        self.is_internal
    }

    pub(in crate::transport) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub(super) fn runtime(&self) -> Option<&Handle> {
        self.runtime.get()
    }

    #[inline]
    pub(crate) fn condition(&self) -> Condition {
        match self.condition.load(Relaxed) {
            0 => Condition::Clear,
            1 => Condition::Behind,
            2 => Condition::Stalled,
            _ => Condition::Closed,
        }
    }

    /// Whether publishers should wait for it: it is far behind, but reading.
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.is_congested.load(Relaxed)
    }

    /// Bytes that the socket has not taken yet.
    pub(crate) fn pending(&self) -> usize {
        self.state.lock().pending()
    }

    /// Whether it is draining, with little more pending than paced publishers leave.
    pub(crate) fn has_room(&self) -> bool {
        let state = self.state.lock();
        self.condition() <= Condition::Behind
            && state.pending() <= state.limits().high_water() / 4 * 5
    }

    pub(super) fn could_hold(&self, bytes: usize) -> bool {
        bytes <= self.state.lock().limits().max_pending
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.state.lock().ending
    }

    pub(crate) fn set_limits(&self, limits: OutputLimits) {
        if let Receiver::Socket(current) = &mut self.state.lock().receiver {
            *current = limits;
        }
    }

    /// Sets whether a reader that is cut for being slow is sent `-ERR 'Slow Consumer'`.
    pub(crate) fn set_slow_consumer_notice(&self, is_sent: bool) {
        self.state.lock().wants_notice = is_sent;
    }

    /// Gives it its socket. Call it on the thread that owns the socket.
    pub(crate) fn attach(&self, writer: Box<dyn Writer>) {
        self.state.lock().writer = Some(writer);
        if let Ok(runtime) = Handle::try_current() {
            self.runtime.get_or_init(|| runtime);
        }
    }

    /// Takes the socket back. After an abrupt cut there is nothing more to say, so it is dropped.
    pub(in crate::transport) fn detach(&self) -> Option<Box<dyn Writer>> {
        let mut state = self.state.lock();
        state.owner = None;
        state.writer.take().filter(|_| state.cut != Some(Cut::Abrupt))
    }

    /// Queues one frame outside any batch, and writes it.
    pub(crate) fn send(self: &Arc<Self>, op: &impl Encode) {
        let mut frames = Frames::pooled();
        op.encode(&mut frames);
        self.push(frames);
        self.flush(Instant::now(), Pace::Incidental);
    }

    /// Makes the connection's task see [`Event::Notified`](crate::transport::Event::Notified).
    pub(crate) fn notify(&self) {
        let mut state = self.state.lock();
        state.is_notified = true;
        state.wake_owner();
    }

    /// Ends the connection once what is queued has been written. The first reason given stands.
    pub(crate) fn close(self: &Arc<Self>, reason: CloseReason) {
        let mut state = self.state.lock();
        state.ending.get_or_insert(Ending { reason, discarded: 0 });
        state.wake_owner();
        self.settle(state);
    }

    /// Ends the connection without writing what is queued. Its peer gets a gapless prefix.
    pub(crate) fn cut(self: &Arc<Self>, reason: CloseReason) {
        let mut state = self.state.lock();
        state.cut(reason, &self.budget, Instant::now());
        self.settle(state);
    }

    pub(super) fn push(&self, frames: Frames) {
        let mut state = self.state.lock();
        if state.ending.is_none() {
            let will_wait = state.progress.is_some() || self.is_internal();
            state.backlog.push(frames, will_wait.then_some(&self.budget));
            state.has_had_output = true;
        }
    }

    /// Writes what the socket takes, and applies the limits to the rest. Returns whether the caller
    /// has to wait for room.
    pub(super) fn flush(self: &Arc<Self>, now: Instant, pace: Pace) -> bool {
        let mut state = self.state.lock();
        if self.is_internal() {
            state.owner.take().into_iter().for_each(Waker::wake);
        } else if state.progress.is_none() {
            _ = self.write(&mut state, &mut Context::from_waker(Waker::noop()), now);
            if !state.is_drained() && state.writer.is_some() {
                state.wake_owner();
            }
        }
        // Paced publishers may take a draining receiver past its limit, by one batch each.
        let is_waited_for = pace != Pace::Never && state.holds_up_publishers(&self.budget);
        let is_over = state.progress.is_some() && state.pending() > state.limits().max_pending;
        if is_over && !is_waited_for && state.cut.is_none() {
            state.cut(CloseReason::MaxPending, &self.budget, now);
        }
        self.settle(state);
        self.budget.enforce();
        is_waited_for && pace == Pace::ByReceivers
    }

    /// Ready when publishers need not wait for it. They need no timer, since the connection's own
    /// task notices when its reader stalls.
    pub(super) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if !state.holds_up_publishers(&self.budget) {
            return Poll::Ready(());
        }
        if !state.paced.iter().any(|waker| waker.will_wake(cx.waker())) {
            state.paced.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Charges the budget for the input that the connection holds.
    pub(in crate::transport) fn charge_input(self: &Arc<Self>, bytes: usize) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let since = state.held_input.filter(|&(held, _)| held <= bytes).map_or(now, |it| it.1);
        state.held_input = (bytes > 0 && state.cut.is_none()).then_some((bytes, since));
        self.settle(state);
        self.budget.enforce();
    }

    /// The owner's turn: writes any backlog, and reports what else needs doing.
    pub(in crate::transport) fn poll(self: &Arc<Self>, cx: &mut Context<'_>) -> Status {
        let mut state = self.state.lock();
        if !state.owner.as_ref().is_some_and(|owner| owner.will_wake(cx.waker())) {
            state.owner = Some(cx.waker().clone());
        }
        let now = (!state.is_drained()).then(Instant::now);
        if let Some(now) = now {
            if self.write(&mut state, cx, now).is_ready() && !state.is_drained() {
                cx.waker().wake_by_ref();
            }
            if state.progress.is_some_and(|progress| progress.deadline(state.limits()) <= now) {
                state.cut(CloseReason::WriteDeadline, &self.budget, now);
            }
        }
        let status = Status {
            ending: state.ending,
            is_notified: mem::take(&mut state.is_notified),
            has_had_output: mem::take(&mut state.has_had_output),
            has_caught_up: mem::take(&mut state.has_caught_up),
            is_drained: state.is_drained(),
            next_check: state.progress.map(|progress| progress.next_check(state.limits())),
        };
        if now.is_some() {
            self.settle(state);
        }
        status
    }

    /// Takes all that is queued in an internal outbox.
    pub(crate) fn poll_take(self: &Arc<Self>, cx: &mut Context<'_>) -> Poll<Taken> {
        let mut state = self.state.lock();
        if state.backlog.len() == 0 {
            state.owner = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let frames = mem::take(&mut state.backlog);
        state.in_flight.len += frames.len();
        Poll::Ready(Taken { outbox: self.clone(), frames })
    }

    /// Writes with the lock released, so that other threads can go on appending. If one is already
    /// writing this returns `Pending`, and that thread sees to what it leaves behind.
    fn write(
        &self,
        state: &mut MutexGuard<'_, State>,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Poll<()> {
        if state.is_drained() {
            return Poll::Ready(());
        }
        let Some(mut writer) = state.writer.take() else { return Poll::Pending };
        let mut taken = mem::take(&mut state.backlog);
        let (offered, earlier_cut) = (taken.len(), state.cut);
        state.in_flight = InFlight { len: offered, memory: taken.memory() };
        let outcome = MutexGuard::unlocked(state, || taken.poll_write(Pin::new(&mut *writer), cx));
        state.in_flight = InFlight::default();
        if state.cut == Some(Cut::Abrupt) {
            return Poll::Ready(());
        }
        let (written, is_behind) = (offered - taken.len(), taken.len() > 0 || outcome.is_pending());
        taken.append(mem::take(&mut state.backlog));
        if is_behind && state.progress.is_none() {
            taken.prepare_to_wait(&self.budget);
        }
        (state.backlog, state.writer) = (taken, Some(writer));

        let (pending, limits) = (state.pending(), state.limits());
        state.has_caught_up |= written > 0 && state.progress.is_some();
        match &mut state.progress {
            Some(progress) if is_behind => progress.record(now, written, pending, limits),
            progress => *progress = is_behind.then(|| Progress::new(now)),
        }
        if let Poll::Ready(Err(_)) = outcome {
            state.cut(CloseReason::WriteError, &self.budget, now);
        } else if state.cut != earlier_cut {
            state.truncate(&self.budget, now);
            state.wake_owner();
        } else if state.ending.is_some() && !is_behind {
            state.wake_owner();
        }
        outcome.map(drop)
    }

    /// Brings the condition, the budget and the waiting publishers in line with `state`.
    fn settle(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let condition = state.condition();
        if condition != self.condition() {
            self.condition.store(condition as u8, Relaxed);
        }
        let draining = if condition == Condition::Behind { state.pending() } else { 0 };
        let charge = state.charge();
        self.budget.recharge(self, &mut state.entry, charge, draining);
        let is_congested = state.holds_up_publishers(&self.budget);
        if is_congested != self.is_congested() {
            self.is_congested.store(is_congested, Relaxed);
        }
        if !is_congested && !state.paced.is_empty() {
            mem::take(&mut state.paced).into_iter().for_each(Waker::wake);
        }
    }
}

impl Holder for Outbox {
    fn holding(&self, now: Instant) -> Holding {
        self.state.lock().holding(now)
    }

    fn evict(self: Arc<Self>) {
        self.cut(CloseReason::MemoryBudget);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.budget.discharge(&mut self.state.get_mut().entry);
        SLOTS.lock().remove(self.slot);
    }
}

/// Frames from an internal outbox. They count as pending until this is dropped.
pub(crate) struct Taken {
    outbox: Arc<Outbox>,
    frames: Backlog,
}

impl Taken {
    /// Each run is whole frames, provided that no payload was spliced in.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[u8]> {
        self.frames.slices()
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let mut state = self.outbox.state.lock();
        state.in_flight.len = state.in_flight.len.saturating_sub(self.frames.len());
        self.outbox.settle(state);
    }
}
