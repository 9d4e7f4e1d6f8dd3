//! The output of one batch, gathered per receiver without taking any lock.
//!
//! Frames are encoded straight into a buffer that then moves into the receiver's outbox whole, so
//! the only shared write is one hand-over per receiver and batch.

use std::sync::Arc;

use bytes::Bytes;
use midge_proto::{Buffer, Encode, Escaped};

use super::flush::Unflushed;
use super::frames::Frames;
use super::outbox::Outbox;
use super::pacing::Condition;
use super::payload::Payload;
use super::traffic::Traffic;
use crate::transport::close::CloseReason;

/// From this size a payload is cheaper to refer to than to copy.
const SHARE_FROM: usize = 16 << 10;

/// From this size it is worth sharing between backlogs, to save memory.
const SHARE_BACKLOGGED_FROM: usize = 256;

/// A batch ends once it has staged this much, plus an allowance per receiver that lets a wide
/// fan-out still make large writes.
const BATCH_BYTES: usize = 512 << 10;
const BYTES_PER_RECEIVER: usize = 48 << 10;
const MAX_BATCH_BYTES: usize = 12 << 20;

/// The frames for one receiver.
struct Stage {
    outbox: Arc<Outbox>,
    frames: Frames,
    traffic: Traffic,
    condition: Condition,
}

/// What all stages of a batch have in common.
#[derive(Default)]
struct Common {
    /// The buffer that the batch's payloads lie in.
    input: Bytes,
    /// The latest payload that could be shared: its address and length, and its shared form.
    latest: ((usize, usize), Option<Payload>),
    room: isize,
    is_tracing: bool,
    /// For a clear receiver and for a backlogged one, the size below which a message is simply
    /// copied. It is 0 while frames are logged.
    simple_below: [usize; 2],
}

#[derive(Default)]
pub(crate) struct Staging {
    stages: Vec<Stage>,
    /// By outbox slot, where its stage may be. An entry counts only if that stage has the outbox.
    positions: Vec<u32>,
    common: Common,
    /// All the room that the batch has been given so far.
    allowance: isize,
}

impl Staging {
    pub(crate) fn begin(&mut self, input: Bytes) {
        self.common.input = input;
        self.common.room = BATCH_BYTES as isize;
        self.common.is_tracing = tracing::enabled!(tracing::Level::TRACE);
        self.common.simple_below =
            if self.common.is_tracing { [0; 2] } else { [SHARE_FROM, SHARE_BACKLOGGED_FROM] };
        self.allowance = self.common.room;
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.common.room <= 0
    }

    /// Counts work that stages nothing as if it were `bytes` of output.
    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) {
        self.common.room -= bytes as isize;
    }

    /// The work that the batch has done, in bytes of output.
    #[inline]
    pub(crate) fn spent(&self) -> isize {
        self.allowance - self.common.room
    }

    /// Where to write frames for `outbox`.
    #[inline(always)]
    pub(crate) fn to(&mut self, outbox: &Arc<Outbox>) -> Output<'_> {
        let known = self.positions.get(outbox.slot()).map(|&at| at as usize).filter(|&at| {
            self.stages.get(at).is_some_and(|stage| Arc::ptr_eq(&stage.outbox, outbox))
        });
        let at = known.unwrap_or_else(|| self.open(outbox));
        let Stage { outbox, frames, traffic, condition } = &mut self.stages[at];
        Output { outbox, frames, traffic, condition: *condition, common: &mut self.common }
    }

    #[inline(never)]
    fn open(&mut self, outbox: &Arc<Outbox>) -> usize {
        let at = self.stages.len();
        if self.positions.len() <= outbox.slot() {
            self.positions.resize(outbox.slot() + 1, 0);
        }
        self.positions[outbox.slot()] = at as u32;
        if at < MAX_BATCH_BYTES / BYTES_PER_RECEIVER {
            self.common.room += BYTES_PER_RECEIVER as isize;
            self.allowance += BYTES_PER_RECEIVER as isize;
        }
        let (frames, condition) = (Frames::pooled(), outbox.condition());
        let traffic = Traffic::default();
        self.stages.push(Stage { outbox: outbox.clone(), frames, traffic, condition });
        at
    }

    /// Hands every stage to its outbox and adds those to `unflushed`.
    ///
    /// `last` goes last, so that a PONG in it cannot overtake the publishes it vouches for.
    pub(crate) fn commit(&mut self, last: Option<&Arc<Outbox>>, unflushed: &mut Unflushed) {
        let is_last = |stage: &mut Stage| last.is_some_and(|last| Arc::ptr_eq(&stage.outbox, last));
        let last = self.stages.iter_mut().position(is_last).map(|at| self.stages.remove(at));
        for Stage { outbox, frames, traffic, .. } in self.stages.drain(..).chain(last) {
            if frames.len() == 0 {
                frames.recycle();
            } else {
                outbox.sent.add(traffic);
                unflushed.bytes += frames.footprint();
                outbox.push(frames);
                unflushed.outboxes.push(outbox);
                unflushed.deliveries += traffic.msgs;
            }
        }
    }

    /// Lets go of the input, so that its buffer can be read into again.
    pub(crate) fn end(&mut self) {
        (self.common.input, self.common.latest) = Default::default();
    }
}

