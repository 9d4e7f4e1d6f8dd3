//! Tells links of interest that exists already: a new link, or all of them under new permissions.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use midge_sublist::{Set, Sublist};

use super::leaves::LeafAttachment;
use crate::auth::Permissions;
use crate::broker::account::{Account, LeafInterest, Rules};
use crate::broker::context::Context;
use crate::broker::dispatch::{DispatchState, Dispatcher};
use crate::broker::editor::{Announcement, Editor};
use crate::broker::endpoint::{Direction, InterestEvent, Link, LinkKind};
use crate::broker::leaf_announcer::LeafAnnouncer;

/// A listed subscription uses up as much of a batch as this many bytes of output.
const LISTING_COST: usize = 32;

/// How far the snapshot for a new link has got.
#[derive(Default)]
pub(crate) struct SnapshotCursor {
    /// The accounts that are left, listed at the first step. The last is being sent.
    accounts: Option<Vec<Arc<Account>>>,
    /// The table of that account, and the place in it.
    place: (usize, usize),
}

impl SnapshotCursor {
    /// The start of the snapshot for a leaf link, which covers its own account only.
    pub(crate) fn of_leaf(leaf: &LeafAttachment) -> Self {
        Self { accounts: Some(vec![leaf.account().clone()]), place: (0, 0) }
    }
}

/// Tells a link of as much existing interest as fits the batch. Returns whether that was the last.
pub(crate) fn send_snapshot(
    cx: &mut Context<'_>,
    link: &Link,
    cursor: &mut SnapshotCursor,
) -> bool {
    let accounts = cursor.accounts.get_or_insert_with(|| cx.shared.accounts.all());
    while let Some(account) = accounts.last() {
        cx.enter(account);
        let mut listing = Listing { to: cx.dispatcher().0, place: &mut cursor.place, table: 0 };
        let is_done = match link.kind {
            LinkKind::Route(_) => listing.for_route(link),
            LinkKind::Leaf(_) => listing.for_leaf(link),
        };
        if !is_done {
            return false;
        }
        accounts.pop();
        cursor.place = (0, 0);
    }
    true
}

/// One step through an account's tables. Its methods return `false` once the batch is full.
struct Listing<'a> {
    to: Dispatcher<'a>,
    place: &'a mut (usize, usize),
    /// How many tables this step has come by.
    table: usize,
}

impl<'a> Listing<'a> {
    fn for_route(&mut self, link: &Link) -> bool {
        let (account, tables) = (self.to.account, self.to.tables);
        self.list(&tables.local, |set, state| {
            let sinks = if tables.may_announce(set.filter) { set.members } else { &[] };
            for (index, sink) in sinks.iter().enumerate() {
                let event = InterestEvent::Listed { is_first: index == 0 };
                Announcement { account, tables, set, sink }.send(link, event, sinks.len(), state);
            }
        }) && self.list(&tables.leaves.interest, |Set { filter, queue, members, .. }, state| {
            let announcer = LeafAnnouncer { account, tables, filter, queue };
            for interest in one_of_each_origin(members).filter(|_| tables.may_announce(filter)) {
                announcer.tell_route(link, interest, Some(0), state);
            }
        })
    }

    fn for_leaf(&mut self, link: &Link) -> bool {
        let tables = self.to.tables;
        self.restate(&tables.local, link)
            && self.restate(&tables.remote, link)
            && self.restate(&tables.leaves.interest, link)
            && self.restate(&tables.rules.mappings, link)
            && self.restate(&tables.rules.services, link)
    }

    fn restate<T>(&mut self, table: &'a Sublist<T>, link: &Link) -> bool {
        let (account, tables) = (self.to.account, self.to.tables);
        self.list(table, |Set { filter, queue, .. }, state| {
            LeafAnnouncer { account, tables, filter, queue }.restate(link, false, state);
        })
    }

    fn list<T>(
        &mut self,
        table: &'a Sublist<T>,
        mut tell: impl FnMut(Set<'a, T>, &mut DispatchState),
    ) -> bool {
        self.table += 1;
        if self.table <= self.place.0 {
            return true;
        }
        for (next, set) in table.sets_from(self.place.1) {
            self.to.state.staging.spend(set.members.len() * LISTING_COST);
            tell(set, self.to.state);
            self.place.1 = next;
            if self.to.state.staging.is_full() {
                return false;
            }
        }
        *self.place = (self.table, 0);
        true
    }
}

/// Of the interest behind this node's own leaves, one entry for each leaf cluster.
fn one_of_each_origin(members: &[LeafInterest]) -> impl Iterator<Item = &LeafInterest> {
    let mut seen = HashSet::new();
    members
        .iter()
        .filter(move |it| it.link.direction() == Direction::Down && seen.insert(it.origin()))
}

/// Tells leaf links of the subjects that new mappings and imports take, or `old` ones no longer do.
pub(super) fn announce_sources(editor: &mut Editor<'_>, old: &Rules) {
    let (account, tables) = (editor.account, &*editor.tables);
    if tables.leaves.links.is_empty() {
        return;
    }
    let [old, new]: [HashSet<_>; 2] = [old, &tables.rules].map(|rules| rules.sources().collect());
    for &filter in old.symmetric_difference(&new) {
        for link in &tables.leaves.links {
            LeafAnnouncer { account, tables, filter, queue: None }.restate(
                link,
                true,
                editor.state,
            );
        }
    }
}

/// Sets what may cross links in one account, and tells them what that newly allows or forbids.
pub(crate) fn set_link_permissions(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    new: Option<Arc<Permissions>>,
) {
    let mut editor = cx.edit(account);
    announce_forbidden_by(&mut editor, new.as_deref(), InterestEvent::Removed);
    let old = mem::replace(&mut editor.tables.link_permissions, new);
    announce_forbidden_by(&mut editor, old.as_deref(), InterestEvent::Added);
}

/// Adds or removes, member by member, the interest that the permissions in force allow and
/// `other` does not.
fn announce_forbidden_by(
    editor: &mut Editor<'_>,
    other: Option<&Permissions>,
    event: InterestEvent,
) {
    let Some(other) = other else { return };
    let (account, tables) = (editor.account, &*editor.tables);
    let is_affected = |filter| tables.may_announce(filter) && !other.may_import(filter);
    let sets = tables.local.sets();
    for set in sets.filter(|set| is_affected(set.filter)) {
        for (done, sink) in (1..).zip(set.members) {
            let members =
                if event == InterestEvent::Added { done } else { set.members.len() - done };
            for link in editor.links {
                Announcement { account, tables, set, sink }.send(
                    link,
                    event,
                    members,
                    editor.state,
                );
            }
        }
    }
    for Set { filter, queue, members, .. } in tables.leaves.interest.sets() {
        let (announcer, leaving) = (
            LeafAnnouncer { account, tables, filter, queue },
            (event == InterestEvent::Added).then_some(0),
        );
        for interest in one_of_each_origin(members).filter(|_| is_affected(filter)) {
            editor
                .links
                .iter()
                .for_each(|link| announcer.tell_route(link, interest, leaving, editor.state));
        }
    }
}
