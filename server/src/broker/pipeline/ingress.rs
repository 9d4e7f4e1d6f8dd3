//! Takes a message in, from an attached endpoint or from a link, and decides whether it goes on.

use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Control, HeadersBuf, Message, ProtocolError, Subject, Word};

use super::request_info::REQUEST_INFO;
use super::reserved;
use super::route::{self, TRACE_DISABLED};
use super::tracing::{self, Request};
use crate::auth::Publish;
use crate::broker::account::Attachment;
use crate::broker::context::Context;
use crate::broker::dispatch::{
    self, ACK_PREFIX, Envelope, Offer, Scope, TraceEvent, TracedPeer, VISIT_COST, header, text,
};
use crate::broker::endpoint::{Framing, LinkIn, Relay, Rights, Source, Zone};
use crate::broker::interest;
use crate::config::Mapped;

/// Why an operation was refused. It is boxed so that a success is returned in registers.
pub(crate) type Denied = Box<ProtocolError>;

/// What became of an accepted message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    /// Whether a subscriber, or a link with interest, got it.
    pub is_taken: bool,
    /// Whether one of those is not keeping up with what it is sent.
    pub is_behind: bool,
}

#[inline(always)]
pub(crate) fn publish(
    cx: &mut Context<'_>,
    by: &Attachment,
    message: &Message<'_>,
) -> Result<Outcome, Denied> {
    cx.enter(&by.account);
    if by.subscriber.framing == Framing::Records {
        return Ok(deliver_as(cx, by, message.subject, None, message));
    }
    if by.options.pedantic && !message.subject.is_literal() {
        return Err(ProtocolError::InvalidPublishSubject.into());
    }
    if message.headers.is_some_and(|block| concern_the_server(cx, block)) {
        publish_with_headers(cx, by, message)
    } else if cx.current().1.rules.mappings.is_empty() {
        admit(cx, by, message)
    } else {
        map_and_admit(cx, by, message)
    }
}

/// Whether the headers may ask for a trace, or may hold one that a service would trust.
#[inline(always)]
fn concern_the_server(cx: &Context<'_>, block: &[u8]) -> bool {
    cx.shared.has_services.load(Relaxed)
        || cx.current().1.rules.trace.is_some()
        || tracing::may_name_destination(block)
}

#[inline(never)]
fn publish_with_headers(
    cx: &mut Context<'_>,
    by: &Attachment,
    message: &Message<'_>,
) -> Result<Outcome, Denied> {
    let (fields, mut cleaned) = (message.header_fields(), None);
    let request = tracing::request_in(fields, cx.current().1.rules.trace.as_ref(), false);
    let is_forged =
        cx.shared.has_services.load(Relaxed) && fields.contains_any_spelling(REQUEST_INFO);
    if is_forged || matches!(request, Request::NotSampled) {
        let headers = cleaned.insert(HeadersBuf::default());
        headers.copy_without(fields, &[REQUEST_INFO]);
        if let Request::NotSampled = request {
            headers.push(header::DESTINATION, TRACE_DISABLED).expect("a constant value");
        }
    }
    let headers = cleaned.as_ref().map(HeadersBuf::as_bytes).or(message.headers);
    let message = &Message { headers, ..*message };
    let Request::Traced(trace) = request else { return map_and_admit(cx, by, message) };

    // The node publishes the report, but only where this client could have published it.
    if let Some(destination) = &trace.destination
        && fields.get(header::DESTINATION).is_some()
        && !may_publish(cx, by, destination.borrowed(), true)
    {
        return Err(ProtocolError::PublishDenied(destination.clone()).into());
    }
    let (peer, mut result) =
        (TracedPeer::of_endpoint(&by.subscriber.endpoint), Ok(Outcome::default()));
    tracing::observe(cx, trace, (peer, message), |cx| {
        result = map_and_admit(cx, by, message);
        result.as_ref().err().map(ToString::to_string)
    });
    result
}

#[inline(never)]
fn map_and_admit(
    cx: &mut Context<'_>,
    by: &Attachment,
    message: &Message<'_>,
) -> Result<Outcome, Denied> {
    with_mapping(cx, message.subject, |cx, subject| match subject {
        Some(subject) => admit(cx, by, &Message { subject, ..*message }),
        None => {
            acknowledge(cx, by);
            Ok(Outcome::default())
        }
    })
}

