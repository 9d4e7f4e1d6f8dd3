//! The `leafnodes` block, and the logins of its listener.

use std::time::Duration;

use midge_proto::Secret;
use nkeys::KeyPairType;

use super::address::Listen;
use super::interfaces::{Interfaces, Role};
use super::table::{Table, keys, same};
use super::{auth, cluster, leaf_remotes, tls};
use crate::config::syntax::Value;
use crate::config::{
    Address, GLOBAL_ACCOUNT, LeafListener, LeafNodes, Options, Proof, Result, Tls, User,
    parse_version,
};

/// Older releases do not say which they are.
const OLDEST_MIN_VERSION: [u32; 3] = [2, 8, 0];

#[derive(Default)]
pub(super) struct Draft {
    leafnodes: LeafNodes,
    listener: LeafListener,
    listen: Listen,
    authorization: LoginDraft,
    ping_interval: Option<Duration>,
    ping_max: Option<u32>,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// The host of the leaf listener.
    "host net".default("[depends](#which-interface)").fixed(same!(|o| bound(o).map(|it| &it.host)))
        => draft.listen.host = value.host()?;
    /// Its port, by custom 7422. Without one the node accepts no leaves.
    "port".default("off").fixed(same!(|o| bound(o).map(|it| it.port)))
        => draft.listen.port = value.port()?;
    /// `host:port`, `:port` or a port.
    "listen".fixed(same!(|o| bound(o))) => draft.listen.set(value)?;
    /// The `host` or `host:port` that leaves are told in place of the real one.
    "advertise leafnode_advertise" => draft.listener.advertise = value.advertised()?;
    /// Tell leaves nothing of this listener's address.
    "no_advertise".default("false") => draft.listener.no_advertise = value.boolean()?;
    /// A [block](#a-leafs-login): who may link. Without a user in it, the logins of clients count.
    "authorization".cumulative() => draft.authorization = draft.authorization.replaced_by(value)?;
    /// A [block](#tls): TLS for accepted links.
    "tls" => draft.listener.tls = tls::read(value)?;
    /// The [compression](leafnodes.md#compression) of accepted links.
    "compression".default("s2_auto") => draft.listener.compression = leaf_remotes::compression(value)?;
    /// The oldest nats-server release that may link; at least 2.8.0.
    "min_version minimum_version" => draft.listener.min_version = value.string()?.map(|text| {
        let version = parse_version(&text).filter(|it| *it >= OLDEST_MIN_VERSION);
        version.ok_or_else(|| value.expected("a release from 2.8.0 on, such as \"2.10.0\""))
    }).transpose()?;
    /// A list of [remotes](#a-remote): the hubs to dial, one link each.
    "remotes" => draft.leafnodes.remotes = value.each(leaf_remotes::read)?;
    /// The wait before a lost link is dialled again.
    "reconnect reconnect_delay reconnect_interval".default("1s")
        => value.duration_into(&mut draft.leafnodes.reconnect)?;
    /// How long a dial may take.
    "dial_timeout".default("2s") => value.duration_into(&mut draft.leafnodes.dial_timeout)?;
    /// Tell no link of the interest behind any other.
    "isolate_leafnode_interest isolate".default("false") => draft.leafnodes.isolate = value.boolean()?;
    /// How often links are pinged.
    "ping_interval".default("2s, or the node's if shorter") => draft.ping_interval = value.duration()?;
    /// Unanswered pings after which a link is dropped.
    "ping_max".default("15s worth, at least 2") => draft.ping_max = value.limit()?;
    /// How long a peer may take over its backlog.
    "write_deadline".default("the node's") => draft.leafnodes.write_deadline = value.duration()?;
    /// A link is cut only when it passes `max_pending` or `write_deadline`.
    "write_timeout".meaningless();
};

fn bound(options: &Options) -> Option<&Address> {
    options.leafnodes.listener.as_ref().map(|listener| &listener.listen)
}

#[derive(Default)]
pub(super) struct LoginDraft {
    user: Option<String>,
    password: Option<Secret>,
    nkey: Option<String>,
    account: Option<String>,
    users: Vec<User>,
    timeout: Option<Duration>,
}

