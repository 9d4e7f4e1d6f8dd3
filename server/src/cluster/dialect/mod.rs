//! The two protocols in which nodes exchange interest and messages.
//!
//! A dialect only translates. What to announce, which queue member to choose and whom to deliver
//! to are the broker's decisions, and the same in both.

mod gnatsd;
mod nats;

use std::sync::Arc;

use midge_proto::{ParseError, RouteOp};

use self::gnatsd::Gnatsd;
use self::nats::Nats;
use super::peer::{DialectKind, Peer};
use crate::broker::{Batch, Dialect, Link};
use crate::link::LineLimit;

/// The longest line that gnatsd takes.
const GNATSD_LINE: usize = 4096;

/// The dialect of one route, which never changes.
pub enum Translator {
    Nats(Arc<Nats>),
    Gnatsd(Arc<Gnatsd>),
}

impl Translator {
    pub fn new(kind: DialectKind, peer: &Peer) -> Self {
        let limit = match kind == DialectKind::Gnatsd && !peer.is_midge {
            true => LineLimit::of_size(GNATSD_LINE, &peer.name),
            false => LineLimit::new(&peer.name),
        };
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
        link: &Arc<Link>,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        match self {
            Self::Nats(nats) => nats.apply(op, link, batch),
            Self::Gnatsd(gnatsd) => gnatsd.apply(op, link, batch),
        }
    }

    /// Drops expired state. It is called at every ping interval.
    pub fn age(&self, now: std::time::Instant) {
        match self {
            Self::Nats(_) => {}
            Self::Gnatsd(gnatsd) => gnatsd.age(now),
        }
    }
}
