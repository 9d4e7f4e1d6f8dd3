//! The exports and imports of one account JWT, checked as far as that token alone allows.

use std::collections::HashMap;
use std::time::Duration;

use midge_proto::Filter;
use midge_sublist::Sublist;

use crate::config::{self, AccountHashes, ExportKind, ResponseType, Responses, Transform};
use crate::jwt::{self, AccountKey, Activation, Invalid, Kind, Token, invalid};

/// Longer times for a response are cut to this, so that adding one to the clock never overflows.
const MAX_RESPONSE_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// An import that has yet to be matched with an export.
pub(super) struct Import {
    pub exporter: AccountKey,
    pub kind: Kind,
    /// As the exporter names it.
    pub subject: Filter,
    /// Rewrites subjects in the direction that messages travel.
    pub transform: Transform,
    /// It is made out to this import. Its dates and its signing key have yet to be checked.
    pub activation: Option<Token<Activation>>,
    pub share: bool,
    pub allow_trace: bool,
}

pub(super) fn exports(account: &Token<jwt::Account>) -> Result<Vec<config::Export>, Invalid> {
    let (claimed, limits) = (&account.nats.exports, &account.nats.limits);
    check_count("exports", claimed.len(), limits.exports)?;
    let allows_wildcards = limits.wildcards || limits.exports < 0;
    let exports = claimed.iter().map(|claim| {
        export(claim, account.sub, allows_wildcards)
            .map_err(|error| invalid!("the export {:?}: {error}", claim.subject))
    });
    let exports = exports.collect::<Result<Vec<_>, _>>()?;

    let mut index = Sublist::new();
    for (position, export) in exports.iter().enumerate() {
        index.insert(export.subject.borrowed(), None, position);
    }
    for (position, export) in exports.iter().enumerate() {
        let is_around = |&other: &usize| {
            other != position
                && claimed[other].kind == claimed[position].kind
                && exports[other].subject.covers(export.subject.borrowed())
        };
        if index.matching(export.subject.as_subject()).any(is_around) {
            return Err(invalid!("the export \"{}\" lies within another", export.subject));
        }
    }
    Ok(exports)
}

fn export(
    claim: &jwt::Export,
    account: AccountKey,
    allows_wildcards: bool,
) -> Result<config::Export, Invalid> {
    let subject = filter(&claim.subject, AccountHashes::of(account.as_str()))?;
    if !allows_wildcards && !subject.is_literal() {
        return Err(invalid!("the account's limits allow no wildcards"));
    }
    let position = Some(claim.account_token_position).filter(|&position| position > 0);
    if position.is_some_and(|position| subject.tokens().nth(position - 1) != Some(b"*")) {
        return Err(invalid!("there is no `*` at its `account_token_position`"));
    }
    let has_service_options = claim.response_type.is_some()
        || claim.response_threshold > 0
        || claim.service_latency.is_some()
        || claim.allow_trace;
    let kind = match claim.kind {
        Kind::Stream if has_service_options => {
            return Err(invalid!("a stream cannot have the options of a service"));
        }
        Kind::Stream => ExportKind::Stream,
        Kind::Service => ExportKind::Service(responses(claim)),
    };
    let (account_token_position, allow_trace) = (position, claim.allow_trace);
    Ok(config::Export { subject, kind, accounts: None, account_token_position, allow_trace })
}

fn responses(claim: &jwt::Export) -> Responses {
    let kind = match claim.response_type {
        None | Some(jwt::ResponseType::Singleton) => ResponseType::Singleton,
        Some(jwt::ResponseType::Stream) => ResponseType::Streamed,
        Some(jwt::ResponseType::Chunked) => ResponseType::Chunked,
    };
    let threshold = match claim.response_threshold {
        0 => Responses::default().threshold,
        nanoseconds => Duration::from_nanos(nanoseconds).min(MAX_RESPONSE_TIME),
    };
    Responses { kind, threshold }
}

