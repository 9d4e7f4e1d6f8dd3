//! Gives a message to subscribers on this node.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use midge_proto::{HeadersBuf, Message, ServerOp, Subject, Word};
use midge_sublist::Set;

use super::counts::SinkRef;
use super::dispatcher::{ANY_OPEN_SINK, Dispatcher, Envelope, Offer};
use super::lookup::Lookup;
use super::state::VISIT_COST;
use crate::broker::account::{Shadow, Sink, Subscription};
use crate::broker::endpoint::{Framing, Mail, Subscriber, queue_name};
use crate::broker::shared::IMPORTED_REPLY;
use crate::transport::Condition;

/// Delivers to every matching subscriber that is in no queue group. Returns whether one took it.
#[inline(always)]
pub(crate) fn offer_to_plain(
    to: &mut Dispatcher<'_>,
    lookup: &Lookup,
    envelope: &Envelope<'_>,
) -> bool {
    let (local, mut is_taken) = (&to.tables.local, false);
    for &set in lookup.local.plain() {
        let members = local.members(set);
        // A sink that takes nothing has cost time too.
        to.state.staging.spend(members.len() * VISIT_COST);
        for (index, sink) in (0..).zip(members) {
            let at = SinkRef { set, index };
            is_taken |= offer(to, sink, at, envelope, ANY_OPEN_SINK) == Offer::Taken;
        }
    }
    is_taken
}

/// Gives the message to `sink`, if that is in a better condition than `worst`.
#[inline(always)]
pub(super) fn offer(
    to: &mut Dispatcher<'_>,
    sink: &Sink,
    at: SinkRef,
    envelope: &Envelope<'_>,
    worst: Condition,
) -> Offer {
    let ordinary = sink.subscription().filter(|subscription| {
        let subscriber = &*subscription.subscriber;
        !subscription.is_restricted()
            && subscriber.outbox.condition() == Condition::Clear
            && subscriber.id != envelope.skipped_subscriber
            && worst != Condition::Clear
            && to.state.trace.is_none()
    });
    let Some(subscription) = ordinary else {
        return offer_with_checks(to, sink, to.tables.local.set(at.set), envelope, worst);
    };
    to.state.counts.count(subscription, at);
    write(to, subscription, envelope);
    Offer::Taken
}

/// Delivers to the one queue member that a peer has named by client id and sid.
pub(crate) fn offer_to_member(
    to: &mut Dispatcher<'_>,
    (client, sid): (u64, Word<&[u8]>),
    envelope: &Envelope<'_>,
) -> Offer {
    let tables = to.tables;
    let key = tables.find_subscription(client, sid, tables.hash_sid(sid));
    match key.and_then(|key| tables.local.get(key).zip(tables.local.set_of(key))) {
        Some((sink, set))
            if set.queue.is_some() && set.filter.matches(envelope.message.subject) =>
        {
            offer_with_checks(to, sink, set, envelope, ANY_OPEN_SINK)
        }
        _ => Offer::Unable,
    }
}

#[inline(never)]
fn offer_with_checks(
    to: &mut Dispatcher<'_>,
    sink: &Sink,
    set: Set<'_, Sink>,
    envelope: &Envelope<'_>,
    worst: Condition,
) -> Offer {
    match sink {
        Sink::Own(subscription) => check_and_write(to, subscription, set, None, envelope, worst),
        Sink::Shared(subscription) => check_and_write(to, subscription, set, None, envelope, worst),
        Sink::Shadow(shadow) => offer_to_importer(to, shadow, set, envelope, worst),
        Sink::Responses => {
            to.state.is_response = true;
            Offer::Unable
        }
    }
}

fn offer_to_importer(
    to: &mut Dispatcher<'_>,
    shadow: &Shadow,
    set: Set<'_, Sink>,
    envelope: &Envelope<'_>,
    worst: Condition,
) -> Offer {
    let message = envelope.message;
    // Requests and responses are between a service and its caller, whatever else is exported.
    if envelope.is_imported || message.subject.as_bytes().starts_with(IMPORTED_REPLY.as_bytes()) {
        return Offer::Denied;
    } else if shadow.import.is_removed.load(Relaxed) {
        return Offer::Unable;
    }
    let mut renamed = mem::take(&mut to.state.renamed);
    renamed.clear();
    shadow.import.transform.apply(message.subject, &mut renamed);
    let offer = Subject::new(&renamed[..]).map_or(Offer::Denied, |subject| {
        let envelope = Envelope { message: &Message { subject, ..*message }, ..*envelope };
        check_and_write(to, &shadow.subscription, set, Some(shadow), &envelope, worst)
    });
    to.state.renamed = renamed;
    offer
}