/// Calls `go_on` with what the account's mappings make of `subject`: `None` if they drop it.
#[inline(always)]
pub(super) fn with_mapping<'c, T>(
    cx: &mut Context<'c>,
    subject: Subject<&[u8]>,
    go_on: impl FnOnce(&mut Context<'c>, Option<Subject<&[u8]>>) -> T,
) -> T {
    let (shared, mut mapped) = (cx.shared, cx.scratch.buffers.pop().unwrap_or_default());
    mapped.clear();
    let (to, _) = cx.dispatcher();
    let mappings = &to.tables.rules.mappings;
    let matching = mappings.members_of(to.state.match_in(mappings, subject).plain());
    let verdict =
        matching.min_by_key(|(order, _)| order).map_or(Mapped::Unchanged, |(_, first)| {
            let cluster = shared.cluster_name.load();
            first.apply(subject, cluster.as_deref().map(String::as_str), &mut mapped)
        });
    if let (Some(trace), Mapped::Rewritten) = (&mut to.state.trace, verdict) {
        trace.note(TraceEvent::Mapping { to: text(&mapped) });
    }
    let subject = match verdict {
        Mapped::Unchanged => Some(subject),
        Mapped::Rewritten => Subject::new(&mapped[..]).ok(),
        Mapped::Dropped => None,
    };
    let result = go_on(cx, subject);
    cx.scratch.buffers.push(mapped);
    result
}

/// Checks a client's message, routes it, and tells the client if a request found nobody.
#[inline(always)]
fn admit(cx: &mut Context<'_>, by: &Attachment, message: &Message<'_>) -> Result<Outcome, Denied> {
    if !may_publish(cx, by, message.subject, false) {
        return Err(refusal(ProtocolError::PublishDenied, message.subject));
    }
    if let Some(reply) = message.reply {
        if reserved::is_server_reply(reply) {
            return Err(refusal(ProtocolError::ReplyDenied, reply));
        }
        cx.unflushed.expects_answer = true;
    }
    acknowledge(cx, by);
    let outcome = route_from(cx, by, Envelope::new(message));
    if let Some(reply) = message.reply.filter(|_| !outcome.is_taken && by.options.no_responders) {
        cx.enter(&by.account);
        dispatch::report_no_responders(
            &mut cx.dispatcher().0,
            &by.subscriber,
            message.subject,
            reply,
        );
    }
    Ok(outcome)
}

#[cold]
fn refusal(error: fn(Subject) -> ProtocolError, subject: Subject<&[u8]>) -> Denied {
    error(subject.to_storage()).into()
}

#[inline(always)]
fn acknowledge(cx: &mut Context<'_>, by: &Attachment) {
    if by.options.verbose {
        cx.reply(&Control::Ok);
    }
}

/// A response uses up a grant, unless `is_inquiry` is set or the message is a dry run.
#[inline(always)]
fn may_publish(
    cx: &mut Context<'_>,
    by: &Attachment,
    subject: Subject<&[u8]>,
    is_inquiry: bool,
) -> bool {
    let allows = |Rights { permissions, grants }: &Rights| {
        cx.scratch.state.staging.spend(permissions.scanned_entries() * VISIT_COST / 4);
        match (permissions.may_publish(subject), grants) {
            (Publish::Allowed, _) => true,
            (Publish::OnlyAsResponse, Some(grants)) if !is_inquiry => {
                match cx.scratch.state.is_dry_run() {
                    true => grants.has(subject, cx.now),
                    false => grants.spend(subject, cx.now),
                }
            }
            (Publish::OnlyAsResponse | Publish::Denied, _) => false,
        }
    };
    !reserved::is_closed_to_clients(subject) && by.principal.rights.as_deref().is_none_or(allows)
}

#[inline(always)]
fn route_from(cx: &mut Context<'_>, by: &Attachment, envelope: Envelope<'_>) -> Outcome {
    let skipped_subscriber = if by.options.echo { 0 } else { by.subscriber.id };
    let envelope = Envelope { publisher: Some(&by.subscriber), skipped_subscriber, ..envelope };
    cx.scratch.state.is_any_behind = false;
    let is_taken = route::route(cx, &envelope, 0);
    Outcome { is_taken, is_behind: cx.scratch.state.is_any_behind }
}

/// Routes one of the node's own messages by `to`. Those are neither mapped nor traced.
#[inline(never)]
pub(crate) fn deliver_as(
    cx: &mut Context<'_>,
    by: &Attachment,
    to: Subject<&[u8]>,
    shown_as: Option<Subject<&[u8]>>,
    message: &Message<'_>,
) -> Outcome {
    if reserved::is_closed_to_node(to) {
        return Outcome::default();
    }
    cx.enter(&by.account);
    route_from(cx, by, Envelope { shown_as, ..Envelope::new(&Message { subject: to, ..*message }) })
}

/// Routes a message from a mirror or a source to its origin.
pub(crate) fn call_origin(cx: &mut Context<'_>, by: &Attachment, message: &Message<'_>) -> Outcome {
    cx.enter(&by.account);
    with_mapping(cx, message.subject, |cx, subject| {
        let Some(subject) = subject.filter(|&it| reserved::is_open_to_copier(it)) else {
            return Outcome::default();
        };
        let message = &Message { subject, ..*message };
        route_from(cx, by, Envelope { is_from_copier: true, ..Envelope::new(message) })
    })
}

