//! The messages that have been delivered and not yet settled, in stream order.

use std::cell::Cell;
use std::collections::VecDeque;

use crate::jetstream::time::Timestamp;

/// Below this many slots, reclaiming the unused ones is not worth a pass.
const SMALL: usize = 64;
/// Room for more messages than this is given back once none is awaited.
const LARGE: usize = 16 * 1024;

/// One message whose ack is awaited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Awaited {
    pub seq: u64,
    /// The consumer sequence of its first delivery, which the ack floor is counted in.
    pub first_consumer_seq: u64,
    pub deliveries: u64,
    /// When it was last delivered.
    pub delivered_at: Timestamp,
    pub wait: Wait,
}

/// When an awaited message is due for redelivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The configured wait after its last delivery.
    FromDelivery,
    /// The configured wait after this time, at which a worker reported progress.
    From(Timestamp),
    /// At this time, as a NAK asked.
    Until(Timestamp),
}

impl Awaited {
    /// Whether the slot still holds a message.
    fn is_live(&self) -> bool {
        self.deliveries > 0
    }
}

/// Acks arrive roughly in order, so this is a queue rather than a tree. A removal from the middle
/// leaves a tombstone. The first slot is never one, and they never far outnumber the rest.
#[derive(Debug, Clone, Default)]
pub(crate) struct AwaitedSet {
    slots: VecDeque<Awaited>,
    len: usize,
    /// Where the last search ended. The next one most often wants that slot or its successor.
    hint: Cell<usize>,
}

impl AwaitedSet {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn oldest(&self) -> Option<&Awaited> {
        self.slots.front()
    }

    /// Adds a message whose sequence is above all others.
    #[inline]
    pub fn push(&mut self, message: Awaited) {
        self.slots.push_back(message);
        self.len += 1;
    }

    #[inline]
    pub fn get(&self, seq: u64) -> Option<&Awaited> {
        self.find(seq).map(|at| &self.slots[at])
    }

    #[inline]
    pub fn get_mut(&mut self, seq: u64) -> Option<&mut Awaited> {
        self.find(seq).map(|at| &mut self.slots[at])
    }

    #[inline]
    pub fn remove(&mut self, seq: u64) -> Option<Awaited> {
        let at = self.find(seq)?;
        let removed = self.slots[at];
        self.slots[at].deliveries = 0;
        self.len -= 1;
        while self.slots.pop_front_if(|slot| !slot.is_live()).is_some() {}
        if self.slots.len() > 2 * self.len + SMALL {
            self.drop_tombstones();
        } else if self.len == 0 && self.slots.capacity() > LARGE {
            self.slots = VecDeque::new();
        }
        Some(removed)
    }

    pub fn drop_tombstones(&mut self) {
        self.slots.retain(Awaited::is_live);
    }

    /// The messages from `seq` on.
    pub fn iter_from(&self, seq: u64) -> impl Iterator<Item = &Awaited> {
        let start = self.slots.partition_point(|slot| slot.seq < seq);
        self.slots.range(start..).filter(|slot| slot.is_live())
    }

    #[inline]
    fn find(&self, seq: u64) -> Option<usize> {
        let without_gaps = seq.checked_sub(self.slots.front()?.seq)? as usize;
        let holds = |&at: &usize| self.slots.get(at).is_some_and(|slot| slot.seq == seq);
        let hint = self.hint.get();
        let guess = [without_gaps, hint, hint + 1].into_iter().find(holds);
        let at = guess.or_else(|| self.slots.binary_search_by_key(&seq, |slot| slot.seq).ok())?;
        self.hint.set(at);
        self.slots[at].is_live().then_some(at)
    }
}

impl PartialEq for AwaitedSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter_from(0).eq(other.iter_from(0))
    }
}
