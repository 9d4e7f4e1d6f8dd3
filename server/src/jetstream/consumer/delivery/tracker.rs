//! A consumer's working copy: it decides what is delivered next, and what an ack does.
//!
//! Every change is an [`Op`] that is applied here at once and kept for the next command, so the
//! stored consumer later goes through exactly the same states.

use std::sync::Arc;

use midge_store::{Error, Message, MessageLog};

use super::ack::AckedDelivery;
use super::advisory::{Advisory, advise};
use super::backlog::Backlog;
use super::rate::OriginalPace;
use super::schedule::Schedule;
use crate::jetstream::consumer::config::{AckPolicy, ConsumerConfig, ReplayPolicy};
use crate::jetstream::consumer::state::{Awaited, CommandBuf, Consumer, Op, OpBuf, Progress};
use crate::jetstream::context::Context;
use crate::jetstream::time::{Nanos, Timestamp};

pub(crate) struct Tracker {
    consumer: Consumer,
    /// `None` for a consumer that the state machine does not know.
    unrecorded: Option<Unrecorded>,
    schedule: Schedule,
    backlog: Backlog,
    /// For `replay_policy: original`, until the consumer has caught up.
    pace: Option<OriginalPace>,
}

/// The steps that no command holds yet.
struct Unrecorded {
    ops: OpBuf,
    /// The number of deliveries before them.
    follows: u64,
}

pub(super) enum Next<'a> {
    Ready(Delivery<'a>),
    Nothing,
    /// There is a message, but `max_ack_pending` holds it back.
    AwaitingAcks,
    /// There may be a message, but not before this time.
    NotBefore(Timestamp),
}

/// A message that could go out now. Nothing is counted until [`Tracker::delivered`].
pub(super) struct Delivery<'a> {
    pub stored: &'a Message<'a>,
    pub deliveries: u64,
    pub consumer_seq: u64,
    /// `num_pending` after this delivery.
    pub pending: u64,
}

/// How long a consumer rests after a read of the log has failed.
const READ_RETRY: Nanos = Nanos::SECOND;

impl Tracker {
    /// Takes over a stored consumer, whose stream may have changed since it was last recorded.
    pub fn new(consumer: Consumer, is_recorded: bool, log: &MessageLog) -> Self {
        let is_original = consumer.config.replay_policy == ReplayPolicy::Original;
        let mut tracker = Self {
            unrecorded: None,
            schedule: Schedule::default(),
            backlog: Backlog::new(&consumer),
            pace: is_original.then(OriginalPace::default),
            consumer,
        };
        if is_recorded {
            tracker.start_recording();
        }
        let awaited_start = tracker.config().opt_start_seq.saturating_sub(1);
        let last = log.state().last_seq.max(awaited_start);
        if tracker.progress().cursor().max(tracker.consumer.selection.end()) > last {
            tracker.step(Op::Rewound { seq: last });
        }
        tracker.rebuild();
        tracker.purged(log);
        tracker
    }

    fn rebuild(&mut self) {
        self.schedule = Schedule::new(self.progress().awaited(), self.config());
        self.backlog = Backlog::new(&self.consumer);
    }

    #[inline]
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    #[inline]
    pub fn config(&self) -> &ConsumerConfig {
        &self.consumer.config
    }

    #[inline]
    pub fn progress(&self) -> &Progress {
        &self.consumer.progress
    }

    /// `num_pending`.
    pub fn pending(&self, log: &MessageLog) -> Result<u64, Error> {
        self.backlog.count(&self.consumer, log)
    }

    /// How many messages are ahead of the cursor or due again.
    pub fn available(&self, log: &MessageLog) -> u64 {
        self.pending(log).unwrap_or(0) + self.schedule.due_count() as u64
    }

    pub fn reconfigure(&mut self, config: Arc<ConsumerConfig>, log: &MessageLog, now: Timestamp) {
        let has_moved = config.deliver_subject != self.config().deliver_subject;
        self.consumer.reconfigure(config, log);
        if has_moved {
            let awaited: Vec<u64> =
                self.progress().awaited().iter_from(0).map(|it| it.seq).collect();
            awaited.into_iter().for_each(|seq| self.step(Op::Delayed { seq, time: now }));
        }
        self.rebuild();
    }

    #[inline]
    pub fn is_recorded(&self) -> bool {
        self.unrecorded.is_some()
    }

    pub fn start_recording(&mut self) {
        let follows = self.progress().delivered().consumer_seq;
        self.unrecorded = Some(Unrecorded { ops: OpBuf::default(), follows });
    }