/// Delivers a message from a link to this node's subscribers.
#[inline(always)]
pub(crate) fn receive(cx: &mut Context<'_>, incoming: &LinkIn<'_>, message: &Message<'_>) {
    if !incoming.groups.is_empty() {
        // A queue message that is returned must follow the withdrawal of the member that left.
        interest::remove_spent(cx);
    }
    if !cx.enter_named(incoming.account.as_bytes()) {
        return;
    }
    let is_unusual = incoming.origin.is_some()
        || message.reply.is_some_and(|reply| reply.as_bytes()[0] == b'$')
        || message.headers.is_some_and(|block| concern_the_server(cx, block));
    if is_unusual {
        return receive_unusual(cx, incoming, message);
    }
    let envelope = Envelope {
        is_from_link: true,
        source: &Source::ROUTE,
        is_imported: incoming.is_imported,
        ..Envelope::new(message)
    };
    deliver_from_link(cx, incoming, &envelope);
}

/// Handles what other servers put into a message's reply subject and headers.
#[inline(never)]
fn receive_unusual(cx: &mut Context<'_>, incoming: &LinkIn<'_>, message: &Message<'_>) {
    let (reply, shown_as) = match message.reply.and_then(split_ack) {
        Some([ack, shown_as]) => (Some(ack), Some(shown_as)),
        None => (message.reply, None),
    };
    let (message, fields) = (&Message { reply, ..*message }, message.header_fields());
    // nats-server has no mark for an imported request, but gives each this header.
    let is_imported = incoming.is_imported
        || incoming.link.relay != Relay::Returning
            && shown_as.is_none()
            && fields.get(REQUEST_INFO).is_some();
    let zone = incoming.origin.map(|name| Zone::Cluster(name.into_bytes()));
    let source = &Source { zone, ..Source::ROUTE };
    let envelope =
        Envelope { shown_as, is_from_link: true, source, is_imported, ..Envelope::new(message) };
    // A stored message may still carry the headers of the trace that followed it into its stream.
    let config = cx.current().1.rules.trace.as_ref();
    match shown_as.is_none().then(|| tracing::request_in(fields, config, true)) {
        Some(Request::Traced(trace)) => {
            tracing::observe(cx, trace, (TracedPeer::of_link(incoming.link), message), |cx| {
                let may_enter = cx.current().1.may_enter(message.subject);
                deliver_from_link(cx, incoming, &envelope);
                (!may_enter).then(|| "The route's permissions do not import this subject".into())
            });
        }
        _ => deliver_from_link(cx, incoming, &envelope),
    }
}

/// Splits `<ack subject>@<stored subject>`. Names may hold `@` too, but only before the eighth dot.
pub(super) fn split_ack(reply: Subject<&[u8]>) -> Option<[Subject<&[u8]>; 2]> {
    let reply = Some(reply.into_bytes()).filter(|reply| reply.starts_with(ACK_PREFIX))?;
    let last_name_end = memchr::memchr_iter(b'.', reply).nth(7)?;
    let (ack, stored) =
        reply.split_at(last_name_end + memchr::memchr(b'@', &reply[last_name_end..])?);
    Some([Subject::new(ack).ok()?, Subject::new(&stored[1..]).ok()?])
}

#[inline(always)]
fn deliver_from_link(cx: &mut Context<'_>, incoming: &LinkIn<'_>, envelope: &Envelope<'_>) {
    let (mut to, lookup) = cx.dispatcher();
    let subject = envelope.message.subject;
    let scope = match incoming.link.relay {
        _ if incoming.groups.is_empty() => Scope::Local,
        Relay::Returning => Scope::Cluster,
        Relay::GroupOnly | Relay::Duplicating => Scope::ClusterUnscoped,
    };
    lookup.update(to.tables, subject, scope, &mut to.state.staging);
    if incoming.is_for_plain && to.tables.may_enter(subject) {
        dispatch::offer_to_plain(&mut to, lookup, envelope);
    }
    if scope != Scope::Local || !to.tables.leaves.interest.is_empty() {
        dispatch::offer_from_link(&mut to, lookup, incoming, envelope);
    }
    if to.state.is_response {
        route::return_response(cx, envelope, 0);
    }
}

/// Delivers a message from a link to the one queue member that the peer chose. Returns `false` if
/// that member is gone or cannot take it.
pub(crate) fn receive_for_member(
    cx: &mut Context<'_>,
    account: Word<&[u8]>,
    member: (u64, Word<&[u8]>),
    message: &Message<'_>,
) -> bool {
    let envelope = Envelope { is_from_link: true, ..Envelope::new(message) };
    cx.enter_named(account.as_bytes())
        && cx.current().1.may_enter(message.subject)
        && dispatch::offer_to_member(&mut cx.dispatcher().0, member, &envelope) == Offer::Taken
}
