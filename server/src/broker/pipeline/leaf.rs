//! Takes a message in from a leaf link.
//!
//! The link is trusted no more than a client: permissions apply, headers that only a server may
//! set are replaced, and the account's mappings and service imports see the message. Unlike a
//! client, the sender has already served its own side, and names the queue groups that are left.

use midge_proto::{HeadersBuf, Message, ProtocolError};

use super::ingress::{self, Denied};
use super::request_info::{Caller, REQUEST_INFO};
use super::tracing::{self, Request};
use super::{reserved, route};
use crate::auth::{Admission, LinkRights, behind_gateway};
use crate::broker::context::Context;
use crate::broker::dispatch::{self, Envelope, Scope, TracedPeer, header};
use crate::broker::endpoint::{LinkIn, Source};
use crate::broker::interest::{self, LeafAttachment};

/// Fails if the peer has sent what it was told that it may not.
#[inline(always)]
pub(crate) fn receive_from_leaf(
    cx: &mut Context<'_>,
    leaf: &LeafAttachment,
    incoming: &LinkIn<'_>,
    message: &Message<'_>,
) -> Result<(), Denied> {
    let Some(terms) = leaf.link.leaf() else { return Ok(()) };
    match terms.rights.admit_message(message.subject, incoming.groups, cx.now) {
        Admission::Accept => {}
        Admission::Ignore => return Ok(()),
        Admission::Violation => {
            return Err(ProtocolError::PublishDenied(message.subject.to_storage()).into());
        }
    }
    if !incoming.groups.is_empty() {
        // A queue message that is returned must follow the withdrawal of the member that left.
        interest::remove_spent(cx);
    }
    cx.enter(leaf.account());
    let source = &Source { direction: terms.direction, zone: leaf.link.zone(), whole_reply: None };
    let publisher = Some(&*leaf.publisher.subscriber);
    let envelope = Envelope { publisher, source, is_from_link: true, ..Envelope::new(message) };
    let is_unusual = message.headers.is_some()
        || message.reply.is_some_and(|it| matches!(it.as_bytes(), [b'$', ..] | [b'_', b'G', ..]));
    if is_unusual {
        unwrap(cx, &terms.rights, incoming, &envelope);
    } else {
        map_and_deliver(cx, incoming, &envelope);
    }
    Ok(())
}

/// Handles what other servers put into a message's reply subject and headers.
#[inline(never)]
fn unwrap(
    cx: &mut Context<'_>,
    rights: &LinkRights,
    incoming: &LinkIn<'_>,
    envelope: &Envelope<'_>,
) {
    let (mut message, mut source, mut shown_as) = (*envelope.message, *envelope.source, None);
    if let Some(whole) = message.reply {
        if let Some([ack, stored]) = ingress::split_ack(whole) {
            (message.reply, shown_as) = (Some(ack), Some(stored));
        } else if let Some(inbox) = behind_gateway(whole) {
            cx.current().1.leaves.gateway_replies.remember([inbox, whole], incoming.link, cx.now);
            (message.reply, source.whole_reply) = (Some(inbox), Some(whole));
        }
    }
    if message.reply.is_some_and(reserved::is_api_call) {
        return;
    }

    let (fields, mut cleaned) = (message.header_fields(), None);
    if fields.contains_any_spelling(REQUEST_INFO) && !rights.is_in_system_account() {
        let headers = cleaned.insert(HeadersBuf::default());
        headers.copy_without(fields, &[REQUEST_INFO]);
        let (account, client) =
            (cx.current().0.name(), envelope.publisher.and_then(|it| it.client()));
        Caller { account, client, shared_by: None }.describe(headers, &mut Vec::new());
    }
    message.headers = cleaned.as_ref().map(HeadersBuf::as_bytes).or(message.headers);
    let envelope = &Envelope { message: &message, shown_as, source: &source, ..*envelope };

    // A stored message may still carry the headers of the trace that followed it into its stream.
    let config = cx.current().1.rules.trace.as_ref();
    let request = shown_as.is_none().then(|| tracing::request_in(fields, config, true));
    let Some(Request::Traced(mut trace)) = request else {
        return map_and_deliver(cx, incoming, envelope);
    };
    // The node publishes the report, but only where it concerns this link.
    if fields.get(header::DESTINATION).is_some() {
        trace.destination.take_if(|it| !rights.may_report_to(it.borrowed()));
    }
    tracing::observe(cx, trace, (TracedPeer::of_link(incoming.link), &message), |cx| {
        map_and_deliver(cx, incoming, envelope);
        None
    });
}

#[inline(always)]
fn map_and_deliver(cx: &mut Context<'_>, incoming: &LinkIn<'_>, envelope: &Envelope<'_>) {
    // A retry was mapped when it first came by.
    if cx.current().1.rules.mappings.is_empty() || incoming.retry.is_some() {
        return deliver(cx, incoming, envelope);
    }
    let message = envelope.message;
    ingress::with_mapping(cx, message.subject, |cx, subject| match subject {
        Some(subject) if subject == message.subject => deliver(cx, incoming, envelope),
        Some(subject) if !reserved::is_closed_to_clients(subject) => {
            // The sender has chosen no queue groups for a subject that it did not know of.
            let envelope = &Envelope { message: &Message { subject, ..*message }, ..*envelope };
            let (mut to, lookup) = cx.dispatcher();
            lookup.update(to.tables, subject, Scope::Cluster, &mut to.state.staging);
            dispatch::offer_to_plain(&mut to, lookup, envelope);
            dispatch::offer_with_leaves(&mut to, lookup, envelope);
            route::follow_imports(cx, envelope, 0);
        }
        _ => {}
    });
}

#[inline(always)]
fn deliver(cx: &mut Context<'_>, incoming: &LinkIn<'_>, envelope: &Envelope<'_>) {
    let (mut to, lookup) = cx.dispatcher();
    lookup.update(
        to.tables,
        envelope.message.subject,
        Scope::ClusterUnscoped,
        &mut to.state.staging,
    );
    if incoming.is_for_plain {
        dispatch::offer_to_plain(&mut to, lookup, envelope);
    }
    let goes_on = !lookup.links.is_empty() || !to.tables.leaves.interest.is_empty();
    if goes_on || !incoming.groups.is_empty() {
        dispatch::offer_from_link(&mut to, lookup, incoming, envelope);
    }
    if incoming.is_for_plain {
        route::follow_imports(cx, envelope, 0);
    }
}
