//! Network addresses, and the rules for listeners that are on loopback by default.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use url::Url;

pub(in crate::config) const LOOPBACK: &str = "127.0.0.1";

/// A host and a port. It displays as `host:port`, with brackets around an IPv6 address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// A name or an IP address; IPv6 has no brackets.
    pub host: String,
    /// For a listener, 0 takes any free port.
    pub port: u16,
}

impl Address {
    /// `host:port`.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }

    /// Reads what `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        url::Host::parse(host).ok()?;
        Some(Self::new(host.trim_matches(['[', ']']), port.parse().ok()?))
    }

    /// Whether the host stands for every interface.
    pub(in crate::config) fn is_wildcard(&self) -> bool {
        matches!(&*self.host, "0.0.0.0" | "::")
    }

    /// The port or, if that is 0, the `bound` one.
    pub(crate) fn port_or(&self, bound: u16) -> u16 {
        if self.port == 0 { bound } else { self.port }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_canonical().to_string(), address.port())
    }
}

/// Any free port on loopback.
impl Default for Address {
    fn default() -> Self {
        Self::new(LOOPBACK, 0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Says which listeners are on `127.0.0.1` because nobody named a host for them.
///
/// Such a listener also binds `::1`. If it speaks HTTP, it refuses requests from other sites'
/// pages. A flag has no effect on a listener with any other host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LocalOnly {
    /// The client listener.
    pub client: bool,
    /// The route listener.
    pub cluster: bool,
    /// The WebSocket listener.
    pub websocket: bool,
    /// The monitoring listener.
    pub monitor: bool,
    /// The leaf listener.
    pub leafnodes: bool,
}

/// Whether a name or IP address always means this machine. No name is looked up.
pub(in crate::config) fn is_loopback(host: &str) -> bool {
    let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback(),
        Err(_) => name == "localhost" || name.ends_with(".localhost"),
    }
}

/// Whether all `Host` and `Origin` headers of an HTTP request name this machine.
///
/// A browser lets any site's page send requests to loopback. Such a request has a foreign
/// `Origin`, or a foreign `Host` if the site has pointed its own name at `127.0.0.1`.
pub(crate) fn is_local_request<'a>(
    mut hosts: impl Iterator<Item = &'a [u8]>,
    mut origins: impl Iterator<Item = &'a [u8]>,
) -> bool {
    let is_local = |scheme: &str, value: &[u8]| {
        let url = Url::parse(&format!("{scheme}{}", String::from_utf8_lossy(value)));
        url.is_ok_and(|url| url.host_str().is_some_and(is_loopback))
    };
    hosts.all(|host| is_local("http://", host)) && origins.all(|origin| is_local("", origin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_this_machine_make_a_request_local() {
        let verdicts = |host: &str| {
            let origin = format!("https://{host}");
            [
                is_local_request([host.as_bytes()].into_iter(), [].into_iter()),
                is_local_request([].into_iter(), [origin.as_bytes()].into_iter()),
            ]
        };
        for host in ["localhost", "LocalHost.:80", "app.localhost:1", "127.8.0.1", "[::1]:8222"] {
            assert_eq!(verdicts(host), [true; 2], "{host}");
        }
        for host in
            ["a.test", "localhost.a.test", "127.0.0.1.a.test", "localhost@a.test", "xlocalhost"]
        {
            assert_eq!(verdicts(host), [false; 2], "{host}");
        }
        assert!(!is_local_request([].into_iter(), [&b"null"[..]].into_iter()));
    }
}
