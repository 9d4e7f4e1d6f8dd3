//! Accounts, who is subscribed to what in each, and the delivery of messages.
//!
//! A session opens a [`Batch`] for each read, runs that read's operations on it, and flushes what
//! it returns. The broker owns no socket and no task. Every account has its own lock, and a batch
//! never waits for one account's lock while it holds another's.
//!
//! Each row uses only the rows below it.
//!
//! | Module | Job |
//! |---|---|
//! | `local_client` | [`LocalClient`]: requests and replies for code inside the node |
//! | `handle` | [`Broker`]: the node's entry point |
//! | `batch`, `inspect` | [`Batch`]: the operations of one read; views for monitoring |
//! | `pipeline` | The steps of a publish: mapping, permission, imports, no-responders |
//! | `interest` | Subscribing, unsubscribing, and interest that links bring and are told |
//! | `context`, `locks`, `editor` | The locks and memory of one batch; changes to one account |
//! | `leaf_announcer` | The weights that leaf links are told, and that routes are told of leaves |
//! | `dispatch` | Matching, queue choice and framing within one account; trace events |
//! | `shared`, `account` | What all batches share; an account's tables |
//! | `endpoint` | The receivers: clients, links and mailboxes |

mod account;
mod batch;
mod context;
mod dispatch;
mod editor;
mod endpoint;
mod handle;
mod inspect;
mod interest;
mod leaf_announcer;
mod local_client;
mod locks;
mod pipeline;
mod shared;
#[cfg(test)]
mod tests;

pub(crate) use account::{Account, AccountSpec, Attachment, PublishOptions};
pub(crate) use batch::Batch;
#[cfg(test)]
pub(crate) use context::seed_queue_choice;
pub(crate) use endpoint::{
    Client, Closed, CongestedReaders, Dialect, Direction, Endpoint, FIRST_LEAF_ID, Inbound,
    Interest, InterestChange, InterestEvent, LeafTerms, Link, LinkIn, LinkKind, LinkOut, Mail,
    Mailbox, MailboxOwner, NamedOrigins, Principal, Profile, Relay, Retry, RetryKind, Rights,
    queue_name,
};
pub(crate) use handle::Broker;
pub(crate) use inspect::SubscriptionView;
pub(crate) use interest::{LeafAttachment, RemoteSpec, SnapshotCursor, SubSpec};
pub(crate) use local_client::{Delivery, LocalClient};
pub(crate) use pipeline::REQUEST_INFO;
pub(crate) use shared::ServerIdentity;
