//! Why a connection could not be made or used, in words that tell the user what to change.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use midge_proto::{ParseError, Subject};

use super::ServerUrl;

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
    /// A key or credentials were given where the name of their file belongs.
    #[error("expected the path of a key, certificate or credentials file, not its content")]
    ContentForPath,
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
        let path = path.into();
        let text = path.to_string_lossy();
        if text.contains("-----BEGIN") || nkeys::KeyPair::from_seed(text.trim()).is_ok() {
            return Self::ContentForPath;
        }
        Self::File { path, reason: reason.to_string() }
    }
}

/// No server of a list accepted a connection. `Display` gives each one's reason.
#[derive(Debug, thiserror::Error)]
pub struct Unreachable(pub(super) Vec<(ServerUrl, ConnectError)>);

impl Unreachable {
    /// Whether a server refused who we are, which trying again will not change.
    pub(super) fn is_final(&self) -> bool {
        self.0.iter().any(|(_, error)| {
            matches!(error, ConnectError::BadCredentials | ConnectError::CredentialsRequired)
        })
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons: Vec<_> = self.0.iter().map(|(url, error)| format!("{url}: {error}")).collect();
        write!(f, "cannot connect to {}", reasons.join("; nor to "))
    }
}

/// A failure on an established connection. Texts from the server are escaped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
    #[error("lost the connection to {url}: {reason}")]
    Lost { url: String, reason: String },
    #[error("no server came back within {0:?}")]
    StillDisconnected(Duration),
    #[error("the server refused: {0}")]
    Refused(String),
    /// Like `Refused`, but the fault may lie with a single message.
    #[error("the server refused: {0}")]
    MessageRefused(String),
    #[error("the server broke the protocol: {0}")]
    Protocol(#[from] ParseError),
    #[error("no responders on \"{0}\"")]
    NoResponders(Subject),
}

/// A message that the server would hang up on, and that was therefore not sent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PublishError {
    #[error("the message exceeds the server's maximum payload of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the server does not support headers")]
    HeadersUnsupported,
}
