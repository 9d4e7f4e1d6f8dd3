//! Changes to one account's tables, under its write lock. Each is announced as it happens.
//!
//! What a change calls for in other accounts is only noted here, as a [`ShadowEdit`], since their
//! locks must not be waited for while this one is held.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Filter, Word};
use midge_sublist::{Key, Set};

use super::account::{
    Account, LeafInterest, RemoteInterest, Shadow, Sink, StreamImport, Subscription, Tables,
};
use super::dispatch::DispatchState;
use super::endpoint::{
    Direction, InterestChange, InterestEvent, Link, Mail, Relay, Subscriber, queue_name,
};
use super::leaf_announcer::{Holder, LeafAnnouncer, Reweighting};

/// Trying a filter against one import uses up as much of a batch as this many bytes of output.
pub(super) const IMPORT_COST: usize = 128;

pub(super) struct Editor<'a> {
    pub account: &'a Account,
    pub tables: &'a mut Tables,
    pub links: &'a [Arc<Link>],
    pub state: &'a mut DispatchState,
    pub shadow_edits: &'a mut Vec<ShadowEdit>,
}

/// A shadow to add to, or remove from, the account that its import comes from.
pub(super) struct ShadowEdit {
    pub shadow: Shadow,
    /// The filter and queue to add it under. `None` removes it.
    pub entry: Option<(Filter, Option<Word>)>,
}

