//! The top-level keys of operator mode, and the `resolver` block.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use midge_proto::Secret;

use super::table::{Table, keys};
use crate::config::syntax::Value;
use crate::config::{
    ConfigError, DEFAULT_SYSTEM_ACCOUNT, FolderKind, FolderResolver, LOOKUP_TIMEOUT, OperatorMode,
    Options, Resolver, Result, Tls,
};
use crate::jwt::{self, Invalid, Token, Trust};

const SYNC_INTERVAL: Duration = Duration::from_secs(60);
const CACHE_LIMIT: usize = 1000;

#[derive(Default)]
pub(super) struct Draft {
    pub mode: OperatorMode,
    pub resolver: Option<Resolver>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Memory,
    Full,
    Cache,
}

#[derive(Default)]
pub(super) struct ResolverDraft {
    kind: Option<Type>,
    dir: Option<String>,
    limit: Option<usize>,
    timeout: Option<Duration>,
    allow_delete: bool,
    hard_delete: bool,
    interval: Option<Duration>,
    ttl: Option<Duration>,
}

pub(super) const RESOLVER_KEYS: Table<ResolverDraft> = keys! { |draft, value|
    /// `full`, `cache` or `memory`. Required.
    "type" => draft.kind = Some(value.choice(&[
        ("full", Type::Full), ("cache", Type::Cache), ("memory", Type::Memory), ("mem", Type::Memory),
    ])?);
    /// The folder for the account JWTs. Required for `full` and `cache`.
    "dir" => draft.dir = value.string()?;
    /// Accounts in the folder. `full` refuses more, and `cache` drops the least recently used.
    "limit".default("`full`: no limit; `cache`: 1000") => draft.limit = value.limit()?;
    /// How long other nodes have to answer when asked for an account.
    "timeout".default("1.9s") => draft.timeout = value.duration()?;
    /// `full`: the operator may delete accounts.
    "allow_delete".default("false") => draft.allow_delete = value.boolean()?;
    /// `full`: a deleted account's file is removed, and not renamed to `<key>.jwt.deleted`.
    "hard_delete".default("false") => draft.hard_delete = value.boolean()?;
    /// `full`: how often the folder is compared with another node's.
    "interval".default("1m") => draft.interval = value.duration()?;
    /// `cache`: how long an unused account is kept.
    "ttl".default("for ever") => draft.ttl = value.duration()?;
};

pub(super) fn public_key<K: FromStr<Err = Invalid> + ToString>(value: &Value) -> Result<String> {
    let key = value.text()?.parse::<K>().map_err(|error| value.span.error(error.to_string()))?;
    Ok(key.to_string())
}

/// Reads a list that protects the node, and so must not be empty by mistake.
pub(super) fn at_least_one<T>(value: &Value, read: fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    if value.items().is_empty() {
        let error = value.span.error_showing("this list is empty, so it would protect nothing");
        return Err(error.advise("fill it, or leave the key out"));
    }
    value.each(read)
}

/// Reads an operator's JWT, or the file that holds it.
pub(super) fn operator(value: &Value) -> Result<String> {
    let text = value.text()?.trim();
    let token = match text.starts_with("eyJ") {
        true => text.into(),
        false => token_in_file(value, text)?,
    };
    let operator = Token::<jwt::Operator>::decode(&token)
        .map_err(|error| value.span.error(format!("this is no operator JWT: {error}")))?;
    if let Err(fault) = operator.check_dates(jwt::now()) {
        value.span.warn(&format!("the operator JWT {fault}, and is trusted all the same"));
    }
    Ok(token)
}

/// The file holds the bare token, or the token between two lines of dashes.
fn token_in_file(value: &Value, path: &str) -> Result<String> {
    let unreadable = |error| value.span.error(format!("cannot read the operator's file: {error}"));
    let bytes = value.span.load().read(Path::new(path)).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let token = lines.find(|line| line.starts_with("eyJ"));
    token.map(String::from).ok_or_else(|| value.expected("a file with an operator JWT"))
}

pub(super) fn preload(value: &Value) -> Result<BTreeMap<String, Arc<str>>> {
    let tokens = value.named()?.map(|entry| {
        let (text, span) = (entry.value.text()?.trim(), &entry.value.span);
        let account = Token::<jwt::Account>::decode(text)
            .map_err(|error| span.error(format!("this is no account JWT: {error}")))?;
        match account.sub.as_str() == &*entry.key {
            true => Ok((entry.key.to_string(), text.into())),
            false => Err(span.error(format!("this is the JWT of the account {}", account.sub))),
        }
    });
    tokens.collect()
}

