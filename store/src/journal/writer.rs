//! Writes and syncs the journal's files. One thread at a time holds the writer.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::files::Files;
use super::queue::{Chunk, Step};
use crate::Result;
use crate::folder::{self, File};
use crate::options::Sizes;
use crate::record::{HEADER_LEN, Position};

pub struct Writer {
    sizes: Sizes,
    file: File,
    /// How much of the file has been written at some time, with records or with zeros.
    initialised: u64,
    /// Finished files that have not been synced, with their numbers.
    pub unsynced_files: Vec<(u32, File)>,
    /// What has been taken from the queue. A step that finds the disk full stays for a retry.
    pub steps: VecDeque<Step>,
    pub written: Position,
    pub synced: Position,
}

impl Writer {
    pub fn new(sizes: Sizes, file: File, end: Position) -> Self {
        Self {
            sizes,
            file,
            initialised: 0,
            unsynced_files: Vec::new(),
            steps: VecDeque::new(),
            written: end,
            synced: end,
        }
    }

    pub fn write(&mut self, chunk: &Chunk, files: &Mutex<Files>) -> Result<()> {
        let end = chunk.start.offset + chunk.bytes.len() as u64;
        if chunk.ends_file {
            // An `End` promises that the next file exists.
            files.lock().ensure_spare()?;
        }
        self.file.write_at(&chunk.bytes, chunk.start.offset)?;
        if chunk.ends_file {
            let (next, is_recycled) = files.lock().advance()?;
            self.unsynced_files.push((chunk.start.file, std::mem::replace(&mut self.file, next)));
            self.initialised = if is_recycled { self.sizes.files(1) } else { 0 };
            self.written = Position::start_of(chunk.start.file + 1);
            return Ok(());
        }
        // A sync that reaches blocks for the first time also has to commit their metadata. Zeros
        // written ahead spare the following small batches that. Large ones would gain nothing.
        let stride = self.sizes.files(1) / 32;
        if end + u64::from(HEADER_LEN) > self.initialised && (chunk.bytes.len() as u64) < stride / 8
        {
            let initialised = (end + stride).min(self.sizes.files(1));
            folder::write_zeros(&self.file, end..initialised)?;
            self.initialised = initialised;
        }
        self.written = Position { offset: end, ..chunk.start };
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        for (_, file) in self.unsynced_files.drain(..) {
            folder::sync(&file)?;
        }
        folder::sync(&self.file)?;
        self.synced = self.written;
        Ok(())
    }

    /// Writes the `Synced` record, by which recovery tells damage before it from a torn write.
    pub fn mark(&mut self, marker: &Chunk) -> Result<()> {
        self.file.write_at(&marker.bytes, marker.start.offset)?;
        self.written = marker.start.after(0);
        Ok(())
    }
}
