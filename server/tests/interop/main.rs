//! midge with other people's programs: nats-server, the official CLI and clients, and a browser.
//!
//! `.ci/interop` runs these tests; plain `cargo test` does not, since it must need only Rust.
//! With `INTEROP_MIDGE=nats-server`, that program plays midge's part, which tests the tests.

mod accounts;
mod browser;
#[expect(dead_code, reason = "shared with the tests of embedded nodes")]
#[path = "../it/certificates.rs"]
mod certificates;
mod clients;
mod differential;
#[expect(dead_code, reason = "shared with the tests of embedded nodes")]
#[path = "../it/fixture.rs"]
mod fixture;
mod harness;
mod jetstream;
mod leafnodes;
mod migration;
#[expect(dead_code, reason = "shared with the tests of embedded nodes")]
#[path = "../it/operator/mint.rs"]
mod mint;
mod mixed_cluster;
mod monitoring;
mod operator;
