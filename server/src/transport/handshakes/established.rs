//! How the handshakes of a connection end, whichever it had.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::transport::stream::Stream;
use crate::transport::tls::TlsDetails;
use crate::transport::websocket::{Cookies, Probation, Refusal};

/// A connection that is ready to carry the NATS protocol.
pub(crate) struct Established {
    pub stream: Stream,
    pub tls: Option<Arc<TlsDetails>>,
    /// Credentials that came with a WebSocket upgrade.
    pub cookies: Option<Box<Cookies>>,
    /// The client's address according to a WebSocket upgrade's proxy headers. Anybody can forge it.
    pub forwarded_for: Option<IpAddr>,
    /// To be ended once the client has authenticated.
    pub probation: Option<Probation>,
}

impl Established {
    /// Bare TCP.
    pub fn plain(socket: TcpStream) -> Self {
        Self {
            stream: Stream::plain(socket),
            tls: None,
            cookies: None,
            forwarded_for: None,
            probation: None,
        }
    }
}

/// Why a connection ended before it could carry the protocol. The peer gets no `-ERR`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("TLS handshake error: {0}")]
    Tls(io::Error),
    #[error("TLS handshake timeout")]
    TlsTimeout,
    #[error("TLS handshake refused: more than connection_rate_limit in one second")]
    RateLimited,
    #[error("TLS handshake error: {0}")]
    Certificate(#[from] midge_tls::Refusal),
    #[error("websocket handshake error: {0}")]
    Refused(#[from] Refusal),
    #[error("websocket handshake timeout")]
    UpgradeTimeout,
}

impl HandshakeError {
    /// Picks a refused certificate out of a handshake's errors.
    pub fn from_tls(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Tls, Self::Certificate)
    }

    /// Whether the peer just went away, as a load balancer's probe does.
    pub fn is_hang_up(&self) -> bool {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof,
        };
        let (Self::Io(error) | Self::Tls(error)) = self else { return false };
        matches!(
            error.kind(),
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected
        )
    }
}
