//! The `auth_callout` block.

use super::operator::public_key;
use super::table::{Table, keys};
use crate::config::syntax::Value;
use crate::config::{AuthCallout, GLOBAL_ACCOUNT, Result};
use crate::jwt::{AccountKey, CurveKey};

pub(super) const KEYS: Table<AuthCallout> = keys! { |draft, value|
    /// The public account key that signs the service's answers. Required.
    "issuer" => draft.issuer = public_key::<AccountKey>(value)?;
    /// The names or NKeys that the service logs in as. The config judges them. Required.
    "auth_users users" => draft.users = names(value)?;
    /// The account that the requests go to.
    "account acc".default("`$G`") => draft.account = value.text()?.into();
    /// The service's public curve key. Requests are then encrypted.
    "xkey key" => draft.xkey = value.string()?.map(|_| public_key::<CurveKey>(value)).transpose()?;
    /// Users that the config lists in any other account but `$G` log in without the service.
    "allowed_accounts".default("all") => draft.allowed_accounts = names(value)?;
};

pub(super) fn read(value: &Value) -> Result<AuthCallout> {
    let mut callout = value.read(KEYS)?;
    if callout.issuer.is_empty() || callout.users.is_empty() {
        return Err(value.span.error("`auth_callout` needs an `issuer` and `auth_users`"));
    }
    if callout.account.is_empty() {
        callout.account = GLOBAL_ACCOUNT.into();
    }
    Ok(callout)
}

fn names(value: &Value) -> Result<Vec<String>> {
    value.each(|name| name.string()?.ok_or_else(|| name.expected("a name")))
}
