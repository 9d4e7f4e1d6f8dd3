//! What logs ask the write-back thread to do.

use std::{ops::Range, sync::Arc};

use crate::LogId;
use crate::block::Block;
use crate::record::Position;

pub enum Job {
    Write(BlockWrite),
    Checkpoint(Box<Checkpoint>),
    Delete,
}

/// A block's place in its log's segments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub segment: u32,
    pub offset: u32,
}

impl Location {
    /// The seed of the block's checksums, by which a block in the wrong place is noticed.
    pub fn seed(self, log: LogId) -> u32 {
        (log.0 as u32).rotate_left(24) ^ self.segment.rotate_left(12) ^ self.offset
    }
}

pub struct BlockWrite {
    pub location: Location,
    /// Readers find the block through this reference until it has been written.
    pub block: Arc<Block>,
}

/// A part of a segment that held an erased message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wipe {
    pub log: LogId,
    pub segment: u32,
    pub range: Range<u64>,
}

/// A message log's share of a checkpoint.
#[derive(Default)]
pub struct Snapshot {
    /// The changes to the indexes since the previous checkpoint, and the number of this set.
    pub changes: Vec<u8>,
    pub serial: u64,
    /// The oldest set of changes that is still needed.
    pub keep_from: u64,
    /// Everything else, which replaces that of the previous checkpoint.
    pub summary: Vec<u8>,
    /// To do once the checkpoint is durable.
    pub dead_segments: Vec<u32>,
    pub wipes: Vec<Wipe>,
    pub has_erased: bool,
}

pub struct Checkpoint {
    pub applied: u64,
    /// The first journal record that the log still needs afterwards.
    pub pin: Position,
    /// The body of the checkpoint record, which includes the snapshot's summary.
    pub body: Vec<u8>,
    pub snapshot: Snapshot,
}
