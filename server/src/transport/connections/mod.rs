//! An established connection as its task sees it.

pub(super) mod connection;
pub(super) mod inbox;
mod yielding;
