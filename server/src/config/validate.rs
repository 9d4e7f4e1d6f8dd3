//! The checks that concern several options at once, whether a file or a program set them.

use std::collections::HashSet;

use axum::http::{HeaderName, HeaderValue};

use super::options::MAX_WORKERS;
use super::validate_tokens;
use super::{
    Account, Address, ConfigError, DEFAULT_SYSTEM_ACCOUNT, GLOBAL_ACCOUNT, Identity, Options,
    Result, Tls,
};
use super::{FolderKind, OperatorMode, Resolver};

/// Lengths travel as signed 32-bit numbers in other implementations.
const MAX_LENGTH: usize = i32::MAX as usize;

pub(super) fn require(holds: bool, key: &'static str, reason: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(ConfigError::new(reason).in_key(key)) }
}

impl Options {
    /// Checks that a node can run with these options, short of binding its ports.
    pub fn validate(&self) -> Result<()> {
        self.validate_limits()?;
        self.validate_listeners()?;
        self.validate_http()?;
        validate_tokens::validate(self)?;
        self.validate_accounts()?;
        self.validate_leaves()?;
        self.validate_jetstream()?;
        self.validate_users()
    }

    fn validate_limits(&self) -> Result<()> {
        let Self { max_payload, max_pending, lame_duck_duration, lame_duck_grace_period, .. } =
            *self;
        for (key, length) in
            [("max_payload", max_payload), ("max_control_line", self.max_control_line)]
        {
            require((1..=MAX_LENGTH).contains(&length), key, "it must be above 0 and below 2GB")?;
        }
        for (key, limit) in
            [("max_pending", Some(max_pending)), ("max_total_pending", self.max_total_pending)]
        {
            let limit = limit.unwrap_or(usize::MAX);
            require(
                max_payload <= limit,
                "max_payload",
                format!("{max_payload} is above {key}, which is {limit}"),
            )?;
        }
        let route_pings = self.cluster.as_ref().map(|cluster| cluster.ping_interval);
        let websocket_pings = self.websocket.as_ref().and_then(|websocket| websocket.ping_interval);
        let mut intervals = [
            Some(self.ping_interval),
            Some(self.leafnodes.ping_interval),
            route_pings,
            websocket_pings,
        ]
        .into_iter()
        .flatten();
        require(
            intervals.all(|interval| !interval.is_zero()),
            "ping_interval",
            "it must be above 0",
        )?;
        require(
            self.workers.get() <= MAX_WORKERS,
            "workers",
            format!("there may be at most {MAX_WORKERS}"),
        )?;
        require(
            lame_duck_grace_period < lame_duck_duration,
            "lame_duck_grace_period",
            format!(
                "{lame_duck_grace_period:?} is not below lame_duck_duration, which is {lame_duck_duration:?}"
            ),
        )
    }

    fn validate_listeners(&self) -> Result<()> {
        let client = self.listen();
        let https = self.monitor.as_ref().is_some_and(|monitor| monitor.https);
        require(
            !https || self.tls.is_some(),
            "https_port",
            "HTTPS monitoring needs the `tls` block",
        )?;
        let listeners = [
            Some(("port", &client, self.tls.as_ref())),
            self.cluster.as_ref().map(|cluster| ("cluster", &cluster.listen, cluster.tls.as_ref())),
            self.websocket
                .as_ref()
                .map(|websocket| ("websocket", &websocket.listen, websocket.tls.as_ref())),
            self.leafnodes.listener.as_ref().map(|it| ("leafnodes", &it.listen, it.tls.as_ref())),
            self.monitor.as_ref().map(|monitor| ("http_port", &monitor.listen, None)),
        ];
        let mut taken: Vec<&Address> = Vec::new();
        for (key, address, tls) in listeners.into_iter().flatten() {
            let is_free = !taken.iter().any(|other| address.collides_with(other));
            require(is_free, key, format!("another listener has port {}", address.port))?;
            taken.push(address);
            let key = if key == "port" { "tls" } else { key };
            tls.map_or(Ok(()), Tls::validate).map_err(|error| error.in_key(key))?;
            let is_for_routes = tls.is_some_and(|tls| tls.check_known_urls);
            require(
                !is_for_routes || key == "cluster",
                key,
                "`verify_cert_and_check_known_urls` is for routes only",
            )?;
            require(
                key != "cluster" || !tls.is_some_and(|tls| tls.verify_and_map),
                key,
                "`verify_and_map` is not supported for routes; to choose among an authority's \
                 certificates, use `pinned_certs` or `verify_cert_and_check_known_urls`",
            )?;
        }
        Ok(())
    }

