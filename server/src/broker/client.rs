//! A client connection as everybody but its own task sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::auth::{Permissions, ResponseGrants};
use crate::transport::{CloseReason, Meter, Outbox};

pub(crate) struct Client {
    pub id: u64,
    pub outbox: Arc<Outbox>,
    /// Whether it may be sent headers.
    pub takes_headers: AtomicBool,
    /// Whether an operator has asked it to move to another node.
    pub is_asked_to_leave: AtomicBool,
    /// `None` allows everything.
    pub rights: ArcSwapOption<Rights>,
    /// What it has published.
    pub received: Meter,
    pub address: SocketAddr,
    pub is_websocket: bool,
    pub start: Timestamp,
    pub profile: Mutex<Profile>,
}

/// What is learnt about a client over time.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    /// `None` until it has authenticated.
    pub account: Option<Arc<str>>,
    /// After a failed login, the name that was tried.
    pub user: Option<Arc<str>>,
    pub name: Option<Box<str>>,
    pub lang: Option<Box<str>>,
    pub version: Option<Box<str>>,
    /// The protocol version and the cipher suite.
    pub tls: Option<Box<(String, String)>>,
    pub rtt: Option<Duration>,
    /// Its last publish, subscribe or unsubscribe.
    pub last_activity: Instant,
    pub closed: Option<Closed>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Closed {
    pub stop: Timestamp,
    pub reason: CloseReason,
    pub subscriptions: usize,
}

/// A user's permissions, and the responses that this connection has been allowed since.
pub(crate) struct Rights {
    pub permissions: Arc<Permissions>,
    pub grants: Option<Arc<ResponseGrants>>,
}

impl Client {
    pub(crate) fn new(
        id: u64,
        outbox: Arc<Outbox>,
        address: SocketAddr,
        is_websocket: bool,
    ) -> Self {
        let profile = Profile {
            account: None,
            user: None,
            name: None,
            lang: None,
            version: None,
            tls: None,
            rtt: None,
            last_activity: Instant::now(),
            closed: None,
        };
        Self {
            id,
            outbox,
            takes_headers: AtomicBool::new(false),
            is_asked_to_leave: AtomicBool::new(false),
            rights: ArcSwapOption::empty(),
            received: Meter::default(),
            address,
            is_websocket,
            start: Timestamp::now(),
            profile: Mutex::new(profile),
        }
    }

    /// `nats` or `websocket`, as monitoring and events call them.
    pub(crate) fn kind(&self) -> &'static str {
        if self.is_websocket { "websocket" } else { "nats" }
    }
}

/// How log lines name a client.
impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} - cid:{}", self.address, self.id)?;
        let name = self.profile.lock().name.clone();
        name.map_or(Ok(()), |name| write!(f, " - {name:?}"))
    }
}
