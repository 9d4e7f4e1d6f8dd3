//! An endpoint within one account, as its subscriptions refer to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use midge_proto::{Filter, Word};

use super::client::Client;
use super::mailbox::Mailbox;
use crate::auth::{Permissions, ResponseGrants};
use crate::transport::Outbox;

/// An account's name, cheap to clone.
pub(crate) type AccountName = Word<Arc<[u8]>>;

/// Something that can be attached to an account, to publish and subscribe there.
#[derive(Clone)]
pub(crate) enum Endpoint {
    Client(Arc<Client>),
    Internal(Arc<Mailbox>),
}

/// What an endpoint may do in its account.
#[derive(Clone, Default)]
pub(crate) struct Principal {
    /// `None` allows everything.
    pub rights: Option<Arc<Rights>>,
    pub max_subscriptions: Option<usize>,
    pub max_subscription_tokens: Option<usize>,
}

impl Principal {
    /// The node itself, which has no limits.
    pub(crate) fn node() -> Self {
        Self::default()
    }
}

/// A user's permissions, and the responses that one connection has been allowed under them.
pub(crate) struct Rights {
    pub permissions: Arc<Permissions>,
    pub grants: Option<Arc<ResponseGrants>>,
}

impl Rights {
    /// Whether these rights must be consulted for each message to such a subscription.
    pub(in crate::broker) fn guard(
        &self,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
    ) -> bool {
        self.grants.is_some() || self.permissions.needs_delivery_check(filter, queue)
    }
}

/// How messages are written for a subscriber.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// `MSG` and `HMSG`.
    Protocol,
    /// The records that a [`Mailbox`] reads.
    Records,
}

pub(crate) struct Subscriber {
    /// A client's id, or a number above all of those.
    pub id: u64,
    pub outbox: Arc<Outbox>,
    pub framing: Framing,
    pub takes_headers: AtomicBool,
    /// Lets a connection that never subscribed leave without the account's write lock.
    pub has_entries: AtomicBool,
    pub rights: ArcSwapOption<Rights>,
    pub account: AccountName,
    pub endpoint: Endpoint,
}

impl Subscriber {
    pub(crate) fn client(&self) -> Option<&Client> {
        match &self.endpoint {
            Endpoint::Client(client) => Some(client),
            Endpoint::Internal(_) => None,
        }
    }

    /// Publishes the number of subscriptions, so that monitoring needs no lock to read it.
    pub(crate) fn note_subscriptions(&self, count: usize) {
        self.has_entries.store(true, Relaxed);
        if let Some(client) = self.client() {
            client.subscriptions.store(count, Relaxed);
        }
    }
}