pub(super) fn imports(account: &Token<jwt::Account>) -> Result<Vec<Import>, Invalid> {
    let claimed = &account.nats.imports;
    check_count("imports", claimed.len(), account.nats.limits.imports)?;
    let mut services = HashMap::<_, Vec<Filter>>::new();
    let mut read = |claim: &jwt::Import| {
        let import = import(claim, account.sub)?;
        if import.kind == Kind::Service {
            let (local, earlier) =
                (import.transform.source(), services.entry(claim.account).or_default());
            let is_nested =
                |it: &Filter| it.covers(local.borrowed()) || local.covers(it.borrowed());
            if earlier.iter().any(is_nested) {
                return Err(invalid!("it overlaps another service of the same account"));
            }
            earlier.push(local.clone());
        }
        Ok(import)
    };
    let imports = claimed.iter().map(|claim| {
        read(claim).map_err(|error| invalid!("the import {:?}: {error}", claim.subject))
    });
    imports.collect()
}

fn import(claim: &jwt::Import, importer: AccountKey) -> Result<Import, Invalid> {
    let &jwt::Import { account: exporter, kind, share, allow_trace, .. } = claim;
    let is_service = kind == Kind::Service;
    if if is_service { allow_trace } else { share } {
        return Err(invalid!("only a service has `share`, and only a stream `allow_trace`"));
    }
    let hashes = AccountHashes::of(importer.as_str()).importing_from(exporter.as_str());
    let expand = |text| hashes.expand(text).map_err(Invalid::new);
    let renaming = |exported, local| -> Result<_, Invalid> {
        Ok(Transform::renaming(&expand(exported)?, &expand(local)?, is_service))
    };
    let subject = claim.to.as_ref().filter(|_| is_service).unwrap_or(&claim.subject);
    let exported = filter(subject, hashes)?;
    let transform = match (&claim.to, &claim.local_subject) {
        (Some(_), Some(_)) => return Err(invalid!("it has both `to` and `local_subject`")),
        (Some(_), None) if is_service => renaming(subject, &claim.subject)?,
        (Some(prefix), None) => match filter(prefix.trim_end_matches('.'), hashes)? {
            prefix if prefix.is_literal() => Transform::prefixed(Some(&prefix), exported.clone()),
            _ => return Err(invalid!("the prefix in `to` has a wildcard")),
        },
        (None, Some(local)) => renaming(subject, local)?,
        (None, None) => Transform::prefixed(None, exported.clone()),
    };
    let transform = transform.map_err(Invalid::new)?;
    let activation = claim.token.as_deref().map(|text| {
        activation(text, claim, importer, &exported)
            .map_err(|error| invalid!("its activation token is refused: {error}"))
    });
    let activation = activation.transpose()?;
    Ok(Import { exporter, kind, subject: exported, transform, activation, share, allow_trace })
}

fn activation(
    text: &str,
    import: &jwt::Import,
    importer: AccountKey,
    subject: &Filter,
) -> Result<Token<Activation>, Invalid> {
    let token = Token::<Activation>::decode(text)?;
    let granted = filter(&token.nats.subject, AccountHashes::of(import.account.as_str()))?;
    if token.nats.issuer_account.unwrap_or(token.iss) != import.account {
        Err(invalid!("it is not from the exporter"))
    } else if token.sub != importer {
        Err(invalid!("it is for another account"))
    } else if token.nats.kind != import.kind {
        Err(invalid!("it is for another type of import"))
    } else if !granted.covers(subject.borrowed()) {
        Err(invalid!("it covers only \"{granted}\""))
    } else {
        Ok(token)
    }
}

fn filter(text: &str, hashes: AccountHashes<'_>) -> Result<Filter, Invalid> {
    hashes.expand(text).map_err(Invalid::new)?.parse().map_err(Invalid::new)
}

fn check_count(what: &str, count: usize, limit: i64) -> Result<(), Invalid> {
    match usize::try_from(limit) {
        Ok(limit) if count > limit => Err(invalid!("it has {count} {what}, and may have {limit}")),
        _ => Ok(()),
    }
}
