//! Real streams and consumers on a simulated disk, whose power is cut at random points.
//!
//! Clients publish, remove, fetch and acknowledge, and a ledger notes what they were told. After
//! each restart the streams must agree with the ledger, and with a machine that applied the same
//! commands without a crash. `MIDGE_SEEDS=0..10000` makes a long run.

mod ledger;
mod stream;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use fastrand::Rng;
use midge_store::{Error, Options, SimDisk, Store};

use super::replica::Replica;
use ledger::{Deletion, Ledger};
use stream::Stream;

const CRASHES: usize = 4;

/// Files of 4 KiB, so that a short run has checkpoints, compaction and recycled journal files.
fn small() -> Options {
    Options { journal_bytes: 64 << 10, cache_bytes: 8 << 10, ..Options::default() }
}

/// Starts a node, and checks what it has kept.
fn start(
    disk: &SimDisk,
    ledgers: &mut BTreeMap<String, Ledger>,
) -> Result<(Store, Vec<Stream>), Error> {
    let (store, logs) = Store::open_on(disk.clone(), small())?;
    let mut streams = Vec::new();
    for recovered in logs {
        assert!(!recovered.damaged, "a crash was taken for damage");
        let replica = Replica::recover(recovered).unwrap();
        let mut ledger = ledgers.remove(&replica.machine.config.name).expect("a stream came back");
        ledger.check_recovered(&replica);
        streams.push(Stream::resume(replica, ledger));
    }
    for (name, ledger) in std::mem::take(ledgers) {
        assert!(ledger.applied == 0 || ledger.deletion != Deletion::None, "{name} is lost");
    }
    Ok((store, streams))
}

/// Lets clients work until the disk fails or the time is up.
fn serve(store: &Store, streams: &mut Vec<Stream>, rng: &mut Rng) -> Result<(), Error> {
    for _ in 0..rng.u32(..600) {
        match rng.u8(..100) {
            0..20 => store.flush()?,
            20..26 => store.write_behind()?,
            26..36 if streams.len() < 3 => streams.push(Stream::create(store, rng)),
            _ => {
                let chosen = rng.usize(..streams.len().max(1));
                streams.get_mut(chosen).into_iter().for_each(|stream| stream.act(rng));
            }
        }
    }
    Ok(())
}

/// Returns how many publishes were acknowledged, and how many acks were confirmed.
fn run(seed: u64, skipped_syncs: Option<&str>) -> (usize, usize) {
    let (disk, rng, mut ledgers) = (SimDisk::new(seed), &mut Rng::with_seed(seed), BTreeMap::new());
    skipped_syncs.inspect(|prefix| disk.skip_syncs(prefix));
    for _ in 0..CRASHES {
        match rng.u8(..12) {
            0 => disk.fail_next_sync(),
            // So few operations end within the start itself.
            1 => disk.cut_power_after(rng.u64(..20)),
            _ => disk.cut_power_after(rng.u64(..500)),
        }
        let result = start(&disk, &mut ledgers).and_then(|(store, mut streams)| {
            let result = serve(&store, &mut streams, rng);
            ledgers.extend(streams.into_iter().map(Stream::crash));
            result
        });
        assert!(matches!(result, Ok(()) | Err(Error::Failed(_) | Error::Io(_))), "{result:?}");
        if rng.u8(..5) == 0 { disk.kill() } else { disk.power_cycle() }
    }
    let (store, streams) = start(&disk, &mut ledgers).unwrap();
    let counts = streams.into_iter().map(|stream| stream.drain(&store).check_drained());
    counts.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
}

#[test]
fn nothing_acknowledged_is_lost_nothing_removed_returns_and_no_consumer_skips() {
    let seeds = std::env::var("MIDGE_SEEDS").unwrap_or("0..12".into());
    let (start, end) = seeds.split_once("..").expect("MIDGE_SEEDS is a range");
    let (mut publishes, mut acks) = (0, 0);
    for seed in start.parse().unwrap()..end.parse::<u64>().unwrap() {
        let Ok(counts) = catch_unwind(|| run(seed, None)) else {
            panic!("to repeat this: MIDGE_SEEDS={seed}..{}", seed + 1);
        };
        (publishes, acks) = (publishes + counts.0, acks + counts.1);
    }
    println!("{publishes} acknowledged publishes and {acks} confirmed acks were checked");
    assert!(publishes > 0 && acks > 0);
}

#[test]
fn the_test_notices_each_kind_of_sync_being_left_out() {
    for prefix in ["journal", "segment", "catalog", "."] {
        let is_noticed = (0..100).any(|seed| catch_unwind(|| run(seed, Some(prefix))).is_err());
        assert!(is_noticed, "syncs of {prefix} can be left out");
    }
}
