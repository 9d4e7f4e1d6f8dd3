//! The interest behind leaf links, and a leaf link's membership of its account.
//!
//! To an account's stream imports a link is like a client: its interest is entered in each
//! exporter's table too. Only the link's own session makes those entries, so they cannot race.

use std::sync::Arc;

use midge_proto::{Filter, Word};
use midge_sublist::Key;

use super::remote::RemoteSpec;
use crate::broker::account::{Account, Attachment, Detour, LeafInterest, StreamImport, Tables};
use crate::broker::context::Context;
use crate::broker::editor::IMPORT_COST;
use crate::broker::endpoint::{Link, queue_name};

/// Lets a leaf link bring interest and messages into one account.
///
/// Hand it to [`Broker::remove_leaf`](crate::broker::Broker::remove_leaf), which ends its interest.
pub(crate) struct LeafAttachment {
    pub(in crate::broker) link: Arc<Link>,
    /// Says who the publisher of the link's messages is.
    pub(in crate::broker) publisher: Attachment,
    /// The stream imports that the link's interest has been entered for.
    imports: Vec<Arc<StreamImport>>,
}

impl LeafAttachment {
    pub(in crate::broker) fn join(
        cx: &mut Context<'_>,
        link: Arc<Link>,
        publisher: Attachment,
    ) -> Self {
        let tables = cx.edit(&publisher.account).tables;
        tables.leaves.links.push(link.clone());
        Self { link, imports: tables.rules.streams.clone(), publisher }
    }

    /// Stops announcements to the link. Returns the accounts that may list its interest.
    pub(in crate::broker) fn leave(&self, cx: &mut Context<'_>) -> Vec<Arc<Account>> {
        cx.edit(self.account()).tables.leaves.links.retain(|link| link.id != self.link.id);
        let exporters = self.imports.iter().filter_map(|it| cx.find(it.exporter.as_bytes()));
        exporters.chain([self.account().clone()]).collect()
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.publisher.account
    }

    /// Records that the peer has `weight` such subscribers. 0 means none any more. New interest is
    /// refused, with `false`, if the link has `limit` entries already.
    pub(in crate::broker) fn set_interest(
        &self,
        cx: &mut Context<'_>,
        (filter, queue): (Filter<&[u8]>, Option<Word<&[u8]>>),
        weight: u32,
        limit: Option<usize>,
    ) -> bool {
        let entry = Entry { link: &self.link, filter, queue, origin: None, import: None };
        let tables = cx.edit(self.account()).tables;
        let is_full = limit.is_some_and(|limit| self.link.interest() >= limit);
        if is_full && weight > 0 && entry.find(tables).1.is_none() {
            return false;
        }
        entry.set(cx, self.account(), weight);
        self.enter_for(cx, &self.imports, (filter, queue), weight);
        true
    }

    fn enter_for(
        &self,
        cx: &mut Context<'_>,
        imports: &[Arc<StreamImport>],
        (announced, queue): (Filter<&[u8]>, Option<Word<&[u8]>>),
        weight: u32,
    ) {
        cx.scratch.state.staging.spend(imports.len() * IMPORT_COST);
        for import in imports {
            let Some(filter) = import.transform.source_filter_for(announced) else { continue };
            let scoped =
                queue.map(|queue| queue_name::scoped(self.account().key.borrowed(), queue));
            let (filter, queue) = (filter.borrowed(), scoped.as_ref().map(Word::borrowed));
            let exporter = cx.find_or_create(import.exporter.borrowed());
            let import = Some((import, announced));
            Entry { link: &self.link, filter, queue, origin: None, import }
                .set(cx, &exporter, weight);
        }
    }
}

/// Brings a link's entries in other accounts into line with its own account's stream imports.
pub(crate) struct ImportsUpdate {
    added: Vec<Arc<StreamImport>>,
    removed: Vec<Arc<StreamImport>>,
    keys: Vec<Key>,
}

