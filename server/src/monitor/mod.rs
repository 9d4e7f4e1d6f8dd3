//! The monitoring port: nats-server's JSON endpoints, Prometheus metrics and the status page.
//!
//! Everything here only reads, and needs no login.

mod background;
mod endpoints;
mod metrics;
mod query;
mod reply;
mod server;
mod status_page;

pub(crate) use server::{Monitor, Security};
