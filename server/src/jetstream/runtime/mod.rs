//! A stream as the scheduler runs it: from its creation or recovery until it is deleted or the
//! node stops.
//!
//! Everything here is local to this node: subscriptions, who waits for which command, and timers.
//! What must survive, or be the same on every replica, is in `machine`.

mod acks;
mod calls;
mod clustered;
mod copier;
mod direct;
mod expirer;
mod get;
mod intake;
mod origin;
mod scratch;
mod session;
mod status;
mod stream;
mod turn;

pub(crate) use clustered::spawn as spawn_clustered;
pub(crate) use stream::spawn;
