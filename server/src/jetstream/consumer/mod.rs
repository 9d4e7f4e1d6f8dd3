//! Consumers: cursors over a stream, with the messages that they have delivered and still await.
//!
//! [`Consumers`] is part of the stream's state machine, and only committed commands change it.
//! [`ConsumerRuntime`] runs beside it on the leader. It keeps a working copy of each consumer that
//! is ahead of the machine, so that no delivery waits for the disk, and it records the difference
//! in commands. An ack is confirmed once its command has been applied. A crash loses only the
//! working copies' lead, so messages may come again but none is skipped.
//!
//! | Folder | Job |
//! |---|---|
//! | `runtime/` | All consumers of a stream: API calls, who runs next, what is proposed |
//! | `delivery/` | One running consumer: pulls, pushes, acks and timers |
//! | `state/` | What is stored, and the commands that change it |
//! | `config/` | Fields, defaults and validation |

mod config;
mod delivery;
mod runtime;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use delivery::ConsumerInfo;
pub(crate) use runtime::{ConsumerCall, ConsumerRuntime};
pub(crate) use state::Consumers;
