//! Blocks of permissions, for users and for routes.

use std::time::Duration;

use super::account_hash::AccountHashes;
use super::table::{Table, keys};
use crate::config::syntax::Value;
use crate::config::{AllowResponses, Permissions, Result, RoutePermissions, Rule, Rules};

pub(super) const KEYS: Table<Permissions> = keys! { |draft, value|
    /// What may be published, or what routes may bring: a subject, a list, or
    /// [`allow` and `deny`](#allow-and-deny).
    "publish pub import".default("everything") => draft.publish = rules_without_queues(value)?;
    /// What may be received, or what routes may take, in the same forms. A user's entries may be
    /// `"subject queue"`.
    "subscribe sub export".default("everything") => draft.subscribe = rules(value)?;
    /// `true` or a [block](#allow_responses): lets the user answer the requests that it receives.
    /// It may then publish nothing else, unless `publish` has an allow list.
    "allow_responses publish_allow_responses".default("false") => draft.responses =
        if value.is_block() {
            Some(value.read(RESPONSE_KEYS)?)
        } else {
            value.boolean()?.then(AllowResponses::default)
        };
};

pub(super) const RULE_KEYS: Table<Rules> = keys! { |draft, value|
    /// A subject or a list, which may not be empty.
    "allow".default("everything") => draft.allow = allow_list(value)?;
    /// A subject or a list of exceptions, which always win. If the key is repeated, all apply.
    "deny".cumulative() => draft.deny.extend(value.each(rule)?);
};

pub(super) const RESPONSE_KEYS: Table<AllowResponses> = keys! { |draft, value|
    /// Responses to one request; negative for any number.
    "max max_msgs max_messages max_responses".default("1") => if value.integer()? != 0 {
        draft.max = value.limit()?;
    };
    /// How long after the request; negative for ever.
    "expires expiration ttl".default("2m") => if !value.signed_duration()?.is_zero() {
        draft.expires = Duration::try_from(value.signed_duration()?).ok();
    };
};

pub(super) fn read(value: &Value) -> Result<Permissions> {
    value.read(KEYS)
}

pub(super) fn read_for_routes(value: &Value) -> Result<RoutePermissions> {
    match read(value)? {
        Permissions { publish, subscribe, responses: None } if !has_queues(&subscribe) => {
            Ok(RoutePermissions { import: publish, export: subscribe })
        }
        _ => Err(value
            .span
            .error("the permissions of routes have neither queues nor `allow_responses`")),
    }
}

fn has_queues(rules: &Rules) -> bool {
    rules.allow.iter().chain(&rules.deny).any(|rule| rule.queue.is_some())
}

fn rules_without_queues(value: &Value) -> Result<Rules> {
    let rules = Some(rules(value)?).filter(|rules| !has_queues(rules));
    rules.ok_or_else(|| {
        value.span.error("a subject here has a space; only `subscribe` may name a queue")
    })
}

fn rules(value: &Value) -> Result<Rules> {
    if value.is_block() {
        value.read(RULE_KEYS)
    } else {
        Ok(Rules { allow: allow_list(value)?, deny: Vec::new() })
    }
}

fn allow_list(value: &Value) -> Result<Vec<Rule>> {
    if value.items().is_empty() {
        let error = value.span.error_showing(
            "an empty allow list looks like nothing, but means everything to nats-server",
        );
        return Err(error.advise(
            "write `{ deny: \">\" }` to allow nothing, or leave it out to allow everything",
        ));
    }
    value.each(rule)
}

fn rule(value: &Value) -> Result<Rule> {
    // An account hash would stay literal here, and a `deny` with one would match nothing.
    let filter = |text| AccountHashes::default().resolve(&value.with_text(text))?.filter();
    match value.text()?.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [subject] => Ok(Rule { subject: filter(subject)?, queue: None }),
        [subject, queue] => Ok(Rule { subject: filter(subject)?, queue: Some(filter(queue)?) }),
        _ => Err(value.expected("a subject, or a subject and a queue")),
    }
}
