//! A store's settings, and the sizes that follow from them.

use std::time::Duration;

/// How a store trades durability, memory and the time of a restart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    /// With `None`, an entry commits when it has been synced. Otherwise it commits when it has
    /// been written, and a power cut may take the entries of the last interval.
    pub sync_interval: Option<Duration>,
    /// Memory for caching the messages of all logs. 64 MiB by default.
    pub cache_bytes: usize,
    /// How far the journal grows before checkpoints fall due, and so about the most that a restart
    /// applies again. Files and write buffers are sized in proportion. 128 MiB by default.
    pub journal_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { sync_interval: None, cache_bytes: 64 << 20, journal_bytes: 128 << 20 }
    }
}

/// How many files make up [`Options::journal_bytes`].
pub const JOURNAL_FILES: u32 = 16;

/// Sizes in bytes. None is part of the format, so they may differ from one start to the next.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// Of a journal file, and of a segment.
    pub file: u32,
    /// Of the records in a block.
    pub block: u32,
}

impl Sizes {
    pub fn of(options: &Options) -> Self {
        let file = (options.journal_bytes / u64::from(JOURNAL_FILES)).clamp(1 << 10, 1 << 28);
        let file = file.next_multiple_of(8) as u32;
        Self { file, block: (file / 8).min(64 << 10) }
    }

    /// The size of `count` files.
    pub fn files(self, count: u64) -> u64 {
        u64::from(self.file) * count
    }
}
