//! Choosing the one member of a queue group that gets a message.
//!
//! The choice is uniform over the members that are keeping up, wherever they are. Others are
//! used only if there is nobody better. A message that a peer sent for this node's members stays
//! here if one of them can take it, and is otherwise passed on.

use midge_proto::{Message, Word};
use rand::RngExt;

use super::delivery::{Courier, OFFER_COST, Picks};
use super::lookup::{Group, Lookup, QueueSet};
use super::sinks::{ANY_OPEN_SINK, Offer};
use super::tables::RemoteInterest;
use super::tally::Place;
use super::{Pick, Relay};
use crate::transport::Condition;

/// Random draws before the whole group is searched for a member that is keeping up.
const DRAWS: usize = 3;

/// A message is not passed on once it has crossed this many routes.
const MAX_HOPS: u8 = 4;

/// How good a choice a member is, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ready,
    Behind,
    /// On another node, for a message that has already crossed a route.
    FurtherHop,
    Stalled,
    /// The same, over a route that cannot tell the peer so.
    BlindHop,
    /// The same, and the peer's plain subscribers would get a second copy.
    DuplicatingHop,
    /// The same, to a peer that may never read it.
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

impl<'a> Courier<'a> {
    /// Delivers to a local member, or adds a remote one to `picks`. Returns whether a local
    /// member took the message.
    #[inline(always)]
    pub(super) fn offer_to_group(
        &mut self,
        lookup: &Lookup,
        group: &Group,
        message: &Message<'_>,
        picks: &mut Picks<'a>,
    ) -> bool {
        self.work.staging.discard_recording();
        let sets = &lookup.queue_sets[group.sets.clone()];
        let weight = if self.hops == 0 { group.weight } else { group.local_weight };
        for _ in 0..DRAWS.min(weight as usize) {
            let ticket = self.work.rng.random_range(0..weight);
            let member = self.member_at(lookup, sets, ticket);
            if self.try_member(lookup, member, message, Condition::Behind, picks) {
                return member.0.is_local;
            }
        }
        // A member may reach its limit on another thread between being chosen and being offered.
        for _ in 0..=weight {
            let Some(member) = self.best_member(lookup, sets, message) else { break };
            if self.try_member(lookup, member, message, ANY_OPEN_SINK, picks) {
                return member.0.is_local;
            }
        }
        false
    }

    #[inline(always)]
    fn member_at(&self, lookup: &Lookup, sets: &[QueueSet], mut ticket: u64) -> Member {
        for &set in sets {
            if ticket >= set.weight {
                ticket -= set.weight;
            } else if set.is_local {
                return (set, ticket as usize);
            } else {
                let holds_ticket = |peer: &RemoteInterest| {
                    ticket.checked_sub(peer.weight.into()).map(|rest| ticket = rest).is_none()
                };
                let peers = self.tables.account(lookup.account).remote.members(set.id);
                return (set, peers.iter().position(holds_ticket).unwrap_or(0));
            }
        }
        unreachable!("tickets are drawn below the group's weight")
    }

    /// Gives the message to `member`, if that is in a better condition than `worst`.
    #[inline(always)]
    fn try_member(
        &mut self,
        lookup: &Lookup,
        (set, index): Member,
        message: &Message<'_>,
        worst: Condition,
        picks: &mut Picks<'a>,
    ) -> bool {
        let account = self.tables.account(lookup.account);
        if set.is_local {
            let place = Place { account: lookup.account, set: set.id, index };
            let sink = &account.local.members(set.id)[index];
            return self.offer(sink, place, message, worst) == Offer::Taken;
        }
        let set = account.remote.set(set.id);
        let RemoteInterest { route, sid, .. } = &set.members[index];
        let is_fit = self.tables.route(*route).condition() < worst
            && self.tables.may_export(message.subject);
        let queue = set.queue.filter(|_| is_fit);
        picks.extend(
            queue.map(|queue| (*route, Pick { queue, sid: sid.as_ref().map(Word::borrowed) })),
        );
        queue.is_some()
    }

    /// A uniformly random one among the members of the best rank.
    #[cold]
    fn best_member(
        &mut self,
        lookup: &Lookup,
        sets: &[QueueSet],
        message: &Message<'_>,
    ) -> Option<Member> {
        let account = self.tables.account(lookup.account);
        let (mut best, mut weight_of_rank, mut is_any_denied) = (None::<(Rank, Member)>, 0, false);
        for &set in sets {
            let len = if set.is_local {
                set.weight as usize
            } else {
                account.remote.members(set.id).len()
            };
            self.work.staging.spend(len * OFFER_COST);
            for index in 0..len {
                let (rank, weight) = if set.is_local {
                    let place = Place { account: lookup.account, set: set.id, index };
                    let sink = &account.local.members(set.id)[index];
                    let offer = self.offer(sink, place, message, Condition::Clear);
                    is_any_denied |= offer == Offer::Denied;
                    (
                        if let Offer::Withheld(condition) = offer {
                            Rank::of(condition)
                        } else {
                            None
                        },
                        1,
                    )
                } else {
                    let peer = &account.remote.members(set.id)[index];
                    (
                        self.rank_of_peer(lookup, peer, message, is_any_denied),
                        u64::from(peer.weight),
                    )
                };
                let Some(rank) = rank.filter(|&rank| best.is_none_or(|(best, _)| rank <= best))
                else {
                    continue;
                };
                let is_tie = best.is_some_and(|(best, _)| rank == best);
                weight_of_rank = if is_tie { weight_of_rank + weight } else { weight };
                if self.work.rng.random_range(0..weight_of_rank) < weight {
                    best = Some((rank, (set, index)));
                }
            }
        }
        best.map(|(_, member)| member)
    }

    /// Without a hop count, a message is passed on only if this node has no member left. Peers
    /// are told that before they get it, so it cannot go round for ever. A member that is merely
    /// denied the subject stays announced, and would draw the message back.
    fn rank_of_peer(
        &self,
        lookup: &Lookup,
        peer: &RemoteInterest,
        message: &Message<'_>,
        is_any_denied: bool,
    ) -> Option<Rank> {
        let route = self.tables.route(peer.route);
        let rank =
            Rank::of(route.condition()).filter(|_| self.tables.may_export(message.subject))?;
        let has_plain_interest = || lookup.routes.iter().any(|&(id, ..)| id == peer.route);
        Some(match route.dialect.relay() {
            _ if self.hops == 0 => rank,
            _ if self.hops >= MAX_HOPS => return None,
            Relay::Uncounted | Relay::Duplicating if is_any_denied => return None,
            _ if rank == Rank::Stalled => Rank::StalledHop,
            Relay::Counted => Rank::FurtherHop,
            Relay::Duplicating if has_plain_interest() => Rank::DuplicatingHop,
            Relay::Uncounted | Relay::Duplicating => Rank::BlindHop,
        })
    }
}
