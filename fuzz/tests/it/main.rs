//! Replays the seeds. Add an input that a fuzzer found to `seeds/`, and it stays fixed.

use std::fs;
use std::path::Path;

#[test]
fn every_seed_passes_its_check() {
    for (target, check) in midge_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
        let seeds: Vec<_> =
            fs::read_dir(folder).unwrap().map(|seed| seed.unwrap().path()).collect();
        assert!(!seeds.is_empty(), "{target} has no seeds");
        for seed in seeds {
            println!("{}", seed.display());
            check(&fs::read(seed).unwrap());
        }
    }
}
