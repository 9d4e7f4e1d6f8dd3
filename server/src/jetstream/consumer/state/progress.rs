//! How far one consumer has come: its cursor, and the messages behind it that are not settled.

use std::collections::BTreeMap;

use serde::Serialize;

use super::awaited::{Awaited, AwaitedSet, Wait};
use super::op::Op;
use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::time::Timestamp;

/// A place in a consumer's deliveries, and in its stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Progress {
    delivered: Position,
    ack_floor: Position,
    awaited: AwaitedSet,
    /// How often each message that ran out of deliveries was delivered.
    given_up: BTreeMap<u64, u64>,
    /// How many awaited and given-up messages were delivered more than once.
    redelivered: u64,
}

impl Progress {
    pub fn starting_at(seq: u64) -> Self {
        let start = Position { consumer_seq: 0, stream_seq: seq.saturating_sub(1) };
        Self { delivered: start, ack_floor: start, ..Self::default() }
    }

    /// The number of deliveries so far, and the cursor.
    #[inline]
    pub fn delivered(&self) -> Position {
        self.delivered
    }

    /// The stream sequence after which first deliveries go on.
    #[inline]
    pub fn cursor(&self) -> u64 {
        self.delivered.stream_seq
    }

    pub fn ack_floor(&self) -> Position {
        self.ack_floor
    }

    #[inline]
    pub fn awaited(&self) -> &AwaitedSet {
        &self.awaited
    }

    pub fn redelivered(&self) -> u64 {
        self.redelivered
    }

    /// Whether the message is awaited or given up.
    #[inline]
    pub fn is_unsettled(&self, seq: u64) -> bool {
        self.awaited.get(seq).is_some() || self.given_up.contains_key(&seq)
    }

    /// The awaited messages, then the given-up ones.
    pub fn unsettled(&self) -> impl Iterator<Item = u64> {
        self.awaited.iter_from(0).map(|message| message.seq).chain(self.given_up.keys().copied())
    }

    /// The lowest sequence that is unsettled or ahead of the cursor.
    pub fn oldest_unsettled(&self) -> u64 {
        let awaited = self.awaited.oldest().map(|message| message.seq);
        let given_up = self.given_up.keys().next().copied();
        awaited.into_iter().chain(given_up).fold(self.cursor().saturating_add(1), u64::min)
    }

    /// Takes one step, and calls `on_settled` for each message that it settles. A step that names
    /// a message in the wrong state does nothing.
    #[inline(always)]
    pub fn apply(&mut self, op: Op, mut on_settled: impl FnMut(u64)) {
        let run = |seq: u64, count: u16| seq..seq.saturating_add(count.into());
        match op {
            Op::Delivered { seq, count, time } => {
                run(seq, count).for_each(|seq| self.deliver(seq, time));
            }
            Op::Moved { seq, deliveries } => self.move_cursor(seq, deliveries),
            Op::Redelivered { seq, time } => self.redeliver(seq, time),
            Op::Settled { seq, count } => {
                run(seq, count).filter(|&seq| self.settle(seq)).for_each(&mut on_settled);
            }
            Op::Extended { seq, time } => self.set_wait(seq, Wait::From(time)),
            Op::Delayed { seq, time } => self.set_wait(seq, Wait::Until(time)),
            Op::GivenUp { seq } => {
                if let Some(message) = self.stop_awaiting(seq) {
                    self.given_up.insert(seq, message.deliveries);
                }
            }
            Op::Rewound { seq } => self.rewind(seq),
        }
    }

    #[inline]
    fn deliver(&mut self, seq: u64, delivered_at: Timestamp) {
        if seq > self.cursor() {
            let first_consumer_seq = self.delivered.consumer_seq + 1;
            self.delivered = Position { consumer_seq: first_consumer_seq, stream_seq: seq };
            let wait = Wait::FromDelivery;
            self.awaited.push(Awaited {
                seq,
                first_consumer_seq,
                deliveries: 1,
                delivered_at,
                wait,
            });
        }
    }

    #[inline]
    fn move_cursor(&mut self, seq: u64, deliveries: u64) {
        let consumer_seq = self.delivered.consumer_seq.saturating_add(deliveries);
        self.delivered = Position { consumer_seq, stream_seq: seq.max(self.cursor()) };
        if self.awaited.len() == 0 {
            self.ack_floor = self.delivered;
        }
    }

