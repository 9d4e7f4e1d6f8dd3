//! Chooses the one member of a queue group that gets a message.
//!
//! The publisher's node chooses uniformly among the members that are keeping up, wherever they
//! are. Others are used only if there is nobody better.
//!
//! A chosen node whose member has left returns the message to the node that chose. Its withdrawal
//! is ahead of the message on the same link, so the next choice is informed. If the link cannot
//! carry a return, the chosen node chooses again itself.

use std::sync::Arc;

use midge_proto::Word;
use rand::RngExt;

use super::counts::SinkRef;
use super::dispatcher::{ANY_OPEN_SINK, Dispatcher, Envelope, Offer};
use super::forward::{self, Picks};
use super::local;
use super::lookup::{Group, Lookup, QueueSet};
use super::state::VISIT_COST;
use crate::broker::account::{RemoteInterest, Tables};
use crate::broker::endpoint::{Link, Pick, Relay, Retry, queue_name};
use crate::transport::Condition;

/// Random draws before the whole group is searched for a member that is keeping up.
const DRAWS: usize = 3;

/// How good a choice a member is, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ready,
    Behind,
    /// On another node, for a message that has already crossed a link.
    SecondHop,
    /// A second hop, to the node that has just returned the message.
    SameHop,
    Stalled,
    /// A second hop, to a node that cannot return the message.
    OneWayHop,
    /// A second hop, to a node whose plain subscribers would get the message twice.
    DuplicatingHop,
    /// A second hop, to a node that may never read the message.
    StalledHop,
}

impl Rank {
    fn of(condition: Condition) -> Option<Self> {
        match condition {
            Condition::Clear => Some(Self::Ready),
            Condition::Behind => Some(Self::Behind),
            Condition::Stalled => Some(Self::Stalled),
            Condition::Closed => None,
        }
    }
}

/// One local subscription, or one peer's share of a set.
type Member = (QueueSet, usize);

/// Gives a message that was published on this node to one member of each group, and sends it to
/// the links with plain interest. Returns whether anybody took it.
#[inline(never)]
pub(crate) fn offer_to_groups(
    to: &mut Dispatcher<'_>,
    lookup: &Lookup,
    envelope: &Envelope<'_>,
) -> bool {
    let mut choice = Choice::new(to.tables, lookup, envelope, None);
    let mut is_taken = false;
    for group in &lookup.groups {
        is_taken |= choice.choose(to, group);
    }
    let has_links = !choice.picks.is_empty() || !lookup.links.is_empty();
    is_taken | (has_links && forward::forward(to, &lookup.links, &mut choice.picks, None, envelope))
}

/// How a message came from another node.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub link: &'a Arc<Link>,
    pub retry: &'a Retry,
    /// Whether the link's permissions let local members have it.
    pub may_enter: bool,
    /// Whether the peer chooses again if no local member takes it.
    pub may_return: bool,
}

/// The choices for one message.
pub(super) struct Choice<'a> {
    tables: &'a Tables,
    lookup: &'a Lookup,
    envelope: &'a Envelope<'a>,
    arrival: Option<Arrival<'a>>,
    pub picks: Picks<'a>,
    /// Whether the message does not go on to routes.
    pub is_local_only: bool,
    /// Whether permissions forbid the message to a local member of the latest group.
    pub is_any_denied: bool,
}

impl<'a> Choice<'a> {
    #[inline(always)]
    pub(super) fn new(
        tables: &'a Tables,
        lookup: &'a Lookup,
        envelope: &'a Envelope<'a>,
        arrival: Option<Arrival<'a>>,
    ) -> Self {
        let picks = Picks::new();
        Self {
            tables,
            lookup,
            envelope,
            arrival,
            picks,
            is_local_only: false,
            is_any_denied: false,
        }
    }

    /// Delivers to a local member, or adds a remote one to the picks. Returns whether a local
    /// member took the message.
    #[inline(always)]
    pub(super) fn choose(&mut self, to: &mut Dispatcher<'_>, group: &Group) -> bool {
        let sets = &self.lookup.queue_sets[group.sets.clone()];
        let weight = match self.arrival {
            None if self.is_local_only => group.local_weight,
            None => group.weight,
            Some(arrival) => group.local_weight * u64::from(arrival.may_enter),
        };
        for _ in 0..DRAWS.min(weight as usize) {
            let member = self.member_at(sets, to.state.rng.random_range(0..weight));
            if self.try_member(to, member, Condition::Behind) {
                return member.0.is_local;
            }
        }
        // A member may reach its limit on another thread between being chosen and being offered.
        for _ in 0..=weight {
            let Some(member) = self.best_member(to, sets) else { break };
            if self.try_member(to, member, ANY_OPEN_SINK) {
                return member.0.is_local;
            }
        }
        false
    }

