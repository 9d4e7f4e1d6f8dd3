//! The `authorization` blocks of the node, the cluster and the WebSocket listener, and users.

use std::time::Duration;

use midge_proto::Secret;
use nkeys::{KeyPair, KeyPairType};

use super::table::{Table, keys, same};
use super::{callout, permissions};
use crate::config::syntax::{Span, Value};
use crate::config::{
    AuthCallout, ConnectionTypes, Credentials, GLOBAL_ACCOUNT, Options, Permissions, Proof, Result,
    Tls, User,
};

#[derive(Default)]
pub(super) struct Draft {
    user: Option<Value>,
    password: Option<Value>,
    token: Option<Value>,
    pub timeout: Option<Duration>,
    users: Option<(Vec<User>, Span)>,
    pub permissions: Option<Value>,
    callout: Option<(AuthCallout, Span)>,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// One user name for all.
    "user username" => {
        draft.token.take_if(|token| yields_to(token, value));
        draft.user = Some(value.clone());
    };
    /// That user's password, or its bcrypt hash.
    "password pass" => draft.password = Some(value.clone());
    /// One token for all, or its bcrypt hash. Not for routes.
    "token" => {
        draft.user.take_if(|user| yields_to(user, value));
        draft.password.take_if(|password| yields_to(password, value));
        draft.token = Some(value.clone());
    };
    /// A list of [users](#a-user) of the global account. Only at the top level.
    "users" => draft.users = Some((users(value)?, value.span.clone()));
    /// The [permissions](#permissions) of those `users` who have none of their own.
    "default_permissions default_permission permissions" => draft.permissions = Some(value.clone());
    /// How long a new connection has for its `CONNECT`.
    "timeout".default("2s; with TLS, its timeout + 1s") => draft.timeout = value.duration()?;
    /// A [block](#auth_callout): a service decides who may connect. Only at the top level.
    "auth_callout auth_hook".fixed(same!(|o| o.authorization.callout))
        => draft.callout = Some((callout::read(value)?, value.span.clone()));
    /// trusted proxies.
    "proxy_required".lacking_guard();
};

/// A flag's token replaces the file's user, and a flag's user replaces the file's token.
fn yields_to(earlier: &Value, later: &Value) -> bool {
    later.span.is_flag() && !earlier.span.is_flag()
}

/// Clients do the TLS handshake late, so by default their time for CONNECT outlasts its timeout.
pub(super) fn default_timeout(tls: Option<&Tls>) -> Option<Duration> {
    tls.map(|tls| tls.timeout + Duration::from_secs(1))
}

impl Draft {
    /// Returns the single token or the single user, if there is one.
    pub fn login(&self) -> Result<(Option<Secret>, Option<Credentials>)> {
        let secret = |value: &Option<Value>| value.as_ref().map_or(Ok(None), Value::secret);
        let (token, password) = (secret(&self.token)?, secret(&self.password)?);
        let user = self.user.as_ref().map_or(Ok(None), Value::string)?;
        // Beside `users`, a variable named `PASS` is common, and is no fault.
        let has_users = self.users.as_ref().is_some_and(|(users, _)| !users.is_empty());
        let is_open = user.is_none() && token.is_none() && !has_users;
        if let Some(value) = self.token.as_ref().filter(|_| token.is_some() && user.is_some()) {
            return Err(value.span.error("there may be a token or a user, not both"));
        }
        if let Some(value) = self.token.iter().chain(&self.user).next().filter(|_| is_open) {
            let error = value.span.error_showing("this is empty, so it would protect nothing");
            return Err(error.advise("set it, or leave it out to let anybody in"));
        }
        match &self.password {
            Some(value) if is_open && password.is_some() => {
                return Err(value
                    .span
                    .error("this password has no user, so it would protect nothing"));
            }
            Some(value) if is_open || user.is_some() => _ = check_password(value)?,
            _ => {}
        }
        Ok((token, user.map(|user| Credentials { user, password: password.unwrap_or_default() })))
    }

    /// Like [`Self::login`], for a listener that cannot have a list of users.
    pub fn login_only(&self) -> Result<(Option<Secret>, Option<Credentials>)> {
        if let Some((_, span)) = &self.callout {
            return Err(span.error("`auth_callout` belongs in the top-level `authorization`"));
        }
        match &self.users {
            Some((_, span)) => Err(span.error("`users` belongs in the top-level `authorization`")),
            None => self.login(),
        }
    }

    fn asks_for_login(&self) -> bool {
        self.user.is_some() || self.token.is_some() || self.users.is_some()
    }

    /// Reads the block that replaces this one, and refuses it if it drops the login.
    pub fn replaced_by(&self, value: &Value) -> Result<Self> {
        let later = value.read(KEYS)?;
        let drops_callout = self.callout.is_some() && later.callout.is_none();
        if drops_callout || self.asks_for_login() && !later.asks_for_login() {
            let error = value.span.error("this block replaces an earlier one, and drops its login");
            return Err(error.advise("merge the two blocks"));
        }
        Ok(later)
    }

