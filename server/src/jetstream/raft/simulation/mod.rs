//! Seeded histories of one stream's group. The replication code, the store and the stream's state
//! machine are the real ones. The network, the clock and the disks are simulated.
//!
//! `MIDGE_SEED` runs one seed, and `MIDGE_HISTORIES` sets how many are run.

mod checker;
mod network;
mod node;
mod world;

use std::panic::catch_unwind;

use checker::Sabotage;
use world::World;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<String, String> {
    let history = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async { World::new(seed, sabotage).run().await })
    };
    catch_unwind(history).unwrap_or_else(|_| Err("a panic".into()))
}

#[test]
fn histories_with_faults_lose_nothing_and_heal() {
    let first = setting("MIDGE_SEED");
    let count = setting("MIDGE_HISTORIES").unwrap_or(if first.is_some() { 1 } else { 4 });
    let failure = |seed| {
        let outcome = run(seed, None);
        let (Ok(report) | Err(report)) = &outcome;
        println!("MIDGE_SEED={seed}: {report}");
        outcome.is_err().then_some(seed)
    };
    let failed: Vec<_> = (first.unwrap_or(0)..).take(count as usize).filter_map(failure).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn is_caught(sabotage: Sabotage, verdict: &str) -> bool {
    (0..50).any(|seed| run(seed, Some(sabotage)).is_err_and(|why| why.contains(verdict)))
}

#[test]
fn an_acknowledgement_before_the_commit_is_caught() {
    assert!(is_caught(Sabotage::EarlyAck, "an acknowledged write is lost"));
}

#[test]
fn a_read_without_a_read_index_is_caught() {
    assert!(is_caught(Sabotage::StaleRead, "a stale read"));
}
