//! The load engine behind `midge bench` and the side-by-side harness.
//!
//! It has to cost less than the server that it measures, so it runs on one thread, writes
//! frames that were encoded in advance, and counts what arrives without parsing every frame.
//! Connecting and measuring are separate steps, so that a caller can warm up, and can read a
//! server's CPU time around the measured part alone.

mod barrier;
mod buffer;
mod client;
mod error;
mod flow;

mod pubsub;
mod requests;
mod run;
mod scanner;
mod script;
mod session;
mod tape;
mod waiting;

pub use barrier::Barrier;
pub use buffer::ReadBuffer;
pub use client::{Client, Endpoint, Placement};
pub use error::LoadError;
pub use flow::{Flow, Subscription};
pub use requests::Calls;
pub use run::{Limit, Report, Run};
pub use scanner::Arrival;
pub use session::Session;
pub use tape::Tape;
