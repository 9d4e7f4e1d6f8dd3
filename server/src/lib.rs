//! midge.

#[allow(dead_code, unused_imports)]
mod auth;
pub mod config;
pub mod logging;
#[allow(dead_code, unused_imports)]
mod transport;
