//! Why a connection between nodes ends, and what the peer and the operator are told of it.

use midge_proto::{Escaped, JsonError, ParseError, ProtocolError};

use crate::transport::CloseReason;

/// nats-server 2.10 and later open a second connection for their system account, and close it
/// with this text on finding that we pool no routes.
const NO_DEDICATED_ROUTE: &[u8] = b"Not possible to have a dedicated route";

/// `Display` is for the log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Hangup {
    #[error("the address is this node's own")]
    Myself,
    #[error("there is a route to that node already")]
    Duplicate,
    #[error("a newer connection took its place")]
    Replaced,
    #[error("it was removed from the configuration")]
    Unconfigured,
    #[error("the peer wanted a route for one account only")]
    Dedicated,
    #[error("the peer speaks only the 2.x dialect, and this node only gnatsd's")]
    NoCommonDialect,
    #[error("no INFO came in time")]
    NoGreeting,
    #[error("that is a client port; a route must lead to the peer's cluster port")]
    ClientPort,
    #[error(
        "the peer has gateways, which midge lacks: messages would be lost between the clusters"
    )]
    Gateways,
    #[error(
        "the peer is a nats-server with JetStream, which this node has too: both would store and acknowledge each publish"
    )]
    ForeignJetStream,
    #[error("its INFO has no server_id")]
    Anonymous,
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("the peer said: {0}")]
    PeerError(String),
    #[error("{}", if *.0 == CloseReason::PeerClosed { "the peer hung up".into() } else { .0.to_string() })]
    Transport(CloseReason),
}

impl Hangup {
    /// The consequence of receiving `-ERR 'text'`.
    pub fn from_peer_error(text: &[u8]) -> Self {
        if text.starts_with(NO_DEDICATED_ROUTE) {
            return Self::Dedicated;
        }
        Self::PeerError(Escaped(&text[..text.len().min(256)]).to_string())
    }

    /// The `-ERR` to send before closing.
    pub fn closing_error(&self) -> Option<ProtocolError> {
        match self {
            Self::Parse(error) => Some((*error).into()),
            Self::Protocol(error) => Some(error.clone()),
            Self::Myself
            | Self::Duplicate
            | Self::Replaced
            | Self::Unconfigured
            | Self::Dedicated
            | Self::NoCommonDialect
            | Self::NoGreeting
            | Self::ClientPort
            | Self::Gateways
            | Self::ForeignJetStream
            | Self::Anonymous
            | Self::Json(_)
            | Self::PeerError(_)
            | Self::Transport(_) => None,
        }
    }

    /// The cause, as the transport and monitoring class it.
    pub fn close_reason(&self) -> CloseReason {
        match self {
            Self::Transport(reason) => *reason,
            Self::Protocol(error) => error.into(),
            Self::Replaced => CloseReason::Stale,
            _ if self.is_routine() => CloseReason::Kicked,
            _ => CloseReason::ProtocolViolation,
        }
    }

    /// Whether this happens in the ordinary course of forming a mesh.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Myself | Self::Duplicate | Self::Dedicated | Self::Unconfigured)
    }
}
