//! Who is at the far end of a route, as its first INFO describes it.
//!
//! Later INFOs never change this: gnatsd may follow up with the INFO of its client port.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use midge_proto::Info;
use url::{Host, Url};

use crate::broker::NamedOrigins;
use crate::config::Address;
use crate::link::TRACING_PROTO;

const MAX_GOSSIPED_URLS: usize = 8;

/// A node's identity, which is new at every start.
pub type ServerId = Arc<str>;

/// A route protocol. The values are those of INFO's `route_dialects`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DialectKind {
    /// `SUB`, `UNSUB` and `MSG`, as gnatsd 1.x speaks them.
    Gnatsd = 1,
    /// `RS+`, `RS-`, `RMSG` and `HMSG`, as nats-server 2.x speaks them.
    Nats = 2,
}

impl DialectKind {
    /// Whether the node that sent `info` speaks this dialect. Only midge lists several.
    fn is_spoken_by(self, info: &Info) -> bool {
        let native = if info.proto >= 2 { Self::Nats } else { Self::Gnatsd };
        self == native || info.route_dialects.contains(&(self as u8))
    }
}

impl fmt::Display for DialectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gnatsd => "gnatsd",
            Self::Nats => "nats",
        })
    }
}

/// The dialects that a node speaks, best first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DialectSet(Vec<DialectKind>);

impl DialectSet {
    pub fn of(info: &Info) -> Self {
        let all = [DialectKind::Nats, DialectKind::Gnatsd];
        Self(all.into_iter().filter(|dialect| dialect.is_spoken_by(info)).collect())
    }

    /// The dialect of a route between the two nodes, if they can have one.
    pub fn shared_with(&self, other: &Self) -> Option<DialectKind> {
        self.0.iter().copied().find(|dialect| other.0.contains(dialect))
    }
}

/// Where the `ip` field of an INFO says to dial.
pub fn advertised_in(info: &Info) -> Option<Address> {
    let url = Url::parse(info.ip.as_deref()?).ok()?;
    let host = match url.host()? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    };
    Some(Address::new(host, url.port()?))
}

/// Formats an address for the `ip` field of an INFO.
pub fn route_url(address: &Address) -> String {
    format!("nats-route://{address}/")
}

/// The `host:port` of the listeners for clients and leaves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ListenerUrls {
    /// For clients on TCP, with or without TLS.
    pub tcp: Vec<String>,
    /// For clients on WebSocket.
    pub websocket: Vec<String>,
    /// For leaves on TCP.
    pub leaf: Vec<String>,
}

impl ListenerUrls {
    /// These, and then those of `others` that are not among them.
    pub fn followed_by(mut self, others: &Self) -> Self {
        let lists = [
            (&mut self.tcp, &others.tcp),
            (&mut self.websocket, &others.websocket),
            (&mut self.leaf, &others.leaf),
        ];
        for (own, others) in lists {
            let new: Vec<_> = others.iter().filter(|url| !own.contains(url)).cloned().collect();
            own.extend(new);
        }
        self
    }
}

/// Another node.
#[derive(Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: ServerId,
    /// The peer's configured name, or else its id.
    pub name: String,
    pub dialects: DialectSet,
    /// midge nodes agree on which of two connections to keep.
    pub is_midge: bool,
    /// Whether it is a midge node with JetStream.
    pub speaks_raft: bool,
    /// Whether the peer reads the marks that midge nodes put into a message's list of groups.
    /// Such a peer also takes part in pacing.
    pub reads_marks: bool,
    pub takes_headers: bool,
    pub supports_tracing: bool,
    /// Whether the peer names the leaf cluster when it withdraws a leaf's interest.
    pub withdraws_by_origin: bool,
    pub named_origins: NamedOrigins,
    pub wants_login: bool,
    /// Where others can dial the peer.
    pub endpoint: Address,
    pub urls: ListenerUrls,
    /// The JSON of the INFO that tells other nodes of it.
    pub introduction: Vec<u8>,
}

impl Peer {
    /// `source` is the far address of the connection that brought `info`.
    pub fn new(info: &Info, source: IpAddr) -> Self {
        let endpoint =
            advertised_in(info).unwrap_or_else(|| SocketAddr::new(source, info.port).into());
        let name = if info.server_name.is_empty() { &info.server_id } else { &info.server_name };
        // nats-server checks the cluster name in gossip too, and hangs up on the sender.
        let mut introduction = Info {
            ip: Some(route_url(&endpoint)),
            nonce: None,
            cluster: None,
            cluster_dynamic: false,
            import: None,
            export: None,
            ..info.clone()
        };
        // The receiver learns these again first hand, and gnatsd takes only 4 KiB in a line.
        introduction.connect_urls.truncate(MAX_GOSSIPED_URLS);
        introduction.ws_connect_urls.clear();
        introduction.leafnode_urls.clear();
        Self {
            id: info.server_id.as_str().into(),
            name: name.clone(),
            dialects: DialectSet::of(info),
            is_midge: info.midge_version.is_some(),
            speaks_raft: info.midge_version.is_some() && info.jetstream,
            reads_marks: info.midge_version.is_some() && info.proto >= TRACING_PROTO,
            takes_headers: info.headers,
            supports_tracing: info.proto >= TRACING_PROTO && info.headers,
            withdraws_by_origin: info.lnocu,
            named_origins: match (info.lnoc, info.ln) {
                (true, true) => NamedOrigins::All,
                (true, false) => NamedOrigins::Clusters,
                (false, _) => NamedOrigins::None,
            },
            wants_login: info.auth_required,
            endpoint,
            urls: ListenerUrls {
                tcp: info.connect_urls.clone(),
                websocket: info.ws_connect_urls.clone(),
                leaf: info.leafnode_urls.clone(),
            },
            introduction: serde_json::to_vec(&introduction).expect("plain fields always serialise"),
        }
    }

    /// Whether `self` looks like `other` after a restart.
    pub fn succeeds(&self, other: &Self) -> bool {
        self.endpoint == other.endpoint || self.name == other.name
    }
}
