//! The two languages in which nodes exchange interest and messages.
//!
//! A dialect only translates. What to announce, which queue member to choose and whom to deliver
//! to are the broker's decisions, and the same in both.

mod gnatsd;
mod nats;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use midge_proto::{Escaped, Message, ParseError, Route, RouteOp, Side};

use self::gnatsd::Gnatsd;
use self::nats::Nats;
use super::peer::{DialectKind, Peer};
use crate::broker::{Batch, Dialect, RouteId};

/// The dialect of one route, which never changes.
pub enum Translator {
    Nats(Arc<Nats>),
    Gnatsd(Arc<Gnatsd>),
}

impl Translator {
    pub fn new(kind: DialectKind, peer: &Peer) -> Self {
        let limit = LineLimit::new(kind, peer);
        match kind {
            DialectKind::Nats => Self::Nats(Arc::new(Nats::new(peer, limit))),
            DialectKind::Gnatsd => Self::Gnatsd(Arc::new(Gnatsd::new(limit))),
        }
    }

    /// The half that the broker writes through.
    pub fn outbound(&self) -> Arc<dyn Dialect> {
        match self {
            Self::Nats(nats) => nats.clone(),
            Self::Gnatsd(gnatsd) => gnatsd.clone(),
        }
    }

    /// Hands the peer's interest or message to the broker. A verb of the other dialect is an error.
    #[inline(always)]
    pub fn apply(
        &self,
        op: &RouteOp<'_>,
        route: RouteId,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        match self {
            Self::Nats(nats) => nats.apply(op, route, batch),
            Self::Gnatsd(gnatsd) => gnatsd.apply(op, route, batch),
        }
    }

    /// Called now and then, to let go of what is only kept for a while.
    pub fn age(&self, now: std::time::Instant) {
        match self {
            Self::Nats(_) => {}
            Self::Gnatsd(gnatsd) => gnatsd.age(now),
        }
    }
}

/// The longest line that a peer accepts.
///
/// A peer hangs up on a longer one, so one client could break a route for everybody. What does
/// not fit is left out instead.
struct LineLimit {
    /// For the words that clients choose; the verb, blanks and numbers are allowed for already.
    room: usize,
    peer: String,
    has_warned: AtomicBool,
}

impl LineLimit {
    const GNATSD: usize = 4096;
    const FRAMING: usize = 64;

    fn new(kind: DialectKind, peer: &Peer) -> Self {
        let is_gnatsd = kind == DialectKind::Gnatsd && !peer.is_midge;
        let limit = if is_gnatsd { Self::GNATSD } else { Route::LIMITS.max_control_line };
        Self { room: limit - Self::FRAMING, peer: peer.name.clone(), has_warned: false.into() }
    }

    /// Whether a line about `subject` fits, if its words take `len` bytes in all.
    #[inline(always)]
    fn allows(&self, subject: &[u8], len: usize) -> bool {
        let fits = len <= self.room;
        if !fits {
            self.warn(subject);
        }
        fits
    }

    #[cold]
    fn warn(&self, subject: &[u8]) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "Route to {:?}: lines longer than {} bytes cannot cross it, such as one for \"{}\"",
                self.peer,
                self.room,
                Escaped(&subject[..subject.len().min(80)]),
            );
        }
    }
}

/// The bytes that a message's subject and reply take in its line.
#[inline(always)]
fn address_len(message: &Message<'_>) -> usize {
    message.subject.as_bytes().len() + message.reply.map_or(0, |reply| reply.into_bytes().len())
}
