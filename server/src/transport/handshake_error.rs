//! The ways in which a handshake fails.

use std::io;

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
    Refused(Box<dyn std::error::Error + Send + Sync>),
    #[error("websocket handshake timeout")]
    UpgradeTimeout,
    #[error("handshake given up: max_total_pending is exceeded")]
    Evicted,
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
