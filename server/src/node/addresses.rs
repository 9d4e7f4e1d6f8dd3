//! Where a node listens, and where it tells others that it can be reached.

use std::net::{IpAddr, SocketAddr};

use crate::cluster::ListenerUrls;
use crate::config::{Address, Options};

/// The bound address of each listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// For clients.
    pub client: SocketAddr,
    /// For routes.
    pub cluster: Option<SocketAddr>,
    /// For HTTP monitoring.
    pub monitor: Option<SocketAddr>,
    /// For WebSocket clients.
    pub websocket: Option<SocketAddr>,
    /// For leaf links.
    pub leafnodes: Option<SocketAddr>,
}

/// Where other nodes' clients and leaves could reach this node.
pub(super) fn listener_urls(options: &Options, addresses: Addresses) -> ListenerUrls {
    let websocket = options.websocket.as_ref().zip(addresses.websocket);
    let leaf =
        options.leafnodes.listener.as_ref().filter(|it| !it.no_advertise).zip(addresses.leafnodes);
    ListenerUrls {
        tcp: connect_urls(&options.host, options.client_advertise.as_ref(), addresses.client),
        websocket: websocket
            .map(|(it, bound)| connect_urls(&it.listen.host, it.advertise.as_ref(), bound))
            .unwrap_or_default(),
        leaf: leaf
            .map(|(it, bound)| connect_urls(&it.listen.host, it.advertise.as_ref(), bound))
            .unwrap_or_default(),
    }
}

/// The `host:port` texts by which other nodes' clients could reach a listener.
fn connect_urls(host: &str, advertise: Option<&Address>, bound: SocketAddr) -> Vec<String> {
    let url = |host: &str, port| Address::new(host, port).to_string();
    if let Some(advertised) = advertise {
        return vec![url(&advertised.host, advertised.port_or(bound.port()))];
    } else if !bound.ip().is_unspecified() {
        return vec![url(host, bound.port())];
    }
    let is_reachable = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    };
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces
        .iter()
        .map(|it| it.ip())
        .filter(is_reachable)
        .map(|ip| url(&ip.to_string(), bound.port()))
        .collect()
}
