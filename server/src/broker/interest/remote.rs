//! The interest that links bring.

use std::sync::Arc;

use midge_proto::{Filter, Word};
use midge_sublist::Key;

use crate::broker::account::{Account, RemoteInterest, Tables};
use crate::broker::context::Context;
use crate::broker::editor::Editor;
use crate::broker::endpoint::Link;

/// One piece of a peer's interest.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct RemoteSpec<'a> {
    pub filter: Filter<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    /// The leaf cluster that the subscribers are in, unless they are the peer's own clients.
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
    let mut editor = cx.edit(&account);
    let hash = editor.tables.hash(spec);
    let is_same = |tables: &Tables, key| {
        let is_in_set =
            |set: midge_sublist::Set<'_, _>| set.filter == spec.filter && set.queue == spec.queue;
        tables.remote.set_of(key).is_some_and(is_in_set) && origin_of(tables, key) == spec.origin
    };
    match find(editor.tables, link, hash, is_same) {
        Some(key) if weight == 0 => remove(&mut editor, link, hash, key),
        Some(key) => {
            editor.tables.remote.get_mut(key).expect("it was just found").weight = weight;
        }
        None if weight == 0 => {}
        None => add(&mut editor, link, hash, spec, weight),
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
    if find(editor.tables, link, hash, |tables, key| origin_of(tables, key) == Some(sid)).is_none()
    {
        add(&mut editor, link, hash, RemoteSpec { filter, queue, origin: Some(sid) }, 1);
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
    if let Some(key) = find(editor.tables, link, hash, |it, key| origin_of(it, key) == Some(sid)) {
        remove(&mut editor, link, hash, key);
    }
}

fn origin_of(tables: &Tables, key: Key) -> Option<Word<&[u8]>> {
    tables.remote.get(key)?.origin.as_ref().map(Word::borrowed)
}

fn find(
    tables: &Tables,
    link: &Link,
    hash: u32,
    is_wanted: impl Fn(&Tables, Key) -> bool,
) -> Option<Key> {
    tables.by_link.get(&link.id)?.find(hash, |key| is_wanted(tables, key))
}

fn add(editor: &mut Editor<'_>, link: &Arc<Link>, hash: u32, spec: RemoteSpec<'_>, weight: u32) {
    let origin = spec.origin.map(|origin| origin.to_storage());
    let interest = RemoteInterest { link: link.clone(), weight, origin };
    editor.add_remote(hash, spec.filter, spec.queue, interest);
}

fn remove(editor: &mut Editor<'_>, link: &Link, hash: u32, key: Key) {
    editor.tables.by_link.get_mut(&link.id).into_iter().for_each(|keys| keys.remove(hash, key));
    editor.remove_remote(key);
}

/// Removes a closed link's interest from every account.
pub(crate) struct LinkRemoval {
    link: u64,
    accounts: Vec<Arc<Account>>,
    /// What is left to remove from the last of `accounts`, once it has been looked at.
    keys: Option<Vec<Key>>,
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
            let keys = self.keys.get_or_insert_with(|| {
                editor.tables.by_link.remove(&self.link).unwrap_or_default().into_keys().collect()
            });
            match keys.pop() {
                Some(key) => editor.remove_remote(key),
                None => (self.keys, _) = (None, self.accounts.pop()),
            }
        }
        self.accounts.is_empty()
    }
}
