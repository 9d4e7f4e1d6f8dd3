//! Everything that one subject matches in one account, kept for as long as that subject repeats.

use std::ops::Range;

use midge_proto::{Subject, Word};
use midge_sublist::{Matches, SetId};

use super::state::VISIT_COST;
use crate::broker::account::Tables;
use crate::broker::endpoint::{Relay, queue_name};
use crate::transport::Staging;

/// Which interest a lookup has to cover.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    /// This node's plain subscribers, for a message from a link.
    #[default]
    Local,
    Cluster,
    /// As `Cluster`, for a peer that cannot tell an importer's queue group from the exporter's.
    ClusterUnscoped,
}

#[derive(Default)]
pub(crate) struct Lookup {
    /// Empty if nothing is known: no subject is.
    subject: Vec<u8>,
    scope: Scope,
    pub local: Matches,
    remote: Matches,
    /// Valid only after [`Lookup::match_leaves`].
    pub leaves: Matches,
    /// For each link with plain interest, one of its matches.
    pub links: Vec<(SetId, usize)>,
    /// Sets of queue members, those of one group together and local ones first.
    pub queue_sets: Vec<QueueSet>,
    pub groups: Vec<Group>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueSet {
    pub id: SetId,
    pub is_local: bool,
    /// The number of members, counting a peer for as many as it has.
    pub weight: u64,
}

/// One queue name, over all filters and nodes.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub sets: Range<usize>,
    pub local_weight: u64,
    pub weight: u64,
    /// Whether it stands for all groups of its name, the exporter's and the importers'.
    is_merged: bool,
}

impl QueueSet {
    pub(super) fn name<'a>(&self, tables: &'a Tables) -> Word<&'a [u8]> {
        let queue = match self.is_local {
            true => tables.local.set(self.id).queue,
            false => tables.remote.set(self.id).queue,
        };
        queue.expect("it was matched as a queue set")
    }

    /// Whether a peer that knows no scoped names has members in it.
    fn has_unscoped_peer(&self, tables: &Tables) -> bool {
        !self.is_local
            && tables.remote.members(self.id).iter().any(|it| it.link.relay != Relay::Returning)
    }
}

impl Lookup {
    /// Call this when the tables change, or when another account's take their place.
    #[inline]
    pub(crate) fn forget(&mut self) {
        self.subject.clear();
    }

    #[inline(always)]
    pub(crate) fn update(
        &mut self,
        tables: &Tables,
        subject: Subject<&[u8]>,
        scope: Scope,
        staging: &mut Staging,
    ) {
        // Subjects that take turns mostly differ at the end, which is cheaper to check than all.
        let subject_bytes = subject.as_bytes();
        let is_repeated = self.subject.last() == subject_bytes.last()
            && self.subject == subject_bytes
            && self.scope == scope;
        if is_repeated {
            return;
        }
        self.subject.clear();
        self.subject.extend_from_slice(subject_bytes);
        self.scope = scope;
        tables.local.matches(subject, &mut self.local);
        staging.spend(self.local.nodes_visited() * VISIT_COST);
        self.links.clear();
        self.groups.clear();
        if scope == Scope::Local {
            return;
        }
        if !tables.remote.is_empty() {
            self.match_remote(tables, subject, staging);
        } else if self.local.has_groups() {
            self.remote.clear();
            self.list_groups(tables, staging);
        }
    }

    /// Finds the interest behind leaf links.
    #[inline(always)]
    pub(super) fn match_leaves(
        &mut self,
        tables: &Tables,
        subject: Subject<&[u8]>,
        staging: &mut Staging,
    ) {
        tables.leaves.interest.matches(subject, &mut self.leaves);
        staging.spend(self.leaves.nodes_visited() * VISIT_COST);
    }

    #[inline(never)]
    fn match_remote(&mut self, tables: &Tables, subject: Subject<&[u8]>, staging: &mut Staging) {
        tables.remote.matches(subject, &mut self.remote);
        staging.spend(self.remote.nodes_visited() * VISIT_COST);
        let link_at = |&(set, index): &(SetId, usize)| tables.remote.members(set)[index].link.id;
        for &set in self.remote.plain() {
            let members = tables.remote.members(set);
            staging.spend(members.len() * VISIT_COST);
            for (index, interest) in members.iter().enumerate() {
                if self.links.iter().all(|known| link_at(known) != interest.link.id) {
                    self.links.push((set, index));
                }
            }
        }
        if self.local.has_groups() || self.remote.has_groups() {
            self.list_groups(tables, staging);
        }
    }

    #[inline(never)]
    fn list_groups(&mut self, tables: &Tables, staging: &mut Staging) {
        let Self { local, remote, queue_sets, groups, scope, .. } = self;
        queue_sets.clear();
        for &id in local.groups().flatten() {
            let weight = tables.local.members(id).len() as u64;
            queue_sets.push(QueueSet { id, is_local: true, weight });
        }
        for &id in remote.groups().flatten() {
            let weight = tables.remote.members(id).iter().map(|it| u64::from(it.weight)).sum();
            queue_sets.push(QueueSet { id, is_local: false, weight });
        }
        staging.spend(queue_sets.len() * VISIT_COST);
        let mut add_group = |sets: &[QueueSet], is_merged| {
            let start = groups.last().map_or(0, |last| last.sets.end);
            groups.push(Group {
                sets: start..start + sets.len(),
                local_weight: sets.iter().filter(|set| set.is_local).map(|set| set.weight).sum(),
                weight: sets.iter().map(|set| set.weight).sum(),
                is_merged,
            });
        };
        if let [_] = queue_sets[..] {
            return add_group(queue_sets, *scope == Scope::ClusterUnscoped);
        }

        let name = |set: &QueueSet| set.name(tables).into_bytes();
        let chosen_name = |set: &QueueSet| queue_name::unscoped(set.name(tables)).into_bytes();
        queue_sets.sort_unstable_by_key(|set| (chosen_name(set), name(set), !set.is_local));
        for namesakes in queue_sets.chunk_by_mut(|one, next| chosen_name(one) == chosen_name(next))
        {
            // Such a peer's members may be of any of these groups, and must not get a job twice.
            if *scope == Scope::ClusterUnscoped
                || namesakes.iter().any(|set| set.has_unscoped_peer(tables))
            {
                namesakes.sort_by_key(|set| !set.is_local);
                add_group(namesakes, true);
            } else {
                let groups = namesakes.chunk_by(|one, next| name(one) == name(next));
                groups.for_each(|sets| add_group(sets, false));
            }
        }
    }

    /// The group that a peer means by `name`.
    pub(super) fn group(&self, tables: &Tables, name: Word<&[u8]>) -> Option<&Group> {
        let name_of = |group: &Group| self.queue_sets[group.sets.start].name(tables);
        let chosen_name = |group: &Group| queue_name::unscoped(name_of(group)).into_bytes();
        let wanted = queue_name::unscoped(name).into_bytes();
        let first = self.groups.partition_point(|group| chosen_name(group) < wanted);
        let mut namesakes = self.groups[first..].iter().take_while(|it| chosen_name(it) == wanted);
        namesakes.find(|group| group.is_merged || name_of(group) == name)
    }
}
