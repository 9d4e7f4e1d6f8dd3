//! Client connections: the handshake, the operations, and the list of who is connected.
//!
//! A connection is [`Handshaking`](handshaking::Handshaking) until it has an identity, and then
//! [`Active`](active::Active). This folder knows nothing of routes: what clients are told about
//! the cluster reaches it as a [`Presence`](context::Presence).

mod active;
mod context;
mod handshaking;
mod lifecycle;
mod liveness;
mod operations;
mod preferences;
mod protocol_log;
mod registry;
mod session;
mod settings;

pub use context::PROTOCOL_VERSION;
pub(crate) use context::{API_LEVEL, ClientContext, NodeIdentity};
pub(crate) use lifecycle::{run, serve};
pub(crate) use registry::{ClientEvent, Totals};
pub(crate) use settings::Settings;
