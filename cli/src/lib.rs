//! The `midge` command: publish, subscribe, benchmark and inspect any NATS server.

pub mod connection;
pub mod load;
mod terminal;
