//! One open leaf link, as everybody but its own session sees it.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use midge_proto::Control;
use tokio_util::sync::CancellationToken;

use super::compression::LinkCompression;
use super::hangup::Hangup;
use crate::broker::{Account, Client, Direction, Link};
use crate::transport::Outbox;

pub(crate) struct LeafPeer {
    /// The connection: its id, address, counters and outbox.
    pub client: Arc<Client>,
    pub link: Arc<Link>,
    pub account: Arc<Account>,
    pub(super) server: PeerServer,
    /// Present if this node dialled. It is cancelled when the remote leaves the configuration.
    pub(super) dial: Option<CancellationToken>,
    pub(super) compression: LinkCompression,
    pub(super) hangup: OnceLock<Box<Hangup>>,
}

/// Who the peer says that it is. None of it grants anything.
#[derive(Debug, Clone, Default)]
pub(super) struct PeerServer {
    pub id: Box<str>,
    pub name: Box<str>,
    pub cluster: Option<Box<str>>,
    /// Its name for the account.
    pub account: Option<Box<str>>,
    /// A hub's cluster, by the addresses of its leaf listeners.
    pub urls: Box<[String]>,
}

/// Sends the `-ERR` that goes with `why`, if any, and closes the outbox.
pub(super) fn refuse(outbox: &Arc<Outbox>, why: &Hangup) {
    if let Some(text) = why.parting_error() {
        outbox.send(&Control::Err(text.as_bytes()));
    }
    outbox.close(why.close_reason());
}

impl LeafPeer {
    /// Ends the link: from now on it takes no messages. The first reason given stands.
    pub(super) fn hang_up(&self, why: Hangup) -> &Hangup {
        self.hangup.get_or_init(|| {
            refuse(&self.client.outbox, &why);
            Box::new(why)
        })
    }

    pub(super) fn is_hung_up(&self) -> bool {
        self.hangup.get().is_some()
    }

    /// Whether the peer is this node's hub.
    pub fn is_spoke(&self) -> bool {
        self.link.leaf().is_some_and(|terms| terms.direction == Direction::Up)
    }

    pub fn is_isolated(&self) -> bool {
        self.link.leaf().is_some_and(|terms| terms.is_isolated)
    }

    /// How many messages were too large for the peer.
    pub fn oversized(&self) -> u64 {
        self.link.leaf().map_or(0, |terms| terms.oversized.load(Relaxed))
    }

    pub fn compression(&self) -> &'static str {
        self.compression.name()
    }

    /// Whether this accepted link is a returning peer's, and `older` the one that it had before.
    pub(super) fn replaces(&self, older: &Self) -> bool {
        let (new, old) = (&self.server, &older.server);
        self.dial.is_none()
            && older.dial.is_none()
            && new.account.is_some()
            && (&new.name, &new.cluster, &new.account) == (&old.name, &old.cluster, &old.account)
    }

    /// Whether this dialled link leads where `other`, of the same account, does already.
    pub(super) fn doubles(&self, other: &Self) -> bool {
        let (new, old) = (&self.server, &other.server);
        let is_same_cluster =
            new.id == old.id || new.cluster.is_some() && new.cluster == old.cluster;
        // Unrelated hubs may have the same cluster name, but not the same addresses.
        let is_same_hub = || new.id == old.id || new.urls.iter().any(|url| old.urls.contains(url));
        self.dial.is_some()
            && is_same_cluster
            && new.account == old.account
            && (other.dial.is_none() || is_same_hub())
    }
}

/// How log lines name a link.
impl fmt::Display for LeafPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Client { address, id, .. } = *self.client;
        write!(
            f,
            "{address} - lid:{id} - {:?} - Account {:?}",
            self.server.name,
            self.account.name()
        )
    }
}
