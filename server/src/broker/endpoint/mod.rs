//! The receivers of messages: a client, a link to another server, or a mailbox inside the node.

mod barrier;
mod client;
mod link;
mod link_kind;
mod mailbox;
mod pacing;
pub(crate) mod queue_name;
mod subscriber;

pub(crate) use client::{Client, Closed, Profile};
pub(crate) use link::{
    Dialect, InterestChange, InterestEvent, Link, LinkIn, LinkOut, Pick, Relay, Retry, RetryKind,
};
pub(crate) use link_kind::{Direction, FIRST_LEAF_ID, LeafTerms, LinkKind, NamedOrigins};
pub(super) use link_kind::{Source, Zone};
pub(crate) use mailbox::{Inbound, Mail, Mailbox, MailboxOwner};
pub(crate) use pacing::{CongestedReaders, Interest};
pub(super) use subscriber::{AccountName, Framing, Subscriber};
pub(crate) use subscriber::{Endpoint, Principal, Rights};
