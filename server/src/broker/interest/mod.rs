//! Changes of interest: this node's subscriptions, peers' interest, and what links are told.
//!
//! A job that may be long is a value with a `step` method. Each step fills at most one batch and
//! returns whether the job is done, so that others get the lock in between.

mod announce;
mod imports;
mod leaves;
mod local;
mod query;
mod remote;

pub(crate) use announce::SnapshotCursor;
pub(super) use announce::{send_snapshot, set_link_permissions};
pub(super) use imports::RulesUpdate;
pub(super) use leaves::ImportsUpdate;
pub(crate) use leaves::LeafAttachment;
pub(crate) use local::SubSpec;
pub(super) use local::{Departure, RightsUpdate, remove_spent, subscribe, unsubscribe};
pub(super) use query::{has_exact_interest, has_interest, has_outside_interest};
pub(crate) use remote::RemoteSpec;
pub(super) use remote::{
    LinkRemoval, add_remote_subscription, remove_remote_subscription, set_remote_interest,
};