pub(super) fn resolver(value: &Value) -> Result<Resolver> {
    if value.is_block() {
        return value.read(RESOLVER_KEYS)?.finish(value);
    }
    let text = value.text()?.trim();
    let call = text.split_once('(').filter(|(name, _)| name.trim().eq_ignore_ascii_case("url"));
    match call.and_then(|(_, rest)| rest.strip_suffix(')')) {
        Some(url) => {
            let url = value.with_text(url.trim().trim_matches('"'));
            let base = url.url(&["http", "https"], "http://host:9090/jwt/v1/accounts/")?;
            Ok(Resolver::Url { base: Secret::from(base.as_str()), tls: None })
        }
        None => (value.choice(&[("memory", ()), ("mem", ())]).map(|()| Resolver::Memory))
            .map_err(|_| value.span.error("expected `MEMORY`, `URL(\"http://…\")` or a block")),
    }
}

impl ResolverDraft {
    fn finish(self, block: &Value) -> Result<Resolver> {
        let Self { kind, dir, limit, timeout, allow_delete, hard_delete, interval, ttl } = self;
        let fault = |reason| Err(block.span.error(reason));
        let (kind, limit) = match kind {
            None => return fault("a resolver needs a `type`: `full`, `cache` or `memory`"),
            Some(Type::Memory) => return Ok(Resolver::Memory),
            Some(Type::Full) if ttl.is_some() => return fault("only a `cache` has a `ttl`"),
            Some(Type::Full) if hard_delete && !allow_delete => {
                return fault("`hard_delete` needs `allow_delete`");
            }
            Some(Type::Full) => {
                let interval = interval.unwrap_or(SYNC_INTERVAL);
                (FolderKind::Full { allow_delete, hard_delete, interval }, limit)
            }
            Some(Type::Cache) => (FolderKind::Cache { ttl }, limit.or(Some(CACHE_LIMIT))),
        };
        let Some(dir) = dir else { return fault("this resolver needs a `dir`") };
        let timeout = timeout.unwrap_or(LOOKUP_TIMEOUT);
        Ok(Resolver::Folder(FolderResolver { dir: dir.into(), kind, limit, timeout }))
    }
}

impl Draft {
    /// Turns operator mode on if there is an operator, whose JWT may supply defaults.
    pub fn finish(self, options: &mut Options) -> Result<()> {
        let Self { mut mode, resolver, tls } = self;
        let fault = |key, reason: &str| ConfigError::new(reason).in_key(key);
        if mode.operators.is_empty() && mode.trusted_keys.is_empty() {
            let orphans = [
                ("resolver", resolver.is_some()),
                ("resolver_preload", !mode.preload.is_empty()),
                ("resolver_pinned_accounts", !mode.pinned_accounts.is_empty()),
                ("default_sentinel", mode.default_sentinel.is_some()),
            ];
            let orphan = orphans.into_iter().find(|(_, is_set)| *is_set);
            return orphan.map_or(Ok(()), |(key, _)| Err(fault(key, "this needs an `operator`")));
        }
        let trust = Trust::new(&mode.operators, &mode.trusted_keys)
            .map_err(|error| fault("operator", &error.to_string()))?;
        let lone =
            trust.operators.first().filter(|_| trust.operators.len() == 1).map(|it| &it.nats);
        if options.system_account.as_deref() == Some(DEFAULT_SYSTEM_ACCOUNT)
            && let Some(key) = lone.and_then(|operator| operator.system_account)
        {
            options.system_account = Some(key.to_string());
        }
        let account_server = lone.and_then(|operator| operator.account_server_url.as_deref());
        let account_server = account_server.filter(|url| url.starts_with("http")).map(|url| {
            let base = format!("{}/accounts/", url.trim_end_matches('/'));
            Resolver::Url { base: base.into(), tls: None }
        });
        mode.resolver = resolver.or(account_server).ok_or_else(|| {
            fault("operator", "an operator needs a `resolver` for its accounts")
                .advise("add `resolver: { type: full, dir: \"jwt\" }`")
        })?;
        if let Resolver::Url { tls: own, .. } = &mut mode.resolver {
            *own = tls.map(Box::new);
        }
        options.authorization.operator = Some(mode);
        Ok(())
    }
}
