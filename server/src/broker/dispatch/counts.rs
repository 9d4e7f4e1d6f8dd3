//! Counts a batch's deliveries, and adds them to each subscription's shared counter once.
//!
//! Without this, many publishers to one subscriber would fight over a cache line.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use midge_sublist::{SetId, Sublist};

use crate::broker::account::{Sink, Subscription};

/// One bit of [`PendingCounts::used`] for each.
const SLOTS: usize = u64::BITS as usize;

/// Where a local sink is, until the account's tables next change.
#[derive(Clone, Copy)]
pub(crate) struct SinkRef {
    pub set: SetId,
    pub index: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    address: usize,
    count: u64,
    sink: Option<SinkRef>,
}

/// Deliveries that the subscriptions' counters do not show yet, by the subscriptions' addresses.
pub(crate) struct PendingCounts {
    slots: [Slot; SLOTS],
    used: u64,
}

impl Default for PendingCounts {
    fn default() -> Self {
        Self { slots: [Slot::default(); SLOTS], used: 0 }
    }
}

impl PendingCounts {
    #[inline(always)]
    pub(super) fn count(
        &mut self,
        subscription: &Subscription,
        at: SinkRef,
        local: &Sublist<Sink>,
    ) {
        let address = (&raw const *subscription).addr();
        // Neighbours in memory differ in these bits.
        let index = address / size_of::<Subscription>().next_power_of_two() % SLOTS;
        let slot = &mut self.slots[index];
        if slot.address == address {
            slot.count += 1;
            return;
        } else if slot.count > 0 {
            slot.settle(local);
        }
        // Most subscriptions that a batch meets once are never met again.
        subscription.delivered.fetch_add(1, Relaxed);
        *slot = Slot { address, count: 0, sink: Some(at) };
        self.used |= 1 << index;
    }

    /// Brings all counters up to date. Call it before `local` changes or is unlocked.
    #[inline]
    pub(crate) fn settle(&mut self, local: &Sublist<Sink>) {
        while self.used != 0 {
            let slot = mem::take(&mut self.slots[self.used.trailing_zeros() as usize]);
            if slot.count > 0 {
                slot.settle(local);
            }
            self.used &= self.used - 1;
        }
    }
}

impl Slot {
    #[inline(never)]
    fn settle(&self, local: &Sublist<Sink>) {
        let sink = self.sink.map(|SinkRef { set, index }| &local.members(set)[index as usize]);
        if let Some(subscription) = sink.and_then(Sink::subscription) {
            subscription.delivered.fetch_add(self.count, Relaxed);
        }
    }
}
