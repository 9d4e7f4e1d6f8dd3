//! Rewrites blocks that are mostly removed messages, and moves blocks out of sparse segments.
//!
//! Nothing is rewritten until over half of the log's blocks or segments is waste. A log that loses
//! its messages in order never gets there, and any other writes each byte a bounded number of times.

use super::block_ref::{BlockRef, Place, Totals};
use super::blocks::Blocks;
use super::segments::Segments;
use crate::Result;
use crate::block::{MAX_ROWS, PREFIX_LEN};

/// How many blocks one step looks at for one to rewrite.
const LOOKAHEAD: usize = 256;

/// Goes round a log's blocks.
#[derive(Default)]
pub struct Compactor {
    cursor: u64,
}

impl Compactor {
    /// Writes at most one block, and says whether there was work to do.
    pub fn step(&mut self, blocks: &mut Blocks) -> Result<bool> {
        let slack = 2 * u64::from(blocks.block_bytes);
        let has_sparse_blocks = blocks.sealed_bytes > 2 * blocks.totals.stored_len() + slack;
        let wasteful = blocks.segments.as_ref().filter(|segments| segments.is_wasteful());
        let can_write = blocks.segments.as_ref().is_none_or(|own| own.storage.has_capacity());
        if !(has_sparse_blocks || wasteful.is_some()) || !can_write {
            return Ok(false);
        }
        let run = self.next_run(blocks, wasteful);
        blocks.merge(&run).map(|()| true)
    }

    /// The next neighbours that are worth rewriting and fit one block.
    fn next_run(&mut self, blocks: &Blocks, wasteful: Option<&Segments>) -> Vec<u64> {
        let needs_rewrite = |entry: &BlockRef| {
            let is_in_sparse_segment = match (&entry.place, wasteful) {
                (Place::Segment(location, _), Some(segments)) => {
                    segments.is_sparse(location.segment)
                }
                _ => false,
            };
            is_in_sparse_segment
                || 2 * entry.totals().stored_len() < entry.shape.encoded_len() as u64
        };
        let fit = |live: Totals, share: u64| {
            live.messages * share <= MAX_ROWS as u64
                && (live.bytes + live.messages * PREFIX_LEN as u64) * share
                    <= blocks.block_bytes.into()
        };
        let (mut run, mut live, mut is_worth_it) = (Vec::new(), Totals::default(), false);
        for (seen, (&key, entry)) in blocks.sealed.range(self.cursor..).enumerate() {
            // Small blocks join their neighbours, so that earlier rewrites leave no crumbs.
            let may_join = needs_rewrite(entry) || fit(entry.totals(), 4);
            let joins = may_join && (run.is_empty() || fit(live + entry.totals(), 1));
            if !joins && is_worth_it || seen >= LOOKAHEAD && !is_worth_it {
                self.cursor = key;
                return if is_worth_it { run } else { Vec::new() };
            }
            if !joins {
                (run, live) = (Vec::new(), Totals::default());
            }
            if may_join {
                run.push(key);
                live = live + entry.totals();
                is_worth_it |= needs_rewrite(entry);
            }
        }
        self.cursor = 0;
        if is_worth_it { run } else { Vec::new() }
    }
}
