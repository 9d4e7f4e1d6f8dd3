//! How a node finds its peers and lets them in.

use std::fmt;
use std::time::Duration;

use super::{Address, Credentials, Rules, Tls};

/// The route listener and the peers to dial.
#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    /// The cluster's name; without it the nodes agree on a generated name.
    pub name: Option<String>,
    /// Where the route listener binds.
    pub listen: Address,
    /// The address given to peers in place of the real one; port 0 stands for the real port.
    pub advertise: Option<Address>,
    /// Keeps client addresses from being passed between nodes and on to clients.
    pub no_advertise: bool,
    /// Peers to dial. The node itself may be among them.
    pub routes: Vec<RouteUrl>,
    /// What peers must present, and what this node presents to the peers that it discovers.
    pub credentials: Option<Credentials>,
    /// How long a peer has for its CONNECT, after any TLS handshake.
    pub auth_timeout: Duration,
    /// Mutual TLS for all routes.
    pub tls: Option<Tls>,
    /// The subjects that may cross routes.
    pub permissions: RoutePermissions,
    /// How often routes are pinged.
    pub ping_interval: Duration,
    /// Unanswered pings after which a route is dropped.
    pub ping_max: u32,
    /// Replaces the node's `write_deadline` for routes.
    pub write_deadline: Option<Duration>,
    /// The route protocol that this node speaks.
    pub dialect: Dialect,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            name: None,
            listen: Address::default(),
            advertise: None,
            no_advertise: false,
            routes: Vec::new(),
            credentials: None,
            auth_timeout: Duration::from_secs(2),
            tls: None,
            permissions: RoutePermissions::default(),
            ping_interval: Duration::from_secs(1),
            ping_max: 15,
            write_deadline: None,
            dialect: Dialect::Auto,
        }
    }
}

/// A peer to dial. It displays without its credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RouteUrl {
    /// The peer's route listener.
    pub address: Address,
    /// The login to present to the peer.
    pub credentials: Option<Credentials>,
}

impl From<Address> for RouteUrl {
    fn from(address: Address) -> Self {
        Self { address, credentials: None }
    }
}

impl fmt::Display for RouteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nats-route://{}", self.address)
    }
}

/// The subjects that may cross routes. No rule has a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RoutePermissions {
    /// What this node takes from its peers.
    pub import: Rules,
    /// What this node gives to its peers.
    pub export: Rules,
}

/// The route protocol that a node speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Speak whichever protocol each peer speaks.
    #[default]
    Auto,
    /// Speak gnatsd 1.x's protocol with every peer.
    Gnatsd,
}
