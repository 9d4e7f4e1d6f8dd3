//! Leaf links: one account, carried over one connection between two clusters.
//!
//! What a link is told and passes on is the broker's business. This folder makes links, keeps
//! them alive and ends them. Each row uses only the rows below it.
//!
//! | Part | Its job |
//! |---|---|
//! | `service` | [`Leaves`]: the listener, the diallers, reloads and the end |
//! | `socketless` | Sessions for the simulation and for fuzzing |
//! | `acceptor`, `dialler`, `driver` | Own the sockets and the clock |
//! | `handshake`, `session` | Decide whether there is a link, and run it. They own no socket |
//! | `context` | What all links share, and the list of them |
//! | `peer`, `settings`, `dialect`, `login`, `urls`, `compression`, `hangup` | One piece each |

mod acceptor;
mod compression;
mod context;
mod dialect;
mod dialler;
mod driver;
mod handshake;
mod hangup;
mod login;
mod peer;
mod service;
mod session;
mod settings;
mod socketless;
mod urls;

pub(crate) use context::{Gate, Neighbourhood, Roster};
pub(crate) use peer::LeafPeer;
pub(crate) use service::Leaves;
pub(crate) use settings::Settings;
pub(crate) use socketless::{LeafEnd, LeafNode};
