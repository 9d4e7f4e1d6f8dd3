//! What runs around one group's openraft instance on one node.
//!
//! Each loop sleeps until something pokes it, and sets a timer only while it has work left.
//!
//! | Module | Job |
//! |---|---|
//! | `supervisor` | Opens and closes the instance; says when to campaign, hand over or resign |
//! | `proposer`, `reads`, `members` | Do what the owner has asked for |
//! | `recovery` | Runs `founding`, `admission`, `refill` and `rescue` when they are called for |
//! | `requests`, `client` | Answer peers, and call them for openraft |
//! | `state` | What all of these share |

mod admission;
mod client;
mod founding;
mod members;
mod proposer;
mod reads;
mod recovery;
mod refill;
mod requests;
mod rescue;
mod state;
mod supervisor;

use std::sync::Arc;

pub(super) use requests::{answer, take_notice};
pub(crate) use state::Founding;
pub(super) use state::Replica;

/// Runs a replica until its owner drops it.
pub(super) async fn run(replica: &Arc<Replica>) {
    tokio::select! {
        biased;
        () = replica.storage.follow_store() => {}
        () = proposer::run(replica) => {}
        () = reads::run(replica) => {}
        () = supervisor::run(replica) => {}
        () = members::run(replica) => {}
        () = recovery::run(replica) => {}
    }
}
