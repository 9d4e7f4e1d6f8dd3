//! What membership is told, and what it asks for in return.

use std::net::SocketAddr;
use std::sync::Arc;

use midge_proto::Info;

use super::ClusterName;
use crate::cluster::hangup::Hangup;
use crate::cluster::peer::{self, ListenerUrls, Peer, ServerId};
use crate::config::Address;

/// One connection between two nodes. Later connections have greater numbers.
pub type LinkId = u64;

/// Something that happened.
#[derive(Debug, Clone)]
pub enum Event {
    /// The configured routes, at start and after each reload.
    Configured(Vec<Address>),
    /// A reload set, changed or removed the configured cluster name.
    NameConfigured(Option<String>),
    /// The time that [`Membership::next_tick`](super::Membership::next_tick) gave has come.
    Tick,
    /// The answer to [`Action::Resolve`]; no addresses if the look-up failed.
    Resolved { endpoint: Address, addresses: Vec<SocketAddr> },
    /// The answer to [`Action::Dial`], once the attempt has failed or its connection has ended.
    DialEnded { address: SocketAddr, was_refused: bool },
    /// A CONNECT or an INFO gave the name of its sender's cluster.
    Named { link: LinkId, name: ClusterName },
    /// A link brought its first INFO. `dial` is absent if the peer dialled.
    Greeted { link: LinkId, peer: Arc<Peer>, dial: Option<Dial> },
    /// The peer began to use a link that we had neither admitted nor closed.
    Chosen(LinkId),
    /// The peer has sent all the interest that it had when the link was admitted.
    Synced(LinkId),
    /// The peer on `link` told us of another node.
    Gossip { link: LinkId, peer: GossipedPeer },
    /// The peer entered lame duck mode.
    Leaving(LinkId),
    /// The peer fell silent, or was heard again.
    Silence { link: LinkId, is_silent: bool },
    /// The connection ended.
    Closed(LinkId),
}

/// Work for the owner of the sockets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Look up the addresses of a host.
    Resolve(Address),
    /// Connect, and run a session on the connection.
    Dial(Dial),
    /// Make this link the route to its peer: start sending interest and messages.
    Admit(LinkId),
    /// End a link. Membership has forgotten it already.
    Close { link: LinkId, why: Hangup },
    /// Tell the peer on `link` of another.
    Introduce { link: LinkId, peer: Arc<Peer> },
    /// Tell peers and clients the cluster's new name.
    Rename(ClusterName),
    /// Tell clients where the other nodes now are.
    Advertise(ListenerUrls),
    /// The node knows the cluster's interest, or has waited long enough: serve clients.
    ReleaseClients,
}

/// A node that somebody else has a route to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GossipedPeer {
    pub id: ServerId,
    pub endpoint: Address,
    pub wants_login: bool,
}

impl GossipedPeer {
    /// Reads a forwarded INFO.
    pub fn from_info(info: &Info) -> Self {
        let listener = || Address { host: info.host.clone(), port: info.port };
        Self {
            id: info.server_id.as_str().into(),
            endpoint: peer::advertised_in(info).unwrap_or_else(listener),
            wants_login: info.auth_required,
        }
    }
}

/// One attempt to connect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dial {
    pub endpoint: Address,
    /// One of the endpoint's addresses.
    pub address: SocketAddr,
    pub source: Source,
}

/// How we know of an endpoint, which decides the credentials to present there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Configured,
    Discovered { wants_login: bool },
}