/// Appends frames to one receiver's stage.
pub(crate) struct Output<'a> {
    outbox: &'a Arc<Outbox>,
    frames: &'a mut Frames,
    traffic: &'a mut Traffic,
    condition: Condition,
    common: &'a mut Common,
}

impl Output<'_> {
    /// Appends a message's frame, and counts `size` bytes of traffic for it.
    #[inline(always)]
    pub(crate) fn message(&mut self, op: impl Encode, size: usize) {
        self.traffic.count(size);
        if size < self.common.simple_below[usize::from(self.condition != Condition::Clear)] {
            let mut window = self.frames.window();
            op.encode(&mut window);
            if let Some(len) = window.written() {
                self.frames.advance(len);
                self.common.room -= len as isize;
                return;
            }
        }
        Output { frames: self.frames, traffic: self.traffic, common: self.common, ..*self }
            .frame(&{ op });
    }

    /// Appends any frame.
    #[inline(never)]
    pub(crate) fn frame(&mut self, op: &impl Encode) {
        // One message for very many subscriptions can take a batch far past its size.
        let is_overdrawn = self.common.room < 0;
        if is_overdrawn
            && !self.outbox.is_internal()
            && self.frames.footprint() > 2 * MAX_BATCH_BYTES
            && !self.outbox.could_hold(self.frames.len())
        {
            return self.outbox.cut(CloseReason::MaxPending);
        }
        let start = self.frames.copied().len();
        if let Some(payload) = op.encode_head(self.frames) {
            let share_from = if self.condition == Condition::Clear && !is_overdrawn {
                SHARE_FROM
            } else {
                SHARE_BACKLOGGED_FROM
            };
            if payload.len() < share_from || self.outbox.is_internal() || !self.splice(payload) {
                self.frames.put(payload);
            }
            self.frames.put(b"\r\n");
        }
        let frame = &self.frames.copied()[start..];
        self.common.room -= frame.len() as isize;
        if self.common.is_tracing && !self.outbox.is_internal() {
            tracing::trace!("->> [{}]", first_line(frame));
        }
    }

    /// Refers to `payload` instead of copying it, if that pays.
    #[inline(never)]
    fn splice(&mut self, payload: &[u8]) -> bool {
        let Common { input, latest, room, .. } = self.common;
        if !input.as_ptr_range().contains(&payload.as_ptr()) {
            return false;
        }
        let is_repeat = latest.0 == (payload.as_ptr().addr(), payload.len());
        if !is_repeat {
            *latest = ((payload.as_ptr().addr(), payload.len()), None);
        }
        let will_wait = self.condition != Condition::Clear;
        if will_wait && payload.len() < SHARE_FROM && !is_repeat {
            return false;
        }
        let mut shared = latest.1.get_or_insert_with(|| input.slice_ref(payload).into()).clone();
        if will_wait {
            shared.charge(self.outbox.budget());
        }
        *room -= payload.len() as isize;
        self.frames.splice(shared);
        true
    }
}

/// A frame's control line, as a trace shows it.
#[cold]
pub(crate) fn first_line(frame: &[u8]) -> Escaped<'_> {
    Escaped(frame.split(|&byte| byte == b'\r').next().unwrap_or_default())
}
