//! Tests of the server through its public API and its binary.

mod config;
#[allow(dead_code)]
mod fixture;
