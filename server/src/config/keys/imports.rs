//! Imports: reading them, matching each with an export, and refusing those that form a cycle.

use std::collections::{HashMap, HashSet};

use midge_proto::Filter;

use super::account_hash::AccountHashes;
use super::table::{Table, keys};
use crate::config::error::nearest;
use crate::config::syntax::Value;
use crate::config::{
    Account, ConfigError, Export, ExportKind, Result, ServiceImport, StreamImport, Transform,
};

/// An import that has yet to be matched with an export.
pub(super) struct Request {
    is_service: bool,
    exporter: Value,
    subject: Value,
    /// Rewrites subjects in the direction that messages travel.
    transform: Transform,
    share: bool,
    allow_trace: bool,
}

#[derive(Default)]
pub(super) struct Draft {
    stream: Option<Value>,
    service: Option<Value>,
    prefix: Option<Value>,
    to: Option<Value>,
    share: bool,
    allow_trace: bool,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// `{account, subject}`: messages of that account for this one's subscribers.
    "stream" => draft.stream = Some(value.clone());
    /// `{account, subject}`: a service of that account for this one's clients.
    "service" => draft.service = Some(value.clone());
    /// Streams: tokens to put before each subject.
    "prefix" => draft.prefix = value.string()?.map(|_| value.clone());
    /// The subject in this account. It uses each `*` once, as `*`, `$1` or `{{wildcard(1)}}`.
    "to".default("the same subject") => draft.to = value.string()?.map(|_| value.clone());
    /// Services: tell the service who the caller is.
    "share".default("false") => draft.share = value.boolean()?;
    /// Streams: a publisher's trace shows what happens in this account.
    "allow_trace".default("false") => draft.allow_trace = value.boolean()?;
};

const EXPORTER_KEYS: Table<(Option<Value>, Option<Value>)> = keys! { |draft, value|
    /// The exporter.
    "account" => draft.0 = Some(value.clone());
    /// The subject in the exporter.
    "subject" => draft.1 = Some(value.clone());
};

pub(super) fn read(value: &Value, importer: &str) -> Result<Request> {
    let Draft { stream, service, prefix, to, share, allow_trace } = value.read(KEYS)?;
    if allow_trace && stream.is_none() {
        let error = value.span.error("only a stream import has `allow_trace`");
        return Err(error.advise("for a service, set it in the export"));
    }
    let (is_service, source) = match (stream, service) {
        (Some(source), None) => (false, source),
        (None, Some(source)) => (true, source),
        _ => return Err(value.span.error("an import has either `stream` or `service`")),
    };
    let (Some(exporter), Some(subject)) = source.read(EXPORTER_KEYS)? else {
        return Err(source.span.error("this needs an `account` and a `subject`"));
    };
    let hashes = AccountHashes { own: Some(importer), exporter: Some(exporter.text()?) };
    let resolve = |value: Option<Value>| value.map(|value| hashes.resolve(&value)).transpose();
    let (subject, prefix, to) = (hashes.resolve(&subject)?, resolve(prefix)?, resolve(to)?);
    let filter = subject.filter()?;
    let (transform, culprit) = match (&prefix, &to) {
        (Some(prefix), Some(_)) if !is_service => {
            return Err(prefix.span.error("an import has either `prefix` or `to`"));
        }
        (Some(prefix), None) if !is_service => {
            (Transform::prefixed(Some(&literal_prefix(prefix)?), filter), prefix)
        }
        (_, Some(to)) => (Transform::renaming(subject.text()?, to.text()?, is_service), to),
        (_, None) => (Transform::prefixed(None, filter), &subject),
    };
    if let Some(prefix) = prefix.as_ref().filter(|_| is_service) {
        prefix.span.warn("a service import ignores `prefix`; rename it with `to`");
    }
    if share && !is_service {
        value.span.warn("a stream import ignores `share`");
    }
    let transform = transform.map_err(|error| culprit.span.error_showing(error.to_string()))?;
    Ok(Request { is_service, exporter, subject, transform, share, allow_trace })
}

fn literal_prefix(value: &Value) -> Result<Filter> {
    let text = value.text()?;
    let prefix = value.with_text(text.strip_suffix('.').unwrap_or(text)).filter()?;
    if prefix.is_literal() { Ok(prefix) } else { Err(value.expected("a prefix without wildcards")) }
}

pub(super) fn no_such_account<'a>(
    name: &Value,
    names: impl Iterator<Item = &'a str>,
) -> ConfigError {
    let text = name.text().unwrap_or_default();
    let error = name.span.error_showing(format!("there is no account `{}`", text.escape_debug()));
    match nearest(text, names) {
        Some(similar) => error.advise(format!("did you mean `{similar}`?")),
        None => error,
    }
}

