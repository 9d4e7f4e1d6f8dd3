//! Counts a batch's deliveries, and adds them to each subscription's shared counter once.
//!
//! That keeps many publishers of one subscriber from fighting over a cache line.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use midge_sublist::{Key, SetId};

use super::tables::{AccountId, Sink, Subscription, Tables};

/// With more subscriptions than this in turn, some are counted directly.
const SHELF_SLOTS: usize = 256;

/// Where a local sink is, until the tables next change.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub account: AccountId,
    pub set: SetId,
    pub index: usize,
}

/// How to find a subscription again.
#[derive(Clone, Copy)]
pub(super) enum Whereabouts {
    At(Place),
    Under(AccountId, Key),
}

/// Deliveries to one subscription that its counter does not show yet. Each receiver's stage has
/// one, for the subscription that it was given a message for last.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    address: usize,
    whereabouts: Option<Whereabouts>,
    count: u64,
}

impl Tally {
    #[inline(always)]
    pub(super) fn is_for(&self, subscription: &Subscription) -> bool {
        self.address == address_of(subscription)
    }

    #[inline(always)]
    pub(super) fn add(&mut self, count: u64) {
        self.count += count;
    }

    #[inline]
    fn settle(self, tables: &Tables) {
        let sink = self.whereabouts.filter(|_| self.count > 0).and_then(|it| match it {
            Whereabouts::At(Place { account, set, index }) => {
                tables.account(account).local.members(set).get(index)
            }
            Whereabouts::Under(account, key) => tables.account(account).local.get(key),
        });
        if let Some(Sink::Client(subscription)) = sink {
            subscription.delivered.fetch_add(self.count, Relaxed);
        }
    }
}

/// The tallies that stages have put aside, by their subscriptions' addresses.
pub(super) struct Shelf {
    slots: [Tally; SHELF_SLOTS],
    is_used: bool,
    /// Whether any stage has a tally.
    pub has_tallies: bool,
}

impl Default for Shelf {
    fn default() -> Self {
        Self { slots: [Tally::default(); SHELF_SLOTS], is_used: false, has_tallies: false }
    }
}

impl Shelf {
    /// Counts one delivery to `subscription`, and makes a stage's `tally` the one for that.
    #[inline(never)]
    pub(super) fn switch(
        &mut self,
        tally: &mut Tally,
        (subscription, whereabouts): (&Subscription, Whereabouts),
        tables: &Tables,
    ) {
        let address = address_of(subscription);
        let slot = self.slot(address);
        let next = if slot.address == address {
            Tally { count: slot.count + 1, ..mem::take(slot) }
        } else {
            // Most subscriptions that a batch meets once are never met again.
            subscription.delivered.fetch_add(1, Relaxed);
            Tally { address, whereabouts: Some(whereabouts), count: 0 }
        };
        let previous = mem::replace(tally, next);
        if previous.whereabouts.is_some() {
            mem::replace(self.slot(previous.address), previous).settle(tables);
            self.is_used = true;
        }
        self.has_tallies = true;
    }

    /// Brings all counters up to date. This must come before the tables change.
    pub(super) fn settle<'a>(
        &mut self,
        staged: impl Iterator<Item = &'a mut Tally>,
        tables: &Tables,
    ) {
        staged.for_each(|tally| mem::take(tally).settle(tables));
        if mem::take(&mut self.is_used) {
            let used = self.slots.iter_mut().filter(|slot| slot.address != 0);
            used.for_each(|tally| mem::take(tally).settle(tables));
        }
        self.has_tallies = false;
    }

    #[inline]
    fn slot(&mut self, address: usize) -> &mut Tally {
        // Neighbours in memory differ in these bits.
        &mut self.slots[address / size_of::<Subscription>() % SHELF_SLOTS]
    }
}

#[inline(always)]
fn address_of(subscription: &Subscription) -> usize {
    (&raw const *subscription).addr()
}
