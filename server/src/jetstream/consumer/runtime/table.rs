//! The running consumers of a stream, and which of them have something to do.
//!
//! No step here visits a consumer that it does not concern, except a purge. So idle consumers
//! cost nothing, however many there are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use slab::Slab;

use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::consumer::delivery::ActiveConsumer;
use crate::jetstream::consumer::state::{
    Changes, CommandBuf, Consumer, FilterIndex, IndexKeys, Running,
};
use crate::jetstream::context::{Context, Stop};
use crate::jetstream::time::Timestamp;

/// The queues name slots, and may still name one whose consumer has gone.
#[derive(Default)]
pub(super) struct Table {
    slots: Slab<Box<Slot>>,
    by_name: BTreeMap<String, usize>,
    /// The direct consumers, which mirrors and sources read through and clients do not see.
    hidden: BTreeSet<usize>,
    index: FilterIndex<usize>,
    /// Those with unsettled messages that their present filters may not match.
    refiltered: BTreeSet<usize>,
    ready: VecDeque<usize>,
    blocked: BTreeSet<usize>,
    timers: BTreeSet<(Timestamp, usize)>,
    unrecorded: Vec<usize>,
    inactive: Vec<usize>,
}

struct Slot {
    consumer: ActiveConsumer,
    keys: IndexKeys,
    /// Its entry in `timers`. A timer that has become too early is left to fire.
    timer: Timestamp,
    is_ready: bool,
    is_unrecorded: bool,
}

impl Slot {
    #[inline]
    fn wake(&mut self, slot: usize, ready: &mut VecDeque<usize>) {
        if !std::mem::replace(&mut self.is_ready, true) {
            ready.push_back(slot);
        }
    }

    #[inline]
    fn note_steps(&mut self, slot: usize, unrecorded: &mut Vec<usize>) {
        if !self.is_unrecorded && self.consumer.tracker.has_unrecorded() {
            self.is_unrecorded = true;
            unrecorded.push(slot);
        }
    }
}

impl Table {
    /// How many consumers clients can see.
    pub fn len(&self) -> usize {
        self.slots.len() - self.hidden.len()
    }

