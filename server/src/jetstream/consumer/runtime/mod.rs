//! The leader's half: all that serves a stream's consumers and is not replicated.
//!
//! [`ConsumerRuntime::start`] builds it from the state machine alone, so another node can take over.

mod admission;
mod api;
mod call;
mod driver;
mod edit;
mod recorder;
mod table;

pub(crate) use call::ConsumerCall;
pub(crate) use driver::ConsumerRuntime;
