//! Why a connection ended.

use midge_proto::ProtocolError;

/// `Display` is the text that monitoring shows, which is nats-server's where it has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum CloseReason {
    #[error("Client Closed")]
    PeerClosed,
    #[error("Read Error")]
    ReadError,
    #[error("Write Error")]
    WriteError,
    #[error("Stale Connection")]
    Stale,
    #[error("Authentication Failure")]
    AuthenticationFailure,
    #[error("Authentication Timeout")]
    AuthenticationTimeout,
    #[error("Authentication Expired")]
    AuthenticationExpired,
    #[error("Credentials Revoked")]
    Revoked,
    #[error("Maximum Subscriptions Exceeded")]
    MaxSubscriptions,
    #[error("TLS Handshake Failure")]
    HandshakeFailure,
    #[error("Slow Consumer (Pending Bytes)")]
    MaxPending,
    #[error("Slow Consumer (Write Deadline)")]
    WriteDeadline,
    #[error("Slow Consumer (Total Pending Bytes)")]
    MemoryBudget,
    #[error("Protocol Violation")]
    ProtocolViolation,
    #[error("Parse Error")]
    ParseError,
    #[error("Maximum Connections Exceeded")]
    MaxConnections,
    #[error("Maximum Account Connections Exceeded")]
    MaxAccountConnections,
    #[error("Maximum Message Payload Exceeded")]
    MaxPayload,
    #[error("Maximum Control Line Exceeded")]
    MaxControlLine,
    #[error("Server Shutdown")]
    Shutdown,
    #[error("Kicked")]
    Kicked,
    #[error("Account Changed")]
    AccountChanged,
    #[error("Internal Error")]
    Panic,
}

/// How a connection ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ending {
    pub reason: CloseReason,
    /// The bytes that were pending when it was cut.
    pub discarded: usize,
}

impl From<&ProtocolError> for CloseReason {
    fn from(error: &ProtocolError) -> Self {
        match error {
            ProtocolError::UnknownOperation => Self::ParseError,
            ProtocolError::ControlLineTooLong => Self::MaxControlLine,
            ProtocolError::PayloadTooLarge => Self::MaxPayload,
            ProtocolError::TooManyConnections => Self::MaxConnections,
            ProtocolError::TooManyAccountConnections => Self::MaxAccountConnections,
            ProtocolError::StaleConnection => Self::Stale,
            ProtocolError::AuthorizationViolation => Self::AuthenticationFailure,
            ProtocolError::AuthenticationTimeout => Self::AuthenticationTimeout,
            ProtocolError::UserExpired | ProtocolError::AccountExpired => {
                Self::AuthenticationExpired
            }
            ProtocolError::UserRevoked => Self::Revoked,
            ProtocolError::TooManySubscriptions => Self::MaxSubscriptions,
            _ => Self::ProtocolViolation,
        }
    }
}

impl CloseReason {
    pub(crate) fn is_slow_consumer(self) -> bool {
        matches!(self, Self::MaxPending | Self::WriteDeadline | Self::MemoryBudget)
    }

    /// The status code of the WebSocket close frame (RFC 6455, section 7.4.1).
    pub(super) fn websocket_code(self) -> u16 {
        match self {
            Self::PeerClosed => 1000,
            Self::ReadError | Self::WriteError | Self::Stale | Self::Shutdown => 1001,
            Self::HandshakeFailure | Self::ProtocolViolation | Self::ParseError => 1002,
            Self::AuthenticationFailure
            | Self::AuthenticationTimeout
            | Self::AuthenticationExpired
            | Self::Revoked
            | Self::MaxSubscriptions
            | Self::MaxPending
            | Self::WriteDeadline
            | Self::MemoryBudget
            | Self::MaxConnections
            | Self::MaxAccountConnections
            | Self::MaxControlLine
            | Self::Kicked
            | Self::AccountChanged => 1008,
            Self::MaxPayload => 1009,
            Self::Panic => 1011,
        }
    }
}
