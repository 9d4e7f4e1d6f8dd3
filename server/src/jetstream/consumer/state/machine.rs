//! The consumers of one stream as a state machine, and what retention removes on their account.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use midge_store::{MessageLog, Selector};

use super::changes::Changes;
use super::command::{CREATE, DELETE, PROGRESS, SWEEP, UPDATE, VERSION};
use super::consumer::Consumer;
use super::index::{FilterIndex, IndexKeys};
use super::op::{Op, read_ops};
use super::sweep::Sweep;
use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::context::Applying;
use crate::jetstream::error::ApiError;
use crate::jetstream::stream_config::{Retention, StreamConfig};

/// The stored consumers of a stream.
///
/// A removal from the stream does not change them. The runtime hears of it, and settles the
/// message with a command like any other.
#[derive(Default)]
pub(crate) struct Consumers {
    by_id: BTreeMap<u64, (Consumer, IndexKeys)>,
    index: FilterIndex<u64>,
    /// Interest retention's unfinished work, oldest first.
    sweeps: VecDeque<Sweep>,
    pub(in crate::jetstream::consumer) changes: Changes,
    pub(in crate::jetstream::consumer) running: Running,
}

/// What the runtime says about the consumers that it runs, which include unstored ones.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Running {
    pub count: usize,
    /// How many of them clients can see.
    pub listed: usize,
    pub has_filters: bool,
}

impl Consumers {
    /// How many consumers clients can see.
    pub fn len(&self) -> usize {
        self.running.listed
    }

