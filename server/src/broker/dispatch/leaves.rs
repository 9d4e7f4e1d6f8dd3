//! Sends a message on in an account that has interest behind leaf links.
//!
//! A queue group's members in this cluster come first. Only if there are none is one behind a
//! leaf link chosen. Each link gets one frame, however much of its interest matches.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Message, Subject, Word};
use rand::RngExt;
use smallvec::SmallVec;

use super::dispatcher::{Dispatcher, Envelope};
use super::forward;
use super::lookup::Lookup;
use super::queue::Choice;
use super::state::VISIT_COST;
use crate::broker::account::{LeafInterest, StreamImport, Tables};
use crate::broker::endpoint::{Direction, Link, Pick, Retry, queue_name};
use crate::broker::shared::IMPORTED_REPLY;
use crate::transport::Condition;

/// Gives a message to one member of every queue group, and sends it to the links with plain
/// interest. Returns whether anybody took it.
#[inline(never)]
pub(crate) fn offer_with_leaves(
    to: &mut Dispatcher<'_>,
    lookup: &mut Lookup,
    envelope: &Envelope<'_>,
) -> bool {
    lookup.match_leaves(to.tables, envelope.message.subject, &mut to.state.staging);
    let (tables, lookup, mut frames) = (to.tables, &*lookup, Frames::default());
    frames.add_plain(to, lookup, envelope);
    let mut is_taken = false;
    if !lookup.groups.is_empty() || lookup.leaves.has_groups() {
        let mut choice = Choice::new(tables, lookup, envelope, None);
        choice.is_local_only = !envelope.source.direction.connects(Direction::Route);
        let mut served = SmallVec::<[_; 4]>::new();
        for group in &lookup.groups {
            let picked = choice.picks.len();
            let is_taken_here = choice.choose(to, group);
            is_taken |= is_taken_here;
            if is_taken_here || choice.picks.len() > picked {
                served.push(lookup.queue_sets[group.sets.start].name(tables));
            }
        }
        frames.add_picks(&choice.picks);
        for sets in lookup.leaves.groups() {
            let name = tables.leaves.interest.set(sets[0]).queue.expect("a group has a name");
            to.state.staging.spend(served.len() * VISIT_COST);
            if !served.contains(&name) {
                let rank = |it: &LeafInterest| is_on_the_way(it, envelope).then_some(0);
                frames.add_member(choose_member(to, lookup, envelope, name, rank).member);
            }
        }
    }
    is_taken | frames.send(to, None, envelope)
}

/// Whether a message that is making its first way through the tree of links goes to `interest`.
#[inline]
pub(super) fn is_on_the_way(interest: &LeafInterest, envelope: &Envelope<'_>) -> bool {
    let source = envelope.source;
    interest.is_reached_from(source.direction)
        && (source.zone.is_none() || source.zone != interest.zone())
}

/// Whether permissions and limits let the message go to the subscribers of `interest`.
#[inline]
fn may_have(
    to: &mut Dispatcher<'_>,
    interest: &LeafInterest,
    queue: Option<Word<&[u8]>>,
    envelope: &Envelope<'_>,
) -> bool {
    let tables = to.tables;
    let allows = |message: &Message<'_>| match interest.link.leaf() {
        Some(terms) => {
            terms.rights.may_send(message.subject, queue.map(queue_name::unscoped))
                && terms.fits(message, &interest.link.peer_name)
        }
        None => tables.may_leave(message.subject),
    };
    let Some(import) = interest.import() else { return allows(envelope.message) };
    // Requests and responses are between a service and its caller, whatever else is exported.
    !envelope.is_imported
        && !envelope.message.subject.as_bytes().starts_with(IMPORTED_REPLY.as_bytes())
        && !import.is_removed.load(Relaxed)
        && as_imported(to, import, envelope.message, |_, message| allows(message))
}

