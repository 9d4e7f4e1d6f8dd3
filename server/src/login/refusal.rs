//! Why a login is refused, or has ended.

use std::net::IpAddr;

use midge_proto::ProtocolError;

use crate::jwt::{AccountKey, Invalid, UserKey};
use crate::resolver::Unresolved;

/// `Display` names the link of the chain that failed. It never shows a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the credentials match no login of the configuration")]
    Credentials,
    #[error("no user JWT was presented")]
    NoToken,
    #[error("the user JWT is refused: {0}")]
    Token(Invalid),
    #[error("user {0} of account {1}: {2}")]
    User(UserKey, AccountKey, Fault),
    #[error("auth callout: {0}")]
    Callout(Invalid),
    #[error("the node could not check the login")]
    Internal,
}

/// What is wrong with a user whose JWT is well formed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the user JWT {0}")]
    UserDates(Invalid),
    #[error("the account is not in resolver_pinned_accounts")]
    NotPinned,
    #[error("the account is not available, since {0}")]
    Unresolved(Unresolved),
    #[error("the account was not found within the authentication timeout")]
    SlowLookup,
    #[error("the account has been deleted")]
    Deleted,
    #[error("the account JWT {0}")]
    AccountDates(Invalid),
    #[error("the user JWT is signed by {0}, which is no signing key of the account")]
    UnknownSigner(AccountKey),
    #[error("the operator requires a signing key, and the account's own key signed the user JWT")]
    NotBySigningKey,
    #[error("the user JWT has permissions or limits of its own, but its signing key is scoped")]
    RightsBesideScope,
    #[error("the scope of the user's signing key has changed")]
    ScopeChanged,
    #[error("the permissions are refused: {0}")]
    Permissions(Invalid),
    #[error("the nonce is not signed by the user's key")]
    NoProof,
    #[error("the account does not allow bearer tokens")]
    Bearer,
    #[error("the user is revoked")]
    Revoked,
    #[error("the user may not connect as {0}")]
    ConnectionType(&'static str),
    #[error("the user must come through a trusted proxy, which midge does not support")]
    ProxyRequired,
    #[error("the user may not connect from {0}")]
    Network(IpAddr),
    #[error("the user may not connect at this time of day")]
    TimeOfDay,
    #[error("the account now leaves its logins to a callout service")]
    CalloutRequired,
}

impl Refusal {
    /// What a connection is told that had been admitted. A new one learns nothing.
    pub fn notice(&self) -> ProtocolError {
        match self {
            Self::User(.., Fault::UserDates(_) | Fault::TimeOfDay) => ProtocolError::UserExpired,
            Self::User(.., Fault::AccountDates(_) | Fault::Deleted) => {
                ProtocolError::AccountExpired
            }
            Self::User(.., Fault::Revoked) => ProtocolError::UserRevoked,
            _ => ProtocolError::AuthorizationViolation,
        }
    }
}