    fn rewind(&mut self, last: u64) {
        let lost: Vec<u64> = self.unsettled().filter(|&seq| seq > last).collect();
        for seq in lost {
            self.settle(seq);
        }
        self.awaited.drop_tombstones();
        for position in [&mut self.delivered, &mut self.ack_floor] {
            position.stream_seq = position.stream_seq.min(last);
        }
    }

    fn redeliver(&mut self, seq: u64, time: Timestamp) {
        self.delivered.consumer_seq += 1;
        if let Some(message) = self.awaited.get_mut(seq) {
            self.redelivered += u64::from(message.deliveries == 1);
            message.deliveries += 1;
            (message.delivered_at, message.wait) = (time, Wait::FromDelivery);
        }
    }

    fn set_wait(&mut self, seq: u64, wait: Wait) {
        if let Some(message) = self.awaited.get_mut(seq) {
            message.wait = wait;
        }
    }

    #[inline]
    fn settle(&mut self, seq: u64) -> bool {
        let awaited = self.stop_awaiting(seq).map(|message| message.deliveries);
        let deliveries = awaited.or_else(|| self.given_up.remove(&seq));
        self.redelivered -= u64::from(deliveries > Some(1));
        deliveries.is_some()
    }

    #[inline]
    fn stop_awaiting(&mut self, seq: u64) -> Option<Awaited> {
        let message = self.awaited.remove(seq)?;
        match self.awaited.oldest() {
            None => self.ack_floor = self.delivered,
            Some(next) if next.seq > seq => {
                let consumer_seq = next.first_consumer_seq.saturating_sub(1);
                self.ack_floor = Position { consumer_seq, stream_seq: next.seq - 1 };
            }
            Some(_) => {}
        }
        Some(message)
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        for position in [self.delivered, self.ack_floor] {
            out.put_varint(position.consumer_seq);
            out.put_varint(position.stream_seq);
        }
        out.put_varint(self.awaited.len() as u64);
        let mut last = BEFORE_FIRST;
        for message in self.awaited.iter_from(0) {
            out.put_varint(message.seq - last.seq);
            out.put_varint(message.first_consumer_seq.wrapping_sub(last.first_consumer_seq));
            out.put_varint(message.deliveries);
            out.put_signed(message.delivered_at.0.wrapping_sub(last.delivered_at.0));
            let (tag, time) = match message.wait {
                Wait::FromDelivery => (0, None),
                Wait::From(time) => (1, Some(time)),
                Wait::Until(time) => (2, Some(time)),
            };
            out.push(tag);
            time.into_iter().for_each(|time| out.put_signed(time.0));
            last = *message;
        }
        out.put_varint(self.given_up.len() as u64);
        let mut last_seq = 0;
        for (&seq, &deliveries) in &self.given_up {
            out.put_varint(seq - last_seq);
            out.put_varint(deliveries);
            last_seq = seq;
        }
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut position =
            || Ok(Position { consumer_seq: saved.varint()?, stream_seq: saved.varint()? });
        let mut progress =
            Self { delivered: position()?, ack_floor: position()?, ..Self::default() };
        let positive = |number: u64| Some(number).filter(|&number| number > 0).ok_or(Malformed);
        let mut last = BEFORE_FIRST;
        for _ in 0..saved.varint()? {
            last = Awaited {
                seq: last.seq.checked_add(positive(saved.varint()?)?).ok_or(Malformed)?,
                first_consumer_seq: last.first_consumer_seq.wrapping_add(saved.varint()?),
                deliveries: positive(saved.varint()?)?,
                delivered_at: Timestamp(last.delivered_at.0.wrapping_add(saved.signed()?)),
                wait: match saved.byte()? {
                    0 => Wait::FromDelivery,
                    1 => Wait::From(Timestamp(saved.signed()?)),
                    2 => Wait::Until(Timestamp(saved.signed()?)),
                    _ => return Err(Malformed),
                },
            };
            progress.redelivered += u64::from(last.deliveries > 1);
            progress.awaited.push(last);
        }
        let mut seq = 0u64;
        for _ in 0..saved.varint()? {
            seq = seq.checked_add(saved.varint()?).ok_or(Malformed)?;
            let deliveries = saved.varint()?;
            progress.redelivered += u64::from(deliveries > 1);
            progress.given_up.insert(seq, deliveries);
        }
        Ok(progress)
    }
}

/// What the first saved message's numbers are differences from.
const BEFORE_FIRST: Awaited = Awaited {
    seq: 0,
    first_consumer_seq: 0,
    deliveries: 0,
    delivered_at: Timestamp::UNSET,
    wait: Wait::FromDelivery,
};
