//! The listener for browsers and other WebSocket clients.

use std::time::Duration;

use midge_proto::Secret;

use super::{Address, Credentials, Tls};

/// The WebSocket listener.
#[derive(Debug, Clone, PartialEq)]
pub struct WebSocket {
    /// Where the listener binds.
    pub listen: Address,
    /// The address given to clients in place of the real one; port 0 stands for the real port.
    pub advertise: Option<Address>,
    /// `None` serves plain `ws://`.
    pub tls: Option<Tls>,
    /// Whether a request's `Origin`, if it has one, must be the address that it was sent to.
    pub same_origin: bool,
    /// If not empty, the only origins let in, as `url::Origin::ascii_serialization` writes them.
    pub allowed_origins: Vec<String>,
    /// How long the HTTP upgrade may take.
    pub handshake_timeout: Duration,
    /// Further headers for the upgrade's response, checked to be valid in HTTP.
    pub headers: Vec<(String, String)>,
    /// Replaces the node's authentication on this listener.
    pub token: Option<Secret>,
    /// Replaces the node's authentication on this listener.
    pub user: Option<Credentials>,
    /// Replaces the node's `no_auth_user` on this listener.
    pub no_auth_user: Option<String>,
    /// Replaces the node's authentication timeout on this listener.
    pub auth_timeout: Option<Duration>,
    /// The cookie that stands in for CONNECT's `user`.
    pub user_cookie: Option<String>,
    /// The cookie that stands in for CONNECT's `pass`.
    pub pass_cookie: Option<String>,
    /// The cookie that stands in for CONNECT's `auth_token`.
    pub token_cookie: Option<String>,
    /// The cookie that stands in for CONNECT's `jwt`.
    pub jwt_cookie: Option<String>,
    /// Replaces the node's `ping_interval` on this listener.
    pub ping_interval: Option<Duration>,
}

impl Default for WebSocket {
    fn default() -> Self {
        Self {
            listen: Address::default(),
            advertise: None,
            tls: None,
            same_origin: false,
            allowed_origins: Vec::new(),
            handshake_timeout: Duration::from_secs(2),
            headers: Vec::new(),
            token: None,
            user: None,
            no_auth_user: None,
            auth_timeout: None,
            user_cookie: None,
            pass_cookie: None,
            token_cookie: None,
            jwt_cookie: None,
            ping_interval: None,
        }
    }
}
