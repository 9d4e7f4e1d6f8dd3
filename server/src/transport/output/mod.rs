//! Bytes on their way to a socket, and the limits on them.
//!
//! Output travels `staging` (per batch, no lock) → `outbox` (per connection) → socket. `flush`
//! decides which thread takes the last step.

mod backlog;
pub(super) mod budget;
pub(super) mod flush;
mod frames;
pub(super) mod outbox;
pub(super) mod pacing;
mod payload;
pub(super) mod pool;
pub(super) mod staging;
pub(super) mod traffic;
