//! Operator mode and auth callout: logins that the configuration does not list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use midge_proto::Secret;

use super::tls::Tls;

/// Accounts and users come from JWTs, which lead back to a trusted operator.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OperatorMode {
    /// The JWTs of the trusted operators.
    pub operators: Vec<String>,
    /// Public operator keys, in place of `operators`.
    pub trusted_keys: Vec<String>,
    /// Where account JWTs come from.
    pub resolver: Resolver,
    /// Account JWTs that the resolver starts with, by the account's public key.
    pub preload: BTreeMap<String, Arc<str>>,
    /// If not empty, the only accounts beside the system account whose users may log in.
    pub pinned_accounts: BTreeSet<String>,
    /// A bearer user JWT for clients that bring no JWT.
    pub default_sentinel: Option<Secret>,
}

/// Where account JWTs come from.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Resolver {
    /// From [`OperatorMode::preload`] alone.
    #[default]
    Memory,
    /// From an HTTP server.
    Url {
        /// The URL to which an account's key is appended. It may hold a password.
        base: Secret,
        /// For `https`; `None` trusts the system's authorities.
        tls: Option<Box<Tls>>,
    },
    /// From pushes and from other nodes, kept in a folder.
    Folder(FolderResolver),
}

/// A resolver that keeps each account as `<dir>/<key>.jwt`.
#[derive(Debug, Clone, PartialEq)]
pub struct FolderResolver {
    /// The folder, which is made if it is missing.
    pub dir: PathBuf,
    /// Which accounts it keeps.
    pub kind: FolderKind,
    /// The most accounts in the folder.
    pub limit: Option<usize>,
    /// How long other nodes have to answer a lookup.
    pub timeout: Duration,
}

/// Which accounts a [`FolderResolver`] keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FolderKind {
    /// Every account.
    Full {
        /// Whether the operator may delete accounts.
        allow_delete: bool,
        /// Whether a deleted account's file is removed, and not renamed.
        hard_delete: bool,
        /// How often the folder is compared with another node's.
        interval: Duration,
    },
    /// The accounts that were used last.
    Cache {
        /// How long an unused account is kept.
        ttl: Option<Duration>,
    },
}

/// A service decides the logins of a node that is not in operator mode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuthCallout {
    /// The public account key that signs the service's answers.
    pub issuer: String,
    /// The users that the service logs in as, whom the configuration judges.
    pub users: Vec<String>,
    /// The account that the requests go to.
    pub account: String,
    /// The service's public X25519 key, to which requests are sealed.
    pub xkey: Option<String>,
    /// If not empty, users of any other account but the global one log in by the configuration.
    pub allowed_accounts: Vec<String>,
}

/// The default of [`FolderResolver::timeout`], and the time that an HTTP server has. It leaves a
/// little of the default time for a login.
pub(crate) const LOOKUP_TIMEOUT: Duration = Duration::from_millis(1900);
