//! The checks of operator mode and auth callout against the other options.

use url::Url;

use super::{
    AuthCallout, ConfigError, DEFAULT_SYSTEM_ACCOUNT, OperatorMode, Options, Resolver, Result,
};
use crate::jwt::{self, AccountKey, CurveKey, Token, Trust};

pub(super) fn validate(options: &Options) -> Result<()> {
    let authorization = &options.authorization;
    if let Some(mode) = &authorization.operator {
        let fault = |reason| ConfigError::new(reason).in_key("operator");
        let trust = Trust::new(&mode.operators, &mode.trusted_keys);
        let trust = trust.map_err(|error| fault(error.to_string()))?;
        check_versions(&trust).map_err(fault)?;
        check_exclusions(options, mode).map_err(fault)?;
        check_system_account(options, mode, &trust)
            .map_err(|reason| ConfigError::new(reason).in_key("system_account"))?;
        check_resolver(mode).map_err(|reason| ConfigError::new(reason).in_key("resolver"))?;
        check_sentinel(mode)
            .map_err(|reason| ConfigError::new(reason).in_key("default_sentinel"))?;
    }
    let callout = authorization.callout.as_ref().map_or(Ok(()), |it| check_callout(options, it));
    callout.map_err(|reason| ConfigError::new(reason).in_key("authorization"))
}

fn check_versions(trust: &Trust) -> Result<(), String> {
    let numbers = |version: &str| version.split('.').map(|it| it.parse().ok()).collect();
    let own: Option<Vec<u32>> = numbers(crate::PROTOCOL_VERSION);
    let mut wanted =
        trust.operators.iter().filter_map(|it| it.nats.assert_server_version.as_deref());
    match wanted.find(|wanted| numbers(wanted).is_none() || numbers(wanted) > own) {
        Some(wanted) => Err(format!(
            "the operator asks for NATS {wanted:?} or later, and midge speaks {}",
            crate::PROTOCOL_VERSION
        )),
        None => Ok(()),
    }
}

fn check_exclusions(options: &Options, mode: &OperatorMode) -> Result<(), String> {
    let (authorization, websocket) = (&options.authorization, options.websocket.as_ref());
    let has_logins = authorization.has_listed_logins()
        || authorization.allow_anonymous
        || websocket.is_some_and(|it| it.token.is_some() || it.user.is_some());
    let conflicts = [
        (!options.accounts.is_empty(), "`accounts`"),
        (has_logins, "users or tokens"),
        (authorization.callout.is_some(), "`auth_callout`, which belongs in an account's JWT"),
        (!mode.operators.is_empty() && !mode.trusted_keys.is_empty(), "`trusted_keys`"),
    ];
    match conflicts.into_iter().find(|(applies, _)| *applies) {
        Some((_, what)) => Err(format!("a config with an operator cannot have {what}")),
        None => Ok(()),
    }
}

fn check_system_account(
    options: &Options,
    mode: &OperatorMode,
    trust: &Trust,
) -> Result<(), String> {
    let named: Vec<_> = trust.operators.iter().filter_map(|it| it.nats.system_account).collect();
    match options.system_account.as_deref().filter(|name| *name != DEFAULT_SYSTEM_ACCOUNT) {
        None if matches!(mode.resolver, Resolver::Folder(_)) => {
            Err("a `full` or `cache` resolver needs a `system_account`".into())
        }
        None => Ok(()),
        Some(name) => match name.parse::<AccountKey>() {
            Ok(key) if named.is_empty() || named.contains(&key) => Ok(()),
            Ok(_) => Err(format!("the operator names another system account, {}", named[0])),
            Err(_) => Err("with an operator, this is an account's public key".into()),
        },
    }
}

fn check_resolver(mode: &OperatorMode) -> Result<(), &'static str> {
    let Resolver::Url { base, .. } = &mode.resolver else { return Ok(()) };
    if !Url::parse(base.expose()).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        Err("its URL is no `http` or `https` URL")
    } else if !mode.preload.is_empty() {
        Err("a `URL` resolver cannot have `resolver_preload`")
    } else {
        Ok(())
    }
}

/// Whether a scope makes its user a bearer shows only at a login, when the account is known.
fn check_sentinel(mode: &OperatorMode) -> Result<(), String> {
    let Some(sentinel) = &mode.default_sentinel else { return Ok(()) };
    let user = Token::<jwt::User>::decode(sentinel.expose())
        .map_err(|error| format!("this is no user JWT: {error}"))?;
    let may_be_scoped = user.nats.issuer_account.is_some() && user.nats.rights.are_empty();
    match user.nats.rights.bearer_token || may_be_scoped {
        true => Ok(()),
        false => Err("this user must be a bearer token, since nobody signs for it".into()),
    }
}

fn check_callout(options: &Options, callout: &AuthCallout) -> Result<(), String> {
    let AuthCallout { issuer, users, account, xkey, allowed_accounts } = callout;
    issuer.parse::<AccountKey>().map_err(|error| format!("the callout's `issuer`: {error}"))?;
    let xkey = xkey.as_deref().map(str::parse::<CurveKey>).transpose();
    xkey.map_err(|error| format!("the callout's `xkey`: {error}"))?;
    let accounts = options.all_accounts();
    let is_unknown = |name: &&String| accounts.iter().all(|known| known.name != **name);
    if let Some(name) = allowed_accounts.iter().chain([account]).find(is_unknown) {
        return Err(format!("`auth_callout` names `{}`, which is no account", name.escape_debug()));
    }
    let websocket = options.websocket.iter().flat_map(|it| &it.no_auth_user);
    if options.authorization.no_auth_user.iter().chain(websocket).any(|it| users.contains(it)) {
        return Err("`no_auth_user` is one of `auth_users`, so anybody could read logins".into());
    }
    Ok(())
}
