//! The part of a long list that a request asks for.

use std::ops::Range;

use serde::Serialize;

const DEFAULT_LIMIT: usize = 1024;

#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Page {
    pub offset: usize,
    pub limit: usize,
}

impl Page {
    /// As with nats-server, zero or less asks for the default.
    pub(super) fn new(offset: i64, limit: i64) -> Self {
        let positive = |number| usize::try_from(number).ok().filter(|&number| number > 0);
        Self {
            offset: positive(offset).unwrap_or(0),
            limit: positive(limit).unwrap_or(DEFAULT_LIMIT),
        }
    }

    /// The positions on this page, of `total`.
    pub(super) fn range(self, total: usize) -> Range<usize> {
        self.offset.min(total)..self.offset.saturating_add(self.limit).min(total)
    }

    /// Cuts `items` down to this page of their order, without sorting the rest.
    pub(super) fn select<T: Ord>(self, items: &mut Vec<T>) {
        let Range { start, end } = self.range(items.len());
        if end < items.len() {
            items.select_nth_unstable(end);
            items.truncate(end);
        }
        items.sort_unstable();
        items.drain(..start);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_page_is_that_slice_of_the_sorted_list(
            mut items in proptest::collection::vec(0..20u8, 0..40),
            offset in 0..45i64,
            limit in prop_oneof![1..45i64, Just(i64::MAX)],
        ) {
            let mut sorted = items.clone();
            sorted.sort();
            let expected: Vec<_> = sorted.into_iter().skip(offset as usize).take(limit as usize).collect();
            Page::new(offset, limit).select(&mut items);
            prop_assert_eq!(items, expected);
        }
    }
}
