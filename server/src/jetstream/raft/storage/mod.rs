//! What one replica keeps: its log, its vote, and the events that wait for its owner.
//!
//! It outlives the openraft instances that use it. An instance is closed and another opened
//! whenever the replica resigns, or its log changes in a way that openraft has no call for.

mod adapter;
mod events;
mod log;
mod record;
mod shared;

pub(super) use adapter::Adapter;
pub(super) use events::{Item, Job};
pub(super) use log::RaftLog;
pub(super) use record::Header;
pub(crate) use record::StoredGroup;
pub(super) use shared::{Flush, Storage};