pub(super) const LOGIN_KEYS: Table<LoginDraft> = keys! { |draft, value|
    /// The user name.
    "user username" => draft.user = Some(value.string()?.ok_or_else(|| value.expected("a name"))?);
    /// The password, or its bcrypt hash.
    "password pass" => draft.password = auth::check_password(value)?.secret()?;
    /// A public user NKey, in place of a name and password.
    "nkey" => draft.nkey = Some(auth::public_nkey(value, KeyPairType::User)?);
    /// The account that the link joins.
    "account".default("`$G`") => draft.account = value.string()?;
    /// A list of logins, each with the four keys above, in place of a single one.
    "users" => draft.users = logins(value)?;
    /// How long a leaf has for its `CONNECT`.
    "timeout".default("2s; with TLS, its timeout + 1s") => draft.timeout = value.duration()?;
    /// trusted proxies.
    "proxy_required".lacking_guard();
};

fn logins(list: &Value) -> Result<Vec<User>> {
    if list.items().is_empty() {
        let error =
            list.span.error("with an empty list of users, the logins of clients would count");
        return Err(error.advise("add a user, or leave the key out if you mean that"));
    }
    list.each(|value| {
        let login = value.read(LOGIN_KEYS)?;
        let user = login.user(value)?.filter(|_| login.users.is_empty());
        user.ok_or_else(|| value.span.error("a login has either `user` and `password`, or `nkey`"))
    })
}

impl LoginDraft {
    /// The single login of `block`, if it has one.
    fn user(&self, block: &Value) -> Result<Option<User>> {
        let (name, proof) = match (&self.user, &self.password, &self.nkey) {
            (None, None, None) => return Ok(None),
            (Some(name), password, None) => {
                (name, Proof::Password(password.clone().unwrap_or_default()))
            }
            (None, None, Some(nkey)) => (nkey, Proof::NKey),
            _ => {
                return Err(block
                    .span
                    .error("a login has either `user` and `password`, or `nkey`"));
            }
        };
        let account = self.account.as_deref().unwrap_or(GLOBAL_ACCOUNT).into();
        Ok(Some(User { proof, account, ..User::new(name, "") }))
    }

    /// Reads the block that replaces this one, and refuses it if it drops the login.
    fn replaced_by(&self, value: &Value) -> Result<Self> {
        let mut later = value.read(LOGIN_KEYS)?;
        if let Some(user) = later.user(value)? {
            if !later.users.is_empty() {
                return Err(value.span.error("there may be one login or a list of them, not both"));
            }
            later.users.push(user);
        }
        if !self.users.is_empty() && later.users.is_empty() {
            let error = value.span.error("this block replaces an earlier one, and drops its login");
            return Err(error.advise("merge the two blocks"));
        }
        Ok(later)
    }
}

impl Draft {
    /// `options` must have the logins of clients already.
    pub fn finish(
        self,
        options: &mut Options,
        interfaces: &Interfaces<'_>,
        running: Option<&Options>,
    ) -> Result<()> {
        let Self { mut leafnodes, mut listener, authorization, .. } = self;
        leafnodes.ping_interval =
            self.ping_interval.unwrap_or(leafnodes.ping_interval.min(options.ping_interval));
        leafnodes.ping_max =
            self.ping_max.unwrap_or_else(|| cluster::default_ping_max(leafnodes.ping_interval));
        let timeout = authorization.timeout.or(auth::default_timeout(listener.tls.as_ref()));
        listener.auth_timeout = timeout.unwrap_or(listener.auth_timeout);
        listener.account = authorization.account.unwrap_or(listener.account);
        listener.users = authorization.users;

        let requires_login = !listener.users.is_empty()
            || listener.tls.as_ref().is_some_and(Tls::requires_certificate)
            || options.authorization.requires_login();
        let binding =
            interfaces.bind(Role::Leaf, self.listen, requires_login, running.and_then(bound))?;
        if let Some(binding) = binding {
            (listener.listen, options.local_only.leafnodes) =
                (binding.address, binding.is_local_only);
            leafnodes.listener = Some(listener);
        }
        options.leafnodes = leafnodes;
        Ok(())
    }
}
