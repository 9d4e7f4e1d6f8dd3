//! Tells leaf links of an account's interest, and routes of the interest behind leaf links.
//!
//! A link is told one weight for each filter and queue: the sum over all holders whose interest
//! reaches it. That sum is worked out from the tables at each change, so a link keeps no copy of
//! what it was told and costs no memory for the account's subscriptions.

use midge_proto::{Filter, Word};
use midge_sublist::{Matches, Set, Sublist};
use smallvec::SmallVec;

use super::account::{Account, LeafInterest, Tables};
use super::dispatch::{DispatchState, VISIT_COST};
use super::endpoint::{
    Direction, InterestChange, InterestEvent, LeafTerms, Link, LinkKind, NamedOrigins, Relay, Zone,
    queue_name,
};
use crate::auth::LOOP_PROBE_PREFIX;

/// Who holds some interest, as far as that decides which leaf links learn of it.
#[derive(Clone, Copy)]
pub(super) struct Holder<'a> {
    direction: Direction,
    is_behind_leaf: bool,
    zone: Option<Zone<'a>>,
}

/// One sum for each direction, with and without a leaf link behind it.
type Sums = [[u64; 2]; Direction::ALL.len()];

impl<'a> Holder<'a> {
    pub(super) const HERE: Self =
        Self { direction: Direction::Here, is_behind_leaf: false, zone: None };
    pub(super) const ROUTE: Self = Self { direction: Direction::Route, ..Self::HERE };

    pub(super) fn of(interest: &'a LeafInterest) -> Self {
        let is_imported = interest.import().is_some();
        let direction = if is_imported { Direction::Here } else { interest.link.direction() };
        Self { direction, is_behind_leaf: true, zone: interest.zone() }
    }

    /// Whether such a holder's interest goes to a link, zones aside.
    fn reaches(self, link: &LeafTerms, is_loop_probe: bool) -> bool {
        !(link.is_isolated && self.is_behind_leaf)
            && (is_loop_probe || link.direction.connects(self.direction))
    }

    fn add_to(self, sums: &mut Sums, weight: u64) {
        sums[self.direction as usize][usize::from(self.is_behind_leaf)] += weight;
    }
}

/// One holder's weight, before and after a change.
#[derive(Clone, Copy)]
pub(super) struct Reweighting<'a> {
    pub holder: Holder<'a>,
    pub old: u32,
    pub new: u32,
}

impl Reweighting<'_> {
    /// What the tables show. An entry that goes is announced while it is still there.
    fn listed(self) -> u64 {
        u64::from(if self.new == 0 { self.old } else { self.new })
    }
}

/// All of an account's interest in one filter and queue.
#[derive(Default)]
struct Tally<'a> {
    sums: Sums,
    /// The part of `sums` that lies in each zone, sorted.
    zones: SmallVec<[(Zone<'a>, Sums); 2]>,
}

impl Tally<'_> {
    fn weight_for(&self, link: &Link, terms: &LeafTerms, is_loop_probe: bool) -> u64 {
        let own = self.zones.binary_search_by_key(&link.zone(), |(zone, _)| Some(*zone));
        let own = own.map_or_else(|_| Sums::default(), |at| self.zones[at].1);
        let mut weight = 0;
        for direction in Direction::ALL {
            for is_behind_leaf in [false, true] {
                if (Holder { direction, is_behind_leaf, zone: None }).reaches(terms, is_loop_probe)
                {
                    let of = |sums: &Sums| sums[direction as usize][usize::from(is_behind_leaf)];
                    weight += of(&self.sums) - of(&own);
                }
            }
        }
        weight
    }
}

/// Announces the interest in one filter and queue.
pub(super) struct LeafAnnouncer<'a> {
    pub account: &'a Account,
    pub tables: &'a Tables,
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
}

impl<'a> LeafAnnouncer<'a> {
    /// Tells each of the account's leaf links what `change` means for it.
    #[inline(never)]
    pub(super) fn tell_leaves(&self, change: Reweighting<'_>, state: &mut DispatchState) {
        let (tally, is_loop_probe) = (self.tally(state), self.is_loop_probe());
        state.staging.spend(self.tables.leaves.links.len() * VISIT_COST);
        for link in &self.tables.leaves.links {
            let Some(terms) = link.leaf() else { continue };
            if change.holder.reaches(terms, is_loop_probe) && change.holder.zone != link.zone() {
                let others = tally.weight_for(link, terms, is_loop_probe) - change.listed();
                if self.queue.is_some() || others == 0 {
                    self.send_to_leaf(link, terms, others + u64::from(change.new), state);
                }
            }
        }
    }

    /// Tells one leaf link of the present weight. A weight of 0 is sent only as a `correction`.
    pub(super) fn restate(&self, link: &Link, correction: bool, state: &mut DispatchState) {
        let Some(terms) = link.leaf() else { return };
        let weight = self.tally(state).weight_for(link, terms, self.is_loop_probe());
        if weight > 0 || correction {
            self.send_to_leaf(link, terms, weight, state);
        }
    }

