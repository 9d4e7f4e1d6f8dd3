//! Bytes waiting to be written to one connection, and the way to get its task's attention.
//!
//! Any thread appends whole frames and then writes them itself, without blocking. The connection's
//! own task is woken only if the socket is full, and does the writing until it has caught up.
//! Frames never interleave, and each publisher's frames keep their order.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use midge_proto::Encode;
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;

use super::backlog::Backlog;
use super::frames::Frames;
use super::pacing::Progress;
use crate::transport::stream::Writer;
use crate::transport::{Budget, CloseReason, Meter, OutputLimits, Pace};

/// Hands out small dense numbers, so that a thread can index its staging by outbox.
static SLOTS: Mutex<Slab<()>> = Mutex::new(Slab::new());

/// How well a receiver is keeping up, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    /// Its socket takes what is offered.
    Clear,
    /// Its socket is full, but it is reading at a useful rate.
    Behind,
    /// It is not.
    Stalled,
    /// It takes no more frames.
    Closed,
}

/// How a connection ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ending {
    pub reason: CloseReason,
    /// The pending bytes that were thrown away.
    pub discarded: usize,
}

/// What the connection's task has to act on.
pub(in crate::transport) struct Status {
    pub ending: Option<Ending>,
    pub is_notified: bool,
    /// Since the last status.
    pub has_had_output: bool,
    pub is_drained: bool,
    pub write_deadline: Option<Instant>,
}

pub(crate) struct Outbox {
    slot: usize,
    /// A copy of what `state` implies, for reading per message without the lock.
    condition: AtomicU8,
    pub sent: Meter,
    budget: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    limits: OutputLimits,
    backlog: Backlog,
    /// Absent before the handshake ends, and while some thread is writing.
    writer: Option<Box<dyn Writer>>,
    /// The length and footprint of the frames which that thread took along.
    in_hand: (usize, usize),
    /// Present from when the socket fills up until the backlog is gone.
    progress: Option<Progress>,
    /// Input not yet acted on: an unfinished message, or what a paced publisher has waiting.
    held_input: usize,
    charged: usize,
    ending: Option<Ending>,
    is_discarding: bool,
    is_notified: bool,
    has_had_output: bool,
    owner: Option<Waker>,
    paced: Vec<Waker>,
}

impl State {
    fn pending(&self) -> usize {
        self.backlog.len() + self.in_hand.0
    }

    fn draining_until(&self, now: Instant) -> Option<Instant> {
        self.progress?.draining_until(now)
    }

    fn wake_owner(&self) {
        if let Some(owner) = &self.owner {
            owner.wake_by_ref();
        }
    }

    fn discard(&mut self, reason: CloseReason) {
        let discarded = self.pending() + self.held_input;
        self.ending.get_or_insert(Ending { reason, discarded });
        self.is_discarding = true;
        (self.backlog, self.in_hand, self.progress, self.held_input) = Default::default();
        self.wake_owner();
    }
}

impl Outbox {
    pub(crate) fn new(budget: Arc<Budget>, limits: OutputLimits) -> Arc<Self> {
        let state = Mutex::new(State {
            limits,
            backlog: Backlog::default(),
            writer: None,
            in_hand: (0, 0),
            progress: None,
            held_input: 0,
            charged: 0,
            ending: None,
            is_discarding: false,
            is_notified: false,
            has_had_output: false,
            owner: None,
            paced: Vec::new(),
        });
        let (slot, condition) = (SLOTS.lock().insert(()), AtomicU8::new(Condition::Clear as u8));
        Arc::new(Self { slot, condition, sent: Meter::default(), budget, state })
    }

    #[inline]
    pub(in crate::transport) fn slot(&self) -> usize {
        self.slot
    }

