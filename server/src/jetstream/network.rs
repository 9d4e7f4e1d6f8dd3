//! What a stream asks of its account's subscriptions. Tests stand in for the broker here.

use midge_proto::{Filter, Subject};

/// Each call takes the account's lock, so none belongs on the path of a single message.
pub(crate) trait Network {
    /// Messages that match will arrive with `tag`. A tag has one filter at a time.
    fn subscribe(&mut self, filter: Filter<&[u8]>, tag: u32);

    fn unsubscribe(&mut self, tag: u32);

    /// Whether a message on `subject` would reach anybody. Wildcard subscriptions count.
    fn has_interest(&mut self, subject: Subject<&[u8]>) -> bool;

    /// Whether somebody subscribes to exactly `subject`: in the queue `group`, or else plainly.
    fn has_exact_interest(&mut self, subject: Subject<&[u8]>, group: Option<&[u8]>) -> bool;

    /// Whether a receiver of earlier deliveries to `subject` has yet to catch up. Bulk delivery
    /// there should pause; the stream reports a change of interest when it may go on. Takes no lock.
    fn is_behind(&self, subject: Subject<&[u8]>) -> bool;

    /// Asks to be told when exact interest in `subject` comes or goes. The news has `tag`.
    fn watch(&mut self, subject: Subject<&[u8]>, tag: u32);

    fn unwatch(&mut self, subject: Subject<&[u8]>, tag: u32);
}
