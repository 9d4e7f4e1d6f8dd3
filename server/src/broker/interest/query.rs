//! Whether anybody would get a message.

use std::sync::Arc;

use midge_proto::{Subject, Word};
use midge_sublist::Sublist;

use crate::broker::account::{Account, PathId, Sink};
use crate::broker::context::Context;
use crate::broker::dispatch::{DispatchState, Dispatcher};
use crate::broker::endpoint::queue_name;

/// Whether any subscriber matches `subject`.
pub(crate) fn has_interest(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    subject: Subject<&[u8]>,
) -> bool {
    ask(cx, account, subject, |to, subject| {
        to.tables.local.has_interest(subject)
            || to.tables.remote.has_interest(subject)
            || to.tables.leaves.interest.has_interest(subject)
    })
}

/// Puts a question about `subject` to its account. The reply subject of a request that this node
/// has imported is first followed back to the caller's own.
fn ask(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    subject: Subject<&[u8]>,
    question: fn(Dispatcher<'_>, Subject<&[u8]>) -> bool,
) -> bool {
    if let Some((caller, path)) = PathId::parse(&cx.shared.reply_prefix, subject) {
        return cx.find(caller).is_some_and(|caller| {
            let reply = caller.reply_paths.lock().peek(path, &account.key, cx.now).cloned();
            reply.is_some_and(|reply| ask(cx, &caller, reply.borrowed(), question))
        });
    }
    cx.enter(account);
    question(cx.dispatcher().0, subject)
}

/// Whether anybody is subscribed to this very subject, in the group `queue` or in none.
pub(crate) fn has_exact_interest(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    subject: Subject<&[u8]>,
    queue: Option<Word<&[u8]>>,
) -> bool {
    cx.enter(account);
    let (to, _) = cx.dispatcher();
    has_set(&to.tables.local, to.state, subject, queue)
        || has_set(&to.tables.remote, to.state, subject, queue)
        || has_set(&to.tables.leaves.interest, to.state, subject, queue)
}

fn has_set<T>(
    table: &Sublist<T>,
    state: &mut DispatchState,
    subject: Subject<&[u8]>,
    queue: Option<Word<&[u8]>>,
) -> bool {
    state.match_in(table, subject).sets().map(|id| table.set(id)).any(|set| {
        set.filter.as_subject() == subject && set.queue.map(queue_name::unscoped) == queue
    })
}

/// Whether anybody but the node itself listens to `subject`.
pub(crate) fn has_outside_interest(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    subject: Subject<&[u8]>,
) -> bool {
    cx.enter(account);
    let (_, tables) = cx.current();
    let is_internal =
        |sink: &Sink| sink.subscription().is_some_and(|it| it.subscriber.client().is_none());
    tables.remote.has_interest(subject)
        || tables.leaves.interest.has_interest(subject)
        || !tables.local.matching(subject).all(is_internal)
}
