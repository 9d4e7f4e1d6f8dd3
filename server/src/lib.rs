//! midge.

#[allow(dead_code, unused_imports)]
mod auth;
pub mod config;
#[allow(dead_code, unused_imports)]
mod transport;
