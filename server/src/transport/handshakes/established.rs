//! A connection whose handshakes are over, whichever it had.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::transport::handshake_error::HandshakeError;
use crate::transport::stream::Stream;
use crate::transport::tls::{self, TlsDetails, TlsStream};
use crate::transport::websocket::{self, Cookies, PreAuthLimit, Upgraded};

/// A connection that is ready to carry the NATS protocol.
pub(crate) struct Established {
    pub stream: Stream,
    pub tls: Option<Arc<TlsDetails>>,
    /// Credentials that came with a WebSocket upgrade.
    pub cookies: Option<Box<Cookies>>,
    /// The client's address according to a WebSocket upgrade's proxy headers. Anybody can forge it.
    pub forwarded_for: Option<IpAddr>,
    /// To be lifted once the client has authenticated.
    pub pre_auth_limit: Option<PreAuthLimit>,
    /// Whether a WebSocket upgrade asked for `/leafnode`.
    pub is_leaf: bool,
}

impl Established {
    /// Bare TCP.
    pub fn plain(socket: TcpStream) -> Self {
        Self::over(Stream::plain(socket))
    }

    pub fn tls((stream, details): (TlsStream, TlsDetails)) -> Self {
        Self { tls: Some(Arc::new(details)), ..Self::over(tls::split(stream)) }
    }

    pub(super) fn websocket(upgraded: Upgraded) -> Self {
        let Upgraded { stream, tls, cookies, forwarded_for, pre_auth_limit, is_leaf } = upgraded;
        Self {
            stream,
            tls: tls.map(Arc::new),
            cookies: (cookies != Cookies::default()).then(|| Box::new(cookies)),
            forwarded_for,
            pre_auth_limit: Some(pre_auth_limit),
            is_leaf,
        }
    }

    /// Upgrades a dialled connection. `limit` is the size of the largest message to accept.
    pub async fn dial_websocket(socket: TcpStream, uri: &str, limit: usize) -> io::Result<Self> {
        websocket::dial(socket, 0, uri, limit).await.map(Self::over)
    }

    /// The same inside TLS.
    pub async fn dial_secure_websocket(
        (stream, details): (TlsStream, TlsDetails),
        uri: &str,
        limit: usize,
    ) -> io::Result<Self> {
        let stream = websocket::dial(stream, tls::WRITE_BUFFER, uri, limit).await?;
        Ok(Self { tls: Some(Arc::new(details)), ..Self::over(stream) })
    }

    pub async fn greet(mut self, greeting: &[u8]) -> Result<Self, HandshakeError> {
        self.stream.send(greeting).await?;
        Ok(self)
    }

    /// A stream that says nothing about its peer.
    pub fn over(stream: Stream) -> Self {
        Self {
            stream,
            tls: None,
            cookies: None,
            forwarded_for: None,
            pre_auth_limit: None,
            is_leaf: false,
        }
    }
}
