//! Tests of certificate validation through the crate's public API.

mod chains;
mod files;
