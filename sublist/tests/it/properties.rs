//! Random histories against the model.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use proptest::{option, prop_oneof};

use crate::model::{self, Step};

/// Few enough that filters overlap.
const NARROW: &[&str] = &["a", "a", "b", "*", "*", ">"];

/// Enough to outgrow a small trie node, with text too long to store in place, and an empty token.
const WIDE: &[&str] =
    &["a", "b", "c", "d", "e", "f", "a*", "a-token-of-more-than-thirty-bytes", "*", "*", ">", ""];

fn text(tokens: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    vec(select(tokens), 1..4).prop_map(|tokens| tokens.join(".").into_bytes())
}

fn steps(tokens: &'static [&str], inserts: u32, removals: u32) -> impl Strategy<Value = Vec<Step>> {
    let queue = option::of(select(&["q", "r", "s"][..]).prop_map(Vec::from));
    let step = prop_oneof![
        inserts => (text(tokens), queue).prop_map(|(filter, queue)| Step::Insert { filter, queue }),
        removals => (0..1000_usize).prop_map(Step::Remove),
        2 => text(tokens).prop_map(Step::Match),
        2 => Just(Step::Scan),
    ];
    vec(step, 0..400)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn overlapping_filters_agree_with_a_linear_scan(steps in steps(NARROW, 3, 2)) {
        model::check(steps);
    }

    #[test]
    fn growing_shrinking_and_regrowing_agrees_with_a_linear_scan(
        phases in (steps(WIDE, 20, 1), steps(WIDE, 1, 8), steps(WIDE, 6, 2)),
    ) {
        model::check([phases.0, phases.1, phases.2].concat());
    }
}