impl Editor<'_> {
    pub(super) fn add_subscription(
        &mut self,
        subscription: Subscription,
        hash: u32,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
    ) {
        let subscriber = &subscription.subscriber;
        let keys = self.tables.by_subscriber.entry(subscriber.id).or_default();
        subscriber.note_subscriptions(keys.len() + 1);
        let key = self.tables.local.insert(filter, queue, Sink::Own(subscription));
        keys.insert(hash, key);
        self.announce(InterestEvent::Added, key);
        if !self.tables.rules.streams.is_empty() {
            let imports: Vec<_> =
                self.tables.rules.streams_for(filter).into_iter().cloned().collect();
            self.plan_shadows(key, &imports);
        }
    }

    /// `hash` is that of the subscription's sid.
    pub(super) fn remove_subscription(&mut self, subscriber: &Subscriber, hash: u32, key: Key) {
        if let Some(keys) = self.tables.by_subscriber.get_mut(&subscriber.id) {
            keys.remove(hash, key);
            subscriber.note_subscriptions(keys.len());
        }
        self.remove_local(key);
    }

    pub(super) fn add_local(
        &mut self,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        sink: Sink,
    ) -> Key {
        let key = self.tables.local.insert(filter, queue, sink);
        self.announce(InterestEvent::Added, key);
        key
    }

    pub(super) fn remove_local(&mut self, key: Key) {
        self.announce(InterestEvent::Removed, key);
        let Tables { local, rules, .. } = &*self.tables;
        if let Some(Sink::Shared(subscription)) = local.get(key)
            && let Some(set) = local.set_of(key)
        {
            subscription.has_ended.store(true, Relaxed);
            let imports = rules.streams_for(set.filter);
            self.state.staging.spend(imports.len() * IMPORT_COST);
            let overlaps =
                |it: &&Arc<StreamImport>| it.transform.target().intersection(set.filter).is_some();
            self.shadow_edits.extend(imports.into_iter().filter(overlaps).map(|import| {
                let shadow = Shadow { subscription: subscription.clone(), import: import.clone() };
                ShadowEdit { shadow, entry: None }
            }));
        }
        self.tables.removed += usize::from(self.tables.local.remove(key).is_some());
    }

    /// Notes a shadow of the subscription at `key` for each of `imports` that it overlaps.
    pub(super) fn plan_shadows(&mut self, key: Key, imports: &[Arc<StreamImport>]) {
        self.state.staging.spend(imports.len() * IMPORT_COST);
        for import in imports {
            let Some(Set { filter, queue, .. }) = self.tables.local.set_of(key) else { return };
            let Some(filter) = import.transform.source_filter_for(filter) else { continue };
            let queue = queue.map(|queue| queue_name::scoped(self.account.key.borrowed(), queue));
            let Some(subscription) = self.tables.local.get_mut(key).and_then(Sink::share) else {
                return;
            };
            let shadow = Shadow { subscription, import: import.clone() };
            self.shadow_edits.push(ShadowEdit { shadow, entry: Some((filter, queue)) });
        }
    }

    /// Applies an edit that an importing account has noted for this one. Edits for one shadow may
    /// come from several threads in any order, so the flags decide whether it is still wanted.
    pub(super) fn edit_shadow(&mut self, ShadowEdit { shadow, entry }: ShadowEdit) {
        let (import, subscription) =
            (Arc::as_ptr(&shadow.import).addr(), Arc::as_ptr(&shadow.subscription).addr());
        let Some((filter, queue)) = entry else {
            let shadows = self.tables.shadows.get_mut(&import);
            let key = shadows.and_then(|shadows| shadows.remove(&subscription));
            return key.into_iter().for_each(|key| self.remove_local(key));
        };
        let is_wanted =
            !shadow.import.is_removed.load(Relaxed) && !shadow.subscription.has_ended.load(Relaxed);
        let exists =
            self.tables.shadows.get(&import).is_some_and(|it| it.contains_key(&subscription));
        if is_wanted && !exists {
            let queue = queue.as_ref().map(Word::borrowed);
            let key = self.add_local(filter.borrowed(), queue, Sink::Shadow(shadow));
            self.tables.shadows.entry(import).or_default().insert(subscription, key);
        }
    }

    pub(super) fn add_remote(
        &mut self,
        hash: u32,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        interest: RemoteInterest,
    ) {
        interest.link.interest_count.fetch_add(1, Relaxed);
        let (weight, keys) =
            (interest.weight, self.tables.by_link.entry(interest.link.id).or_default());
        let key = self.tables.remote.insert(filter, queue, interest);
        keys.insert(hash, key);
        self.announce_remote(key, 0, weight);
    }

    pub(super) fn reweigh_remote(&mut self, key: Key, weight: u32) {
        if let Some(interest) = self.tables.remote.get_mut(key) {
            let old = mem::replace(&mut interest.weight, weight);
            self.announce_remote(key, old, weight);
        }
    }

    /// The caller takes `key` out of the link's index.
    pub(super) fn remove_remote(&mut self, key: Key) {
        self.announce_remote(key, self.tables.remote.get(key).map_or(0, |it| it.weight), 0);
        if let Some(interest) = self.tables.remote.remove(key) {
            interest.link.interest_count.fetch_sub(1, Relaxed);
            self.tables.removed += 1;
        }
    }

    pub(super) fn add_leaf(
        &mut self,
        hash: u32,
        filter: Filter<&[u8]>,
        queue: Option<Word<&[u8]>>,
        interest: LeafInterest,
    ) {
        interest.link.interest_count.fetch_add(usize::from(interest.import().is_none()), Relaxed);
        let (leaves, weight) = (&mut self.tables.leaves, interest.weight);
        let keys = leaves.by_link.entry(interest.link.id).or_default();
        let key = leaves.interest.insert(filter, queue, interest);
        keys.insert(hash, key);
        self.announce_leaf(key, 0, weight);
    }

    pub(super) fn reweigh_leaf(&mut self, key: Key, weight: u32) {
        if let Some(interest) = self.tables.leaves.interest.get_mut(key) {
            let old = mem::replace(&mut interest.weight, weight);
            self.announce_leaf(key, old, weight);
        }
    }

    /// The caller takes `key` out of the link's index.
    pub(super) fn remove_leaf(&mut self, key: Key) {
        self.announce_leaf(key, self.tables.leaves.interest.get(key).map_or(0, |it| it.weight), 0);
        if let Some(interest) = self.tables.leaves.interest.remove(key) {
            interest
                .link
                .interest_count
                .fetch_sub(usize::from(interest.import().is_none()), Relaxed);
            self.tables.removed += 1;
        }
    }

    /// Passes on a change of a peer's own interest, which must be in the table.
    fn announce_remote(&mut self, key: Key, old: u32, new: u32) {
        let (account, tables) = (self.account, &*self.tables);
        let Some(Set { filter, queue, .. }) = tables.remote.set_of(key).filter(|_| old != new)
        else {
            return;
        };
        notify_watchers(tables, self.state, filter);
        if !tables.leaves.links.is_empty() {
            let change = Reweighting { holder: Holder::ROUTE, old, new };
            LeafAnnouncer { account, tables, filter, queue }.tell_leaves(change, self.state);
        }
    }

    /// Passes on a change of interest behind a leaf link, which must be in the table.
    fn announce_leaf(&mut self, key: Key, old: u32, new: u32) {
        let (account, tables) = (self.account, &*self.tables);
        let found = tables.leaves.interest.set_of(key).zip(tables.leaves.interest.get(key));
        let Some((Set { filter, queue, .. }, interest)) = found.filter(|_| old != new) else {
            return;
        };
        notify_watchers(tables, self.state, filter);
        let announcer = LeafAnnouncer { account, tables, filter, queue };
        if !tables.leaves.links.is_empty() {
            announcer
                .tell_leaves(Reweighting { holder: Holder::of(interest), old, new }, self.state);
        }
        if interest.link.direction() == Direction::Down && tables.may_announce(filter) {
            for route in self.links {
                announcer.tell_route(
                    route,
                    interest,
                    Some(if new == 0 { old } else { 0 }),
                    self.state,
                );
            }
        }
    }

    /// A sink that is being removed must still be in the table.
    #[inline]
    fn announce(&mut self, event: InterestEvent, key: Key) {
        let has_leaves = !self.tables.leaves.links.is_empty();
        if self.links.is_empty() && self.tables.watches.is_empty() && !has_leaves {
            return;
        }
        let local = &self.tables.local;
        let Some((set, sink)) = local.set_of(key).zip(local.get(key)) else { return };
        notify_watchers(self.tables, self.state, set.filter);
        if has_leaves {
            let (Set { filter, queue, .. }, new) = (set, u32::from(event == InterestEvent::Added));
            let change = Reweighting { holder: Holder::HERE, old: 1 - new, new };
            LeafAnnouncer { account: self.account, tables: self.tables, filter, queue }
                .tell_leaves(change, self.state);
        }
        if self.tables.may_announce(set.filter) {
            let members = set.members.len() - usize::from(event == InterestEvent::Removed);
            let announcement =
                Announcement { account: self.account, tables: self.tables, set, sink };
            for link in self.links {
                announcement.send(link, event, members, self.state);
            }
        }
    }
}

