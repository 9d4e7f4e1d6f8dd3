//! When awaited messages are due for redelivery, and in which order they then go.
//!
//! Most messages are delivered once and acknowledged in time. Their waits end in stream order, so
//! they need no timer: one mark moves through the awaited set. Only the others get a timer each.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::consumer::state::{Awaited, AwaitedSet, Progress, Wait};
use crate::jetstream::time::Timestamp;

/// It can be rebuilt from the awaited messages at any time, so it is not stored.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// No first wait is still running below this sequence.
    first_waits_from: u64,
    timers: BTreeSet<(Timestamp, u64)>,
    /// Sequences by their turn, and the reverse.
    due: BTreeMap<u64, u64>,
    turns: HashMap<u64, u64>,
    last_turn: u64,
}

#[inline]
fn is_in_first_wait(message: &Awaited) -> bool {
    message.deliveries == 1 && message.wait == Wait::FromDelivery
}

fn deadline(message: &Awaited, config: &ConsumerConfig) -> Timestamp {
    match message.wait {
        Wait::FromDelivery => message.delivered_at + config.wait_after(message.deliveries),
        Wait::From(time) => time + config.wait_after(message.deliveries),
        Wait::Until(time) => time,
    }
}

impl Schedule {
    pub fn new(awaited: &AwaitedSet, config: &ConsumerConfig) -> Self {
        let mut schedule = Self::default();
        awaited.iter_from(0).for_each(|message| schedule.start(message, config));
        schedule
    }

    /// Starts the wait of a message that has been redelivered, or whose wait has been set anew.
    pub fn start(&mut self, message: &Awaited, config: &ConsumerConfig) {
        if !is_in_first_wait(message) {
            self.timers.insert((deadline(message, config), message.seq));
        }
    }

    /// Ends a message's wait, or takes it out of the queue of those that are due.
    #[inline]
    pub fn cancel(&mut self, message: &Awaited, config: &ConsumerConfig) {
        if !is_in_first_wait(message) {
            self.timers.remove(&(deadline(message, config), message.seq));
        }
        if !self.due.is_empty()
            && let Some(turn) = self.turns.remove(&message.seq)
        {
            self.due.remove(&turn);
        }
    }

    /// Queues a message, which must have no timer, behind those that are due already.
    pub fn make_due(&mut self, seq: u64) {
        self.last_turn += 1;
        self.due.insert(self.last_turn, seq);
        self.turns.insert(seq, self.last_turn);
    }

    pub fn is_due(&self, seq: u64) -> bool {
        self.turns.contains_key(&seq)
    }

    pub fn due_count(&self) -> usize {
        self.due.len()
    }

    #[inline]
    pub fn first_due(&self) -> Option<u64> {
        self.due.first_key_value().map(|(_, &seq)| seq)
    }

    /// Ends the waits that have run out, and returns their messages in stream order.
    pub fn take_expired(
        &mut self,
        progress: &Progress,
        config: &ConsumerConfig,
        now: Timestamp,
    ) -> Vec<u64> {
        let mut expired = Vec::new();
        let mut first_waits =
            progress.awaited().iter_from(self.first_waits_from).filter(|it| is_in_first_wait(it));
        self.first_waits_from = loop {
            match first_waits.next() {
                Some(message) if deadline(message, config) <= now => expired.push(message.seq),
                Some(message) => break message.seq,
                None => break progress.cursor().saturating_add(1),
            }
        };
        while self.timers.first().is_some_and(|&(time, _)| time <= now) {
            expired.extend(self.timers.pop_first().map(|(_, seq)| seq));
        }
        expired.sort_unstable();
        expired
    }

    /// When the next wait runs out, if any is running.
    pub fn next_deadline(
        &self,
        awaited: &AwaitedSet,
        config: &ConsumerConfig,
    ) -> Option<Timestamp> {
        let first = awaited.iter_from(self.first_waits_from).find(|it| is_in_first_wait(it));
        let timer = self.timers.first().map(|&(time, _)| time);
        first.map(|message| deadline(message, config)).into_iter().chain(timer).min()
    }
}
