//! The locks and the memory of one batch.
//!
//! Output is staged for each receiver, and handed to the outboxes before any lock is given up. So
//! once an UNSUB has the write lock, every earlier delivery is already queued.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use midge_proto::{Encode, Word};
use rand::rngs::SmallRng;

use super::account::{Account, Tables};
use super::dispatch::{DispatchState, Dispatcher, Lookup};
use super::editor::{Editor, ShadowEdit};
use super::locks::Locks;
use super::shared::Shared;
use crate::transport::{Outbox, Unflushed};

/// A change of interest uses up as much of a batch as this many bytes of output.
const EDIT_COST: usize = 256;

/// After an edit, the write lock is kept for this much work in case another edit follows. Taking
/// it again would cost a hand-over to every receiver so far.
const WRITE_LOCK_GRACE: isize = 16 << 10;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The memory that the batches of one thread reuse.
pub(super) struct Scratch {
    pub state: DispatchState,
    pub lookup: Lookup,
    /// Changes that an edit calls for in other accounts.
    pub shadow_edits: Vec<ShadowEdit>,
    /// For rewritten subjects and headers. Imports nest, so each takes its own.
    pub buffers: Vec<Vec<u8>>,
}

impl Scratch {
    fn new(rng: SmallRng) -> Box<Self> {
        let (lookup, shadow_edits, buffers) = Default::default();
        Box::new(Self { state: DispatchState::new(rng), lookup, shadow_edits, buffers })
    }
}

/// Makes the queue choices of this thread repeatable.
#[cfg(test)]
pub(crate) fn seed_queue_choice(seed: u64) {
    SCRATCH.set(Some(Scratch::new(rand::SeedableRng::seed_from_u64(seed))));
}

pub(super) struct Context<'a> {
    pub shared: &'a Shared,
    pub scratch: Box<Scratch>,
    pub unflushed: Unflushed,
    pub now: Instant,
    locks: Locks,
    /// The outbox of the connection whose input this is.
    own: Option<&'a Arc<Outbox>>,
    /// The work that the batch had done at its latest edit.
    edited_at: isize,
}

impl<'a> Context<'a> {
    pub(super) fn new(shared: &'a Shared, input: Bytes, own: Option<&'a Arc<Outbox>>) -> Self {
        let mut scratch = SCRATCH.take().unwrap_or_else(|| Scratch::new(rand::make_rng()));
        scratch.state.staging.begin(input);
        let (unflushed, locks, now) = (Unflushed::default(), Locks::default(), Instant::now());
        Self { shared, scratch, unflushed, now, locks, own, edited_at: 0 }
    }

    /// Queues the output and releases the locks.
    pub(super) fn finish(mut self) -> Unflushed {
        self.commit();
        self.locks.release();
        self.scratch.state.staging.end();
        self.unflushed.pauses = std::mem::take(&mut self.scratch.state.pauses);
        SCRATCH.set(Some(self.scratch));
        self.unflushed
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.scratch.state.staging.is_full()
    }

    /// Sends `op` on the batch's own connection, in order with the messages for it.
    #[inline(never)]
    pub(super) fn reply(&mut self, op: &impl Encode) {
        if let Some(own) = self.own {
            self.scratch.state.staging.to(own).frame(op);
        }
    }

    /// The account of this name, if there is one.
    pub(super) fn find(&self, name: &[u8]) -> Option<Arc<Account>> {
        self.locks.find(name).cloned().or_else(|| self.shared.accounts.find(name))
    }

    pub(super) fn find_or_create(&self, name: Word<&[u8]>) -> Arc<Account> {
        self.find(name.as_bytes()).unwrap_or_else(|| self.shared.accounts.find_or_create(name))
    }

    /// Makes `account` the current one, locked for reading at least.
    #[inline(always)]
    pub(super) fn enter(&mut self, account: &Arc<Account>) {
        if !self.locks.reading().is_some_and(|current| Arc::ptr_eq(current, account)) {
            self.switch_to(account);
        }
    }

    /// Enters the account of this name. Returns `false` if there is none.
    #[inline(always)]
    pub(super) fn enter_named(&mut self, name: &[u8]) -> bool {
        // Comparing short names byte by byte is faster than a call to `memcmp`.
        self.locks.reading().is_some_and(|current| current.key.as_bytes().iter().eq(name))
            || self.find(name).map(|account| self.switch_to(&account)).is_some()
    }

    #[inline(never)]
    fn switch_to(&mut self, account: &Arc<Account>) {
        let work_since_edit = self.scratch.state.staging.spent() - self.edited_at;
        if self.is_writing(account) && work_since_edit < WRITE_LOCK_GRACE {
            return;
        }
        self.leave_tables();
        if !self.locks.try_read(account) {
            self.commit();
            self.locks.wait_to_read(account);
        }
    }

    /// The account that was last entered or edited.
    #[inline(always)]
    pub(super) fn current(&self) -> (&Arc<Account>, &Tables) {
        self.locks.current().expect("an account was entered")
    }

    /// Delivers within the current account.
    #[inline(always)]
    pub(super) fn dispatcher(&mut self) -> (Dispatcher<'_>, &mut Lookup) {
        let (account, tables) = self.locks.current().expect("an account was entered");
        let Scratch { state, lookup, .. } = &mut *self.scratch;
        (Dispatcher { account, tables, state, now: self.now }, lookup)
    }

    /// Locks `account` for writing, and charges the batch for one change.
    pub(super) fn edit(&mut self, account: &Arc<Account>) -> Editor<'_> {
        if self.is_writing(account) {
            self.leave_tables();
        } else {
            self.commit();
            self.locks.wait_to_write(account, &self.shared.links);
        }
        let Scratch { state, shadow_edits, .. } = &mut *self.scratch;
        state.staging.spend(EDIT_COST);
        self.edited_at = state.staging.spent();
        let (account, tables, links) = self.locks.current_mut().expect("it was locked above");
        Editor { account, tables, links, state, shadow_edits }
    }

    #[inline]
    fn is_writing(&self, account: &Arc<Account>) -> bool {
        self.locks.writing().is_some_and(|current| Arc::ptr_eq(current, account))
    }

    /// Drops everything that refers to places in the current tables.
    #[inline]
    fn leave_tables(&mut self) {
        if let Some((_, tables)) = self.locks.current() {
            self.scratch.state.counts.settle(&tables.local);
        }
        self.scratch.lookup.forget();
    }

    fn commit(&mut self) {
        self.leave_tables();
        self.scratch.state.staging.commit(self.own, &mut self.unflushed);
    }
}