/// Gives each account the imports that it asked for. A request comes with its account's position.
pub(super) fn resolve(requests: &[(usize, Request)], accounts: &mut [Account]) -> Result<()> {
    let positions: HashMap<String, usize> =
        accounts.iter().map(|account| account.name.clone()).zip(0..).collect();
    let mut flows = Vec::new();
    let mut seen = HashSet::new();
    for (importer, request) in requests {
        let Request { is_service, subject, transform, share, .. } = request;
        let name = request.exporter.text()?;
        let unknown = || no_such_account(&request.exporter, positions.keys().map(String::as_str));
        let exporter = *positions.get(name).ok_or_else(unknown)?;
        if !seen.insert((is_service, importer, exporter, transform.source(), transform.target())) {
            return Err(subject.span.error_showing("this is imported twice"));
        }
        let &Export { kind, allow_trace, .. } =
            grant(request, &accounts[exporter], &accounts[*importer].name)?;
        let (account, transform) = (&mut accounts[*importer], transform.clone());
        match kind {
            ExportKind::Stream => {
                let allow_trace = request.allow_trace;
                account.stream_imports.push(StreamImport {
                    from: name.into(),
                    transform,
                    allow_trace,
                });
                flows.push(Flow { from: exporter, to: *importer, request });
            }
            ExportKind::Service(responses) => {
                let import = ServiceImport {
                    to: name.into(),
                    transform,
                    responses,
                    share: *share,
                    allow_trace,
                };
                account.service_imports.push(import);
                flows.push(Flow { from: *importer, to: exporter, request });
            }
        }
    }
    // An account that imports its own stream gets one copy, so that is no cycle.
    flows.retain(|flow| flow.request.is_service || flow.from != flow.to);
    match find_cycle(&flows) {
        Some(flow) => Err(flow.request.subject.span.error_showing("this import forms a cycle")),
        None => Ok(()),
    }
}

/// The export that lets `importer` have what it asks for.
fn grant<'a>(request: &Request, exporter: &'a Account, importer: &str) -> Result<&'a Export> {
    let wanted = request.subject.filter()?;
    let is_of_kind = |export: &&Export| (export.kind != ExportKind::Stream) == request.is_service;
    let mut covering: Vec<_> = exporter.exports.iter().filter(is_of_kind).collect();
    covering.retain(|export| export.subject.covers(wanted.borrowed()));
    // An export of exactly this subject overrides wider ones, so that it can be stricter.
    if covering.iter().any(|export| export.subject == wanted) {
        covering.retain(|export| export.subject == wanted);
    }
    let is_restricted =
        |export: &Export| export.accounts.is_some() || export.account_token_position.is_some();
    let admits = |export: &Export| {
        let is_named_at =
            |position: usize| wanted.tokens().nth(position - 1) == Some(importer.as_bytes());
        if is_restricted(export) {
            export.account_token_position.is_none_or(is_named_at)
                && export
                    .accounts
                    .as_ref()
                    .is_none_or(|names| names.iter().any(|it| it == importer))
        } else {
            !covering.iter().any(|twin| twin.subject == export.subject && is_restricted(twin))
        }
    };
    covering.iter().find(|export| admits(export)).copied().ok_or_else(|| {
        let (name, kind) = (&exporter.name, if request.is_service { "service" } else { "stream" });
        request.subject.span.error_showing(match covering[..] {
            [] => format!("account `{name}` exports no {kind} that covers `{wanted}`"),
            _ => format!("account `{name}` does not let `{importer}` import the {kind} `{wanted}`"),
        })
    })
}

/// The direction of an import's messages. Accounts are given by their positions.
struct Flow<'a> {
    from: usize,
    to: usize,
    request: &'a Request,
}

/// Finds a flow whose messages could return to it through flows of the same kind.
fn find_cycle<'a>(flows: &'a [Flow<'a>]) -> Option<&'a Flow<'a>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Due,
        OnPath,
        Done,
    }
    let mut leaving: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, flow) in flows.iter().enumerate() {
        leaving.entry((flow.request.is_service, flow.from)).or_default().push(index);
    }
    let successors = |index: usize| {
        let Flow { to, request, .. } = flows[index];
        let arriving = request.transform.target();
        let takes_over = move |next: &usize| {
            flows[*next].request.transform.source().intersection(arriving.borrowed()).is_some()
        };
        leaving.get(&(request.is_service, to)).into_iter().flatten().copied().filter(takes_over)
    };
    // Depth first with a stack of its own, since a chain may be as long as the file.
    let mut visits = vec![Visit::Due; flows.len()];
    for start in 0..flows.len() {
        if visits[start] != Visit::Due {
            continue;
        }
        visits[start] = Visit::OnPath;
        let mut path = vec![(start, successors(start))];
        while let Some((index, onward)) = path.last_mut() {
            match onward.find(|next| visits[*next] != Visit::Done) {
                Some(next) if visits[next] == Visit::OnPath => return Some(&flows[*index]),
                Some(next) => {
                    visits[next] = Visit::OnPath;
                    path.push((next, successors(next)));
                }
                None => {
                    visits[*index] = Visit::Done;
                    path.pop();
                }
            }
        }
    }
    None
}
