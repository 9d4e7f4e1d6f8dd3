//! A connection to another server, as the broker sees it.
//!
//! The broker decides what the server is told and sent. The link's [`Dialect`] only spells it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use midge_proto::{Control, Filter, Message, Subject, Word};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::barrier::Barrier;
use super::link_kind::{Direction, LeafTerms, LinkKind, Zone};
use super::pacing::PausedInterest;
use crate::transport::{Condition, Outbox, Output};

pub(crate) struct Link {
    /// Unique among the links that this node ever has, so that a late close cannot erase the
    /// interest of its successor.
    pub id: u64,
    pub kind: LinkKind,
    pub peer_name: String,
    pub outbox: Arc<Outbox>,
    pub dialect: Arc<dyn Dialect>,
    /// A copy of [`Dialect::relay`], which queue choice reads for each message.
    pub relay: Relay,
    pub barrier: Barrier,
    pub paused: PausedInterest,
    /// Set while the peer has not been heard from for a few seconds.
    pub is_silent: AtomicBool,
    /// How many entries of interest it has brought, in all accounts.
    pub interest_count: AtomicUsize,
    /// Held while a batch of the peer's input runs. A successor waits for it, so that the old
    /// link's messages are not delivered after the new one's.
    pub reading: Mutex<()>,
}

impl Link {
    pub(crate) fn new(
        id: u64,
        kind: LinkKind,
        peer_name: String,
        outbox: Arc<Outbox>,
        dialect: Arc<dyn Dialect>,
    ) -> Self {
        let (barrier, paused, is_silent, interest_count, reading) = Default::default();
        Self {
            id,
            kind,
            peer_name,
            outbox,
            relay: dialect.relay(),
            dialect,
            barrier,
            paused,
            is_silent,
            interest_count,
            reading,
        }
    }

    #[inline]
    pub(crate) fn leaf(&self) -> Option<&LeafTerms> {
        if let LinkKind::Leaf(terms) = &self.kind { Some(terms) } else { None }
    }

    #[inline]
    pub(in crate::broker) fn direction(&self) -> Direction {
        self.leaf().map_or(Direction::Route, |terms| terms.direction)
    }

    /// `None` for a route, which stays within this cluster.
    #[inline]
    pub(in crate::broker) fn zone(&self) -> Option<Zone<'_>> {
        let origin = self.leaf()?.origin.as_ref();
        Some(origin.map_or(Zone::Link(self.id), |name| Zone::Cluster(name.as_bytes())))
    }

    /// Whether the peer accepts a queue message of its own back. A leaf link's peer cannot tell
    /// that from a forgery, so it accepts only what could be sent to it anyway.
    pub(in crate::broker) fn may_take_back(
        &self,
        subject: Subject<&[u8]>,
        queue: Word<&[u8]>,
    ) -> bool {
        self.leaf().is_none_or(|terms| terms.rights.may_send(subject, Some(queue)))
    }

    /// How many entries of interest it has brought.
    pub(crate) fn interest(&self) -> usize {
        self.interest_count.load(Relaxed)
    }

    /// How fit the peer is for queue work.
    #[inline]
    pub(in crate::broker) fn condition(&self) -> Condition {
        let least =
            if self.is_silent.load(Relaxed) { Condition::Stalled } else { Condition::Clear };
        self.outbox.condition().max(least)
    }

    /// Sends a PING. Every PING on a link must be sent this way, and only once the interest
    /// snapshot is out, since its PONG releases the flushes that are waiting.
    pub(crate) fn ping(&self) {
        self.barrier.note_ping();
        self.outbox.send(&Control::Ping);
    }
}

/// Frames interest and messages for one link. It is called under an account's lock.
pub(crate) trait Dialect: Send + Sync {
    /// Writes whatever the peer needs to know of `change`, which may be nothing.
    fn announce(&self, change: &InterestChange<'_>, out: &mut Output<'_>);

    fn forward(&self, outgoing: &LinkOut<'_>, out: &mut Output<'_>);

    fn relay(&self) -> Relay;

    /// Whether the peer reports on traced messages, and knows not to deliver a dry run.
    fn supports_tracing(&self) -> bool;
}

/// What a peer can do with a queue message that has already crossed a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relay {
    /// It gives the message to the group alone, and returns one that it has no member for.
    /// Such a peer also knows scoped queue names.
    Returning,
    /// It gives the message to the group alone.
    GroupOnly,
    /// Its plain subscribers get the message too, for the second time.
    Duplicating,
}

/// A change to one local subscription, as peers need to know it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InterestChange<'a> {
    pub event: InterestEvent,
    pub account: Word<&'a [u8]>,
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    /// For a route: the leaf cluster that the subscribers are in, or `_` for a leaf that is in none.
    pub origin: Option<Word<&'a [u8]>>,
    /// How many subscriptions on this node have this filter and queue, after the change.
    pub members: usize,
    /// The client id and sid, if a client of this account is the subscriber.
    pub subscriber: Option<(u64, Word<&'a [u8]>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InterestEvent {
    Added,
    Removed,
    /// The weight is to be sent whatever it was before. No one subscription is concerned.
    Restated,
    /// Part of the snapshot for a new link, which lists every member of a set in a row.
    Listed {
        is_first: bool,
    },
}

/// A message on its way to a peer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkOut<'a> {
    pub account: Word<&'a [u8]>,
    pub message: &'a Message<'a>,
    /// The leaf cluster that it came from.
    pub origin: Option<Word<&'a [u8]>>,
    /// The peer's sid for one of the plain subscriptions that match, in a dialect that has sids.
    pub plain_sid: Option<Word<&'a [u8]>>,
    /// The groups whose chosen member is behind this link.
    pub picks: &'a [Pick<'a>],
    /// Present if the message has crossed a link before. It is then for `picks` alone.
    pub retry: Option<&'a Retry>,
    /// Whether it came through a service import, and so must not leave through a stream export.
    pub is_imported: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pick<'a> {
    pub queue: Word<&'a [u8]>,
    /// The peer's sid for the member, in a dialect that has sids.
    pub sid: Option<Word<&'a [u8]>>,
}

/// What a peer asks of this node with one message.
#[derive(Clone, Copy)]
pub(crate) struct LinkIn<'a> {
    pub link: &'a Arc<Link>,
    pub account: Word<&'a [u8]>,
    /// As in [`LinkOut`].
    pub origin: Option<Word<&'a [u8]>>,
    pub is_for_plain: bool,
    /// The queue groups to pick a member of.
    pub groups: &'a [Word<&'a [u8]>],
    pub retry: Option<&'a Retry>,
    /// As in [`LinkOut`].
    pub is_imported: bool,
}

/// The history of a queue message whose first chosen member did not take it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Retry {
    pub kind: RetryKind,
    /// How often the message has come back to the node that chooses.
    pub returns: u16,
    /// The links, by that node's ids, behind which no member may have the message.
    pub refused_by: SmallVec<[u64; 2]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RetryKind {
    /// The sender has chosen the receiver.
    #[default]
    Chosen,
    /// The sender was chosen, but its member has left or stalled.
    Unable,
    /// The sender was chosen, but permissions forbid its members the message.
    Refused,
}
