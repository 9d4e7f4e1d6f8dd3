//! The interest that links bring.

use std::sync::Arc;

use midge_proto::{Filter, Word};
use midge_sublist::Key;

use super::leaves;
use crate::broker::account::{Account, RemoteInterest, Tables};
use crate::broker::context::Context;
use crate::broker::editor::Editor;
use crate::broker::endpoint::Link;

/// One piece of a peer's interest.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct RemoteSpec<'a> {
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    /// The leaf cluster that the subscribers are in, or `_` for a leaf that is in none. `None`
    /// for the peer's own clients.
    pub origin: Option<Word<&'a [u8]>>,
}

/// Records that a peer has `weight` such subscribers. 0 means none any more.
pub(crate) fn set_remote_interest(
    cx: &mut Context<'_>,
    link: &Arc<Link>,
    account: Word<&[u8]>,
    spec: RemoteSpec<'_>,
    weight: u32,
) {
    let account = match weight {
        0 => cx.find(account.as_bytes()),
        _ => Some(cx.find_or_create(account)),
    };
    let Some(account) = account else { return };
    if spec.origin.is_some() {
        return leaves::set_routed(cx, link, &account, spec, weight);
    }
    let mut editor = cx.edit(&account);
    let hash = editor.tables.hash(spec);
    let is_same = |tables: &Tables, key| {
        let is_in_set =
            |set: midge_sublist::Set<'_, _>| set.filter == spec.filter && set.queue == spec.queue;
        tables.remote.set_of(key).is_some_and(is_in_set)
    };
    match find(editor.tables, link, hash, is_same) {
        Some(key) if weight == 0 => remove(&mut editor, link, hash, key),
        Some(key) => editor.reweigh_remote(key, weight),
        None if weight == 0 => {}
        None => {
            let interest = RemoteInterest { link: link.clone(), weight, sid: None };
            editor.add_remote(hash, spec.filter, spec.queue, interest);
        }
    }
}

/// Records one subscription of a peer's client, unless its sid is taken.
pub(crate) fn add_remote_subscription(
    cx: &mut Context<'_>,
    link: &Arc<Link>,
    account: Word<&[u8]>,
    (filter, queue): (Filter<&[u8]>, Option<Word<&[u8]>>),
    sid: Word<&[u8]>,
) {
    let account = cx.find_or_create(account);
    let mut editor = cx.edit(&account);
    let hash = editor.tables.hash_sid(sid);
    if find(editor.tables, link, hash, |tables, key| sid_of(tables, key) == Some(sid)).is_none() {
        let interest =
            RemoteInterest { link: link.clone(), weight: 1, sid: Some(sid.to_storage()) };
        editor.add_remote(hash, filter, queue, interest);
    }
}

pub(crate) fn remove_remote_subscription(
    cx: &mut Context<'_>,
    link: &Link,
    account: Word<&[u8]>,
    sid: Word<&[u8]>,
) {
    let Some(account) = cx.find(account.as_bytes()) else { return };
    let mut editor = cx.edit(&account);
    let hash = editor.tables.hash_sid(sid);
    if let Some(key) = find(editor.tables, link, hash, |it, key| sid_of(it, key) == Some(sid)) {
        remove(&mut editor, link, hash, key);
    }
}

fn sid_of(tables: &Tables, key: Key) -> Option<Word<&[u8]>> {
    tables.remote.get(key)?.sid.as_ref().map(Word::borrowed)
}

fn find(
    tables: &Tables,
    link: &Link,
    hash: u32,
    is_wanted: impl Fn(&Tables, Key) -> bool,
) -> Option<Key> {
    tables.by_link.get(&link.id)?.find(hash, |key| is_wanted(tables, key))
}

fn remove(editor: &mut Editor<'_>, link: &Link, hash: u32, key: Key) {
    editor.tables.by_link.get_mut(&link.id).into_iter().for_each(|keys| keys.remove(hash, key));
    editor.remove_remote(key);
}

/// Removes a closed link's interest from every account.
pub(crate) struct LinkRemoval {
    link: u64,
    accounts: Vec<Arc<Account>>,
    /// What is left to remove from the last of `accounts`, once it has been looked at: the peer's
    /// own interest, and that behind leaf links.
    keys: Option<[Vec<Key>; 2]>,
}

impl LinkRemoval {
    pub(crate) fn new(link: &Link, accounts: Vec<Arc<Account>>) -> Self {
        Self { link: link.id, accounts, keys: None }
    }

    pub(crate) fn step(&mut self, cx: &mut Context<'_>) -> bool {
        while !cx.is_full()
            && let Some(account) = self.accounts.last()
        {
            let mut editor = cx.edit(account);
            let [own, behind_leaves] = self.keys.get_or_insert_with(|| {
                let Tables { by_link, leaves, .. } = &mut *editor.tables;
                [by_link, &mut leaves.by_link]
                    .map(|it| it.remove(&self.link).unwrap_or_default().into_keys().collect())
            });
            if let Some(key) = own.pop() {
                editor.remove_remote(key);
            } else if let Some(key) = behind_leaves.pop() {
                editor.remove_leaf(key);
            } else {
                (self.keys, _) = (None, self.accounts.pop());
            }
        }
        self.accounts.is_empty()
    }
}