/// Applies the subscriber's permissions and the subscription's limit, and records a trace event.
#[inline(always)]
fn check_and_write(
    to: &mut Dispatcher<'_>,
    subscription: &Subscription,
    set: Set<'_, Sink>,
    through: Option<&Shadow>,
    envelope: &Envelope<'_>,
    worst: Condition,
) -> Offer {
    let (subscriber, message) = (&*subscription.subscriber, envelope.message);
    let condition = subscriber.outbox.condition();
    let is_own_echo = subscriber.id == envelope.skipped_subscriber;
    if condition == Condition::Closed || is_own_echo || subscription.is_spent() {
        return Offer::Unable;
    }
    let rights = subscription.is_guarded.load(Relaxed).then(|| subscriber.rights.load());
    let rights = rights.as_ref().and_then(|rights| rights.as_deref());
    let is_denied = rights.is_some_and(|rights| {
        to.state.staging.spend(rights.permissions.scanned_entries() * VISIT_COST);
        !rights.permissions.may_receive(message.subject, set.queue.map(queue_name::unscoped))
    });
    if !is_denied && condition >= worst {
        return Offer::Withheld(condition);
    }
    if let Some(trace) = &mut to.state.trace
        && worst != Condition::Clear
    {
        let import = through.map(|shadow| &*shadow.import);
        trace.note_subscriber(subscriber, set, import, message.subject, is_denied);
    }
    if is_denied {
        return Offer::Denied;
    } else if to.state.is_dry_run() {
        return Offer::Taken;
    }

    // The limit is read after counting, and UNSUB counts after setting it, so one of the two sees
    // the other even when they run under different accounts' locks.
    let number = subscription.delivered.fetch_add(1, SeqCst) + 1;
    match subscription.max.load(SeqCst) {
        0 => {}
        max if number > max => return Offer::Unable,
        max if number < max => {}
        _ => to.state.spent.push((subscription.subscriber.clone(), subscription.sid.clone())),
    }
    if let Some((grants, reply)) = rights.and_then(|it| it.grants.as_ref()).zip(message.reply) {
        grants.grant(reply, to.now);
    }
    to.state.is_any_behind |= condition != Condition::Clear;
    if let Some(readers) = to.state.congested.as_mut().filter(|_| subscriber.outbox.is_congested())
    {
        readers.note(&subscriber.outbox, &to.account.key, set.filter);
    }
    write(to, subscription, envelope);
    Offer::Taken
}

#[inline(always)]
fn write(to: &mut Dispatcher<'_>, subscription: &Subscription, envelope: &Envelope<'_>) {
    let (subscriber, message) = (&*subscription.subscriber, envelope.message);
    if subscription.framing == Framing::Records {
        return write_record(to, subscription, envelope);
    }
    let headers =
        message.headers.filter(|it| !it.is_empty() && subscriber.takes_headers.load(Relaxed));
    let subject = envelope.shown_as.unwrap_or(message.subject);
    let message = Message { subject, headers, ..*message };
    let op = ServerOp::Msg { sid: subscription.sid.borrowed(), message };
    to.state.staging.to(&subscriber.outbox).message(op, message.size());
}

#[inline(never)]
fn write_record(to: &mut Dispatcher<'_>, subscription: &Subscription, envelope: &Envelope<'_>) {
    let message = envelope.message;
    let record = Mail::Message {
        sid: subscription.sid.as_bytes(),
        message: Message { subject: envelope.shown_as.unwrap_or(message.subject), ..*message },
        client: envelope.publisher.and_then(Subscriber::client).map(|client| client.id),
        is_local: !envelope.is_from_link,
    };
    to.state.staging.to(&subscription.subscriber.outbox).message(record, message.size());
}

/// Tells `requester` that nobody took its request, if it is subscribed to the reply subject.
#[inline(never)]
pub(crate) fn report_no_responders(
    to: &mut Dispatcher<'_>,
    requester: &Subscriber,
    request: Subject<&[u8]>,
    reply: Subject<&[u8]>,
) {
    let local = &to.tables.local;
    let sinks = local.members_of(to.state.match_in(local, reply).plain());
    let own = sinks
        .filter_map(Sink::subscription)
        .find(|it| it.subscriber.id == requester.id && !it.is_spent());
    let mut headers = HeadersBuf::with_status(503);
    if let (Some(own), Ok(())) = (own, headers.push("Nats-Subject", request.as_bytes())) {
        let message = Message { headers: Some(headers.as_bytes()), ..Message::new(reply, b"") };
        write(to, own, &Envelope::new(&message));
    }
}
