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
use crate::transport::Traffic;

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
