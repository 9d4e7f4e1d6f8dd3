#![doc = include_str!("../README.md")]

mod auth;
mod broker;
mod client;
mod cluster;
pub mod config;
mod jetstream;
mod jwt;
mod leaf;
mod link;
#[doc(hidden)]
pub mod logging;
mod login;
mod monitor;
mod node;
mod resolver;
mod snapshot;
mod system;
mod transport;
mod two_generation_map;

pub use client::PROTOCOL_VERSION;
pub use jetstream::StoreError;
#[doc(hidden)]
pub use node::testing;
pub use node::{Addresses, Node, ReloadError, StartError, check, start, start_reloadable};
pub use transport::TlsError;
