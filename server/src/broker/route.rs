//! A peer as a sink. The broker decides what a peer is told; its [`Dialect`] only spells it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use midge_proto::{Filter, Message, Word};

use super::Barrier;
use crate::transport::{Condition, Outbox, Output};

pub(crate) struct Route {
    pub outbox: Arc<Outbox>,
    pub dialect: Arc<dyn Dialect>,
    pub barrier: Barrier,
    /// Set while the peer has not been heard from for a few seconds.
    pub is_silent: AtomicBool,
}

impl Route {
    pub(crate) fn new(outbox: Arc<Outbox>, dialect: Arc<dyn Dialect>) -> Self {
        Self { outbox, dialect, barrier: Barrier::default(), is_silent: AtomicBool::new(false) }
    }

    /// How fit the peer is for queue work.
    #[inline]
    pub(super) fn condition(&self) -> Condition {
        let least =
            if self.is_silent.load(Relaxed) { Condition::Stalled } else { Condition::Clear };
        self.outbox.condition().max(least)
    }
}

/// Frames interest and messages for one route. Called under the broker's lock.
pub(crate) trait Dialect: Send + Sync {
    /// Writes whatever the peer needs to know of `change`, which may be nothing.
    fn announce(&self, change: &Change<'_>, out: &mut Output<'_>);

    fn forward(&self, crossing: &Crossing<'_>, out: &mut Output<'_>);

    fn relay(&self) -> Relay;
}

/// What happens if a queue message that has already crossed one route is sent on over this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relay {
    /// Only the group gets it, and the peer learns how often it has been passed on.
    Counted,
    /// Only the group gets it.
    Uncounted,
    /// The peer's plain subscribers get it too, for the second time.
    Duplicating,
}

/// One local subscription, as peers need to know it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Change<'a> {
    pub kind: ChangeKind,
    pub account: Word<&'a [u8]>,
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    /// How many subscriptions on this node have this filter and queue, after the change.
    pub members: usize,
    /// The client id and sid, unless the node itself is the subscriber.
    pub subscriber: Option<(u64, Word<&'a [u8]>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Added,
    Removed,
    /// Part of the snapshot for a new route, which lists every member of a set in a row.
    Listed {
        is_first: bool,
    },
}

/// Everything that one message means for one route.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Crossing<'a> {
    pub account: Word<&'a [u8]>,
    pub message: &'a Message<'a>,
    /// The peer's sid for one of the plain subscriptions that match, in a dialect that has sids.
    pub plain_sid: Option<Word<&'a [u8]>>,
    /// The groups whose chosen member is behind this route.
    pub picks: &'a [Pick<'a>],
    /// How many routes the message has crossed before. If any, it is for `picks` alone.
    pub hops: u8,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pick<'a> {
    pub queue: Word<&'a [u8]>,
    /// The peer's sid for the member, in a dialect that has sids.
    pub sid: Option<Word<&'a [u8]>>,
}
