//! One running consumer. Nothing here reads a clock: every step is handed the time.

mod ack;
mod active;
mod advisory;
mod backlog;
mod flow;
mod framing;
mod info;
mod pin;
mod pull;
mod pull_queue;
mod push;
mod rate;
mod schedule;
mod status;
mod tracker;
mod wake;

pub(super) use active::{ActiveConsumer, Inlet};
pub(super) use advisory::{Advisory, advise};
pub(crate) use info::ConsumerInfo;
pub(super) use status::Status;