#[inline]
fn notify_watchers(tables: &Tables, state: &mut DispatchState, filter: Filter<&[u8]>) {
    if !tables.watches.is_empty() {
        for (watcher, sid) in tables.watches.of(filter.as_bytes()) {
            state.staging.to(&watcher.outbox).frame(&Mail::InterestChanged { sid: sid.as_bytes() });
        }
    }
}

/// One local sink, ready to be told to links.
pub(super) struct Announcement<'a> {
    pub account: &'a Account,
    pub tables: &'a Tables,
    pub set: Set<'a, Sink>,
    pub sink: &'a Sink,
}

impl Announcement<'_> {
    /// `members` is the size of the sink's set, as the peer is to see it after `event`.
    pub(super) fn send(
        &self,
        link: &Link,
        event: InterestEvent,
        members: usize,
        state: &mut DispatchState,
    ) {
        let Set { filter, queue, .. } = self.set;
        let subscription = self.sink.subscription().filter(|it| it.subscriber.client().is_some());
        let subscriber = subscription.map(|it| (it.subscriber.id, it.sid.borrowed()));
        let account = self.account.key.borrowed();
        let mut change =
            InterestChange { event, account, filter, queue, origin: None, members, subscriber };
        if !self.tables.leaves.interest.is_empty() {
            let leaves =
                LeafAnnouncer { account: self.account, tables: self.tables, filter, queue };
            change.members += leaves.unnamed_weight(link, state);
        }
        if let Some(queue) = queue
            && link.relay != Relay::Returning
            && !self.tables.shadows.is_empty()
        {
            change.queue = Some(queue_name::unscoped(queue));
            change.members += self.namesakes(queue, state);
        }
        link.dialect.announce(&change, &mut state.staging.to(&link.outbox));
    }

    /// The members of other accounts' groups with the same filter and chosen name. A peer that
    /// knows no scoped names counts them all as one group.
    fn namesakes(&self, queue: Word<&[u8]>, state: &mut DispatchState) -> usize {
        let (local, chosen_name) = (&self.tables.local, queue_name::unscoped(queue));
        let matches = state.match_in(local, self.set.filter.as_subject());
        let sets = matches.groups().flatten().map(|&id| local.set(id));
        let namesakes = sets.filter(|set| {
            set.filter == self.set.filter
                && set
                    .queue
                    .is_some_and(|it| it != queue && queue_name::unscoped(it) == chosen_name)
        });
        namesakes.map(|set| set.members.len()).sum()
    }
}
