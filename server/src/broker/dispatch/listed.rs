//! Gives a message from a link to one member of each queue group that its sender has listed.
//!
//! If the member that the sender chose has left, the message goes back, or on to another member
//! that this node knows of. From then on it is a [`Retry`]: a single copy, for that group alone,
//! which may take any link that has a member behind it.

use midge_proto::Word;

use super::dispatcher::{Dispatcher, Envelope};
use super::forward;
use super::leaves::{Frames, choose_member, is_on_the_way};
use super::lookup::Lookup;
use super::queue::{Arrival, Choice};
use crate::broker::account::LeafInterest;
use crate::broker::endpoint::{Direction, FIRST_LEAF_ID, LinkIn, Pick, Relay, Retry, RetryKind};
use crate::transport::Condition;

/// Each return follows a withdrawal, so a message that comes back this often is being bounced by
/// a faulty peer.
const MAX_RETURNS: u16 = 10_000;

/// Serves the listed groups, and sends the message to the links whose plain interest it is for.
#[inline(never)]
pub(crate) fn offer_from_link(
    to: &mut Dispatcher<'_>,
    lookup: &mut Lookup,
    incoming: &LinkIn<'_>,
    envelope: &Envelope<'_>,
) {
    let subject = envelope.message.subject;
    let may_enter = incoming.link.direction() != Direction::Route || to.tables.may_enter(subject);
    lookup.match_leaves(to.tables, subject, &mut to.state.staging);
    let mut onward = Frames::default();
    if incoming.is_for_plain && may_enter {
        onward.add_plain(to, lookup, envelope);
    }
    if !incoming.groups.is_empty() {
        serve_groups(to, lookup, incoming, envelope, may_enter, &mut onward);
    }
    onward.send(to, None, envelope);
}

/// Members that share a frame with plain interest are added to `onward`. Others are sent to here.
#[inline(never)]
fn serve_groups<'a, 't: 'a>(
    to: &mut Dispatcher<'t>,
    lookup: &'a Lookup,
    incoming: &LinkIn<'_>,
    envelope: &'a Envelope<'a>,
    may_enter: bool,
    onward: &mut Frames<'a>,
) {
    let (link, received) = (incoming.link, incoming.retry.cloned().unwrap_or_default());
    let is_returned = received.kind != RetryKind::Chosen;
    let may_return = !is_returned
        && link.relay == Relay::Returning
        && link.outbox.condition() != Condition::Closed;
    // A route's peer knows the rest of the cluster as well as this node does.
    let defers = may_return && link.direction() == Direction::Route;
    let mut retry = Retry { kind: RetryKind::Chosen, ..received.clone() };
    if is_returned {
        retry.returns = retry.returns.saturating_add(1);
        retry.refused_by.extend((received.kind == RetryKind::Refused).then_some(link.id));
    } else if !defers {
        // The ids of routes are those of the node that chose, and this node is taking its place.
        retry.refused_by.retain(|id| *id >= FIRST_LEAF_ID);
    }
    if retry.returns > MAX_RETURNS || !(may_enter || may_return || is_returned) {
        return;
    }

    let arrival = Arrival { link, retry: &retry, may_enter, may_return: defers };
    let mut choice = Choice::new(to.tables, lookup, envelope, Some(arrival));
    let mut second_hops = Frames::default();
    let is_first_way = incoming.retry.is_none()
        && may_enter
        && (link.direction() == Direction::Down || lookup.leaves.has_groups());
    for &queue in incoming.groups {
        if is_first_way && serve_on_the_way(to, lookup, envelope, queue, onward) {
            continue;
        }
        choice.is_any_denied = !may_enter;
        let picked = choice.picks.len();
        let is_taken = lookup.group(to.tables, queue).is_some_and(|it| choice.choose(to, it));
        if is_taken || choice.picks.len() > picked {
            continue;
        }
        let mut is_refused = choice.is_any_denied;
        if may_enter || is_returned {
            let rank = |it: &LeafInterest| {
                let has_refused = retry.refused_by.contains(&it.link.id);
                is_refused |= has_refused;
                // Such a peer would not return the message, but send it here again.
                let would_bounce = choice.is_any_denied && it.link.relay != Relay::Returning;
                rank_of_second_hop(it, incoming, may_return)
                    .filter(|_| !has_refused && !would_bounce)
            };
            let found = choose_member(to, lookup, envelope, queue, rank);
            if second_hops.add_member(found.member) {
                continue;
            }
            is_refused |= found.is_any_denied;
        }
        if may_return && link.may_take_back(envelope.message.subject, queue) {
            let kind = if is_refused { RetryKind::Refused } else { RetryKind::Unable };
            let back = Retry { kind, ..received.clone() };
            forward::send(to, link, None, &[Pick { queue, sid: None }], Some(&back), envelope);
        }
    }
    second_hops.add_picks(&choice.picks);
    second_hops.send(to, Some(&retry), envelope);
}

/// Serves a group from among the members that the sender counted when it chose this link: this
/// cluster's first, and then those behind further leaf links. Returns whether there was one.
fn serve_on_the_way<'a, 't: 'a>(
    to: &mut Dispatcher<'t>,
    lookup: &'a Lookup,
    envelope: &'a Envelope<'a>,
    queue: Word<&[u8]>,
    onward: &mut Frames<'a>,
) -> bool {
    let mut choice = Choice::new(to.tables, lookup, envelope, None);
    choice.is_local_only = !envelope.source.direction.connects(Direction::Route);
    let is_taken = lookup.group(to.tables, queue).is_some_and(|it| choice.choose(to, it));
    onward.add_picks(&choice.picks);
    let rank = |it: &LeafInterest| is_on_the_way(it, envelope).then_some(0);
    is_taken
        || !choice.picks.is_empty()
        || onward.add_member(choose_member(to, lookup, envelope, queue, rank).member)
}

/// How good a member behind a leaf link is for a retry. Lower is better.
fn rank_of_second_hop(
    interest: &LeafInterest,
    incoming: &LinkIn<'_>,
    may_return: bool,
) -> Option<u8> {
    let (from, towards) = (incoming.link.direction(), interest.link.direction());
    let is_way_back = interest.link.id == incoming.link.id && interest.import().is_none();
    let is_barred = match from {
        _ if is_way_back => may_return,
        Direction::Route => may_return && towards != Direction::Down,
        Direction::Up => towards == Direction::Up && interest.import().is_none(),
        Direction::Here | Direction::Down => false,
    };
    // A peer that knows no retries also gives the message to its plain subscribers again.
    let may_duplicate = interest.link.relay != Relay::Returning;
    (!is_barred).then_some(2 * u8::from(may_duplicate) + u8::from(is_way_back))
}