    fn validate_http(&self) -> Result<()> {
        const RESERVED: [&str; 4] = ["host", "content-length", "connection", "upgrade"];
        let path = self.monitor.as_ref().map_or("", |monitor| &monitor.base_path);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
        require(
            path.is_empty()
                || path.starts_with('/') && !path.ends_with('/') && path.chars().all(is_plain),
            "http_base_path",
            "expected a path of letters, digits and `/-._~`, such as `/nats`",
        )?;
        for (name, value) in self.websocket.iter().flat_map(|websocket| &websocket.headers) {
            let is_free =
                |name: &str| !RESERVED.contains(&name) && !name.starts_with("sec-websocket-");
            require(
                name.parse::<HeaderName>().is_ok_and(|name| is_free(name.as_str())),
                "websocket",
                format!(
                    "the header `{}` is malformed, or belongs to the handshake",
                    name.escape_debug()
                ),
            )?;
            require(
                value.parse::<HeaderValue>().is_ok(),
                "websocket",
                "a header's value has no control characters",
            )?;
        }
        Ok(())
    }

    fn validate_accounts(&self) -> Result<()> {
        let mut declared = HashSet::new();
        for account @ Account { name, .. } in &self.accounts {
            account.validate()?;
            require(declared.insert(&**name), "accounts", format!("`{name}` is declared twice"))?;
        }
        if let Some(name) = self.system_account.as_deref() {
            // In the global account, every ordinary user would see the events.
            let exists = name == DEFAULT_SYSTEM_ACCOUNT
                || declared.contains(name)
                || self.authorization.operator.is_some();
            require(
                exists,
                "system_account",
                format!("`{}` is not declared in `accounts`", name.escape_debug()),
            )?;
            declared.insert(name);
        }
        declared.insert(GLOBAL_ACCOUNT);
        let streams = self.accounts.iter().flat_map(|account| &account.stream_imports);
        let services = self.accounts.iter().flat_map(|account| &account.service_imports);
        let exporters = streams.map(|import| &import.from).chain(services.map(|import| &import.to));
        let mut mentioned =
            exporters.chain(self.authorization.users.iter().map(|user| &user.account));
        mentioned.try_for_each(|name| {
            require(declared.contains(&**name), "accounts", format!("there is no account `{name}`"))
        })
    }

