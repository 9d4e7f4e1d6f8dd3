//! Delivers an accepted message in its account, and follows it into other accounts: a request
//! through a service import, or a response back to the account that called.
//!
//! Only the caller's node imports a request. To the rest of the cluster it is an ordinary message
//! in the exporter's account, with a reply subject that leads back here.

use std::sync::Arc;
use std::time::Duration;

use midge_proto::{HeadersBuf, Message, Subject};
use smallvec::SmallVec;

use super::request_info::{Caller, REQUEST_INFO};
use super::reserved;
use crate::broker::account::{Account, JETSTREAM_API, PathId, Service};
use crate::broker::context::Context;
use crate::broker::dispatch::{self, ACK_PREFIX, Envelope, Scope, TraceEvent, header, text};
use crate::broker::endpoint::{Source, Subscriber};
use crate::config::{ResponseType, Responses};

/// The config has no import cycles, but a response may itself be a request to another service.
const MAX_DEPTH: u8 = 32;

/// The value of `Nats-Trace-Dest` that keeps later servers from tracing a message.
pub(super) const TRACE_DISABLED: &str = "trace disabled";

/// How the reports of other nodes come back from an exporter's account.
const TRACE_REPORTS: Responses =
    Responses { kind: ResponseType::Streamed, threshold: Duration::from_secs(30) };

/// Delivers a message that has crossed no link in the current account, and returns whether
/// anybody took it. Another account may be current afterwards.
#[inline(always)]
pub(super) fn route(cx: &mut Context<'_>, envelope: &Envelope<'_>, depth: u8) -> bool {
    let (mut to, lookup) = cx.dispatcher();
    let subject = envelope.message.subject;
    lookup.update(to.tables, subject, Scope::Cluster, &mut to.state.staging);
    let mut is_taken = dispatch::offer_to_plain(&mut to, lookup, envelope);
    if !to.tables.leaves.interest.is_empty() {
        is_taken |= dispatch::offer_with_leaves(&mut to, lookup, envelope);
    } else if !lookup.groups.is_empty() {
        is_taken |= dispatch::offer_to_groups(&mut to, lookup, envelope);
    } else if !lookup.links.is_empty() {
        is_taken |= dispatch::forward(&mut to, &lookup.links, &mut [], None, envelope);
    }
    is_taken | follow_imports(cx, envelope, depth)
}

/// Leads a message that has been delivered in the current account to the services that it calls,
/// or back to the caller that it answers.
#[inline(always)]
pub(super) fn follow_imports(cx: &mut Context<'_>, envelope: &Envelope<'_>, depth: u8) -> bool {
    let may_leave = cx.scratch.state.is_response
        || cx.current().1.rules.has_own_services
        || envelope.message.subject.as_bytes()[0] == b'$';
    may_leave && leave_account(cx, envelope, depth)
}

#[inline(never)]
fn leave_account(cx: &mut Context<'_>, envelope: &Envelope<'_>, depth: u8) -> bool {
    let subject = envelope.message.subject;
    let (to, _) = cx.dispatcher();
    let (rules, is_response) = (&to.tables.rules, to.state.is_response);
    // Most subjects under `$` are those of key-value buckets and acks, which no built-in import has.
    let is_built_in = subject.as_bytes().starts_with(b"$SYS.") || is_for_peer_jetstream(subject);
    let mut services = SmallVec::<[Arc<Service>; 2]>::new();
    if rules.has_own_services || is_built_in {
        let sets = to.state.match_in(&rules.services, subject).plain();
        services.extend(rules.services.members_of(sets).cloned());
    }
    if services.len() > 1 || !is_built_in {
        // An account that imports the JetStream API uses the exporter's, and none of its own.
        services.retain(|service| !service.is_peer_jetstream);
    }
    if services.is_empty() && !is_response {
        return false;
    }

    let account = cx.current().0.clone();
    let mut is_taken = return_response(cx, envelope, depth);
    for service in services.iter().filter(|_| depth < MAX_DEPTH) {
        is_taken |= call_service(cx, &account, service, envelope, depth);
    }
    is_taken
}

/// Pull requests and direct gets are ordinary interest in the stream's account.
fn is_for_peer_jetstream(subject: Subject<&[u8]>) -> bool {
    subject.as_bytes().strip_prefix(b"$JS.API.").is_some_and(|call| {
        !call.starts_with(b"CONSUMER.MSG.NEXT.") && !call.starts_with(b"DIRECT.GET.")
    })
}

