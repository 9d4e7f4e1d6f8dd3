//! Whole clusters on a simulated network and clock.
//!
//! Every node is the real thing but for its driver: membership, sessions, dialects and broker.
//! A history is a pure function of its seed. It starts nodes and injects faults while
//! clients subscribe and publish, then lets the faults stop and checks what the cluster settles to.
//!
//! `MIDGE_HISTORIES=10000` runs more of them, and `MIDGE_SEED=n` replays one.

mod clients;
mod history;
mod leaves;
mod network;
mod world;

use std::ops::Range;
use std::panic::{catch_unwind, resume_unwind};

const DEFAULT_HISTORIES: u64 = 200;

fn number_from_env(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

fn seeds() -> Range<u64> {
    match number_from_env("MIDGE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from_env("MIDGE_HISTORIES").unwrap_or(DEFAULT_HISTORIES),
    }
}

fn replayable<T>(seed: u64, run: fn(u64) -> T) -> T {
    catch_unwind(|| run(seed)).unwrap_or_else(|panic| {
        eprintln!("Replay this history with MIDGE_SEED={seed}");
        resume_unwind(panic)
    })
}

#[test]
fn every_tree_of_hubs_and_leaves_ends_with_exact_interest_and_no_duplicate_or_lost_job() {
    let deliveries: usize = seeds().map(|seed| replayable(seed, leaves::run)).sum();
    println!("Trees {:?}: {deliveries} deliveries checked", seeds());
}

#[test]
fn every_history_ends_in_a_full_mesh_with_exact_interest_and_no_duplicate_or_lost_job() {
    let seeds = seeds();
    let (mut deliveries, mut largest) = (0, 0);
    for seed in seeds.clone() {
        let outcome = replayable(seed, history::run);
        deliveries += outcome.deliveries;
        largest = outcome.nodes.max(largest);
    }
    println!("Histories {seeds:?}: up to {largest} nodes, {deliveries} deliveries checked");
}

#[test]
fn a_seed_replays_byte_for_byte() {
    for seed in 0..8 {
        assert_eq!(history::run(seed), history::run(seed), "seed {seed}");
    }
}