    /// Tells a route of the interest behind this node's own leaf links that shares a frame with
    /// `interest`. `leaving` is the weight that is listed but about to go, or `None` if all is.
    pub(super) fn tell_route(
        &self,
        route: &Link,
        interest: &LeafInterest,
        leaving: Option<u32>,
        state: &mut DispatchState,
    ) {
        let LinkKind::Route(named) = route.kind else { return };
        let is_named = named.covers(interest.origin());
        let is_scoped = route.relay == Relay::Returning;
        let mut weight = self.weight_below(is_scoped, state, |other| match is_named {
            true => other.origin() == interest.origin(),
            false => !named.covers(other.origin()),
        });
        if !is_named {
            let sets = self.sets(&self.tables.local, is_scoped, &mut state.matches);
            weight += sets.map(|set| set.members.len() as u64).sum::<u64>();
        }
        let anonymous = Word::parse("_").ok();
        let origin = interest.origin().or(anonymous).filter(|_| is_named);
        let queue = if is_scoped { self.queue } else { self.queue.map(queue_name::unscoped) };
        self.send(route, origin, queue, leaving.map_or(0, |it| weight - u64::from(it)), state);
    }

    /// The weight behind this node's leaf links that a route's peer counts as the node's own.
    pub(super) fn unnamed_weight(&self, route: &Link, state: &mut DispatchState) -> usize {
        match route.kind {
            LinkKind::Route(NamedOrigins::All) | LinkKind::Leaf(_) => 0,
            LinkKind::Route(named) => {
                self.weight_below(false, state, |it| !named.covers(it.origin())) as usize
            }
        }
    }

    fn weight_below(
        &self,
        is_scoped: bool,
        state: &mut DispatchState,
        counts: impl Fn(&LeafInterest) -> bool,
    ) -> u64 {
        let sets = self.sets(&self.tables.leaves.interest, is_scoped, &mut state.matches);
        let all = sets.flat_map(|set| set.members).inspect(|_| state.staging.spend(VISIT_COST));
        let counted = all.filter(|it| it.link.direction() == Direction::Down && counts(it));
        counted.map(|it| u64::from(it.weight)).sum()
    }

    fn is_loop_probe(&self) -> bool {
        self.filter.as_bytes().starts_with(LOOP_PROBE_PREFIX.as_bytes())
    }

    /// The sets of `table` with this filter and queue. Unless `is_scoped`, importers' groups count
    /// under the names that their members chose.
    fn sets<'m, T>(
        &self,
        table: &'a Sublist<T>,
        is_scoped: bool,
        matches: &'m mut Matches,
    ) -> impl Iterator<Item = Set<'a, T>> + use<'a, 'm, T> {
        let name = move |queue: Option<Word<&'a [u8]>>| match is_scoped {
            true => queue,
            false => queue.map(queue_name::unscoped),
        };
        let (filter, queue) = (self.filter, name(self.queue));
        table.matches(filter.as_subject(), matches);
        let sets = matches.sets().map(|id| table.set(id));
        sets.filter(move |set| set.filter == filter && name(set.queue) == queue)
    }

    fn tally(&self, state: &mut DispatchState) -> Tally<'a> {
        let (tables, matches, mut tally) = (self.tables, &mut state.matches, Tally::default());
        let mut here: usize =
            self.sets(&tables.local, false, matches).map(|set| set.members.len()).sum();
        here += self.sets(&tables.rules.mappings, false, matches).count();
        let services = self.sets(&tables.rules.services, false, matches).flat_map(|it| it.members);
        here += services.filter(|service| !service.is_peer_jetstream).count();
        Holder::HERE.add_to(&mut tally.sums, here as u64);
        let peers = self.sets(&tables.remote, false, matches).flat_map(|set| set.members);
        Holder::ROUTE.add_to(&mut tally.sums, peers.map(|it| u64::from(it.weight)).sum());

        for interest in self.sets(&tables.leaves.interest, false, matches).flat_map(|it| it.members)
        {
            let (holder, mut sums) = (Holder::of(interest), Sums::default());
            holder.add_to(&mut tally.sums, interest.weight.into());
            holder.add_to(&mut sums, interest.weight.into());
            tally.zones.extend(holder.zone.map(|zone| (zone, sums)));
        }
        state.staging.spend((4 + tally.zones.len()) * VISIT_COST);
        tally.zones.sort_unstable_by_key(|(zone, _)| *zone);
        tally.zones.dedup_by(|(zone, sums), (kept_zone, kept)| {
            let pairs = kept.as_flattened_mut().iter_mut().zip(sums.as_flattened());
            pairs.filter(|_| zone == kept_zone).for_each(|(kept, sum)| *kept += sum);
            zone == kept_zone
        });
        tally
    }

    fn send_to_leaf(&self, link: &Link, terms: &LeafTerms, weight: u64, state: &mut DispatchState) {
        let queue = self.queue.map(queue_name::unscoped);
        if terms.rights.may_announce(self.filter, queue) {
            self.send(link, None, queue, weight, state);
        }
    }

    fn send(
        &self,
        link: &Link,
        origin: Option<Word<&[u8]>>,
        queue: Option<Word<&[u8]>>,
        weight: u64,
        state: &mut DispatchState,
    ) {
        let change = InterestChange {
            event: InterestEvent::Restated,
            account: self.account.key.borrowed(),
            filter: self.filter,
            queue,
            origin,
            members: weight.try_into().unwrap_or(usize::MAX),
            subscriber: None,
        };
        link.dialect.announce(&change, &mut state.staging.to(&link.outbox));
    }
}
