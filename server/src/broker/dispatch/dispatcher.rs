//! The context of one delivery, and the message that it delivers.

use std::time::Instant;

use midge_proto::{Message, Subject};

use super::state::DispatchState;
use crate::broker::account::{Account, Tables};
use crate::broker::endpoint::{Source, Subscriber};
use crate::transport::Condition;

/// How the reply subject of a message from a stream starts.
pub(crate) const ACK_PREFIX: &[u8] = b"$JS.ACK.";

/// One account's tables under their lock, and where deliveries are written.
pub(crate) struct Dispatcher<'a> {
    pub account: &'a Account,
    pub tables: &'a Tables,
    pub state: &'a mut DispatchState,
    pub now: Instant,
}

/// A message, and what is known of its way so far.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    /// It is matched and permitted by this message's subject.
    pub message: &'a Message<'a>,
    /// The subject that clients see instead: the one under which a stream stored the message.
    pub shown_as: Option<Subject<&'a [u8]>>,
    /// Who published it, if that happened on this node.
    pub publisher: Option<&'a Subscriber>,
    /// The id of a publisher that wants no echo, or 0.
    pub skipped_subscriber: u64,
    pub is_from_link: bool,
    /// How it came into its present account.
    pub source: &'a Source<'a>,
    /// Whether it came through a service import. It then leaves through no stream export.
    pub is_imported: bool,
    /// Whether a mirror or a source sends it to its origin.
    pub is_from_copier: bool,
}

impl<'a> Envelope<'a> {
    /// A message that the node makes up, outside any attachment.
    #[inline(always)]
    pub(crate) fn new(message: &'a Message<'a>) -> Self {
        Self {
            message,
            shown_as: None,
            publisher: None,
            skipped_subscriber: 0,
            is_from_link: false,
            source: &Source::HERE,
            is_imported: false,
            is_from_copier: false,
        }
    }
}

/// What came of offering a message to a local sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Taken,
    /// The sink could have taken it, but is in a worse condition than was asked for.
    Withheld(Condition),
    /// The sink is closed, at its limit, or the publisher's own.
    Unable,
    /// Permissions forbid the sink this message.
    Denied,
}

/// Every sink that is not closed is in a better condition than this.
pub(super) const ANY_OPEN_SINK: Condition = Condition::Closed;