    #[inline]
    pub fn has_unrecorded(&self) -> bool {
        self.unrecorded.as_ref().is_some_and(|unrecorded| !unrecorded.ops.is_empty())
    }

    /// Moves the steps since the last call into `command`.
    pub fn record(&mut self, command: &mut CommandBuf) {
        if let Some(Unrecorded { ops, follows }) = &mut self.unrecorded
            && !ops.is_empty()
        {
            command.progress(self.consumer.id, *follows, ops);
            *follows = self.consumer.progress.delivered().consumer_seq;
        }
    }

    #[inline(always)]
    fn step(&mut self, op: Op) {
        self.consumer.apply(op, |_| {});
        if let Some(unrecorded) = &mut self.unrecorded {
            unrecorded.ops.push(op);
        }
    }

    /// What would be delivered next: a message that is due again, or else a new one.
    /// The message is lent from `current`, which the caller keeps for a run of deliveries.
    #[inline]
    pub(super) fn peek<'a, 'log>(
        &mut self,
        log: &'log MessageLog,
        current: &'a mut Option<Message<'log>>,
        now: Timestamp,
    ) -> Next<'a> {
        self.try_peek(log, current, now).unwrap_or_else(|error| {
            tracing::warn!("Consumer {:?} cannot read its stream: {error}", self.config().name);
            Next::NotBefore(now + READ_RETRY)
        })
    }

    #[inline(always)]
    fn try_peek<'a, 'log>(
        &mut self,
        log: &'log MessageLog,
        current: &'a mut Option<Message<'log>>,
        now: Timestamp,
    ) -> Result<Next<'a>, Error> {
        let pending = self.pending(log)?;
        let consumer_seq = self.progress().delivered().consumer_seq + 1;
        while let Some(seq) = self.schedule.first_due() {
            if let Some(message) = log.get(seq)? {
                let stored = current.insert(message);
                let deliveries =
                    self.progress().awaited().get(seq).map_or(1, |it| it.deliveries) + 1;
                return Ok(Next::Ready(Delivery { stored, deliveries, consumer_seq, pending }));
            }
            self.settle(seq);
        }
        if pending == 0 {
            self.pace = None;
            return Ok(Next::Nothing);
        }
        let limit = self.config().max_ack_pending;
        if limit > 0 && self.progress().awaited().len() as i64 >= limit {
            return Ok(Next::AwaitingAcks);
        }
        let is_found = self.backlog.read_first(&self.consumer, log, current)?;
        let Some(stored) = current.as_ref().filter(|_| is_found) else {
            self.backlog.subtract(pending);
            return Ok(Next::Nothing);
        };
        match self.pace.as_ref().map(|pace| pace.due(stored.time())) {
            Some(due) if due > now => Ok(Next::NotBefore(due)),
            _ => {
                let pending = pending - 1;
                Ok(Next::Ready(Delivery { stored, deliveries: 1, consumer_seq, pending }))
            }
        }
    }

    /// Counts the delivery that [`Self::peek`] has just offered.
    #[inline]
    pub(super) fn delivered(&mut self, delivery: &Delivery<'_>, time: Timestamp) {
        let seq = delivery.stored.seq();
        if delivery.deliveries > 1 {
            return self.restart_wait(seq, Op::Redelivered { seq, time });
        }
        self.backlog.pass(seq);
        if self.config().ack_policy == AckPolicy::None {
            self.step(Op::Moved { seq, deliveries: 1 });
        } else {
            self.step(Op::Delivered { seq, count: 1, time });
        }
        if let Some(pace) = &mut self.pace {
            pace.sent(delivery.stored.time(), time);
            self.pace.take_if(|_| delivery.pending == 0);
        }
    }

    #[inline]
    fn cancel_wait(&mut self, seq: u64) -> Option<Awaited> {
        let message = *self.consumer.progress.awaited().get(seq)?;
        self.schedule.cancel(&message, &self.consumer.config);
        Some(message)
    }

    fn restart_wait(&mut self, seq: u64, op: Op) {
        self.cancel_wait(seq);
        self.step(op);
        if let Some(message) = self.consumer.progress.awaited().get(seq) {
            self.schedule.start(message, &self.consumer.config);
        }
    }

    /// Settles one message, and returns whether it was unsettled.
    #[inline]
    fn settle(&mut self, seq: u64) -> bool {
        let is_unsettled = self.cancel_wait(seq).is_some() || self.progress().is_unsettled(seq);
        if is_unsettled {
            self.step(Op::Settled { seq, count: 1 });
        }
        is_unsettled
    }

    /// Settles what an ack of `seq` covers, and returns whether that message was unsettled.
    #[inline]
    pub(super) fn acknowledge(&mut self, seq: u64) -> bool {
        if self.config().ack_policy == AckPolicy::All {
            while let Some(older) = self.progress().awaited().oldest().filter(|it| it.seq < seq) {
                self.settle(older.seq);
            }
        }
        self.settle(seq)
    }

    pub(super) fn extend_wait(&mut self, seq: u64, time: Timestamp) {
        if self.progress().awaited().get(seq).is_some() && !self.schedule.is_due(seq) {
            self.restart_wait(seq, Op::Extended { seq, time });
        }
    }

    pub(super) fn nak(
        &mut self,
        cx: &mut Context<'_>,
        delivery: AckedDelivery,
        delay: Nanos,
        now: Timestamp,
    ) {
        let seq = delivery.stream_seq;
        let Some(&message) = self.progress().awaited().get(seq) else { return };
        advise(cx, &self.config().name, Advisory::Naked(delivery));
        let delayed = Op::Delayed { seq, time: now + delay };
        if self.config().is_last_delivery(message.deliveries) {
            self.give_up(cx, seq);
        } else if !delay.is_zero() {
            self.restart_wait(seq, delayed);
        } else if !self.schedule.is_due(seq) {
            self.cancel_wait(seq);
            self.step(delayed);
            self.schedule.make_due(seq);
        }
    }

    fn give_up(&mut self, cx: &mut Context<'_>, stream_seq: u64) {
        if let Some(Awaited { deliveries, .. }) = self.cancel_wait(stream_seq) {
            self.step(Op::GivenUp { seq: stream_seq });
            advise(cx, &self.config().name, Advisory::MaxDeliveries { stream_seq, deliveries });
        }
    }

    /// Ends the waits that have run out.
    pub(super) fn expire_waits(&mut self, cx: &mut Context<'_>, now: Timestamp) {
        let Consumer { progress, config, .. } = &self.consumer;
        for seq in self.schedule.take_expired(progress, config, now) {
            let deliveries = self.progress().awaited().get(seq).map_or(0, |it| it.deliveries);
            if self.config().is_last_delivery(deliveries) {
                self.give_up(cx, seq);
            } else {
                self.schedule.make_due(seq);
            }
        }
    }

    /// When the next wait for an ack runs out, if any is running.
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.schedule.next_deadline(self.progress().awaited(), self.config())
    }

    /// Counts new messages that match the filters. `seqs` rise.
    #[inline]
    pub fn stored(&mut self, seqs: &[u64]) {
        let cursor = self.progress().cursor();
        if let ahead @ [first, ..] = &seqs[seqs.partition_point(|&seq| seq <= cursor)..] {
            self.backlog.add(*first, ahead.len() as u64);
        }
    }

    /// Forgets messages that have left the stream. `seqs` rise, and match the filters unless they
    /// are behind the cursor. Returns whether any was unsettled.
    #[inline]
    pub fn removed(&mut self, cx: &mut Context<'_>, seqs: &[u64]) -> bool {
        let (cursor, selection) = (self.progress().cursor(), &self.consumer.selection);
        let (behind, ahead) = seqs.split_at(seqs.partition_point(|&seq| seq <= cursor));
        let listable = &ahead[..ahead.partition_point(|&seq| seq <= selection.end())];
        let never_counted = listable.iter().filter(|&&seq| !selection.admits(seq)).count();
        self.backlog.subtract((ahead.len() - never_counted) as u64);

        let oldest = self.progress().oldest_unsettled();
        let mut was_unsettled = false;
        for &seq in &behind[behind.partition_point(|&seq| seq < oldest)..] {
            if let Some(message) = self.progress().awaited().get(seq) {
                let (deliveries, consumer_seq) = (message.deliveries, message.first_consumer_seq);
                let delivery = AckedDelivery { deliveries, stream_seq: seq, consumer_seq };
                let reason = "Unacknowledged message was deleted".into();
                advise(cx, &self.config().name, Advisory::Terminated { delivery, reason });
            }
            was_unsettled |= self.settle(seq);
        }
        was_unsettled
    }

    /// Catches up with a stream from which any messages may have been removed.
    pub fn purged(&mut self, log: &MessageLog) {
        let is_gone = |&seq: &u64| log.contains(seq).is_ok_and(|is_stored| !is_stored);
        let gone: Vec<u64> = self.progress().unsettled().filter(is_gone).collect();
        for seq in gone {
            self.settle(seq);
        }
        let before_first = log.state().first_seq.saturating_sub(1);
        if before_first > self.progress().cursor() {
            self.step(Op::Moved { seq: before_first, deliveries: 0 });
        }
        self.backlog.invalidate();
    }
}
