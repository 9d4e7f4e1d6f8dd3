//! Copies of the routes' state, for monitoring.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::link::{Admission, Link, Timing};
use super::membership::Membership;
use super::peer::{DialectKind, ServerId};
use crate::broker;
use crate::transport::{CloseReason, Traffic};

/// One route.
#[derive(Clone)]
pub struct RouteView {
    /// The connection's number on this node.
    pub rid: u64,
    /// For asking the broker about the peer's interest.
    pub link: Arc<broker::Link>,
    /// How many entries that interest has.
    pub subscriptions: usize,
    pub remote_id: ServerId,
    pub remote_name: String,
    /// Whether this node dialled.
    pub did_solicit: bool,
    /// Whether one of this node's configured routes leads to the peer.
    pub is_configured: bool,
    /// The far end of the socket.
    pub address: SocketAddr,
    pub dialect: DialectKind,
    pub start: Timestamp,
    /// When the peer last sent a message or interest.
    pub last_activity: Instant,
    pub rtt: Option<Duration>,
    pub is_silent: bool,
    /// Bytes that wait to be written.
    pub pending: usize,
    pub received: Traffic,
    pub sent: Traffic,
}

impl RouteView {
    /// `None` if the link is not a route yet.
    pub(super) fn of(link: &Link, membership: &Membership) -> Option<Self> {
        let Admission { peer, dialect, route } = link.admission.get()?;
        let Timing { rtt, last_activity } = *link.timing.lock();
        Some(Self {
            rid: link.id,
            link: route.clone(),
            subscriptions: route.interest_count.load(Relaxed),
            remote_id: peer.id.clone(),
            remote_name: peer.name.clone(),
            did_solicit: link.dial.is_some(),
            is_configured: membership.is_configured(&peer.id),
            address: link.address,
            dialect: *dialect,
            start: link.start,
            last_activity,
            rtt,
            is_silent: route.is_silent.load(Relaxed),
            pending: link.outbox.pending(),
            received: link.received.read(),
            sent: link.outbox.sent.read(),
        })
    }
}

/// Counts over all the routes that this node has ever had.
#[derive(Debug, Clone, Copy, Default)]
pub struct RouteTotals {
    pub received: Traffic,
    pub sent: Traffic,
    /// Routes that were cut for their backlog.
    pub slow_consumers: u64,
    /// Routes that were dropped for their silence.
    pub stale: u64,
}

impl RouteTotals {
    pub(super) fn add_traffic(&mut self, link: &Link) {
        self.received += link.received.read();
        self.sent += link.outbox.sent.read();
    }

    pub(super) fn add_ended(&mut self, link: &Link, reason: CloseReason) {
        self.add_traffic(link);
        self.slow_consumers += u64::from(reason.is_slow_consumer());
        self.stale += u64::from(reason == CloseReason::Stale);
    }
}
