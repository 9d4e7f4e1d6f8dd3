//! One connection between two nodes, in the form that other threads share.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use midge_proto::Encode;
use parking_lot::Mutex;

use super::hangup::Hangup;
use super::membership::{Dial, LinkId};
use super::peer::{DialectKind, Peer};
use crate::broker;
use crate::transport::{CloseReason, Meter, Outbox};

pub struct Link {
    pub id: LinkId,
    pub outbox: Arc<Outbox>,
    /// The far end of the socket.
    pub address: SocketAddr,
    /// Absent if the peer dialled.
    pub dial: Option<Dial>,
    pub start: Timestamp,
    pub received: Meter,
    /// Set when the link becomes the route to its peer.
    pub admission: OnceLock<Admission>,
    pub timing: Mutex<Timing>,
    hangup: OnceLock<Hangup>,
}

pub struct Admission {
    pub peer: Arc<Peer>,
    pub dialect: DialectKind,
    pub route: Arc<broker::Link>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub rtt: Option<Duration>,
    /// When the peer last sent a message or interest.
    pub last_activity: Instant,
}

impl Link {
    pub fn new(
        now: Instant,
        id: LinkId,
        outbox: Arc<Outbox>,
        address: SocketAddr,
        dial: Option<Dial>,
    ) -> Self {
        Self {
            id,
            outbox,
            address,
            dial,
            start: Timestamp::now(),
            received: Meter::default(),
            admission: OnceLock::new(),
            timing: Mutex::new(Timing { rtt: None, last_activity: now }),
            hangup: OnceLock::new(),
        }
    }

    pub fn send(&self, op: &impl Encode) {
        self.outbox.send(op);
    }

    /// Ends the link: from now on it takes no messages. Only the first reason is kept.
    pub fn hang_up(&self, why: Hangup) -> &Hangup {
        self.hangup.get_or_init(|| {
            if let Some(error) = why.closing_error() {
                self.send(&error);
            }
            self.outbox.close(why.close_reason());
            why
        })
    }

    pub fn is_hung_up(&self) -> bool {
        self.hangup.get().is_some()
    }

    pub fn shut_down(&self) {
        self.hang_up(Hangup::Transport(CloseReason::Shutdown));
    }
}

/// How log lines name a link.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - rid:{}", self.address, self.id)?;
        self.admission.get().map_or(Ok(()), |admission| write!(f, " - {:?}", admission.peer.name))
    }
}
