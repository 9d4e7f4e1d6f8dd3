//! The `accounts` block: each account's users, limits and exports.

use std::collections::HashSet;

use midge_proto::Filter;
use nkeys::KeyPairType;

use super::account_hash::AccountHashes;
use super::table::{Table, keys};
use super::{auth, imports, jetstream, mappings, permissions};
use crate::config::syntax::{Entry, Span, Value};
use crate::config::{
    Account, AccountLimits, Export, ExportKind, GLOBAL_ACCOUNT, MessageTrace, Options, Permissions,
    ResponseType, Responses, Result, User,
};

pub(super) struct Draft {
    account: Account,
    users: Vec<User>,
    default_permissions: Option<Permissions>,
    imports: Vec<imports::Request>,
    /// The accounts that its exports name, which must exist.
    importers: Vec<Value>,
}

impl Draft {
    fn new(name: &str, span: &Span) -> Result<Self> {
        let account = Account::new(name);
        account.validate().map_err(|error| span.blame(error))?;
        let (users, default_permissions, imports, importers) = Default::default();
        Ok(Self { account, users, default_permissions, imports, importers })
    }
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// A list of [users](#a-user).
    "users" => draft.users = auth::users(value)?;
    /// The [permissions](#permissions) of those users who have none of their own.
    "default_permissions" => draft.default_permissions = Some(permissions::read(value)?);
    /// A list of [exports](#an-export).
    "exports" => draft.account.exports =
        value.each(|value| export(value, &draft.account.name, &mut draft.importers))?;
    /// A list of [imports](#an-import).
    "imports" => draft.imports = value.each(|value| imports::read(value, &draft.account.name))?;
    /// A block of [mappings](accounts.md#mappings).
    "mappings maps" => draft.account.mappings = mappings::read(value, &draft.account.name)?;
    /// A block of [limits](#account-limits).
    "limits" => draft.account.limits = value.read(LIMIT_KEYS)?;
    /// Accounts are known by name. The key is only checked for its form.
    "nkey".meaningless() => auth::public_nkey(value, KeyPairType::Account)?;
    /// `enabled`, or a block of [limits](#jetstream-in-an-account): gives the account streams.
    "jetstream".default("off") => draft.account.jetstream = jetstream::read_account(value)?;
    /// A subject or a [block](#msg_trace): traces messages with a sampled `traceparent` header.
    "msg_trace trace_dest" => draft.account.msg_trace = message_trace(value)?;
};

#[derive(Default)]
pub(super) struct TraceDraft {
    dest: Option<Filter>,
    sampling: Option<u8>,
}

pub(super) const TRACE_KEYS: Table<TraceDraft> = keys! { |draft, value|
    /// The subject that gets the reports.
    "dest" => draft.dest = Some(trace_destination(value)?);
    /// The share of those messages to trace, from 1 to 100, as `10` or `10%`.
    "sampling".default("100") => draft.sampling = Some(value.percentage(1)?);
};

fn message_trace(value: &Value) -> Result<Option<MessageTrace>> {
    let draft = if value.is_block() {
        value.read(TRACE_KEYS)?
    } else {
        TraceDraft { dest: Some(trace_destination(value)?), sampling: None }
    };
    if draft.dest.is_none() && draft.sampling.is_some() {
        value.span.warn("nothing is traced, since `sampling` has no `dest` beside it");
    }
    Ok(draft.dest.map(|dest| MessageTrace { dest, sampling: draft.sampling.unwrap_or(100) }))
}

fn trace_destination(value: &Value) -> Result<Filter> {
    let dest = value.filter()?;
    if dest.is_literal() { Ok(dest) } else { Err(value.expected("a subject without wildcards")) }
}

pub(super) const LIMIT_KEYS: Table<AccountLimits> = keys! { |draft, value|
    /// The account's clients in the whole cluster. Here -1 is no limit, and 0 is none at all.
    "max_connections max_conn".default("-1") => draft.max_connections = value.limit_from_zero()?;
    /// Subscriptions of one connection.
    "max_subscriptions max_subs".default("-1") => draft.max_subscriptions = value.limit_from_zero()?;
    /// Bytes of headers and payload in one message.
    "max_payload max_pay".default("-1") => draft.max_payload = value.limit_from_zero()?;
    /// The account's leaf links in the whole cluster.
    "max_leafnodes max_leafs".default("-1") => draft.max_leafnodes = value.limit_from_zero()?;
};

