//! The load engine behind `midge bench` and the side-by-side harness.
//!
//! It has to cost less than the server that it measures, so it runs on one thread, writes
//! frames that were encoded in advance, and counts what arrives without keeping payloads.
//! Connecting and measuring are separate steps, so that a caller can warm up, and can read a
//! server's CPU time around the measured part alone.

mod barrier;
mod client;
mod error;
mod flow;
mod pubsub;
mod read_buffer;
mod reassembler;
mod requests;
mod run;
mod scanner;
mod script;
mod send_buffer;
mod session;
mod waiting;

pub use barrier::Barrier;
pub use client::{Client, Endpoint, Placement};
pub use error::LoadError;
pub use flow::{Flow, Subscription};
pub use read_buffer::ReadBuffer;
pub use requests::Calls;
pub use run::{Limit, Report, Run};
pub use scanner::Received;
pub use send_buffer::SendBuffer;
pub use session::Session;