    pub fn running(&self) -> Running {
        Running {
            count: self.slots.len(),
            listed: self.len(),
            has_filters: self.index.has_filtered(),
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The slots in order of their consumers' names.
    pub fn sorted(&self) -> impl Iterator<Item = usize> {
        self.by_name.values().copied()
    }

    /// The slots of the consumers that clients can see, in order of their names.
    pub fn listed(&self) -> impl Iterator<Item = usize> {
        self.sorted().filter(|slot| !self.hidden.contains(slot))
    }

    /// The consumers that may share a subject with `config`.
    pub fn near(&mut self, config: &ConsumerConfig) -> Vec<usize> {
        if config.filter_texts().is_empty() || config.filters().any(|it| !it.is_literal()) {
            return self.sorted().collect();
        }
        let mut near: Vec<usize> = self.index.unfiltered().collect();
        config.filters().for_each(|filter| near.extend(self.index.filtered(filter.as_bytes())));
        near
    }

    pub fn get(&self, slot: usize) -> &ActiveConsumer {
        &self.slots[slot].consumer
    }

    /// Changes a consumer, if there is one in this slot, and has it run afterwards.
    #[inline]
    pub fn with<T>(
        &mut self,
        slot: usize,
        change: impl FnOnce(&mut ActiveConsumer) -> T,
    ) -> Option<T> {
        let entry = self.slots.get_mut(slot)?;
        let result = change(&mut entry.consumer);
        entry.wake(slot, &mut self.ready);
        entry.note_steps(slot, &mut self.unrecorded);
        Some(result)
    }

    pub fn insert(
        &mut self,
        cx: &mut Context<'_>,
        consumer: Consumer,
        is_recorded: bool,
        now: Timestamp,
    ) -> usize {
        let slot = self.slots.vacant_key();
        self.by_name.insert(consumer.config.name.clone(), slot);
        let keys = self.index.insert(slot, &consumer.config);
        if consumer.config.direct {
            self.hidden.insert(slot);
        }
        if consumer.refiltered_at > 0 {
            self.refiltered.insert(slot);
        }
        let consumer = ActiveConsumer::start(cx, slot, consumer, is_recorded, now);
        let entry =
            Slot { consumer, keys, timer: Timestamp::MAX, is_ready: false, is_unrecorded: false };
        self.slots.insert(Box::new(entry));
        self.with(slot, |_| ());
        slot
    }

    pub fn reconfigure(
        &mut self,
        cx: &mut Context<'_>,
        slot: usize,
        config: Arc<ConsumerConfig>,
        now: Timestamp,
    ) {
        let keys = &mut self.slots[slot].keys;
        self.index.remove(slot, keys);
        *keys = self.index.insert(slot, &config);
        self.refiltered.insert(slot);
        self.with(slot, |consumer| consumer.reconfigure(cx, config, now));
    }

    pub fn remove(&mut self, cx: &mut Context<'_>, slot: usize, why: Stop) {
        let Slot { consumer, keys, timer, .. } = *self.slots.remove(slot);
        self.by_name.remove(&consumer.config().name);
        self.index.remove(slot, &keys);
        self.refiltered.remove(&slot);
        self.hidden.remove(&slot);
        self.timers.remove(&(timer, slot));
        consumer.stop(cx, why);
    }

    /// Tells the consumers concerned what has been stored and removed, and empties `changes`.
    pub fn absorb(&mut self, cx: &mut Context<'_>, changes: &mut Changes) {
        self.absorb_stored(changes);
        if !changes.removed.seqs.is_empty() {
            self.absorb_removed(cx, changes);
        }
        if changes.is_purged {
            for slot in self.sorted().collect::<Vec<_>>() {
                self.with(slot, |consumer| consumer.tracker.purged(cx.log));
            }
        }
        changes.clear();
    }

    fn absorb_stored(&mut self, changes: &Changes) {
        let mut count = |slot: usize, seqs: &[u64]| {
            let entry = &mut self.slots[slot];
            entry.consumer.tracker.stored(seqs);
            if entry.consumer.has_readers() {
                entry.wake(slot, &mut self.ready);
            }
        };
        for (seq, subject) in changes.stored.with_subjects() {
            self.index.filtered(subject).iter().for_each(|&slot| count(slot, &[seq]));
        }
        if !changes.stored.seqs.is_empty() {
            self.index.unfiltered().for_each(|slot| count(slot, &changes.stored.seqs));
        }
    }

    fn absorb_removed(&mut self, cx: &mut Context<'_>, changes: &mut Changes) {
        let mut forget = |entry: &mut Slot, slot: usize, seqs: &[u64]| {
            if entry.consumer.tracker.removed(cx, seqs) {
                entry.wake(slot, &mut self.ready);
                entry.note_steps(slot, &mut self.unrecorded);
            }
        };
        for (seq, subject) in changes.removed.with_subjects() {
            for &slot in self.index.filtered(subject) {
                forget(&mut self.slots[slot], slot, &[seq]);
            }
        }
        let seqs = &mut changes.removed.seqs;
        seqs.sort_unstable();
        self.index.unfiltered().for_each(|slot| forget(&mut self.slots[slot], slot, seqs));
        self.refiltered.retain(|&slot| {
            let entry = &mut self.slots[slot];
            let last = entry.consumer.tracker.consumer().refiltered_at;
            let last = last.min(entry.consumer.tracker.progress().cursor());
            forget(entry, slot, &seqs[..seqs.partition_point(|&seq| seq <= last)]);
            entry.consumer.tracker.progress().oldest_unsettled() <= last
        });
    }

    /// Runs the consumers that have something to do, each once, until the output is full.
    /// Returns when that is next needed.
    pub fn run_ready(&mut self, cx: &mut Context<'_>, now: Timestamp) -> Timestamp {
        while let Some(&(_, slot)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.pop_first();
            self.slots[slot].timer = Timestamp::MAX;
            self.with(slot, |_| ());
        }
        while let Some(slot) = self.blocked.pop_first() {
            self.with(slot, |_| ());
        }
        for _ in 0..self.ready.len() {
            let Some(slot) = self.ready.pop_front_if(|_| !cx.output.is_full()) else { break };
            if self.slots.get_mut(slot).is_some_and(|entry| std::mem::take(&mut entry.is_ready)) {
                self.run(cx, slot, now);
            }
        }
        let next_timer = self.timers.first().map_or(Timestamp::MAX, |&(time, _)| time);
        if self.ready.is_empty() { next_timer } else { now }
    }

    pub fn run(&mut self, cx: &mut Context<'_>, slot: usize, now: Timestamp) {
        let entry = &mut self.slots[slot];
        let wake = entry.consumer.run(cx, now);
        entry.note_steps(slot, &mut self.unrecorded);
        if wake.is_blocked {
            self.blocked.insert(slot);
        }
        if entry.consumer.inactive_at() <= now && !entry.consumer.is_changing {
            self.inactive.push(slot);
        } else if wake.at <= now {
            entry.wake(slot, &mut self.ready);
        } else if wake.at < entry.timer {
            self.timers.remove(&(entry.timer, slot));
            self.timers.insert((wake.at, slot));
            entry.timer = wake.at;
        }
    }

    /// A consumer that has been unused for its `inactive_threshold`.
    pub fn pop_inactive(&mut self, now: Timestamp) -> Option<usize> {
        std::iter::from_fn(|| self.inactive.pop()).find(|&slot| {
            let consumer = self.slots.get(slot).map(|entry| &entry.consumer);
            consumer.is_some_and(|it| it.inactive_at() <= now && !it.is_changing)
        })
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    /// Moves the consumers' steps since the last call into `command`.
    pub fn record(&mut self, command: &mut CommandBuf) {
        for slot in self.unrecorded.drain(..) {
            if let Some(entry) = self.slots.get_mut(slot) {
                entry.is_unrecorded = false;
                entry.consumer.tracker.record(command);
            }
        }
    }
}
