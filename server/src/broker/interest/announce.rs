//! Tells links of interest that exists already: a new link, or all of them under new permissions.

use std::mem;
use std::sync::Arc;

use crate::auth::Permissions;
use crate::broker::account::Account;
use crate::broker::context::Context;
use crate::broker::editor::{Announcement, Editor};
use crate::broker::endpoint::{InterestEvent, Link};

/// A listed subscription uses up as much of a batch as this many bytes of output.
const LISTING_COST: usize = 32;

/// How far the snapshot for a new link has got.
#[derive(Default)]
pub(crate) struct SnapshotCursor {
    /// The accounts that are left, listed at the first step. The last is being sent.
    accounts: Option<Vec<Arc<Account>>>,
    set: usize,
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
        let (to, _) = cx.dispatcher();
        for (next, set) in to.tables.local.sets_from(cursor.set) {
            to.state.staging.spend(set.members.len() * LISTING_COST);
            let sinks = if to.tables.may_announce(set.filter) { set.members } else { &[] };
            for (index, sink) in sinks.iter().enumerate() {
                let event = InterestEvent::Listed { is_first: index == 0 };
                let announcement = Announcement { account, tables: to.tables, set, sink };
                announcement.send(link, event, set.members.len(), to.state);
            }
            cursor.set = next;
            if to.state.staging.is_full() {
                return false;
            }
        }
        accounts.pop();
        cursor.set = 0;
    }
    true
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
    let sets = tables.local.sets();
    for set in sets.filter(|set| tables.may_announce(set.filter) && !other.may_import(set.filter)) {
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
}
