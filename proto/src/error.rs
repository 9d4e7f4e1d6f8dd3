//! What can go wrong on the wire, and the `-ERR` text for it.

use crate::{Subject, Word};

/// Input that breaks the grammar or a limit. The stream cannot be resumed after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The line starts with no verb that this side may send.
    #[error("unknown operation")]
    UnknownOperation,
    /// A wrong argument count, a bad number, or a CR inside the line.
    #[error("malformed arguments")]
    MalformedArguments,
    /// The announced number of bytes is not followed by CRLF.
    #[error("no CRLF after the payload")]
    UnterminatedPayload,
    /// The arguments of one line exceed [`Limits::max_control_line`](crate::Limits).
    #[error("control line longer than {limit} bytes")]
    ControlLineTooLong {
        /// The limit in force.
        limit: usize,
    },
    /// A message exceeds [`Limits::max_payload`](crate::Limits).
    #[error("payload of {size} bytes exceeds the limit of {limit}")]
    PayloadTooLarge {
        /// Headers plus payload, as announced.
        size: usize,
        /// The limit in force.
        limit: usize,
    },
}

/// An error that a server reports. `Display` is the exact text inside `-ERR '...'`.
///
/// Clients match on these texts, and some give up for good on one they do not know.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// The input broke the grammar.
    #[error("Unknown Protocol Operation")]
    UnknownOperation,
    /// A line exceeded `max_control_line`.
    #[error("maximum control line exceeded")]
    ControlLineTooLong,
    /// A message exceeded `max_payload`.
    #[error("Maximum Payload Violation")]
    PayloadTooLarge,
    /// The server is at `max_connections`.
    #[error("maximum connections exceeded")]
    TooManyConnections,
    /// The account is at its connection limit.
    #[error("maximum account active connections exceeded")]
    TooManyAccountConnections,
    /// CONNECT's `protocol` is neither 0 nor 1.
    #[error("invalid client protocol")]
    InvalidClientProtocol,
    /// CONNECT has `no_responders` without `headers`.
    #[error("no responders requires headers support")]
    NoRespondersWithoutHeaders,
    /// Too many PINGs went unanswered.
    #[error("Stale Connection")]
    StaleConnection,
    /// The client read too slowly, and messages for it were discarded.
    #[error("Slow Consumer")]
    SlowConsumer,
    /// Bad credentials, or an operation before CONNECT.
    #[error("Authorization Violation")]
    AuthorizationViolation,
    /// No CONNECT came in time.
    #[error("Authentication Timeout")]
    AuthenticationTimeout,
    /// The user's JWT or its time of day has run out.
    #[error("User Authentication Expired")]
    UserExpired,
    /// The account's JWT has run out, or the account has been deleted.
    #[error("Account Authentication Expired")]
    AccountExpired,
    /// The account has revoked the user's JWT.
    #[error("User Authentication Revoked")]
    UserRevoked,
    /// A client dialled the route port.
    #[error("attempted to connect to route port")]
    ClientOnRoutePort,
    /// A route came from another cluster.
    #[error("Rejecting connection, cluster name {theirs:?} does not match {ours:?}")]
    ClusterNameMismatch {
        /// The name that the peer gave.
        theirs: String,
        /// The name of the refusing node's cluster.
        ours: String,
    },
    /// The subject of a SUB is not a valid filter.
    #[error("Invalid Subject")]
    InvalidSubject,
    /// A pedantic client published on a subject that is not literal.
    #[error("Invalid Publish Subject")]
    InvalidPublishSubject,
    /// The connection is at `max_subscriptions`.
    #[error("maximum subscriptions exceeded")]
    TooManySubscriptions,
    /// The subject is denied or reserved.
    #[error("Permissions Violation for Publish to \"{0}\"")]
    PublishDenied(Subject),
    /// The reply subject is reserved.
    #[error("Permissions Violation for Publish with Reply of \"{0}\"")]
    ReplyDenied(Subject),
    /// The subscription is denied, or its queue name is reserved.
    #[error("Permissions Violation for Subscription to \"{subject}\"{}{}",
        .queue.as_ref().map(|queue| format!(" using queue \"{queue}\"")).unwrap_or_default(),
        .revoked.as_ref().map(|sid| format!(" (sid \"{sid}\")")).unwrap_or_default())]
    SubscribeDenied {
        /// What was asked for.
        subject: Subject,
        /// The queue group, if any.
        queue: Option<Word>,
        /// The sid, if a reload ended a live subscription.
        revoked: Option<Word>,
    },
    /// The filter exceeds `max_subscription_tokens`.
    #[error("Permissions Violation for Subscription to \"{0}\", too many tokens")]
    TooManyTokens(Subject),
}

impl ProtocolError {
    /// Whether the server hangs up after sending this.
    pub fn closes_connection(&self) -> bool {
        match self {
            Self::UnknownOperation
            | Self::ControlLineTooLong
            | Self::PayloadTooLarge
            | Self::TooManyConnections
            | Self::TooManyAccountConnections
            | Self::InvalidClientProtocol
            | Self::NoRespondersWithoutHeaders
            | Self::StaleConnection
            | Self::SlowConsumer
            | Self::AuthorizationViolation
            | Self::AuthenticationTimeout
            | Self::UserExpired
            | Self::AccountExpired
            | Self::UserRevoked
            | Self::ClientOnRoutePort
            | Self::ClusterNameMismatch { .. } => true,
            Self::InvalidSubject
            | Self::InvalidPublishSubject
            | Self::TooManySubscriptions
            | Self::PublishDenied(_)
            | Self::ReplyDenied(_)
            | Self::SubscribeDenied { .. }
            | Self::TooManyTokens(_) => false,
        }
    }
}

/// Writes the whole `-ERR` line.
impl crate::Encode for ProtocolError {
    fn encode_head(&self, out: &mut impl crate::Buffer) -> Option<&[u8]> {
        crate::encode::error(out, self.to_string().as_bytes());
        None
    }
}

impl From<ParseError> for ProtocolError {
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::UnknownOperation
            | ParseError::MalformedArguments
            | ParseError::UnterminatedPayload => Self::UnknownOperation,
            ParseError::ControlLineTooLong { .. } => Self::ControlLineTooLong,
            ParseError::PayloadTooLarge { .. } => Self::PayloadTooLarge,
        }
    }
}