    fn validate_jetstream(&self) -> Result<()> {
        let Some(jetstream) = &self.jetstream else { return Ok(()) };
        let check = |holds, reason: &str| require(holds, "jetstream", reason);
        if let Some(cluster) = &self.cluster {
            check(self.server_name.is_some(), "JetStream in a cluster needs a `server_name`")?;
            check(cluster.name.is_some(), "JetStream in a cluster needs a `cluster.name`")?;
            check(!cluster.routes.is_empty(), "JetStream in a cluster needs `cluster.routes`")?;
            let has_every_account = |mode: &OperatorMode| match &mode.resolver {
                Resolver::Memory => true,
                Resolver::Folder(folder) => matches!(folder.kind, FolderKind::Full { .. }),
                Resolver::Url { .. } => false,
            };
            check(
                self.authorization.operator.as_ref().is_none_or(has_every_account),
                "midge does not support JetStream in a cluster with a `cache` or URL resolver",
            )?;
        }
        check(self.headers, "JetStream needs headers, which `no_header_support` turns off")?;
        check(jetstream.max_buffered_size > 0, "`max_buffered_size` must be above 0")?;
        let is_token = |domain: &str| {
            let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c);
            !domain.is_empty() && !domain.contains(is_forbidden)
        };
        check(
            jetstream.domain.as_deref().is_none_or(is_token),
            "`domain` is one token of a subject, without `.`, `*` or `>`",
        )?;
        let mut with_streams = self.accounts.iter().filter(|account| account.jetstream.is_some());
        require(
            with_streams.all(|account| Some(&account.name) != self.system_account.as_ref()),
            "accounts",
            "the system account cannot have JetStream",
        )
    }

    fn validate_users(&self) -> Result<()> {
        const ONE_WAY: &str =
            "there may be a token, one user or lists of users, but only one of those";
        let (authorization, websocket) = (&self.authorization, self.websocket.as_ref());
        let has_list = !authorization.users.is_empty();
        let one_way =
            |token: bool, user: bool| u8::from(token) + u8::from(user) + u8::from(has_list) <= 1;
        require(
            one_way(authorization.token.is_some(), authorization.user.is_some()),
            "authorization",
            ONE_WAY,
        )?;
        require(
            websocket.is_none_or(|ws| one_way(ws.token.is_some(), ws.user.is_some())),
            "websocket",
            ONE_WAY,
        )?;

        let mut names = HashSet::new();
        for user in &authorization.users {
            let key = if user.account == GLOBAL_ACCOUNT { "authorization" } else { "accounts" };
            require(
                names.insert(&user.name),
                key,
                format!("user `{}` is listed twice", user.name.escape_debug()),
            )?;
        }
        let listeners = [
            ("no_auth_user", authorization.no_auth_user.as_ref(), "tls", self.tls.as_ref()),
            (
                "websocket",
                websocket.and_then(|ws| ws.no_auth_user.as_ref()),
                "websocket",
                websocket.and_then(|ws| ws.tls.as_ref()),
            ),
        ];
        for (user_key, no_auth_user, tls_key, tls) in listeners {
            if let Some(name) = no_auth_user {
                require(
                    names.contains(name),
                    user_key,
                    format!("`{}` is in no list of users", name.escape_debug()),
                )?;
            }
            if tls.is_some_and(|tls| tls.verify_and_map) {
                require(
                    has_list,
                    tls_key,
                    "`verify_and_map` needs a list of users to map certificates to",
                )?;
            }
        }
        Ok(())
    }
}

impl Address {
    fn collides_with(&self, other: &Self) -> bool {
        let shares_host = self.host == other.host || self.is_wildcard() || other.is_wildcard();
        self.port != 0 && self.port == other.port && shares_host
    }
}

impl Account {
    pub(super) fn validate(&self) -> Result<()> {
        let is_word = !self.name.is_empty()
            && !self.name.contains(|c: char| c.is_whitespace() || c.is_control());
        require(is_word, "accounts", "an account's name is one word, without spaces")?;
        require(
            self.name != GLOBAL_ACCOUNT,
            "accounts",
            "`$G` is reserved for users outside `accounts`",
        )
    }
}

impl Tls {
    fn validate(&self) -> Result<()> {
        if self.identities.is_empty() {
            return Err(ConfigError::new("TLS needs a certificate and its key"));
        }
        self.identities.iter().try_for_each(Identity::validate)?;
        if !self.ca.is_empty() && !self.ca.iter().any(midge_tls::is_valid_der) {
            return Err(ConfigError::new("`ca_file` holds no usable certificate"));
        }
        Ok(())
    }
}

impl Identity {
    pub(super) fn validate(&self) -> Result<()> {
        self.certified_key().map(drop).map_err(|error| ConfigError::new(error.to_string()))
    }
}
