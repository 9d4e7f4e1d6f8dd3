//! The threads that run connections, and when they sleep.

pub(super) mod coalescing;
pub(super) mod dialogue;
pub(super) mod idleness;
pub(super) mod memory;
pub(super) mod memory_limit;
pub(super) mod offload;
pub(super) mod polling;
mod scheduling;
pub(super) mod workers;
