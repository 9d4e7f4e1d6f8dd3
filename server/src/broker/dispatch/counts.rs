//! Counts a batch's deliveries, and adds them to each subscription's shared counter once.
//!
//! Without this, many publishers to one subscriber would fight over a cache line.

use std::sync::atomic::Ordering::Relaxed;

use midge_sublist::{SetId, Sublist};

use crate::broker::account::{Sink, Subscription};

/// Enough that the subscriptions of a busy application seldom share a slot.
const SLOT_BITS: u32 = 12;

/// Where a local sink is, until the account's tables next change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SinkRef {
    pub set: SetId,
    pub index: u32,
}

#[derive(Clone, Copy)]
struct Slot {
    sink: SinkRef,
    count: u32,
}

/// Deliveries that the subscriptions' counters do not show yet, by the subscriptions' addresses.
pub(crate) struct PendingCounts {
    slots: Box<[Option<Slot>; 1 << SLOT_BITS]>,
    used: Vec<u16>,
}

impl Default for PendingCounts {
    fn default() -> Self {
        Self { slots: Box::new([None; 1 << SLOT_BITS]), used: Vec::new() }
    }
}

impl PendingCounts {
    #[inline(always)]
    pub(super) fn count(&mut self, subscription: &Subscription, sink: SinkRef) {
        // Fibonacci hashing spreads addresses that are evenly spaced.
        let address = (&raw const *subscription).addr() as u64;
        let index = address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - SLOT_BITS);
        match &mut self.slots[index as usize] {
            Some(slot) if slot.sink == sink => return slot.count += 1,
            Some(_) => {}
            vacant => {
                *vacant = Some(Slot { sink, count: 0 });
                self.used.push(index as u16);
            }
        }
        // A first delivery is counted at once, since a batch meets many subscriptions only once.
        subscription.delivered.fetch_add(1, Relaxed);
    }

    /// Brings all counters up to date. Call it before `local` changes or is unlocked.
    #[inline]
    pub(crate) fn settle(&mut self, local: &Sublist<Sink>) {
        while let Some(index) = self.used.pop() {
            let slot = self.slots[usize::from(index)].take().filter(|slot| slot.count > 0);
            if let Some(Slot { sink, count }) = slot
                && let Some(subscription) =
                    local.members(sink.set)[sink.index as usize].subscription()
            {
                subscription.delivered.fetch_add(count.into(), Relaxed);
            }
        }
    }
}
