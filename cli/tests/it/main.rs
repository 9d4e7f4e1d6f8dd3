//! End-to-end tests of the `midge` binary.
//!
//! They run against a midge node in this process, or against the program that the environment
//! variable `NATS_SERVER_BIN` names.

#![cfg(unix)]

mod bench;
mod connecting;
mod contexts;
mod failover;
mod harness;
mod hung_commands;
mod inspecting;
mod official_flags;
mod pub_sub;
mod request_reply;