    #[inline(always)]
    fn member_at(&self, sets: &[QueueSet], mut ticket: u64) -> Member {
        for &set in sets {
            if ticket >= set.weight {
                ticket -= set.weight;
            } else if set.is_local {
                return (set, ticket as usize);
            } else {
                let holds_ticket = |peer: &RemoteInterest| {
                    ticket.checked_sub(peer.weight.into()).map(|rest| ticket = rest).is_none()
                };
                let peers = self.tables.remote.members(set.id);
                return (set, peers.iter().position(holds_ticket).unwrap_or(0));
            }
        }
        unreachable!("tickets are drawn below the group's weight")
    }

    /// Gives the message to `member`, if that is in a better condition than `worst`.
    #[inline(always)]
    fn try_member(
        &mut self,
        to: &mut Dispatcher<'_>,
        (set, index): Member,
        worst: Condition,
    ) -> bool {
        if set.is_local {
            return self.offer_locally(to, (set, index), worst) == Offer::Taken;
        }
        let RemoteInterest { link, sid, .. } = &self.tables.remote.members(set.id)[index];
        let is_fit = link.condition() < worst && self.may_go_to(set);
        if is_fit {
            let sid = sid.as_ref().map(Word::borrowed);
            self.picks.push((link, Pick { queue: set.name(self.tables), sid }));
        }
        is_fit
    }

    #[inline(always)]
    fn offer_locally(
        &self,
        to: &mut Dispatcher<'_>,
        (set, index): Member,
        worst: Condition,
    ) -> Offer {
        let (sink, at) = (
            &self.tables.local.members(set.id)[index],
            SinkRef { set: set.id, index: index as u32 },
        );
        local::offer(to, sink, at, self.envelope, worst)
    }

    /// Whether the message may leave this node for the members of a remote set.
    #[inline(always)]
    fn may_go_to(&self, set: QueueSet) -> bool {
        !self.is_local_only
            && self.tables.may_leave(self.envelope.message.subject)
            && !(self.envelope.is_imported
                && queue_name::is_scoped(set.name(self.tables).as_bytes()))
    }

    /// A uniformly random one among the members of the best rank.
    #[cold]
    fn best_member(&mut self, to: &mut Dispatcher<'_>, sets: &[QueueSet]) -> Option<Member> {
        let (mut best, mut weight_of_rank) = (None::<(Rank, Member)>, 0);
        for &set in sets {
            let peers = if set.is_local { &[] } else { self.tables.remote.members(set.id) };
            let len = if set.is_local { set.weight as usize } else { peers.len() };
            to.state.staging.spend(len * VISIT_COST);
            for index in 0..len {
                let (rank, weight) = match peers.get(index) {
                    Some(peer) => (self.rank_of_peer(set, &peer.link), u64::from(peer.weight)),
                    None => (self.rank_of_local(to, (set, index)), 1),
                };
                let Some(rank) = rank.filter(|&rank| best.is_none_or(|(best, _)| rank <= best))
                else {
                    continue;
                };
                let is_tie = best.is_some_and(|(best, _)| rank == best);
                weight_of_rank = if is_tie { weight_of_rank + weight } else { weight };
                if to.state.rng.random_range(0..weight_of_rank) < weight {
                    best = Some((rank, (set, index)));
                }
            }
        }
        // If a member elsewhere is the best, the node that chose knows better which.
        let must_be_local = self.arrival.is_some_and(|arrival| arrival.may_return);
        best.map(|(_, member)| member).filter(|(set, _)| set.is_local || !must_be_local)
    }

    fn rank_of_local(&mut self, to: &mut Dispatcher<'_>, member: Member) -> Option<Rank> {
        if self.arrival.is_some_and(|arrival| !arrival.may_enter) {
            return None;
        }
        // No condition is better than `Clear`, so this only asks.
        let offer = self.offer_locally(to, member, Condition::Clear);
        self.is_any_denied |= offer == Offer::Denied;
        if let Offer::Withheld(condition) = offer { Rank::of(condition) } else { None }
    }

    fn rank_of_peer(&self, set: QueueSet, link: &Link) -> Option<Rank> {
        let rank = Rank::of(link.condition()).filter(|_| self.may_go_to(set))?;
        let Some(Arrival { link: source, retry, may_return, .. }) = self.arrival else {
            return Some(rank);
        };
        if may_return {
            // A stalled member here is passed over once. If the message comes again, it gets it.
            return (retry.returns == 0 && rank != Rank::Stalled).then_some(Rank::SecondHop);
        }
        let has_plain_interest = || {
            let mut plain = self.lookup.links.iter();
            plain.any(|&(set, index)| self.tables.remote.members(set)[index].link.id == link.id)
        };
        Some(match link.relay {
            _ if retry.refused_by.contains(&link.id) => return None,
            // A member that is denied the subject stays announced, and would draw the message back.
            Relay::GroupOnly | Relay::Duplicating if self.is_any_denied => return None,
            _ if rank == Rank::Stalled => Rank::StalledHop,
            Relay::Returning if link.id == source.id => Rank::SameHop,
            Relay::Returning => Rank::SecondHop,
            Relay::Duplicating if has_plain_interest() => Rank::DuplicatingHop,
            Relay::GroupOnly | Relay::Duplicating => Rank::OneWayHop,
        })
    }
}
