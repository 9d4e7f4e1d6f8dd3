//! A NATS message server that can be embedded.
//!
//! [`start`] runs a node on threads of its own and returns a [`Node`], which tells where it
//! listens and stops it. [`config::Options`] is plain data, and can also be read from a config
//! file in nats-server's syntax. The node logs through [`tracing`].
//!
//! ```
//! use midge_server::config::Options;
//!
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let node = midge_server::start(Options { port: 0, ..Options::default() })?;
//! let client = async_nats::connect(node.addresses().client.to_string()).await?;
//! client.publish("greeting", "hello".into()).await?;
//! client.flush().await?;
//! node.shutdown().await;
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod auth;
mod broker;
mod client;
mod cluster;
pub mod config;
pub mod logging;
mod monitor;
mod node;
mod snapshot;
mod system;
mod transport;

pub use client::PROTOCOL_VERSION;
#[doc(hidden)]
pub use node::testing;
pub use node::{Addresses, Node, ReloadError, StartError, start, start_reloadable};
pub use transport::TlsError;
