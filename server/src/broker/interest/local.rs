//! The subscriptions of this node's clients and mailboxes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::vec;

use midge_proto::{ProtocolError, Subject, Word};
use midge_sublist::{Key, Set};

use super::imports::apply_shadow_edits;
use crate::broker::account::{Account, Attachment, Subscription};
use crate::broker::context::Context;
use crate::broker::dispatch::VISIT_COST;
use crate::broker::editor::Editor;
use crate::broker::endpoint::{Principal, Subscriber, queue_name};

/// What a SUB asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SubSpec<'a> {
    pub subject: Subject<&'a [u8]>,
    pub queue: Option<Word<&'a [u8]>>,
    pub sid: Word<&'a [u8]>,
}

/// Adds a subscription, unless the subscriber already has one with this sid.
pub(crate) fn subscribe(
    cx: &mut Context<'_>,
    by: &Attachment,
    SubSpec { subject, queue, sid }: SubSpec<'_>,
) -> Result<(), ProtocolError> {
    let Attachment { account, subscriber, principal, .. } = by;
    let Principal { rights, max_subscriptions, max_subscription_tokens } = principal;
    if let Some(rights) = rights {
        cx.scratch.state.staging.spend(rights.permissions.scanned_entries() * VISIT_COST);
    }
    let is_reserved = subscriber.client().is_some() && queue.is_some_and(queue_name::is_reserved);
    if is_reserved
        || rights.as_ref().is_some_and(|it| !it.permissions.may_subscribe(subject, queue))
    {
        let (subject, queue) = (subject.to_storage(), queue.map(|queue| queue.to_storage()));
        return Err(ProtocolError::SubscribeDenied { subject, queue, revoked: None });
    } else if max_subscription_tokens.is_some_and(|max| subject.tokens().count() > max) {
        return Err(ProtocolError::TooManyTokens(subject.to_storage()));
    }
    let filter = subject.into_filter();
    let is_guarded =
        rights.as_ref().zip(filter.ok()).is_some_and(|(it, filter)| it.guard(filter, queue));

    remove_spent(cx);
    let mut editor = cx.edit(account);
    let hash = editor.tables.hash_sid(sid);
    let exists = editor.tables.find_subscription(subscriber.id, sid, hash).is_some()
        && !remove_if_spent(&mut editor, subscriber, sid);
    let count = || editor.tables.by_subscriber.get(&subscriber.id).map_or(0, |keys| keys.len());
    let result = match filter {
        _ if max_subscriptions.is_some_and(|max| count() >= max) => {
            Err(ProtocolError::TooManySubscriptions)
        }
        _ if exists => Ok(()),
        Err(_) => Err(ProtocolError::InvalidSubject),
        Ok(filter) => {
            let subscription = Subscription::new(subscriber.clone(), sid, is_guarded);
            editor.add_subscription(subscription, hash, filter, queue);
            Ok(())
        }
    };
    apply_shadow_edits(cx);
    result
}

/// Ends a subscription now, or after `max` messages counted from its start.
pub(crate) fn unsubscribe(
    cx: &mut Context<'_>,
    by: &Attachment,
    sid: Word<&[u8]>,
    max: Option<u64>,
) {
    let mut editor = cx.edit(&by.account);
    let hash = editor.tables.hash_sid(sid);
    let Some(key) = editor.tables.find_subscription(by.subscriber.id, sid, hash) else { return };
    let subscription = editor.tables.subscription(key).filter(|it| !it.is_spent());
    let goes_on =
        subscription.zip(max.filter(|&max| max > 0)).is_some_and(|(subscription, max)| {
            subscription.max.store(max, SeqCst);
            !subscription.is_spent()
        });
    if !goes_on {
        editor.remove_subscription(&by.subscriber, hash, key);
        apply_shadow_edits(cx);
    }
}

