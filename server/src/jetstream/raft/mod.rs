//! Replicated logs. This is the only module that names openraft, which decides every election and
//! commit.
//!
//! A node has one [`Consensus`], which runs all its groups and its Raft connections on one thread.
//! A state machine stays with its owner, which polls a [`Group`] for what has committed. Liveness
//! is judged for each node and not for each group, so an idle group sends nothing and runs no timer.
//!
//! Each row uses only the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `consensus` | A node's groups, its connections and its thread |
//! | `group`, `handle`, `copy` | What an owner calls; copying messages between replicas |
//! | `replica` | What runs around one openraft instance: elections, reads, members, refilling |
//! | `storage` | A replica's log, and the queue of events for its owner |
//! | `net` | Frames, connections, and which peers are live |
//! | `types`, `encoding`, `ids` | openraft's types, as midge chooses and writes them |

mod consensus;
mod copy;
mod encoding;
mod group;
mod handle;
mod ids;
mod net;
mod replica;
#[cfg(test)]
mod simulation;
mod storage;
mod types;

pub(crate) use consensus::{Consensus, Spec};
pub(crate) use group::{Event, Group, ReadTicket, Replicated};
pub(crate) use handle::{GroupHandle, Role, Status};
pub(crate) use ids::{GroupId, NodeId, RunId};
pub(crate) use net::check_frames;
pub(crate) use replica::Founding;
pub(crate) use storage::StoredGroup;
