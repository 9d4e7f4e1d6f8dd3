//! Who may connect, and what each user may publish and receive.

use std::time::Duration;

use midge_proto::{Filter, Secret};

use super::GLOBAL_ACCOUNT;
use super::operator::{AuthCallout, OperatorMode};

/// How clients log in. At most one of `token`, `user` and `users` is set; with none, and
/// neither `operator` nor `callout`, anybody may connect.
///
/// Wherever a password or token is checked, it may be a bcrypt hash.
#[derive(Debug, Clone, PartialEq)]
pub struct Authorization {
    /// One token for all clients, who join the global account.
    pub token: Option<Secret>,
    /// One name and password for all clients, who join the global account.
    pub user: Option<Credentials>,
    /// The users of all accounts. Names are unique.
    pub users: Vec<User>,
    /// The entry of `users` that a client without credentials becomes.
    pub no_auth_user: Option<String>,
    /// Whether a client without credentials joins the global account although there are `users`,
    /// who then all belong to the system account. INFO still says `auth_required`.
    pub allow_anonymous: bool,
    /// How long a client has for its CONNECT, after any TLS handshake.
    pub timeout: Duration,
    /// Takes accounts and users from JWTs. There is then no other login, and no declared account.
    pub operator: Option<OperatorMode>,
    /// Leaves logins to a service.
    pub callout: Option<AuthCallout>,
}

impl Default for Authorization {
    fn default() -> Self {
        Self {
            token: None,
            user: None,
            users: Vec::new(),
            no_auth_user: None,
            allow_anonymous: false,
            timeout: Duration::from_secs(2),
            operator: None,
            callout: None,
        }
    }
}

impl Authorization {
    /// Whether there is a token or any user.
    pub(crate) fn has_listed_logins(&self) -> bool {
        self.token.is_some() || self.user.is_some() || !self.users.is_empty()
    }

    /// Whether JWTs or a callout service decide logins.
    pub(crate) fn is_delegated(&self) -> bool {
        self.operator.is_some() || self.callout.is_some()
    }

    /// Whether there is any way to log in.
    pub(crate) fn is_configured(&self) -> bool {
        self.has_listed_logins() || self.is_delegated()
    }

    /// Whether a client without credentials is refused.
    pub(crate) fn requires_login(&self) -> bool {
        self.is_configured() && !self.allow_anonymous && self.no_auth_user.is_none()
    }
}

/// A user name and its password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credentials {
    /// The name.
    pub user: String,
    /// Empty if there is none.
    pub password: Secret,
}

/// One entry of a user list.
#[derive(Debug, Clone, PartialEq)]
pub struct User {
    /// The user name or, with [`Proof::NKey`], the public key.
    pub name: String,
    /// What the client must show.
    pub proof: Proof,
    /// The account that the user belongs to.
    pub account: String,
    /// The user's own permissions or else the default ones; `None` allows everything.
    pub permissions: Option<Permissions>,
    /// The listeners that the user may come through.
    pub connection_types: ConnectionTypes,
}

impl User {
    /// Whether the user has neither a password nor an NKey.
    pub(crate) fn is_name_only(&self) -> bool {
        matches!(&self.proof, Proof::Password(password) if password.expose().is_empty())
    }

    /// An unrestricted user of the global account.
    pub fn new(name: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self {
            name: name.into(),
            proof: Proof::Password(password.into()),
            account: GLOBAL_ACCOUNT.into(),
            permissions: None,
            connection_types: ConnectionTypes::default(),
        }
    }
}

/// How a client proves that it is a [`User`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proof {
    /// By this password, which is empty if the user has none.
    Password(Secret),
    /// By signing the nonce with the key that the user's name is the public half of.
    NKey,
}

/// The listeners that a user may come through; by default, all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionTypes {
    /// The client port.
    pub standard: bool,
    /// The WebSocket port.
    pub websocket: bool,
    /// The leaf port.
    pub leafnode: bool,
    /// The WebSocket port, as a leaf.
    pub leafnode_websocket: bool,
}

impl Default for ConnectionTypes {
    fn default() -> Self {
        Self { standard: true, websocket: true, leafnode: true, leafnode_websocket: true }
    }
}

/// What a user may do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Permissions {
    /// Subjects that the user may publish on. No rule has a queue.
    pub publish: Rules,
    /// Subjects that the user may receive.
    pub subscribe: Rules,
    /// Lets the user answer requests. If `publish.allow` is empty, it may publish nothing else.
    pub responses: Option<AllowResponses>,
}

/// Permits what matches `allow` and not `deny`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    /// Empty means that there is no allow list, so everything matches.
    pub allow: Vec<Rule>,
    /// Exceptions, which always win.
    pub deny: Vec<Rule>,
}

/// One entry of an allow or deny list.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The subjects that the rule covers.
    pub subject: Filter,
    /// Confines the rule to subscriptions in queue groups whose names match.
    pub queue: Option<Filter>,
}

/// How a user may publish to the reply subjects of the messages that it received.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AllowResponses {
    /// Responses to one request; `None` is any number.
    pub max: Option<u32>,
    /// How long after the request; `None` is for ever.
    pub expires: Option<Duration>,
}

impl Default for AllowResponses {
    fn default() -> Self {
        Self { max: Some(1), expires: Some(Duration::from_secs(120)) }
    }
}
