//! Client connections: the handshake, the operations, and the list of who is connected.
//!
//! This folder knows nothing of routes. What clients are told about the cluster reaches it as a
//! [`Presence`].

mod hub;
mod liveness;
mod login;
mod operations;
mod registry;
mod session;
mod settings;
mod trace;

pub use hub::PROTOCOL_VERSION;
pub(crate) use hub::{Hub, NodeIdentity, Presence};
pub(crate) use registry::{ClientEvent, Registry, Totals};
pub(crate) use session::{run, serve};
pub(crate) use settings::Settings;
