//! Everything that one subject matches, kept for as long as that subject repeats.

use std::ops::Range;

use midge_proto::{Subject, are_equal};
use midge_sublist::{Matches, SetId};

use super::tables::{Account, AccountId, RouteId};

/// Whether a lookup has to cover the peers' interest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reach {
    Local,
    #[default]
    Cluster,
}

#[derive(Default)]
pub(super) struct Lookup {
    /// Empty if nothing is known: no subject is.
    subject: Vec<u8>,
    pub account: AccountId,
    reach: Reach,
    /// Whether the latest message had the same subject as the one before.
    pub is_repeated: bool,
    pub is_table_large: bool,
    pub local: Matches,
    remote: Matches,
    pub services: Matches,
    /// The routes with plain interest, each once, with one of its matches.
    pub routes: Vec<(RouteId, SetId, usize)>,
    /// Sets of queue members, those of one group together and local ones first.
    pub queue_sets: Vec<QueueSet>,
    pub groups: Vec<Group>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct QueueSet {
    pub id: SetId,
    pub is_local: bool,
    /// The number of members, counting a peer for as many as it has.
    pub weight: u64,
}

/// One queue name, over all patterns and nodes.
#[derive(Debug, Clone)]
pub(super) struct Group {
    pub sets: Range<usize>,
    pub local_weight: u64,
    pub weight: u64,
}

impl QueueSet {
    pub(super) fn name<'a>(&self, account: &'a Account) -> &'a [u8] {
        let queue = match self.is_local {
            true => account.local.set(self.id).queue,
            false => account.remote.set(self.id).queue,
        };
        queue.map_or(&[], |queue| queue.into_bytes())
    }
}

impl Lookup {
    #[inline]
    pub(super) fn forget(&mut self) {
        self.subject.clear();
    }

    /// Whether the subject has been repeating, with no queue member to choose each time.
    #[inline]
    pub(super) fn is_steady(&self) -> bool {
        self.is_repeated && self.groups.is_empty()
    }

    pub(super) fn covers_peers(&self) -> bool {
        self.reach == Reach::Cluster
    }

    #[inline(always)]
    pub(super) fn update(
        &mut self,
        id: AccountId,
        account: &Account,
        subject: Subject<&[u8]>,
        reach: Reach,
    ) {
        self.is_repeated = are_equal(&self.subject, subject.as_bytes())
            && self.account == id
            && self.reach == reach;
        if !self.is_repeated {
            (self.account, self.reach) = (id, reach);
            self.refresh(account, subject);
        }
    }

    fn refresh(&mut self, account: &Account, subject: Subject<&[u8]>) {
        self.subject.clear();
        self.subject.extend_from_slice(subject.as_bytes());
        self.is_table_large = account.local.outgrows_cache() || account.remote.outgrows_cache();
        account.local.matches(subject, &mut self.local);
        if account.has_own_services || subject.as_bytes().starts_with(b"$SYS.") {
            account.services.matches(subject, &mut self.services);
        } else {
            self.services.clear();
        }
        self.routes.clear();
        if self.covers_peers() && !account.remote.is_empty() {
            account.remote.matches(subject, &mut self.remote);
            self.list_routes(account);
        } else {
            self.remote.clear();
        }
        self.groups.clear();
        if self.local.has_groups() || self.remote.has_groups() {
            self.list_groups(account);
        }
    }

    fn list_routes(&mut self, account: &Account) {
        for &set in self.remote.plain() {
            for (index, interest) in account.remote.members(set).iter().enumerate() {
                if self.routes.iter().all(|&(known, ..)| known != interest.route) {
                    self.routes.push((interest.route, set, index));
                }
            }
        }
    }

    fn list_groups(&mut self, account: &Account) {
        let local = self.local.groups().flatten().map(|&id| QueueSet {
            id,
            is_local: true,
            weight: account.local.members(id).len() as u64,
        });
        let remote = self.remote.groups().flatten().map(|&id| {
            let weight = account.remote.members(id).iter().map(|peer| u64::from(peer.weight)).sum();
            QueueSet { id, is_local: false, weight }
        });
        self.queue_sets.clear();
        self.queue_sets.extend(local.chain(remote));
        if self.queue_sets.len() > 1 {
            self.queue_sets.sort_unstable_by_key(|set| (set.name(account), !set.is_local));
        }

        let mut start = 0;
        for sets in self.queue_sets.chunk_by(|one, next| one.name(account) == next.name(account)) {
            self.groups.push(Group {
                sets: start..start + sets.len(),
                local_weight: sets.iter().filter(|set| set.is_local).map(|set| set.weight).sum(),
                weight: sets.iter().map(|set| set.weight).sum(),
            });
            start += sets.len();
        }
    }

    pub(super) fn group(&self, account: &Account, name: &[u8]) -> Option<&Group> {
        let name_of = |group: &Group| self.queue_sets[group.sets.start].name(account);
        self.groups
            .binary_search_by(|group| name_of(group).cmp(name))
            .ok()
            .map(|at| &self.groups[at])
    }
}
