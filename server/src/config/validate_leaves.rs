//! The checks of the `leafnodes` options, whether a file or a program set them.

use std::collections::HashSet;

use midge_proto::Subject;

use super::validate::require;
use super::{GLOBAL_ACCOUNT, LeafRemote, Options, Result};

const KEY: &str = "leafnodes";

impl Options {
    pub(super) fn validate_leaves(&self) -> Result<()> {
        let (listener, remotes) = (self.leafnodes.listener.as_ref(), &self.leafnodes.remotes);
        let users = listener.into_iter().flat_map(|listener| &listener.users);
        let accounts = users.clone().map(|user| &user.account);
        let accounts = accounts
            .chain(listener.map(|it| &it.account))
            .chain(remotes.iter().map(|it| &it.account));
        let declared = self.accounts.iter().map(|account| &*account.name);
        let declared: HashSet<_> =
            declared.chain([GLOBAL_ACCOUNT]).chain(self.system_account.as_deref()).collect();
        if self.authorization.operator.is_some() {
            require(
                users.clone().next().is_none(),
                KEY,
                "in operator mode a leaf logs in with a JWT, so it has no users",
            )?;
            let is_key =
                |name: &str| name.starts_with('A') && nkeys::KeyPair::from_public_key(name).is_ok();
            require(
                remotes.iter().all(|it| is_key(&it.account)),
                KEY,
                "in operator mode a remote's `account` is a public account NKey",
            )?;
        }
        for name in accounts.filter(|_| self.authorization.operator.is_none()) {
            require(
                declared.contains(&**name),
                KEY,
                format!("there is no account `{}`", name.escape_debug()),
            )?;
        }
        let mut names = HashSet::new();
        for user in users {
            require(
                names.insert(&user.name),
                KEY,
                format!("user `{}` is listed twice", user.name.escape_debug()),
            )?;
        }
        require(
            listener.and_then(|it| it.tls.as_ref()).is_none_or(|tls| !tls.verify_and_map)
                || !names.is_empty()
                || !self.authorization.users.is_empty(),
            KEY,
            "`verify_and_map` needs a list of users to map certificates to",
        )?;
        for (place, remote) in remotes.iter().enumerate() {
            remote.validate()?;
            let is_twin = |other: &LeafRemote| {
                (&other.urls, &other.account, &other.credentials, &other.seed)
                    == (&remote.urls, &remote.account, &remote.credentials, &remote.seed)
            };
            require(
                !remotes[..place].iter().any(is_twin),
                KEY,
                "two remotes have the same URLs, account and login",
            )?;
        }
        let is_token = |domain: &String| {
            domain.is_empty() || !domain.contains(['.', '*', '>']) && Subject::parse(domain).is_ok()
        };
        require(
            self.default_js_domains.values().all(is_token),
            "default_js_domain",
            "a domain is one token of a subject",
        )
    }
}

impl LeafRemote {
    pub(super) fn validate(&self) -> Result<()> {
        let websockets = self.urls.iter().filter(|url| url.websocket_path.is_some()).count();
        require(!self.urls.is_empty(), KEY, "a remote needs a `url`")?;
        require(
            [0, self.urls.len()].contains(&websockets),
            KEY,
            "a remote's URLs are all for WebSocket, or none is",
        )?;
        require(
            self.credentials.is_none() || self.seed.is_none(),
            KEY,
            "a remote has `credentials` or an `nkey`, not both",
        )
    }
}
