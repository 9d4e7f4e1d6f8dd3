//! Tests of the server through its public API and its binary.

mod accounts;
mod auth;
mod backpressure;
mod binary;
mod certificate_checks;
mod certificates;
mod client;
mod cluster;
mod config;
#[allow(dead_code)]
mod fixture;
mod isolation;
mod leaf;
mod loopback;
mod monitor;
mod operator;
mod overload;
mod permissions;
#[cfg(target_os = "linux")]
mod process_limits;
mod reload;
mod replication;
mod streams;
mod system;
mod tls;
mod websocket;
