//! The Raft connections of a node: one to each peer, shared by all groups.
//!
//! They take any pair of byte streams, and their time is tokio's, so the simulation runs them
//! unchanged. Dialling, TLS and credentials are the `cluster` module's job.

mod framing;
mod fuzzing;
mod link;
mod network;
mod wire;

pub(super) use framing::ConnectionError;
pub(crate) use fuzzing::check_frames;
pub(super) use link::Link;
pub(super) use network::Network;
pub(crate) use network::Peer;
pub(super) use wire::{
    Availability, Chunk, Condition, Cursor, Frame, Notice, Reply, Report, Request, Tail,
};