    /// Sets the node's logins. `options` must have the accounts' users already.
    pub fn finish(self, options: &mut Options) -> Result<()> {
        let authorization = &mut options.authorization;
        (authorization.token, authorization.user) = self.login()?;
        authorization.callout = self.callout.map(|(callout, _)| callout);
        let timeout = self.timeout.or(default_timeout(options.tls.as_ref()));
        authorization.timeout = timeout.unwrap_or(authorization.timeout);
        let users = match self.users {
            Some((users, span)) if users.is_empty() && !authorization.is_configured() => {
                let error = span.error("an empty list of users would let anybody in");
                return Err(error.advise("add a user, or leave the key out if you mean that"));
            }
            users => users.map(|(users, _)| users).unwrap_or_default(),
        };
        if let Some(defaults) = self.permissions.as_ref().filter(|_| users.is_empty()) {
            let error =
                defaults.span.error("these apply only to this block's `users`, and it has none");
            return Err(error.advise(
                "list the user in `users: [{ user: …, password: … }]`, or give each account its own \
                 `default_permissions`",
            ));
        }
        let defaults = self.permissions.as_ref().map(permissions::read).transpose()?;
        authorization.users.splice(..0, enrol(users, GLOBAL_ACCOUNT, defaults.as_ref()));
        Ok(())
    }
}

/// Puts users in an account, and gives its default permissions to those who have none.
pub(super) fn enrol(
    users: Vec<User>,
    account: &str,
    defaults: Option<&Permissions>,
) -> impl Iterator<Item = User> {
    users.into_iter().map(move |user| User {
        account: account.into(),
        permissions: user.permissions.or_else(|| defaults.cloned()),
        ..user
    })
}

#[derive(Default)]
pub(super) struct UserDraft {
    name: Option<String>,
    password: Option<Secret>,
    nkey: Option<String>,
    permissions: Option<Permissions>,
    connection_types: ConnectionTypes,
}

pub(super) const USER_KEYS: Table<UserDraft> = keys! { |draft, value|
    /// The name, which is unique over all accounts.
    "user username" => draft.name = value.string()?;
    /// The password, or its bcrypt hash.
    "password pass" => draft.password = check_password(value)?.secret()?;
    /// A public user NKey, in place of a name and password.
    "nkey" => draft.nkey = Some(public_nkey(value, KeyPairType::User)?);
    /// A [block](#permissions): what the user may do.
    "permissions permission authorization".default("everything")
        => draft.permissions = Some(permissions::read(value)?);
    /// `STANDARD`, `WEBSOCKET`, `LEAFNODE`, `LEAFNODE_WS` or a list of them.
    "allowed_connection_types connection_types clients".default("all")
        => draft.connection_types = connection_types(value)?;
    /// trusted proxies.
    "proxy_required".lacking_guard();
};

pub(super) fn users(value: &Value) -> Result<Vec<User>> {
    value.each(|value| {
        let UserDraft { name, password, nkey, permissions, connection_types } =
            value.read(USER_KEYS)?;
        let (name, proof) = match (name, nkey) {
            (Some(name), None) => (name, Proof::Password(password.unwrap_or_default())),
            (None, Some(nkey)) if password.is_none() => (nkey, Proof::NKey),
            _ => {
                return Err(value.span.error("a user has either `user` and `password`, or `nkey`"));
            }
        };
        Ok(User { name, proof, account: GLOBAL_ACCOUNT.into(), permissions, connection_types })
    })
}

/// Refuses an empty variable or flag, which would let anybody in by name alone.
pub(super) fn check_password(value: &Value) -> Result<&Value> {
    if value.text()?.is_empty() && (value.span.is_environment() || value.span.is_flag()) {
        let error = value.span.error_showing("the password is empty");
        return Err(error.advise("set it, or leave it out for a user without a password"));
    }
    Ok(value)
}

/// Reads a public NKey. An error does not show the value, since it may be the seed.
pub(super) fn public_nkey(value: &Value, kind: KeyPairType) -> Result<String> {
    const LENGTH: usize = 56;
    let text = value.text()?;
    if text.len() != LENGTH
        || !KeyPair::from_public_key(text).is_ok_and(|key| key.key_pair_type() == kind)
    {
        return Err(value.span.error(format!("expected a public NKey of the kind {kind:?}")));
    }
    Ok(text.into())
}

fn connection_types(value: &Value) -> Result<ConnectionTypes> {
    // midge has only the first four. A user who is allowed none of them cannot connect.
    const ALL: [&str; 7] =
        ["STANDARD", "WEBSOCKET", "LEAFNODE", "LEAFNODE_WS", "MQTT", "MQTT_WS", "IN_PROCESS"];
    let listed = value.each(|name| name.choice(&ALL.map(|name| (name, name))))?;
    let allows = |name| listed.is_empty() || listed.contains(&name);
    Ok(ConnectionTypes {
        standard: allows("STANDARD"),
        websocket: allows("WEBSOCKET"),
        leafnode: allows("LEAFNODE"),
        leafnode_websocket: allows("LEAFNODE_WS"),
    })
}
