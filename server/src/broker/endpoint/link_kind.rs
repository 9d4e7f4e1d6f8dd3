//! The kinds of link, and the rules by which a kind decides what a link is told and passes on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use midge_proto::{Escaped, Message, Subject, Word};

use crate::auth::LinkRights;

/// The ids of leaf links start here. They are random, so they mean the same on every node.
pub(crate) const FIRST_LEAF_ID: u64 = 1 << 62;

pub(crate) enum LinkKind {
    /// To another node of this cluster, for all accounts.
    Route(NamedOrigins),
    /// To another cluster, for one account.
    Leaf(Box<LeafTerms>),
}

/// The leaf interest that a route's peer keeps apart from that of this node's own clients.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NamedOrigins {
    None,
    /// That of leaves with a cluster name.
    Clusters,
    All,
}

impl NamedOrigins {
    pub(in crate::broker) fn covers(self, origin: Option<Word<&[u8]>>) -> bool {
        self == Self::All || self == Self::Clusters && origin.is_some()
    }
}

/// What the handshake of a leaf link has settled.
pub(crate) struct LeafTerms {
    /// [`Direction::Down`] or [`Direction::Up`].
    pub direction: Direction,
    /// The peer's cluster.
    pub origin: Option<Word>,
    /// Whether the link is told nothing of other leaf links' interest.
    pub is_isolated: bool,
    /// The number by which monitoring knows the connection.
    pub client_id: u64,
    pub rights: LinkRights,
    /// The largest message that the peer takes. A larger one would cost the link.
    pub max_payload: usize,
    /// How many messages have been left out for their size.
    pub oversized: AtomicU64,
}

impl LeafTerms {
    /// Whether the peer takes a message of this size. If not, that is counted and logged.
    #[inline]
    pub(in crate::broker) fn fits(&self, message: &Message<'_>, peer_name: &str) -> bool {
        let fits = message.size() <= self.max_payload;
        if !fits {
            self.note_oversized(message, peer_name);
        }
        fits
    }

    #[cold]
    fn note_oversized(&self, message: &Message<'_>, peer_name: &str) {
        let count = self.oversized.fetch_add(1, Relaxed) + 1;
        if count.is_power_of_two() {
            tracing::warn!(
                "Leaf link to {peer_name:?}: left out a message of {} bytes on \"{}\", since the \
                 peer's max_payload is {} ({count} so far)",
                message.size(),
                Escaped(message.subject.as_bytes()),
                self.max_payload,
            );
        }
    }
}

/// Where a message comes from or goes to, seen from this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// This node's clients and mailboxes.
    Here,
    Route,
    /// A leaf that has this node as its hub.
    Down,
    /// A hub of this node.
    Up,
}

impl Direction {
    pub(in crate::broker) const ALL: [Self; 4] = [Self::Here, Self::Route, Self::Down, Self::Up];

    /// Whether messages from one direction go on to the other, and so interest the opposite way.
    ///
    /// Every node of a cluster has its own route to each peer and its own link to each hub. So
    /// nothing passes between those, or it would arrive twice.
    #[inline]
    pub(in crate::broker) fn connects(self, other: Self) -> bool {
        matches!(self, Self::Here | Self::Down) || matches!(other, Self::Here | Self::Down)
    }
}

/// The far side of a leaf link. Neither interest nor a message returns to the zone that it left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Zone<'a> {
    Cluster(&'a [u8]),
    /// A server that is in no cluster, by the id of its link.
    Link(u64),
}

/// How a message reached this node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source<'a> {
    pub direction: Direction,
    pub zone: Option<Zone<'a>>,
    /// The reply subject as it arrived, if clients are shown less of it than links are.
    pub whole_reply: Option<Subject<&'a [u8]>>,
}

impl<'a> Source<'a> {
    pub(crate) const HERE: Self =
        Self { direction: Direction::Here, zone: None, whole_reply: None };
    pub(crate) const ROUTE: Self = Self { direction: Direction::Route, ..Self::HERE };

    /// The leaf cluster that the message came from.
    #[inline(always)]
    pub(in crate::broker) fn origin(&self) -> Option<Word<&'a [u8]>> {
        let Some(Zone::Cluster(name)) = self.zone else { return None };
        Word::new(name).ok()
    }
}
