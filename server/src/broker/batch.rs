//! The operations of one read, or of one turn of a task inside the node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use midge_proto::{Encode, Filter, Message, Parser, Side, Subject, Word};

use super::account::Attachment;
use super::context::Context;
use super::endpoint::{CongestedReaders, Link, LinkIn, Retry};
use super::interest::{self, LeafAttachment, RemoteSpec, SnapshotCursor, SubSpec};
use super::pipeline::{self, Denied, Outcome};
use crate::transport::Unflushed;

/// Holds accounts' locks and staged output. It must not be kept across an `await`, and must be
/// ended with [`Batch::finish`].
pub(crate) struct Batch<'a>(pub(super) Context<'a>);

impl Batch<'_> {
    /// The one clock reading of this batch.
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.0.now
    }

    /// Whether it is time to finish, so that others get the locks and the thread.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Sends `op` on the batch's own connection, in order with the messages for it.
    pub(crate) fn reply(&mut self, op: &impl Encode) {
        self.0.reply(op);
    }

    /// Notes that the sender is probably waiting for something to come back.
    #[inline]
    pub(crate) fn expect_answer(&mut self) {
        self.0.unflushed.expects_answer = true;
    }

    /// Queues the batch's output and releases its locks.
    pub(crate) fn finish(mut self) -> Unflushed {
        interest::remove_spent(&mut self.0);
        self.0.finish()
    }

    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        by: &Attachment,
        message: &Message<'_>,
    ) -> Result<Outcome, Denied> {
        pipeline::publish(&mut self.0, by, message)
    }

    /// Prepares for the messages that `input` starts with. Call it again once no more than the
    /// returned number of bytes is left.
    #[inline]
    pub(crate) fn look_ahead<S: Side>(
        &mut self,
        by: &Attachment,
        parser: &Parser<S>,
        input: &[u8],
    ) -> usize {
        pipeline::look_ahead(&mut self.0, by, parser, input)
    }

    /// Routes a message by `to`, and shows it under its own subject: how a consumer delivers.
    #[inline]
    pub(crate) fn deliver_as(
        &mut self,
        by: &Attachment,
        to: Subject<&[u8]>,
        message: &Message<'_>,
    ) -> Outcome {
        pipeline::deliver_as(&mut self.0, by, to, Some(message.subject), message)
    }

    /// Publishes what a mirror or a source sends to its origin. Unlike the node's other messages
    /// it is mapped, and may create or delete a consumer, acknowledge, or answer flow control.
    pub(crate) fn call_origin(&mut self, by: &Attachment, message: &Message<'_>) -> Outcome {
        pipeline::call_origin(&mut self.0, by, message)
    }

    /// Adds a subscription, unless the attachment already has one with this sid.
    pub(crate) fn subscribe(&mut self, by: &Attachment, spec: SubSpec<'_>) -> Result<(), Denied> {
        interest::subscribe(&mut self.0, by, spec).map_err(Box::new)
    }

    /// Ends a subscription now, or after `max` messages counted from its start.
    pub(crate) fn unsubscribe(&mut self, by: &Attachment, sid: Word<&[u8]>, max: Option<u64>) {
        interest::unsubscribe(&mut self.0, by, sid, max);
    }

    /// Whether any subscriber here or behind a link matches `subject`.
    pub(crate) fn has_interest(&mut self, by: &Attachment, subject: Subject<&[u8]>) -> bool {
        interest::has_interest(&mut self.0, &by.account, subject)
    }

    /// Whether anybody is subscribed to this very subject, in the group `queue` or in none.
    pub(crate) fn has_exact_interest(
        &mut self,
        by: &Attachment,
        subject: Subject<&[u8]>,
        queue: Option<Word<&[u8]>>,
    ) -> bool {
        interest::has_exact_interest(&mut self.0, &by.account, subject, queue)
    }

    /// Whether anybody but the node itself listens to `subject`.
    pub(crate) fn has_outside_interest(
        &mut self,
        by: &Attachment,
        subject: Subject<&[u8]>,
    ) -> bool {
        interest::has_outside_interest(&mut self.0, &by.account, subject)
    }

    /// Tells the attachment's mailbox whenever a subscription to this very subject comes or goes.
    pub(crate) fn watch_interest(
        &mut self,
        by: &Attachment,
        subject: Subject<&[u8]>,
        sid: Word<&[u8]>,
    ) {
        by.subscriber.has_entries.store(true, Relaxed);
        self.0.edit(&by.account).tables.watches.add(&by.subscriber, subject, sid);
    }

    pub(crate) fn unwatch_interest(
        &mut self,
        by: &Attachment,
        subject: Subject<&[u8]>,
        sid: Word<&[u8]>,
    ) {
        self.0.edit(&by.account).tables.watches.remove(by.subscriber.id, subject, sid);
    }

    /// Delivers a message from a link to this node's subscribers.
    #[inline(always)]
    pub(crate) fn receive(&mut self, incoming: &LinkIn<'_>, message: &Message<'_>) {
        pipeline::receive(&mut self.0, incoming, message);
    }

    /// Delivers a message from a leaf link, and passes it on. Fails if the peer was told that it
    /// may not send it.
    #[inline(always)]
    pub(crate) fn receive_from_leaf(
        &mut self,
        leaf: &LeafAttachment,
        (groups, retry): (&[Word<&[u8]>], Option<&Retry>),
        message: &Message<'_>,
    ) -> Result<(), Denied> {
        let (link, account, is_for_plain) =
            (leaf.link(), leaf.account().key.borrowed(), retry.is_none());
        let incoming =
            LinkIn { link, account, origin: None, is_for_plain, groups, retry, is_imported: false };
        pipeline::receive_from_leaf(&mut self.0, leaf, &incoming, message)
    }

    /// Records that a leaf link has `weight` such subscribers behind it. 0 means none any more.
    /// Returns `false` if new interest is refused because the link has `limit` entries.
    pub(crate) fn set_leaf_interest(
        &mut self,
        leaf: &LeafAttachment,
        set: (Filter<&[u8]>, Option<Word<&[u8]>>),
        weight: u32,
        limit: Option<usize>,
    ) -> bool {
        leaf.set_interest(&mut self.0, set, weight, limit)
    }

    /// Delivers a message from a link to the queue member with this client id and sid. Returns
    /// `false` if that member is gone or cannot take it.
    pub(crate) fn receive_for_member(
        &mut self,
        account: Word<&[u8]>,
        member: (u64, Word<&[u8]>),
        message: &Message<'_>,
    ) -> bool {
        pipeline::receive_for_member(&mut self.0, account, member, message)
    }

    /// Adds to `readers` those that are far behind when this batch delivers to them, until
    /// [`Batch::take_congested_readers`] is called.
    pub(crate) fn watch_congestion(&mut self, readers: CongestedReaders) {
        self.0.scratch.state.congested = Some(readers);
    }

    pub(crate) fn take_congested_readers(&mut self) -> CongestedReaders {
        self.0.scratch.state.congested.take().unwrap_or_default()
    }

    /// Records that a peer has `weight` such subscribers. 0 means none any more.
    pub(crate) fn set_remote_interest(
        &mut self,
        link: &Arc<Link>,
        account: Word<&[u8]>,
        spec: RemoteSpec<'_>,
        weight: u32,
    ) {
        interest::set_remote_interest(&mut self.0, link, account, spec, weight);
    }

    /// Records one subscription of a peer's client, in a dialect that has sids.
    pub(crate) fn add_remote_subscription(
        &mut self,
        link: &Arc<Link>,
        account: Word<&[u8]>,
        set: (Filter<&[u8]>, Option<Word<&[u8]>>),
        sid: Word<&[u8]>,
    ) {
        interest::add_remote_subscription(&mut self.0, link, account, set, sid);
    }

    pub(crate) fn remove_remote_subscription(
        &mut self,
        link: &Link,
        account: Word<&[u8]>,
        sid: Word<&[u8]>,
    ) {
        interest::remove_remote_subscription(&mut self.0, link, account, sid);
    }

    /// Tells a link of as much existing interest as fits this batch. Returns whether that was the
    /// last of it.
    pub(crate) fn send_snapshot(&mut self, link: &Link, cursor: &mut SnapshotCursor) -> bool {
        interest::send_snapshot(&mut self.0, link, cursor)
    }
}