/// Removes the subscriptions that this batch has taken to their limit.
#[inline]
pub(crate) fn remove_spent(cx: &mut Context<'_>) {
    while let Some((subscriber, sid)) = cx.scratch.state.spent.pop() {
        if let Some(account) = cx.find(subscriber.account.as_bytes()) {
            remove_if_spent(&mut cx.edit(&account), &subscriber, sid.borrowed());
            apply_shadow_edits(cx);
        }
    }
}

/// Returns whether there was such a subscription and it had reached its limit.
fn remove_if_spent(editor: &mut Editor<'_>, subscriber: &Subscriber, sid: Word<&[u8]>) -> bool {
    let hash = editor.tables.hash_sid(sid);
    let key = editor.tables.find_subscription(subscriber.id, sid, hash);
    let spent =
        key.filter(|&key| editor.tables.subscription(key).is_some_and(Subscription::is_spent));
    spent.inspect(|&key| editor.remove_subscription(subscriber, hash, key)).is_some()
}

/// Ends all of an attachment's subscriptions and watches.
pub(crate) struct Departure {
    account: Arc<Account>,
    keys: Box<dyn ExactSizeIterator<Item = Key> + Send>,
}

impl Departure {
    /// `None` if there is nothing to end, which is found out without a lock.
    pub(crate) fn begin(cx: &mut Context<'_>, attachment: Attachment) -> Option<Self> {
        let Attachment { account, subscriber, .. } = attachment;
        subscriber.has_entries.load(Relaxed).then(|| {
            let tables = cx.edit(&account).tables;
            tables.watches.remove_all(subscriber.id);
            let keys = tables.by_subscriber.remove(&subscriber.id).unwrap_or_default();
            if tables.by_subscriber.capacity() / 8 > tables.by_subscriber.len().max(8) {
                tables.by_subscriber.shrink_to_fit();
            }
            subscriber.note_subscriptions(0);
            Self { account, keys: Box::new(keys.into_keys()) }
        })
    }

    pub(crate) fn step(&mut self, cx: &mut Context<'_>) -> bool {
        while !cx.is_full()
            && let Some(key) = self.keys.next()
        {
            cx.edit(&self.account).remove_local(key);
        }
        apply_shadow_edits(cx);
        self.keys.len() == 0
    }
}

/// Judges an attachment's subscriptions by new rights, and ends those that are now forbidden.
pub(crate) struct RightsUpdate {
    keys: vec::IntoIter<(u32, Key)>,
    /// What the subscriber is to be told.
    pub revoked: Vec<ProtocolError>,
}

impl RightsUpdate {
    pub(crate) fn begin(cx: &mut Context<'_>, of: &Attachment) -> Self {
        cx.enter(&of.account);
        let keys = cx.current().1.by_subscriber.get(&of.subscriber.id);
        let keys: Vec<_> = keys.into_iter().flat_map(|keys| keys.iter()).collect();
        Self { keys: keys.into_iter(), revoked: Vec::new() }
    }

    pub(crate) fn step(&mut self, cx: &mut Context<'_>, of: &Attachment) -> bool {
        let rights = of.principal.rights.as_deref();
        while !cx.is_full()
            && let Some((hash, key)) = self.keys.next()
        {
            let mut editor = cx.edit(&of.account);
            let entries = rights.map_or(0, |rights| rights.permissions.scanned_entries());
            editor.state.staging.spend(entries * VISIT_COST);
            let found = editor.tables.local.set_of(key).zip(editor.tables.subscription(key));
            let Some((Set { filter, queue, .. }, subscription)) = found else { continue };
            subscription
                .is_guarded
                .store(rights.is_some_and(|it| it.guard(filter, queue)), Relaxed);
            if rights.is_some_and(|it| !it.permissions.may_subscribe(filter.as_subject(), queue)) {
                self.revoked.push(ProtocolError::SubscribeDenied {
                    subject: filter.as_subject().to_storage(),
                    queue: queue.map(|queue| queue.to_storage()),
                    revoked: Some(subscription.sid.to_storage()),
                });
                editor.remove_subscription(&of.subscriber, hash, key);
            }
        }
        apply_shadow_edits(cx);
        self.keys.len() == 0
    }
}
