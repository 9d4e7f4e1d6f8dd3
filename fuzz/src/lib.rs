//! What each fuzz target checks. A check takes any bytes, and panics if a promise is broken.
//!
//! The checks need no fuzzer, so ordinary tests replay the inputs in `seeds/`.

// The property tests' own oracles.
#[path = "../../sublist/tests/it/model.rs"]
mod model;
#[path = "../../proto/tests/it/stream.rs"]
mod stream;

mod accounts;
mod config;
mod connection;
mod links;
mod protocol;
mod raft;
mod store;
mod table;
mod tokens;

pub use accounts::accounts;
pub use config::config;
pub use connection::connection;
pub use links::links;
pub use protocol::{client, headers, route, server};
pub use raft::raft;
pub use store::store;
pub use table::sublist;
pub use tokens::tokens;

/// A check, as a fuzzer calls it.
pub type Check = fn(&[u8]);

/// Every check, by the name of its target and of its folder in `seeds/`.
pub const TARGETS: &[(&str, Check)] = &[
    ("accounts", accounts),
    ("client", client),
    ("config", config),
    ("connection", connection),
    ("headers", headers),
    ("links", links),
    ("raft", raft),
    ("route", route),
    ("server", server),
    ("store", store),
    ("sublist", sublist),
    ("tokens", tokens),
];
