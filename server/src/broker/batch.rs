//! The operations of one read, under one lock.
//!
//! A batch takes the read lock at its first publish. At its first change of interest it moves to
//! the write lock and keeps that. Output is staged per receiver, and handed to the outboxes before
//! the lock is released: so once an UNSUB has the lock, every earlier delivery is already queued.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use midge_proto::Encode;
use midge_sublist::Matches;
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use rand::rngs::SmallRng;

use super::Broker;
use super::delivery::Courier;
use super::lookup::Lookup;
use super::subscriptions::Editor;
use super::tables::{Sid, Tables};
use super::tally::{Shelf, Tally};
use crate::transport::{Outbox, Staging, Unflushed};

/// A change of interest uses up as much of a batch as this many bytes of output.
const EDIT_COST: usize = 256;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The memory that batches on one thread reuse, so that a message allocates nothing.
pub(super) struct Scratch {
    pub lookup: Lookup,
    pub work: Work,
}

pub(super) struct Work {
    pub staging: Staging<Tally>,
    pub rng: SmallRng,
    /// Subscriptions that this batch took to their limit, by client id and sid.
    pub spent: Vec<(u64, Sid)>,
    /// For messages that are published again in another account.
    pub spare_lookups: Vec<Lookup>,
    pub matches: Matches,
    pub subject: Vec<u8>,
    pub request: Vec<u8>,
    pub shelf: Shelf,
}

impl Scratch {
    fn new() -> Box<Self> {
        let (staging, spent, spare_lookups, matches, subject, request, shelf) = Default::default();
        let rng = rand::make_rng();
        let work = Work { staging, rng, spent, spare_lookups, matches, subject, request, shelf };
        Box::new(Self { lookup: Lookup::default(), work })
    }
}

/// Makes the queue choices of this thread repeatable.
#[cfg(test)]
pub(crate) fn seed_queue_choice(seed: u64) {
    let mut scratch = Scratch::new();
    scratch.work.rng = rand::SeedableRng::seed_from_u64(seed);
    SCRATCH.set(Some(scratch));
}

enum Access<'a> {
    Unlocked,
    Read(RwLockReadGuard<'a, Tables>),
    Write(RwLockWriteGuard<'a, Tables>),
}

impl<'a> Access<'a> {
    #[inline(always)]
    fn read(&mut self, broker: &'a Broker) -> &Tables {
        if let Self::Unlocked = self {
            *self = Self::Read(broker.tables.read());
        }
        match self {
            Self::Read(tables) => tables,
            Self::Write(tables) => tables,
            Self::Unlocked => unreachable!("locked above"),
        }
    }
}

/// Must not be held across an `await`, and must be ended with [`Batch::finish`].
pub(crate) struct Batch<'a> {
    pub(super) broker: &'a Broker,
    access: Access<'a>,
    pub(super) scratch: Box<Scratch>,
    /// The outbox of the connection whose input this is.
    own: Option<&'a Arc<Outbox>>,
    unflushed: Unflushed,
    now: Instant,
    /// How much of the end of the input has not been looked ahead at.
    pub(super) unwarmed: usize,
}

impl Broker {
    /// Starts a batch. Large payloads that lie in `input` are sent from there, without a copy.
    pub(crate) fn batch<'a>(&'a self, input: Bytes, own: Option<&'a Arc<Outbox>>) -> Batch<'a> {
        let mut scratch = SCRATCH.take().unwrap_or_else(Scratch::new);
        scratch.work.staging.begin(input);
        let (unflushed, now) = (Unflushed::default(), Instant::now());
        let mut batch = Batch {
            broker: self,
            access: Access::Unlocked,
            scratch,
            own,
            unflushed,
            now,
            unwarmed: usize::MAX,
        };
        batch.forget_matches();
        batch
    }
}

impl Batch<'_> {
    /// The one clock reading of this batch.
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    /// Whether it is time to finish, so that others get the lock and the thread.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.scratch.work.staging.is_full()
    }

    /// Sends `op` on the batch's own connection, in order with the messages for it.
    pub(crate) fn reply(&mut self, op: &impl Encode) {
        if let Some(own) = self.own {
            self.scratch.work.staging.to(own).0.frame(op);
        }
    }

    /// Notes that the sender is probably waiting for something to come back.
    #[inline]
    pub(crate) fn expect_answer(&mut self) {
        self.unflushed.expects_answer = true;
    }

    /// Takes the lock now, rather than at the first operation that needs it.
    pub(crate) fn lock(&mut self) {
        self.tables();
    }

    pub(crate) fn has_routes(&mut self) -> bool {
        !self.tables().peers.is_empty()
    }

    /// Queues the batch's output and releases the lock.
    pub(crate) fn finish(mut self) -> Unflushed {
        if !self.scratch.work.spent.is_empty() {
            self.edit();
        }
        self.commit();
        if let Access::Write(tables) = self.access {
            // Otherwise a thread that edits batch after batch could keep the readers out.
            RwLockWriteGuard::unlock_fair(tables);
        }
        self.scratch.work.staging.end();
        SCRATCH.set(Some(self.scratch));
        self.unflushed
    }

    #[inline(always)]
    pub(super) fn tables(&mut self) -> &Tables {
        self.access.read(self.broker)
    }

    #[inline(always)]
    pub(super) fn courier(&mut self) -> (Courier<'_>, &mut Lookup) {
        let Scratch { lookup, work } = &mut *self.scratch;
        (Courier::new(self.broker, self.access.read(self.broker), work, self.now), lookup)
    }

    pub(super) fn edit(&mut self) -> Editor<'_> {
        if let Access::Read(_) = self.access {
            self.commit();
            self.access = Access::Unlocked;
        }
        if let Access::Unlocked = self.access {
            self.access = Access::Write(self.broker.tables.write());
        }
        self.settle_tallies();
        self.forget_matches();
        let Access::Write(tables) = &mut self.access else { unreachable!("locked above") };
        let Work { staging, spent, .. } = &mut self.scratch.work;
        staging.spend(EDIT_COST);
        let mut editor = Editor { tables, staging };
        for (client, sid) in spent.drain(..) {
            editor.remove_if_spent(client, sid.borrowed());
        }
        editor
    }

    #[inline]
    fn forget_matches(&mut self) {
        self.scratch.lookup.forget();
        self.scratch.work.spare_lookups.iter_mut().for_each(Lookup::forget);
    }

    #[inline]
    fn settle_tallies(&mut self) {
        let Work { shelf, staging, .. } = &mut self.scratch.work;
        if shelf.has_tallies {
            shelf.settle(staging.notes(), self.access.read(self.broker));
        }
    }

    fn commit(&mut self) {
        self.settle_tallies();
        self.scratch.work.staging.commit(self.own, &mut self.unflushed);
    }
}
