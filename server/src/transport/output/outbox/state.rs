//! The part of an outbox that is behind its lock, and the rules that follow from it.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use midge_proto::{Encode, ProtocolError};

use crate::transport::close::{CloseReason, Ending};
use crate::transport::output::backlog::Backlog;
use crate::transport::output::budget::{Activity, Budget, Entry, Holding};
use crate::transport::output::frames::Frames;
use crate::transport::output::pacing::{Condition, OutputLimits, Progress};
use crate::transport::stream::Writer;

/// Input that has been held for this long counts as stalled when memory runs out.
const INPUT_STALLS_AFTER: Duration = Duration::from_secs(1);

/// The most that is kept after a cut, to reach the end of a frame.
const MAX_KEPT: usize = 2 << 20;

/// Who takes the frames out.
#[derive(Debug, Clone, Copy)]
pub(super) enum Receiver {
    Socket(OutputLimits),
    /// Code inside the node. It is never cut, and publishers wait while it is over its capacity.
    Internal {
        capacity: usize,
    },
}

/// What a cut leaves to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cut {
    /// Whatever leads up to the end of a frame, and then `-ERR 'Slow Consumer'`.
    WithNotice,
    Abrupt,
}

/// The frames that have been taken out of the backlog, but are still pending.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct InFlight {
    pub len: usize,
    pub memory: usize,
}

pub(super) struct State {
    pub receiver: Receiver,
    pub backlog: Backlog,
    /// Absent before the handshake ends, and while some thread is writing.
    pub writer: Option<Box<dyn Writer>>,
    pub in_flight: InFlight,
    /// Present from when the socket fills up until the backlog is gone.
    pub progress: Option<Progress>,
    /// The memory that holds input which has not been acted on, and since when it has.
    pub held_input: Option<(usize, Instant)>,
    pub entry: Entry,
    pub ending: Option<Ending>,
    pub cut: Option<Cut>,
    pub wants_notice: bool,
    pub is_notified: bool,
    pub has_had_output: bool,
    /// Whether the socket has taken bytes after having been full.
    pub has_caught_up: bool,
    /// The connection's own task.
    pub owner: Option<Waker>,
    /// The publishers that wait for room.
    pub paced: Vec<Waker>,
}

impl State {
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            backlog: Backlog::default(),
            writer: None,
            in_flight: InFlight::default(),
            progress: None,
            held_input: None,
            entry: Entry::default(),
            ending: None,
            cut: None,
            wants_notice: false,
            is_notified: false,
            has_had_output: false,
            has_caught_up: false,
            owner: None,
            paced: Vec::new(),
        }
    }

    pub fn limits(&self) -> OutputLimits {
        match self.receiver {
            Receiver::Socket(limits) => limits,
            Receiver::Internal { .. } => {
                OutputLimits { max_pending: usize::MAX, write_deadline: Duration::MAX }
            }
        }
    }

    pub fn pending(&self) -> usize {
        self.backlog.len() + self.in_flight.len
    }

    /// Whether there is nothing to write, not even inside a TLS or WebSocket writer.
    pub fn is_drained(&self) -> bool {
        self.pending() == 0 && self.progress.is_none()
    }

    fn input_len(&self) -> usize {
        self.held_input.map_or(0, |(bytes, _)| bytes)
    }

    pub fn condition(&self) -> Condition {
        match (self.receiver, self.progress) {
            _ if self.ending.is_some() => Condition::Closed,
            (Receiver::Internal { capacity }, _) if self.pending() > capacity => Condition::Behind,
            (_, None) => Condition::Clear,
            (_, Some(progress)) if progress.is_stalled() => Condition::Stalled,
            (_, Some(_)) => Condition::Behind,
        }
    }

    pub fn holds_up_publishers(&self, budget: &Budget) -> bool {
        self.condition() == Condition::Behind
            && match self.receiver {
                Receiver::Socket(limits) => {
                    self.pending() > limits.high_water() || budget.is_tight()
                }
                Receiver::Internal { .. } => true,
            }
    }

    /// The memory to charge to the budget. Shared payloads are charged by themselves.
    pub fn charge(&self) -> usize {
        let output = match self.receiver {
            Receiver::Internal { capacity } => self.pending().saturating_sub(capacity),
            Receiver::Socket(_) if self.progress.is_none() => 0,
            Receiver::Socket(_) => {
                let buffered = self.writer.as_ref().map_or(0, |writer| writer.buffer_size());
                self.backlog.memory() + self.in_flight.memory + buffered
            }
        };
        output + self.input_len()
    }

    pub fn holding(&self, now: Instant) -> Holding {
        let is_stalled = self.progress.is_some_and(|it| it.is_stalled())
            || self.held_input.is_some_and(|(_, since)| now > since + INPUT_STALLS_AFTER);
        let activity = match self.cut {
            Some(_) => Activity::Expendable,
            None if is_stalled => Activity::Stalled,
            None => Activity::Moving,
        };
        Holding { activity, bytes: self.pending() + self.input_len() }
    }

    pub fn wake_owner(&self) {
        if let Some(owner) = &self.owner {
            owner.wake_by_ref();
        }
    }

    /// Takes no more frames, and discards those that are queued. A second cut is always abrupt.
    pub fn cut(&mut self, reason: CloseReason, budget: &Arc<Budget>, now: Instant) {
        if reason.is_slow_consumer() && matches!(self.receiver, Receiver::Internal { .. }) {
            return;
        }
        let is_slow_reader = match reason {
            // The budget also evicts connections for the input that they hold.
            CloseReason::MemoryBudget => self.progress.is_some(),
            _ => reason.is_slow_consumer(),
        };
        let is_told = is_slow_reader && self.wants_notice && self.ending.is_none();
        let discarded = self.pending() + self.input_len();
        self.ending.get_or_insert(Ending { reason, discarded });
        self.cut = Some(if is_told { Cut::WithNotice } else { Cut::Abrupt });
        self.held_input = None;
        if is_told && self.writer.is_none() {
            // Only the thread that is writing will know where the stream has got to.
            (self.backlog, self.in_flight.memory) = Default::default();
        } else {
            self.truncate(budget, now);
        }
        self.wake_owner();
    }

    /// Discards what the cut does not leave to be written.
    pub fn truncate(&mut self, budget: &Arc<Budget>, now: Instant) {
        let started = mem::take(&mut self.backlog).into_started_run();
        if self.cut == Some(Cut::WithNotice) && started.len() <= MAX_KEPT {
            let mut notice = Frames::default();
            ProtocolError::SlowConsumer.encode(&mut notice);
            self.backlog = started;
            self.backlog.push(notice, Some(budget));
            self.progress = self.progress.map(|_| Progress::new(now));
        } else {
            (self.cut, self.progress) = (Some(Cut::Abrupt), None);
            self.in_flight = InFlight::default();
        }
    }
}
