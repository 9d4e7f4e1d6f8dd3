//! A client connection as everybody but its own task sees it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::auth::LoginDetails;
use crate::config::GLOBAL_ACCOUNT;
use crate::transport::{CloseReason, Established, Meter, Outbox, TlsDetails};

pub(crate) struct Client {
    pub id: u64,
    pub outbox: Arc<Outbox>,
    pub subscriptions: AtomicUsize,
    /// Whether an operator has asked it to move to another node.
    pub is_asked_to_leave: AtomicBool,
    /// What it has published.
    pub received: Meter,
    pub address: SocketAddr,
    pub is_websocket: bool,
    /// Whether the connection carries a leaf link. Only descriptions of it read this.
    pub is_leaf: bool,
    pub start: Timestamp,
    pub profile: Mutex<Profile>,
}

/// What is learnt about a client over time.
#[derive(Clone)]
pub(crate) struct Profile {
    /// `None` until it has authenticated.
    pub account: Option<Arc<str>>,
    /// After a failed login, the name that was tried.
    pub user: Option<Arc<str>>,
    /// After a login by JWT.
    pub login: Option<Arc<LoginDetails>>,
    /// Why its login was refused or has ended.
    pub refusal: Option<Arc<String>>,
    pub name: Option<Box<str>>,
    pub lang: Option<Box<str>>,
    pub version: Option<Box<str>>,
    /// `None` for bare TCP.
    pub transport: Option<Box<Transport>>,
    pub rtt: Option<Duration>,
    /// Its last publish, subscribe or unsubscribe.
    pub last_activity: Instant,
    pub closed: Option<Closed>,
}

/// What the handshakes before the NATS protocol have told.
#[derive(Clone, Default)]
pub(crate) struct Transport {
    pub tls: Option<Arc<TlsDetails>>,
    /// The client's address according to a proxy's header, which anybody can forge.
    pub forwarded_for: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Closed {
    pub stop: Timestamp,
    pub reason: CloseReason,
    pub subscriptions: usize,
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
            login: None,
            refusal: None,
            name: None,
            lang: None,
            version: None,
            transport: None,
            rtt: None,
            last_activity: Instant::now(),
            closed: None,
        };
        Self {
            id,
            outbox,
            subscriptions: AtomicUsize::new(0),
            is_asked_to_leave: AtomicBool::new(false),
            received: Meter::default(),
            address,
            is_websocket,
            is_leaf: false,
            start: Timestamp::now(),
            profile: Mutex::new(profile),
        }
    }

    pub(crate) fn note_transport(&self, Established { tls, forwarded_for, .. }: &Established) {
        if tls.is_some() || forwarded_for.is_some() {
            let transport = Transport { tls: tls.clone(), forwarded_for: *forwarded_for };
            self.profile.lock().transport = Some(Box::new(transport));
        }
    }

    /// `Client` or `Leafnode`, as monitoring and events call them.
    pub(crate) fn role(&self) -> &'static str {
        if self.is_leaf { "Leafnode" } else { "Client" }
    }

    /// `nats` or `websocket`, as monitoring and events call them.
    pub(crate) fn kind(&self) -> &'static str {
        if self.is_websocket { "websocket" } else { "nats" }
    }
}

/// How log lines name a client: everything that is known of who it is.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { name, user, account, transport, .. } = self.profile.lock().clone();
        write!(f, "{} - cid:{}", self.address, self.id)?;
        name.map_or(Ok(()), |name| write!(f, " - {name:?}"))?;
        user.map_or(Ok(()), |user| write!(f, " - User {user:?}"))?;
        let account = account.filter(|account| **account != *GLOBAL_ACCOUNT);
        account.map_or(Ok(()), |account| write!(f, " - Account {account:?}"))?;
        let Transport { tls, forwarded_for } = transport.map(|it| *it).unwrap_or_default();
        if let Some(certificate) = tls.as_ref().and_then(|tls| tls.certificate.as_ref()) {
            let subject = certificate.subject.iter().map(|(name, value)| format!("{name}={value}"));
            let names: Vec<_> = subject.chain(certificate.alternatives.first().cloned()).collect();
            write!(f, " - Certificate {:?}", names.join(","))?;
        }
        forwarded_for.map_or(Ok(()), |address| write!(f, " - Forwarded for {address}"))
    }
}
