//! Tests of the server through its public API and its binary.

mod accounts;
mod backpressure;
mod client;
mod config;
#[allow(dead_code)]
mod fixture;
