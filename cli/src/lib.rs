//! The `midge` command: publish, subscribe, benchmark and inspect any NATS server.

mod commands;
pub mod connection;
mod interrupt;
pub mod load;
mod message;
mod monitoring;
mod settings;
mod subprocess;
mod terminal;
mod units;

pub use commands::main;
