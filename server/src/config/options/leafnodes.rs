//! The leaf links that a node accepts and dials.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use midge_proto::Secret;

use super::{Address, Credentials, GLOBAL_ACCOUNT, Tls, User};

/// The leaf listener and the hubs to dial. The default has neither.
#[derive(Debug, Clone, PartialEq)]
pub struct LeafNodes {
    /// Where leaves connect.
    pub listener: Option<LeafListener>,
    /// One link each.
    pub remotes: Vec<LeafRemote>,
    /// The wait before a lost link is dialled again.
    pub reconnect: Duration,
    /// How long a dial may take, unless a remote has its own limit.
    pub dial_timeout: Duration,
    /// Whether no link is told of the interest behind any other.
    pub isolate: bool,
    /// How often links are pinged.
    pub ping_interval: Duration,
    /// Unanswered pings after which a link is dropped.
    pub ping_max: u32,
    /// Replaces the node's `write_deadline` for leaf links.
    pub write_deadline: Option<Duration>,
}

impl Default for LeafNodes {
    fn default() -> Self {
        Self {
            listener: None,
            remotes: Vec::new(),
            reconnect: Duration::from_secs(1),
            dial_timeout: Duration::from_secs(2),
            isolate: false,
            ping_interval: Duration::from_secs(2),
            ping_max: 8,
            write_deadline: None,
        }
    }
}

/// The listener for leaves, and who may use it.
#[derive(Debug, Clone, PartialEq)]
pub struct LeafListener {
    /// Where it binds.
    pub listen: Address,
    /// The address given to leaves in place of the real one; port 0 stands for the real port.
    pub advertise: Option<Address>,
    /// Keeps its address from being passed on to leaves.
    pub no_advertise: bool,
    /// If not empty, the only logins that count. Otherwise those of clients do.
    pub users: Vec<User>,
    /// The account that a leaf joins if it needs no login.
    pub account: String,
    /// How long a leaf has for its CONNECT, after any TLS handshake.
    pub auth_timeout: Duration,
    /// TLS for accepted links.
    pub tls: Option<Tls>,
    /// Compression of accepted links.
    pub compression: Compression,
    /// The oldest nats-server release that may link.
    pub min_version: Option<[u32; 3]>,
}

impl Default for LeafListener {
    fn default() -> Self {
        Self {
            listen: Address::default(),
            advertise: None,
            no_advertise: false,
            users: Vec::new(),
            account: GLOBAL_ACCOUNT.into(),
            auth_timeout: Duration::from_secs(2),
            tls: None,
            compression: Compression::default(),
            min_version: None,
        }
    }
}

/// The numbers of a release such as `v2.10.4-RC.1`.
pub(crate) fn parse_version(text: &str) -> Option<[u32; 3]> {
    let release = text.trim_start_matches('v').split(['-', '+']).next()?;
    release.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// One link to a hub.
#[derive(Debug, Clone, PartialEq)]
pub struct LeafRemote {
    /// At least one. All lead to the same cluster.
    pub urls: Vec<LeafUrl>,
    /// The account of this node that the link carries.
    pub account: String,
    /// A file with a user JWT and its seed, which is read for every dial.
    pub credentials: Option<PathBuf>,
    /// The seed of a user NKey.
    pub seed: Option<Secret>,
    /// Subjects that are not taken from the hub. They may have tokens for account hashes.
    pub deny_imports: Vec<String>,
    /// Subjects that are not sent to the hub, in the same form.
    pub deny_exports: Vec<String>,
    /// Demands TLS. It needs no identity.
    pub tls: Option<Tls>,
    /// Compression of the link.
    pub compression: Compression,
    /// Whether this node is the hub, although it dials.
    pub is_hub: bool,
    /// Whether the link is left out for now.
    pub is_disabled: bool,
    /// Whether the URLs are tried in the order given.
    pub no_randomize: bool,
    /// Whether the URLs that the hub tells of are ignored.
    pub ignore_discovered: bool,
    /// Whether the link is told nothing of this node's other leaf links.
    pub isolate: bool,
    /// Whether the hub is asked to tell it nothing of its other leaf links.
    pub request_isolation: bool,
    /// How long the hub has for its first INFO.
    pub first_info_timeout: Duration,
    /// Replaces [`LeafNodes::dial_timeout`].
    pub dial_timeout: Option<Duration>,
    /// An HTTP proxy to dial through.
    pub proxy: Option<Proxy>,
}

impl Default for LeafRemote {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            account: GLOBAL_ACCOUNT.into(),
            credentials: None,
            seed: None,
            deny_imports: Vec::new(),
            deny_exports: Vec::new(),
            tls: None,
            compression: Compression::default(),
            is_hub: false,
            is_disabled: false,
            no_randomize: false,
            ignore_discovered: false,
            isolate: false,
            request_isolation: false,
            first_info_timeout: Duration::from_secs(10),
            dial_timeout: None,
            proxy: None,
        }
    }
}

/// A hub to dial. It displays without its credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeafUrl {
    /// The hub's leaf or WebSocket listener.
    pub address: Address,
    /// The login to present. A user without a password is also sent as a token.
    pub credentials: Option<Credentials>,
    /// Whether the link must be encrypted.
    pub requires_tls: bool,
    /// For a WebSocket, what precedes `/leafnode` in the path.
    pub websocket_path: Option<String>,
}

impl From<Address> for LeafUrl {
    fn from(address: Address) -> Self {
        Self { address, credentials: None, requires_tls: false, websocket_path: None }
    }
}

impl fmt::Display for LeafUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.websocket_path, self.requires_tls) {
            (None, false) => write!(f, "nats-leaf://{}", self.address),
            (None, true) => write!(f, "tls://{}", self.address),
            (Some(path), false) => write!(f, "ws://{}{path}", self.address),
            (Some(path), true) => write!(f, "wss://{}{path}", self.address),
        }
    }
}

/// A proxy that opens tunnels with HTTP's `CONNECT`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Proxy {
    /// Where it listens.
    pub address: Address,
    /// The login for its basic authentication.
    pub credentials: Option<Credentials>,
    /// Replaces the remote's time limit for a dial.
    pub timeout: Option<Duration>,
}

/// Whether a link is compressed with S2, and how hard this end tries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Compression {
    /// Never.
    Off,
    /// If the peer asks for it, at the peer's level.
    Accept,
    /// At this level.
    Fixed(CompressionLevel),
    /// At the first level whose limit the round trip is within; above all, at the next level.
    /// A limit of zero skips its level.
    Auto(Vec<Duration>),
}

impl Default for Compression {
    fn default() -> Self {
        Self::Auto([10, 50, 100].map(Duration::from_millis).into())
    }
}

/// How hard S2 tries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CompressionLevel {
    /// Framed, but not compressed.
    Stored,
    /// The fastest that compresses.
    Fast,
    /// Smaller and slower.
    Better,
    /// The smallest and slowest.
    Best,
}

impl CompressionLevel {
    pub(crate) const ALL: [Self; 4] = [Self::Stored, Self::Fast, Self::Better, Self::Best];

    /// As INFO and monitoring spell it.
    pub(crate) fn name(self) -> &'static str {
        ["s2_uncompressed", "s2_fast", "s2_better", "s2_best"][self as usize]
    }
}