#[derive(Default)]
pub(super) struct ExportDraft {
    stream: Option<Value>,
    service: Option<Value>,
    accounts: Vec<Value>,
    position: Option<usize>,
    responses: Option<Responses>,
    allow_trace: bool,
}

pub(super) const EXPORT_KEYS: Table<ExportDraft> = keys! { |draft, value|
    /// The subjects whose messages others may receive.
    "stream" => draft.stream = Some(value.clone());
    /// The subjects on which others may send requests.
    "service" => draft.service = Some(value.clone());
    /// The only accounts that may import it.
    "accounts".default("any") => {
        draft.accounts = value.items().to_vec();
        if draft.accounts.is_empty() {
            let error = value.span.error("an empty list would let every account import this");
            return Err(error.advise("leave the key out to allow any, or the export to allow none"));
        }
    };
    /// The token, a `*`, that must be the importer's name. The first is 1. With `accounts`, both must hold.
    "account_token_position" => draft.position =
        Some(value.limit()?.ok_or_else(|| value.expected("a position, counted from 1"))?);
    /// `singleton` passes one response; `stream` and `chunked` all, up to an empty one.
    "response_type response".default("singleton")
        => draft.responses.get_or_insert_default().kind = value.choice(&[
            ("singleton", ResponseType::Singleton),
            ("single", ResponseType::Singleton),
            ("stream", ResponseType::Streamed),
            ("chunked", ResponseType::Chunked),
            ("chunk", ResponseType::Chunked),
        ])?;
    /// How long after a request a response still reaches the caller.
    "response_threshold threshold response_time response_max_time".default("2m")
        => value.duration_into(&mut draft.responses.get_or_insert_default().threshold)?;
    /// Services: a caller's trace shows what happens in this account.
    "allow_trace".default("false") => draft.allow_trace = value.boolean()?;
    /// latency reports.
    "latency".lacking();
};

fn export(value: &Value, exporter: &str, importers: &mut Vec<Value>) -> Result<Export> {
    let ExportDraft { stream, service, accounts, position, responses, allow_trace } =
        value.read(EXPORT_KEYS)?;
    if allow_trace && service.is_none() {
        let error = value.span.error("only a service export has `allow_trace`");
        return Err(error.advise("for a stream, set it in the import"));
    }
    let (subject, kind) = match (stream, service, responses) {
        (Some(subject), None, None) => (subject, ExportKind::Stream),
        (Some(_), None, Some(_)) => return Err(value.span.error("only a service has responses")),
        (None, Some(subject), _) => (subject, ExportKind::Service(responses.unwrap_or_default())),
        _ => return Err(value.span.error("an export has either `stream` or `service`")),
    };
    let filter = AccountHashes::of(exporter).resolve(&subject)?.filter()?;
    if position.is_some_and(|position| filter.tokens().nth(position - 1) != Some(b"*")) {
        return Err(subject.expected("a `*` at the `account_token_position`"));
    }
    let names =
        accounts.iter().map(|name| name.text().map(String::from)).collect::<Result<Vec<_>>>()?;
    importers.extend(accounts);
    let accounts = Some(names).filter(|names| !names.is_empty());
    Ok(Export { subject: filter, kind, accounts, account_token_position: position, allow_trace })
}

pub(super) fn read(value: &Value) -> Result<Vec<Draft>> {
    if value.is_block() {
        let read =
            |entry: &Entry| entry.value.read_into(Draft::new(&entry.key, &entry.key_span)?, KEYS);
        value.named()?.map(read).collect()
    } else {
        value.each(|name| Draft::new(name.text()?, &name.span))
    }
}

/// Adds the accounts and their users to `options`.
pub(super) fn finish(drafts: Vec<Draft>, options: &mut Options) -> Result<()> {
    let names: HashSet<&str> =
        drafts.iter().map(|draft| &*draft.account.name).chain([GLOBAL_ACCOUNT]).collect();
    for importer in drafts.iter().flat_map(|draft| &draft.importers) {
        if !names.contains(importer.text()?) {
            return Err(imports::no_such_account(importer, names.iter().copied()));
        }
    }
    let mut requests = Vec::new();
    for Draft { account, users, default_permissions, imports, .. } in drafts {
        let users = auth::enrol(users, &account.name, default_permissions.as_ref());
        options.authorization.users.extend(users);
        requests.extend(imports.into_iter().map(|request| (options.accounts.len(), request)));
        options.accounts.push(account);
    }
    imports::resolve(&requests, &mut options.accounts).map_err(|error| error.in_key("imports"))
}
