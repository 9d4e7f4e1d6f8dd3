//! Keeps recently used blocks alive, within a budget that all logs share.
//!
//! A log holds weak references to its blocks, so a read that hits takes no lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::block::Block;

pub struct Cache {
    capacity: usize,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    blocks: VecDeque<Arc<Block>>,
    bytes: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, clock: Mutex::default() }
    }

    /// Adds a block and evicts the oldest. One that was read since its last turn gets another.
    pub fn insert(&self, block: Arc<Block>) {
        let mut clock = self.clock.lock();
        clock.bytes += block.memory();
        let mut second_chances = clock.blocks.len();
        while clock.bytes > self.capacity
            && let Some(oldest) = clock.blocks.pop_front()
        {
            if second_chances > 0 && oldest.is_used.swap(false, Relaxed) {
                second_chances -= 1;
                clock.blocks.push_back(oldest);
            } else {
                clock.bytes -= oldest.memory();
            }
        }
        clock.blocks.push_back(block);
    }
}