impl ImportsUpdate {
    pub(crate) fn begin(cx: &mut Context<'_>, leaf: &mut LeafAttachment) -> Self {
        cx.enter(leaf.account());
        let tables = cx.current().1;
        let old = std::mem::replace(&mut leaf.imports, tables.rules.streams.clone());
        let (added, removed) = (
            StreamImport::without(&leaf.imports, &old),
            StreamImport::without(&old, &leaf.imports),
        );
        let is_changed = !added.is_empty() || !removed.is_empty();
        let keys = tables.leaves.by_link.get(&leaf.link.id).filter(|_| is_changed);
        let keys = keys.into_iter().flat_map(|keys| keys.iter().map(|(_, key)| key)).collect();
        Self { added, removed, keys }
    }

    pub(crate) fn step(&mut self, cx: &mut Context<'_>, leaf: &LeafAttachment) -> bool {
        while !cx.is_full()
            && let Some(key) = self.keys.pop()
        {
            cx.enter(leaf.account());
            let table = &cx.current().1.leaves.interest;
            let Some((set, interest)) = table.set_of(key).zip(table.get(key)) else { continue };
            let (filter, weight): (Filter, _) = (set.filter.to_storage(), interest.weight);
            let queue: Option<Word> = set.queue.map(|queue| queue.to_storage());
            let announced = (filter.borrowed(), queue.as_ref().map(Word::borrowed));
            leaf.enter_for(cx, &self.added, announced, weight);
            leaf.enter_for(cx, &self.removed, announced, 0);
        }
        self.keys.is_empty()
    }
}

/// Records that a route's peer has `weight` such subscribers behind its leaf links.
pub(super) fn set_routed(
    cx: &mut Context<'_>,
    link: &Arc<Link>,
    account: &Arc<Account>,
    RemoteSpec { filter, queue, origin }: RemoteSpec<'_>,
    weight: u32,
) {
    let origin = origin.filter(|name| name.as_bytes() != b"_");
    Entry { link, filter, queue, origin, import: None }.set(cx, account, weight);
}

/// Names one entry of a table of leaf interest.
struct Entry<'a> {
    link: &'a Arc<Link>,
    filter: Filter<&'a [u8]>,
    queue: Option<Word<&'a [u8]>>,
    origin: Option<Word<&'a [u8]>>,
    import: Option<(&'a Arc<StreamImport>, Filter<&'a [u8]>)>,
}

impl Entry<'_> {
    /// Its hash, and its key if it is listed.
    fn find(&self, tables: &Tables) -> (u32, Option<Key>) {
        let (table, announced) = (&tables.leaves.interest, self.import.map(|(_, filter)| filter));
        let hash = tables.hash((self.filter, self.queue, self.origin, announced));
        let has_detour = |interest: &LeafInterest| match (interest.detour.as_deref(), self.import) {
            (None, None) => self.origin.is_none(),
            (Some(Detour::Origin(name)), None) => Some(name.borrowed()) == self.origin,
            (Some(Detour::Import(one, filter)), Some((other, announced))) => {
                Arc::ptr_eq(one, other) && filter.borrowed() == announced
            }
            _ => false,
        };
        let is_same = |key| {
            table
                .set_of(key)
                .is_some_and(|set| set.filter == self.filter && set.queue == self.queue)
                && table.get(key).is_some_and(has_detour)
        };
        (hash, tables.leaves.by_link.get(&self.link.id).and_then(|keys| keys.find(hash, is_same)))
    }

    fn set(&self, cx: &mut Context<'_>, account: &Arc<Account>, weight: u32) {
        let mut editor = cx.edit(account);
        match self.find(editor.tables) {
            (_, None) if weight == 0 => {}
            (hash, None) => {
                let origin = self.origin.map(|name| Detour::Origin(name.to_storage()));
                let import =
                    self.import.map(|(it, filter)| Detour::Import(it.clone(), filter.to_storage()));
                let detour = origin.or(import).map(Box::new);
                let interest = LeafInterest { link: self.link.clone(), weight, detour };
                editor.add_leaf(hash, self.filter, self.queue, interest);
            }
            (hash, Some(key)) if weight == 0 => {
                let keys = editor.tables.leaves.by_link.get_mut(&self.link.id);
                keys.into_iter().for_each(|keys| keys.remove(hash, key));
                editor.remove_leaf(key);
            }
            (_, Some(key)) => editor.reweigh_leaf(key, weight),
        }
    }
}