/// Calls `act` with the message under the subject that the importing account knows.
fn as_imported(
    to: &mut Dispatcher<'_>,
    import: &StreamImport,
    message: &Message<'_>,
    act: impl FnOnce(&mut Dispatcher<'_>, &Message<'_>) -> bool,
) -> bool {
    let mut renamed = mem::take(&mut to.state.renamed);
    renamed.clear();
    import.transform.apply(message.subject, &mut renamed);
    let outcome =
        Subject::new(&renamed[..]).is_ok_and(|subject| act(to, &Message { subject, ..*message }));
    to.state.renamed = renamed;
    outcome
}

/// The outcome of looking for a queue member behind leaf links.
#[derive(Default)]
pub(super) struct LeafChoice<'a> {
    /// With the name under which its group is listed.
    pub member: Option<(&'a LeafInterest, Word<&'a [u8]>)>,
    /// Whether permissions or limits ruled anybody out.
    pub is_any_denied: bool,
}

/// Chooses by weight among the members of the group `name` that have the lowest `rank` and, within
/// that, the best link. Those without a rank are out of the question.
pub(super) fn choose_member<'a>(
    to: &mut Dispatcher<'a>,
    lookup: &Lookup,
    envelope: &Envelope<'_>,
    name: Word<&[u8]>,
    mut rank: impl FnMut(&LeafInterest) -> Option<u8>,
) -> LeafChoice<'a> {
    let (table, mut choice) = (&to.tables.leaves.interest, LeafChoice::default());
    let (mut best, mut weight_of_best) = ((u8::MAX, Condition::Closed), 0);
    for set in lookup.leaves.groups().flatten().map(|&id| table.set(id)) {
        to.state.staging.spend(VISIT_COST);
        let queue = set.queue.expect("it was matched as a queue set");
        // A leaf, or a nats-server peer, knows an importer's group by its chosen name only.
        let is_meant = queue == name
            || envelope.source.direction != Direction::Here && queue_name::unscoped(queue) == name;
        for interest in set.members.iter().filter(|_| is_meant) {
            to.state.staging.spend(VISIT_COST);
            let standing = rank(interest).map(|rank| (rank, interest.link.condition()));
            let Some(standing) = standing.filter(|it| it.1 != Condition::Closed && *it <= best)
            else {
                continue;
            };
            if !may_have(to, interest, Some(queue), envelope) {
                choice.is_any_denied = true;
                continue;
            }
            let weight = u64::from(interest.weight);
            weight_of_best = if standing == best { weight_of_best + weight } else { weight };
            best = standing;
            if weight == weight_of_best || to.state.rng.random_range(0..weight_of_best) < weight {
                choice.member = Some((interest, queue));
            }
        }
    }
    choice
}

/// One reason to send the message over a link.
#[derive(Clone, Copy)]
struct Reason<'a> {
    link: &'a Arc<Link>,
    import: Option<&'a Arc<StreamImport>>,
    /// The group whose member was chosen there. `None` for plain interest.
    queue: Option<Word<&'a [u8]>>,
    /// The peer's name for the subscription, in a dialect that has sids.
    sid: Option<Word<&'a [u8]>>,
}

impl Reason<'_> {
    /// Equal for the reasons that share a frame.
    fn frame(&self) -> (u64, usize) {
        (self.link.id, self.import.map_or(0, |import| Arc::as_ptr(import).addr()))
    }
}

/// The frames that one message is to be sent in.
#[derive(Default)]
pub(super) struct Frames<'a>(SmallVec<[Reason<'a>; 4]>);

