//! Bytes on their way to a socket, and the limits on them.
//!
//! Output travels `staging` (per batch, no lock) → `outbox` (per connection) → socket.

mod backlog;
pub(super) mod budget;
pub(super) mod frames;
pub(super) mod outbox;
pub(super) mod pacing;
pub(super) mod staging;
pub(super) mod traffic;
