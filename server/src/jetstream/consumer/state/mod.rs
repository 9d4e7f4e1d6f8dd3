//! The replicated half: what commands change and checkpoints keep.
//!
//! Nothing here reads a clock or a random number, and the only I/O is the stream's message log.

mod awaited;
mod changes;
mod command;
mod consumer;
mod index;
mod machine;
mod op;
mod progress;
mod selection;
mod sweep;

pub(super) use awaited::{Awaited, AwaitedSet, Wait};
pub(super) use changes::Changes;
pub(super) use command::CommandBuf;
pub(super) use consumer::Consumer;
pub(super) use index::{FilterIndex, IndexKeys};
pub(crate) use machine::Consumers;
pub(super) use machine::Running;
pub(super) use op::{Op, OpBuf};
pub(super) use progress::{Position, Progress};
