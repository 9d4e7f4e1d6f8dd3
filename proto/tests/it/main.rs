//! Tests of the public interface.

#[cfg(feature = "codec")]
mod codec;
mod documents;
mod filters;
mod grammar;
mod headers;
mod leaves;
mod lengths;
mod properties;
mod routes;
mod stream;

use proptest::test_runner::{Config, RngSeed};

/// The same cases at every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
