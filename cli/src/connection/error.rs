//! Why a connection could not be made, in words that tell the user what to change.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// A failure to connect. `Display` is one line, and holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The network failed, or nothing listens there.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The server did not finish the handshake in time.
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    /// The port accepted the connection and stayed silent.
    #[error("no greeting within {0:?} (a server that starts with TLS needs --tlsfirst)")]
    NoGreeting(Duration),
    /// The server hung up without saying why.
    #[error("the server closed the connection")]
    Closed,
    /// The peer sent something other than the client protocol.
    #[error("that is not the client port of a NATS server")]
    NotNats,
    /// The server answered with `-ERR`. The text is escaped.
    #[error("the server refused: {0}")]
    Refused(String),
    /// The server wants credentials, and none were given.
    #[error("authorization violation: give --user and --password, --token, --nkey or --creds")]
    CredentialsRequired,
    /// The server did not accept the credentials.
    #[error("authorization violation: the server refused the credentials")]
    BadCredentials,
    /// TLS was asked for, and the server offers none.
    #[error("the server does not offer TLS")]
    TlsUnavailable,
    /// The server wants a client certificate, and none was given.
    #[error("the server requires a client certificate: give --tlscert and --tlskey")]
    CertificateRequired,
    /// The TLS handshake failed.
    #[error("TLS handshake failed: {0}")]
    Tls(io::Error),
    /// The WebSocket upgrade failed.
    #[error("WebSocket handshake failed: {0}")]
    WebSocket(tokio_websockets::Error),
    /// A certificate, key or credentials file is unusable.
    #[error("cannot use {}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

impl ConnectError {
    pub(super) fn file(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::File { path: path.into(), reason: reason.to_string() }
    }
}