/// Publishes the message again in the account that exports `service`.
fn call_service(
    cx: &mut Context<'_>,
    caller: &Account,
    service: &Service,
    envelope: &Envelope<'_>,
    depth: u8,
) -> bool {
    let (message, import) = (envelope.message, &service.import);
    let Some(exporter) = cx.find(service.exporter.as_bytes()) else { return false };
    if service.is_peer_jetstream && !has_peer_jetstream(cx, &exporter) {
        return false;
    }
    // One buffer holds the new subject and the new reply subject.
    let mut subjects = cx.scratch.buffers.pop().unwrap_or_default();
    let client = envelope.publisher.and_then(Subscriber::client);
    let mut headers = HeadersBuf::default();
    headers.copy_without(message.header_fields(), &[REQUEST_INFO]);
    // Along a chain of imports, what one account shares is not the next one's to pass on.
    let shared_by = (import.share && depth == 0).then_some(cx.shared);
    Caller { account: caller.name(), client, shared_by }.describe(&mut headers, &mut subjects);

    subjects.clear();
    import.transform.apply(message.subject, &mut subjects);
    let subject_len = subjects.len();
    let open_path = |reply: Subject<&[u8]>, responses, out: &mut Vec<u8>| {
        let path = caller.reply_paths.lock().open(reply, &exporter.key, responses, cx.now);
        path.write_subject(&cx.shared.reply_prefix, caller.key.borrowed(), out);
        path
    };
    // An ack subject is imported under its own name, so it crosses as it is.
    let reply = message.reply.filter(|reply| !reply.as_bytes().starts_with(ACK_PREFIX));
    let path = reply.map(|reply| open_path(reply, import.responses, &mut subjects));

    let (subject, new_reply) = subjects.split_at(subject_len);
    let outer_destination = cx.scratch.state.trace.as_mut().map(|trace| {
        let (acc, from, to) =
            (exporter.name().into(), text(message.subject.as_bytes()), text(subject));
        trace.note(TraceEvent::ServiceImport { acc, from, to });
        let mut inner = Vec::new();
        if let Some(outer) = trace.destination.as_ref().filter(|_| import.allow_trace) {
            open_path(outer.borrowed(), TRACE_REPORTS, &mut inner);
        }
        std::mem::replace(&mut trace.destination, Subject::new(inner.into()).ok())
    });

    let may_reach = |subject: Subject<&[u8]>| match envelope.is_from_copier {
        true => reserved::is_open_to_copier(subject),
        false => client.is_some() || !reserved::is_closed_to_node(subject),
    };
    let subject = Subject::new(subject).ok();
    let is_taken = subject.filter(|&it| may_reach(it)).is_some_and(|subject| {
        let reply = Subject::new(new_reply).ok().or(message.reply);
        let message = Message { subject, reply, headers: Some(headers.as_bytes()), ..*message };
        route_in(cx, &exporter, &Envelope { message: &message, ..*envelope }, depth)
    });
    if let Some((trace, outer)) = cx.scratch.state.trace.as_mut().zip(outer_destination) {
        trace.destination = outer;
    }
    if let Some(path) = path.filter(|_| !is_taken || cx.scratch.state.is_dry_run()) {
        caller.reply_paths.lock().close(path);
    }
    cx.scratch.buffers.push(subjects);
    is_taken
}

/// Whether a nats-server peer serves the JetStream API in the system account.
fn has_peer_jetstream(cx: &mut Context<'_>, system: &Arc<Account>) -> bool {
    cx.enter(system);
    let (to, _) = cx.dispatcher();
    let (remote, api) =
        (&to.tables.remote, Subject::parse(JETSTREAM_API).expect("a valid subject"));
    to.state.match_in(remote, api).sets().any(|id| remote.set(id).filter.as_subject() == api)
}

/// If the message has met the current account's sink for responses, leads it back to the caller.
#[inline(never)]
pub(super) fn return_response(cx: &mut Context<'_>, envelope: &Envelope<'_>, depth: u8) -> bool {
    let message = envelope.message;
    let is_response = std::mem::take(&mut cx.scratch.state.is_response);
    let Some((caller, path)) = PathId::parse(&cx.shared.reply_prefix, message.subject)
        .filter(|_| is_response && depth < MAX_DEPTH && !cx.scratch.state.is_dry_run())
        .and_then(|(caller, path)| Some((cx.find(caller)?, path)))
    else {
        return false;
    };
    // A stream's status messages and its empty messages are not the end of its responses.
    let ends_stream = message.payload.is_empty()
        && envelope.shown_as.is_none()
        && message.header_fields().status().is_none();
    let reply = caller.reply_paths.lock().follow(path, &cx.current().0.key, ends_stream, cx.now);
    let Some(subject) = reply.filter(|it| !reserved::is_closed_to_node(it.borrowed())) else {
        return false;
    };
    // The caller's account has not allowed the service to trace it.
    let outer_destination = cx.scratch.state.trace.as_mut().map(|trace| trace.destination.take());
    let message = Message { subject: subject.borrowed(), ..*message };
    let response = Envelope { message: &message, publisher: None, ..*envelope };
    let is_taken = route_in(cx, &caller, &response, depth);
    if let Some((trace, outer)) = cx.scratch.state.trace.as_mut().zip(outer_destination) {
        trace.destination = outer;
    }
    is_taken
}

/// Routes a message in the account that an import has led it to. It is a new message there.
fn route_in(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    envelope: &Envelope<'_>,
    depth: u8,
) -> bool {
    cx.enter(account);
    let envelope =
        Envelope { skipped_subscriber: 0, source: &Source::HERE, is_imported: true, ..*envelope };
    let Some(trace) = &cx.scratch.state.trace else { return route(cx, &envelope, depth + 1) };

    let destination = trace.destination.as_ref().map(Subject::as_bytes);
    let is_hidden = destination.is_none();
    if is_hidden && trace.is_dry_run {
        return true;
    }
    let mut headers = HeadersBuf::default();
    headers.copy_without(envelope.message.header_fields(), &[header::DESTINATION]);
    let destination = destination.unwrap_or(TRACE_DISABLED.as_bytes());
    headers.push(header::DESTINATION, destination).expect("a subject has no line break");
    let message = Message { headers: Some(headers.as_bytes()), ..*envelope.message };
    let suspended = cx.scratch.state.trace.take_if(|_| is_hidden);
    let is_taken = route(cx, &Envelope { message: &message, ..envelope }, depth + 1);
    cx.scratch.state.trace = cx.scratch.state.trace.take().or(suspended);
    is_taken
}