    /// The consumers that every copy of the stream has.
    pub fn stored_names(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|it| !it.config.direct).map(|it| it.config.name.as_str())
    }

    /// Whether [`Self::stored`] and [`Self::removed`] may be left out.
    pub fn is_empty(&self) -> bool {
        self.running.count == 0
    }

    #[inline]
    pub fn stored(&mut self, seq: u64, subject: &[u8]) {
        self.changes.stored.push(seq, self.running.has_filters.then_some(subject));
    }

    #[inline]
    pub fn removed(&mut self, seq: u64, subject: &[u8]) {
        self.changes.removed.push(seq, self.running.has_filters.then_some(subject));
    }

    /// Notes that messages were removed without a call of [`Self::removed`].
    pub fn purged(&mut self) {
        self.changes.is_purged = true;
    }

    /// Forgets what only a runtime would read.
    pub fn clear_events(&mut self) {
        self.changes.clear();
    }

    /// Whether interest retention must keep this message.
    pub fn wants(&mut self, seq: u64, subject: &[u8]) -> bool {
        let needs = |id: u64| self.by_id[&id].0.needs(seq);
        self.index.unfiltered().any(needs)
            || self.index.filtered(subject).iter().copied().any(needs)
    }

    pub(in crate::jetstream::consumer) fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = &Consumer> {
        self.by_id.values().map(|(consumer, _)| consumer)
    }

    pub(in crate::jetstream::consumer) fn is_sweeping(&self) -> bool {
        !self.sweeps.is_empty()
    }

    /// Applies one command. An entry for a consumer that no longer exists does nothing.
    pub fn apply(&mut self, cx: &mut Applying<'_>, command: &[u8]) -> Result<(), Malformed> {
        let command = &mut Reader::new(command);
        read_version(command)?;
        while !command.is_empty() {
            match command.byte()? {
                CREATE => self.insert(Consumer::load(command)?),
                UPDATE => self.update(cx, command.varint()?, command.json()?),
                DELETE => self.delete(cx, command.varint()?),
                PROGRESS => self.progress(cx, command)?,
                SWEEP => self.sweep(cx, command.varint()?),
                _ => return Err(Malformed),
            }
        }
        Ok(())
    }

    fn insert(&mut self, consumer: Consumer) {
        self.take(consumer.id);
        let keys = self.index.insert(consumer.id, &consumer.config);
        self.by_id.insert(consumer.id, (consumer, keys));
    }

    fn take(&mut self, id: u64) -> Option<Consumer> {
        let (consumer, keys) = self.by_id.remove(&id)?;
        self.index.remove(id, &keys);
        Some(consumer)
    }

    fn update(&mut self, cx: &Applying<'_>, id: u64, config: Arc<ConsumerConfig>) {
        let Some(mut consumer) = self.take(id) else { return };
        let old_selector = consumer.selector.clone();
        if consumer.reconfigure(config, cx.log) {
            self.plan_sweep(cx, old_selector, consumer.progress.oldest_unsettled());
        }
        self.insert(consumer);
    }

    fn delete(&mut self, cx: &Applying<'_>, id: u64) {
        if let Some(consumer) = self.take(id) {
            self.plan_sweep(cx, consumer.selector, consumer.progress.oldest_unsettled());
        }
    }

    fn progress(&mut self, cx: &mut Applying<'_>, entry: &mut Reader<'_>) -> Result<(), Malformed> {
        let (id, follows) = (entry.varint()?, entry.varint()?);
        let Some((consumer, _)) = self.by_id.get_mut(&id) else { return read_ops(entry, |_| {}) };
        // After a lost entry, moving the cursor would skip the messages that it had delivered.
        let is_in_step = consumer.progress.delivered().consumer_seq == follows;
        let (retention, start) = (cx.config.retention, cx.removals.len());
        let (cursor, mut moved_to) = (consumer.progress.cursor(), 0);
        read_ops(entry, |op| {
            if !is_in_step && op.is_delivery() {
                return;
            }
            if let Op::Moved { seq, deliveries: 1.. } = op {
                moved_to = seq;
            }
            consumer.apply(op, |seq| {
                if retention != Retention::Limits {
                    cx.removals.push(seq);
                }
            });
        })?;
        if retention == Retention::Interest {
            if moved_to > cursor {
                let selector = consumer.selector.clone();
                let mut passed = Sweep { selector, next: cursor + 1, last: moved_to };
                passed.advance(cx.log, u64::MAX, |seq, _| cx.removals.push(seq));
            }
            let unneeded = |seq: &mut u64| self.is_needed(cx.log, *seq);
            cx.removals.extract_if(start.., unneeded).for_each(drop);
        }
        Ok(())
    }

    /// A message whose subject cannot be read counts as needed.
    fn is_needed(&mut self, log: &MessageLog, seq: u64) -> bool {
        if !self.index.has_filtered() {
            return self.wants(seq, &[]);
        }
        log.meta(seq).map_or(true, |meta| meta.is_some_and(|meta| self.wants(seq, meta.subject)))
    }

    fn plan_sweep(&mut self, cx: &Applying<'_>, selector: Selector, next: u64) {
        let sweep = Sweep { selector, next, last: cx.log.state().last_seq };
        if cx.config.retention == Retention::Interest && !sweep.is_done() {
            self.sweeps.push_back(sweep);
        }
    }

    fn sweep(&mut self, cx: &mut Applying<'_>, mut limit: u64) {
        while limit > 0
            && let Some(mut sweep) = self.sweeps.pop_front()
        {
            limit -= sweep.advance(cx.log, limit, |seq, subject| {
                if !self.wants(seq, subject) {
                    cx.removals.push(seq);
                }
            });
            if !sweep.is_done() {
                self.sweeps.push_front(sweep);
            }
        }
    }

    /// Follows an update of the stream, whose config was `old`.
    pub fn reconfigured(&mut self, cx: &mut Applying<'_>, old: &StreamConfig) {
        if cx.config.retention != old.retention {
            self.sweeps.clear();
            self.plan_sweep(cx, Selector::all(), cx.log.state().first_seq);
        }
    }

    /// Refuses `consumer_limits` that a stored consumer exceeds.
    pub fn check_stream_update(&self, new: &StreamConfig) -> Result<(), ApiError> {
        let exceeds = |value: i64, limit: i64| limit > 0 && value > limit;
        let limits = &new.consumer_limits;
        let offenders =
            self.iter().map(|consumer| &consumer.config).filter(|config| !config.direct).filter(
                |config| {
                    exceeds(config.max_ack_pending, limits.max_ack_pending)
                        || exceeds(config.inactive_threshold.0, limits.inactive_threshold.0)
                },
            );
        let names: Vec<&str> = offenders.map(|config| config.name.as_str()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let text = format!("change to limits violates consumers: {}", names.join(", "));
        Err(ApiError::new(500, 10069, text))
    }

    /// Writes the consumers' part of a checkpoint.
    pub fn save(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.put_varint(self.by_id.len() as u64);
        self.iter().for_each(|consumer| consumer.save(out));
        out.put_varint(self.sweeps.len() as u64);
        self.sweeps.iter().for_each(|sweep| sweep.save(out));
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        read_version(saved)?;
        let mut consumers = Self::default();
        for _ in 0..saved.varint()? {
            consumers.insert(Consumer::load(saved)?);
        }
        for _ in 0..saved.varint()? {
            consumers.sweeps.push_back(Sweep::load(saved)?);
        }
        Ok(consumers)
    }
}

fn read_version(stored: &mut Reader<'_>) -> Result<(), Malformed> {
    if stored.byte()? == VERSION { Ok(()) } else { Err(Malformed) }
}