impl<'a> Frames<'a> {
    /// Adds the links whose plain interest the message goes to.
    #[inline(always)]
    pub(super) fn add_plain<'t: 'a>(
        &mut self,
        to: &mut Dispatcher<'t>,
        lookup: &Lookup,
        envelope: &Envelope<'_>,
    ) {
        let tables: &'t Tables = to.tables;
        if !lookup.links.is_empty()
            && envelope.source.direction.connects(Direction::Route)
            && tables.may_leave(envelope.message.subject)
        {
            for &(set, index) in &lookup.links {
                let interest = &tables.remote.members(set)[index];
                let sid = interest.sid.as_ref().map(Word::borrowed);
                self.0.push(Reason { link: &interest.link, import: None, queue: None, sid });
            }
        }
        for &set in lookup.leaves.plain() {
            for interest in tables.leaves.interest.members(set) {
                to.state.staging.spend(VISIT_COST);
                if is_on_the_way(interest, envelope) && may_have(to, interest, None, envelope) {
                    let (link, import) = (&interest.link, interest.import());
                    self.0.push(Reason { link, import, queue: None, sid: None });
                }
            }
        }
    }

    /// Adds the members that were chosen on other nodes of this cluster.
    pub(super) fn add_picks(&mut self, picks: &[(&'a Arc<Link>, Pick<'a>)]) {
        for &(link, Pick { queue, sid }) in picks {
            self.0.push(Reason { link, import: None, queue: Some(queue), sid });
        }
    }

    /// Returns whether there is a member.
    pub(super) fn add_member(
        &mut self,
        member: Option<(&'a LeafInterest, Word<&'a [u8]>)>,
    ) -> bool {
        let Some((interest, queue)) = member else { return false };
        let (link, import) = (&interest.link, interest.import());
        self.0.push(Reason { link, import, queue: Some(queue), sid: None });
        true
    }

    /// Returns whether any link took the message.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        to: &mut Dispatcher<'_>,
        retry: Option<&Retry>,
        envelope: &Envelope<'_>,
    ) -> bool {
        let replies = &to.tables.leaves.gateway_replies;
        if let Some(reply) = replies.find(envelope.message.subject, to.now)
            && envelope.source.direction == Direction::Here
            && reply.link.leaf().is_some_and(|it| it.rights.may_send(reply.whole.borrowed(), None))
        {
            self.0.retain(|reason| reason.link.id != reply.link.id);
            let message = &Message { subject: reply.whole.borrowed(), ..*envelope.message };
            let is_taken =
                forward::send(to, &reply.link, None, &[], None, &Envelope { message, ..*envelope });
            return is_taken | self.send_each(to, retry, envelope);
        }
        match self.0[..] {
            [Reason { link, import: None, queue: None, sid }] => {
                forward::send(to, link, sid, &[], retry, envelope)
            }
            _ => self.send_each(to, retry, envelope),
        }
    }

    #[inline(never)]
    fn send_each(
        &mut self,
        to: &mut Dispatcher<'_>,
        retry: Option<&Retry>,
        envelope: &Envelope<'_>,
    ) -> bool {
        self.0.sort_unstable_by_key(Reason::frame);
        let mut is_taken = false;
        for reasons in self.0.chunk_by(|one, next| one.frame() == next.frame()) {
            let Reason { link, import, .. } = reasons[0];
            let sid = reasons.iter().filter(|it| it.queue.is_none()).find_map(|it| it.sid);
            let picks =
                reasons.iter().filter_map(|it| Some(Pick { queue: it.queue?, sid: it.sid }));
            let picks: SmallVec<[_; 4]> = picks.collect();
            let send = |to: &mut Dispatcher<'_>, message: &Message<'_>| {
                forward::send(to, link, sid, &picks, retry, &Envelope { message, ..*envelope })
            };
            is_taken |= match import {
                None => send(to, envelope.message),
                Some(import) if import.allow_trace.load(Relaxed) => {
                    as_imported(to, import, envelope.message, send)
                }
                Some(_) if to.state.is_dry_run() => true,
                Some(import) => {
                    let hidden = to.state.trace.take();
                    let is_taken = as_imported(to, import, envelope.message, send);
                    to.state.trace = hidden;
                    is_taken
                }
            };
        }
        is_taken
    }
}
