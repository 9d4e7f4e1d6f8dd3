//! The threads that run connections, and when they sleep.

pub(super) mod coalescing;
mod load;
pub(super) mod memory_limit;
pub(super) mod offload;
pub(super) mod polling;
mod scheduling;
pub(super) mod trimming;
pub(super) mod workers;