    pub(in crate::transport) fn budget(&self) -> &Arc<Budget> {
        &self.budget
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

    /// Bytes that the socket has not taken yet.
    pub(crate) fn pending(&self) -> usize {
        self.state.lock().pending()
    }

    /// Pending output plus held input.
    pub(in crate::transport) fn held(&self) -> usize {
        let state = self.state.lock();
        state.pending() + state.held_input
    }

    /// Whether it is draining, with little more pending than paced publishers leave.
    pub(crate) fn has_room(&self) -> bool {
        let state = self.state.lock();
        self.condition() <= Condition::Behind
            && state.pending() <= state.limits.high_water() / 4 * 5
    }

    pub(in crate::transport) fn could_hold(&self, bytes: usize) -> bool {
        bytes <= self.state.lock().limits.max_pending
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.state.lock().ending
    }

    pub(crate) fn set_limits(&self, limits: OutputLimits) {
        self.state.lock().limits = limits;
    }

    pub(crate) fn attach(&self, writer: Box<dyn Writer>) {
        self.state.lock().writer = Some(writer);
    }

    pub(in crate::transport) fn detach(&self) -> Option<Box<dyn Writer>> {
        let mut state = self.state.lock();
        state.owner = None;
        state.writer.take()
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
        self.settle(state, Instant::now());
    }

    /// Ends the connection at once. Its peer has seen a gapless prefix of the stream.
    pub(crate) fn cut(self: &Arc<Self>, reason: CloseReason) {
        let mut state = self.state.lock();
        state.discard(reason);
        self.settle(state, Instant::now());
    }

    pub(in crate::transport) fn push(&self, frames: Frames) {
        let mut state = self.state.lock();
        if state.ending.is_none() {
            let will_wait = state.progress.is_some();
            state.backlog.push(frames, will_wait);
            state.has_had_output = true;
        }
    }

    /// Writes what the socket takes, and applies the limits to the rest. Returns whether the caller
    /// has to wait for room.
    pub(in crate::transport) fn flush(self: &Arc<Self>, now: Instant, pace: Pace) -> bool {
        let mut state = self.state.lock();
        if state.progress.is_none() {
            _ = self.write(&mut state, &mut Context::from_waker(Waker::noop()), now);
            if state.progress.is_some() || (state.pending() > 0 && state.writer.is_some()) {
                state.wake_owner();
            }
        }
        // Paced publishers may take a draining receiver past its limit, by one batch each.
        let is_waited_for = pace != Pace::Never && self.wait_until(&state, now).is_some();
        if state.progress.is_some() && state.pending() > state.limits.max_pending && !is_waited_for
        {
            state.discard(CloseReason::MaxPending);
        }
        self.settle(state, now);
        self.budget.enforce();
        is_waited_for && pace == Pace::ByReceivers
    }

    /// Until when a publisher should wait, if at all. It is woken earlier if room appears.
    pub(in crate::transport) fn poll_room(
        &self,
        cx: &Context<'_>,
        now: Instant,
    ) -> Option<Instant> {
        let mut state = self.state.lock();
        let until = self.wait_until(&state, now)?;
        if !state.paced.iter().any(|waker| waker.will_wake(cx.waker())) {
            state.paced.push(cx.waker().clone());
        }
        Some(until)
    }

    fn wait_until(&self, state: &State, now: Instant) -> Option<Instant> {
        let until = state.draining_until(now).filter(|_| state.ending.is_none())?;
        (state.pending() > state.limits.high_water() || self.budget.is_tight()).then_some(until)
    }

    /// Charges the budget for the input that the connection holds.
    pub(in crate::transport) fn charge_input(self: &Arc<Self>, bytes: usize) {
        let mut state = self.state.lock();
        state.held_input = if state.is_discarding { 0 } else { bytes };
        self.settle(state, Instant::now());
        self.budget.enforce();
    }

    /// The owner's turn: writes any backlog, and reports what else needs doing.
    pub(in crate::transport) fn poll(self: &Arc<Self>, cx: &mut Context<'_>) -> Status {
        let mut state = self.state.lock();
        if !state.owner.as_ref().is_some_and(|owner| owner.will_wake(cx.waker())) {
            state.owner = Some(cx.waker().clone());
        }
        let now = (state.pending() > 0 || state.progress.is_some()).then(Instant::now);
        if let Some(now) = now {
            if self.write(&mut state, cx, now).is_ready() && state.pending() > 0 {
                cx.waker().wake_by_ref();
            }
            if state.progress.is_some_and(|progress| progress.deadline(state.limits) <= now) {
                state.discard(CloseReason::WriteDeadline);
            }
        }
        let status = Status {
            ending: state.ending,
            is_notified: mem::take(&mut state.is_notified),
            has_had_output: mem::take(&mut state.has_had_output),
            is_drained: state.pending() == 0 && state.progress.is_none(),
            write_deadline: state.progress.map(|progress| progress.deadline(state.limits)),
        };
        if let Some(now) = now {
            self.settle(state, now);
        }
        status
    }

    /// Writes with the lock released, so that other threads can go on appending. If one is already
    /// writing this returns `Pending`, and that thread sees to what it leaves behind.
    fn write(
        &self,
        state: &mut MutexGuard<'_, State>,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Poll<()> {
        if state.pending() == 0 && state.progress.is_none() {
            return Poll::Ready(());
        }
        let Some(mut writer) = state.writer.take() else { return Poll::Pending };
        let mut taken = mem::take(&mut state.backlog);
        let offered = taken.len();
        state.in_hand = (offered, taken.footprint());
        let outcome = MutexGuard::unlocked(state, || taken.poll_write(Pin::new(&mut *writer), cx));
        state.in_hand = (0, 0);
        if state.is_discarding {
            return Poll::Ready(());
        }
        let (written, is_behind) = (offered - taken.len(), taken.len() > 0 || outcome.is_pending());
        if is_behind && state.progress.is_none() {
            taken.compact();
        }
        taken.append(mem::take(&mut state.backlog), is_behind);
        (state.backlog, state.writer) = (taken, Some(writer));

        let (pending, limits) = (state.pending(), state.limits);
        match &mut state.progress {
            Some(progress) if is_behind => progress.record(now, written, pending, limits),
            progress => *progress = is_behind.then(|| Progress::new(now)),
        }
        if let Poll::Ready(Err(_)) = outcome {
            state.discard(CloseReason::WriteError);
        } else if state.ending.is_some() && !is_behind {
            state.wake_owner();
        }
        outcome.map(drop)
    }

    /// Brings the condition, the budget and the waiting publishers in line with `state`.
    fn settle(self: &Arc<Self>, mut state: MutexGuard<'_, State>, now: Instant) {
        let condition = match state.progress {
            _ if state.ending.is_some() => Condition::Closed,
            None => Condition::Clear,
            Some(_) if state.draining_until(now).is_some() => Condition::Behind,
            Some(_) => Condition::Stalled,
        };
        if condition != self.condition() {
            self.condition.store(condition as u8, Relaxed);
        }
        let output = state.backlog.footprint() + state.in_hand.1;
        let charge = state.held_input + state.progress.map_or(0, |_| output);
        if charge != state.charged {
            self.budget.recharge(self, mem::replace(&mut state.charged, charge), charge);
        }
        if !state.paced.is_empty() && self.wait_until(&state, now).is_none() {
            mem::take(&mut state.paced).into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        SLOTS.lock().remove(self.slot);
    }
}
