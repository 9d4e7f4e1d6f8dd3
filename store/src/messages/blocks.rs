//! A log's blocks in order: the index by sequence and by time.
//!
//! Appends go to the open block. When that is full it is sealed, and from then on is known by its
//! key, the sequence of its last row. A block with no live row is dropped at once.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::block_ref::{BlockRef, Loaded, Place, Totals};
use super::segments::Segments;
use crate::block::{Block, MAX_ROWS, PREFIX_LEN, Row, Shape};
use crate::{Error, Result};

/// A live row, and what is needed to remove it without reading its block again.
#[derive(Clone, Copy)]
pub struct Found {
    pub row: Row,
    pub key: u64,
    slot: usize,
    first_without: u64,
}

impl Found {
    #[inline]
    pub fn new(entry: &BlockRef, block: &Block, slot: usize) -> Self {
        let first_without = entry.first_without(slot, block);
        Self { row: block.rows[slot], key: entry.last, slot, first_without }
    }
}

pub struct Blocks {
    pub sealed: BTreeMap<u64, BlockRef>,
    pub open: BlockRef,
    /// `None` for a log in memory.
    pub segments: Option<Segments>,
    pub block_bytes: u32,
    pub totals: Totals,
    /// The size of the sealed blocks, with their removed rows.
    pub sealed_bytes: u64,
    /// The keys of blocks that a read has found damaged.
    pub damaged: RefCell<BTreeSet<u64>>,
}

impl Blocks {
    pub fn new(segments: Option<Segments>, block_bytes: u32) -> Self {
        Self {
            sealed: BTreeMap::new(),
            open: BlockRef::new(Block::default(), 0),
            segments,
            block_bytes,
            totals: Totals::default(),
            sealed_bytes: 0,
            damaged: RefCell::default(),
        }
    }

    /// The lowest live sequence.
    #[inline]
    pub fn first_seq(&self) -> Option<u64> {
        self.sealed.values().next().or(self.open_if_live()).map(|entry| entry.first)
    }

    #[inline]
    fn open_if_live(&self) -> Option<&BlockRef> {
        Some(&self.open).filter(|open| !open.is_empty())
    }

    /// The first block that has a row at or after `seq`.
    #[inline]
    pub fn at(&self, seq: u64) -> Option<&BlockRef> {
        match self.open_if_live() {
            Some(open) if seq >= open.first => (seq <= open.last).then_some(open),
            open => self.sealed.range(seq..).next().map(|(_, entry)| entry).or(open),
        }
    }

    /// The blocks that have a row at or after `seq`.
    pub fn from(&self, seq: u64) -> impl Iterator<Item = &BlockRef> {
        let open = self.open_if_live().filter(|open| seq <= open.last);
        self.sealed.range(seq..).map(|(_, entry)| entry).chain(open)
    }

    /// The blocks that have a live row at or before `seq`, the newest first.
    pub fn back_from(&self, seq: u64) -> impl Iterator<Item = &BlockRef> {
        let containing = self.at(seq).or(self.open_if_live()).filter(|entry| entry.first <= seq);
        containing.into_iter().chain(self.sealed.range(..seq).rev().map(|(_, entry)| entry))
    }

    #[inline]
    pub fn load<'a>(&'a self, entry: &'a BlockRef, with_data: bool) -> Result<Loaded<'a>> {
        let block = match (&entry.place, &self.segments) {
            (Place::Memory(block), _) => return Ok(Loaded::Owned(block)),
            (Place::Segment(location, cached), Some(segments)) => {
                segments.load((*location, cached), entry.shape, with_data)?
            }
            (Place::Segment(..), None) => None,
        };
        block.map(Loaded::Cached).ok_or_else(|| {
            self.damaged.borrow_mut().insert(entry.last);
            Error::Damaged { first: entry.first, last: entry.last }
        })
    }

    /// The live row with this sequence.
    #[inline]
    pub fn get(&self, seq: u64, with_data: bool) -> Result<Option<(&BlockRef, Loaded<'_>, usize)>> {
        let Some(entry) = self.at(seq).filter(|entry| entry.first <= seq) else { return Ok(None) };
        let block = self.load(entry, with_data)?;
        let slot = block.slot_from(seq);
        let is_there =
            block.rows.get(slot).is_some_and(|row| row.seq == seq) && entry.is_live(slot);
        Ok(is_there.then_some((entry, block, slot)))
    }

    #[inline]
    pub fn find(&self, seq: u64) -> Result<Option<Found>> {
        Ok(self.get(seq, false)?.map(|(entry, block, slot)| Found::new(entry, &block, slot)))
    }

    /// Appends a message, and says whether a block was sealed for it.
    #[inline]
    pub fn push(&mut self, seq: u64, time: u64, subject: u32, parts: [&[u8]; 3]) -> bool {
        let len = PREFIX_LEN + parts.iter().map(|part| part.len()).sum::<usize>();
        let Shape { rows, data_len } = self.open.shape;
        let is_full = usize::from(rows) == MAX_ROWS
            || rows > 0 && data_len as usize + len > self.block_bytes as usize;
        if is_full {
            // The next block is likely to be like this one.
            let data_len = if len > self.block_bytes as usize / 2 { 0 } else { self.block_bytes };
            self.seal(Shape { rows: rows.next_power_of_two(), data_len });
        }
        self.totals = self.totals + Totals::of(&self.open.push(seq, time, subject, parts));
        is_full
    }

    /// Seals the open block, and opens one with room for `capacity`.
    pub fn seal(&mut self, capacity: Shape) {
        let next = BlockRef::new(Block::with_capacity(capacity), self.open.max_time);
        let full = std::mem::replace(&mut self.open, next);
        self.insert(full);
    }

    /// Adds a block in memory to the sealed ones, unless it is empty.
    pub fn insert(&mut self, mut entry: BlockRef) {
        if entry.is_empty() {
            return;
        }
        if let Place::Memory(block) = &mut entry.place {
            block.shrink();
        }
        self.segments.iter_mut().for_each(|segments| segments.hold(&entry));
        self.sealed_bytes += entry.shape.encoded_len() as u64;
        self.sealed.insert(entry.last, entry);
        self.write_held(false);
    }

    /// Queues the blocks that have waited long enough, or `all` that wait.
    pub fn write_held(&mut self, all: bool) {
        let Some(segments) = &mut self.segments else { return };
        while let Some(entry) =
            segments.next_to_write(all).and_then(|key| self.sealed.get_mut(&key))
        {
            segments.write(entry);
        }
    }

    /// Takes a sealed block out. The log's totals are the caller's to adjust.
    pub fn take(&mut self, key: u64) -> Option<BlockRef> {
        let entry = self.sealed.remove(&key)?;
        self.sealed_bytes -= entry.shape.encoded_len() as u64;
        self.segments.iter_mut().for_each(|segments| segments.release(&entry));
        self.damaged.get_mut().remove(&key);
        Some(entry)
    }

    #[inline]
    pub fn is_open(&self, key: u64) -> bool {
        key == self.open.last && !self.open.is_empty()
    }

    #[inline]
    pub fn remove(&mut self, &Found { row, key, slot, first_without }: &Found) {
        self.totals = self.totals - Totals::of(&row);
        if self.is_open(key) {
            self.open.remove(slot, &row, first_without);
            if self.open.is_empty() {
                self.open.reuse();
            }
            return;
        }
        let entry = self.sealed.get_mut(&key).expect("a found row's block is there");
        entry.remove(slot, &row, first_without);
        if entry.is_empty() {
            self.take(key);
        } else if let (Place::Segment(..), Some(segments)) = (&entry.place, &mut self.segments) {
            segments.mark_changed(key);
        }
    }

    /// Copies the live messages of a block to the end of `into`.
    pub fn copy_live(&self, entry: &BlockRef, into: &mut Block) -> Result<()> {
        let block = self.load(entry, true)?;
        for row in entry.live_rows(&block) {
            into.push(row.seq, row.time, row.subject, block.parts(row));
        }
        Ok(())
    }

    /// Replaces sealed blocks that are neighbours with one that has only their live messages.
    pub fn merge(&mut self, keys: &[u64]) -> Result<()> {
        let entries = || keys.iter().filter_map(|key| self.sealed.get(key));
        let live = entries().fold(Totals::default(), |sum, entry| sum + entry.totals());
        let data_len = (live.bytes + live.messages * PREFIX_LEN as u64) as u32;
        let mut merged = Block::with_capacity(Shape { rows: live.messages as u16, data_len });
        entries().try_for_each(|entry| self.copy_live(entry, &mut merged))?;
        let max_time = keys.iter().filter_map(|&key| self.take(key)).map(|old| old.max_time).max();
        self.insert(BlockRef::new(merged, max_time.unwrap_or(0)));
        Ok(())
    }

    /// Drops the bytes of the open block's removed messages, and its spare capacity.
    pub fn trim_open(&mut self) {
        if self.open.has_removed_rows() || self.open.is_empty() {
            let mut block = Block::default();
            self.copy_live(&self.open, &mut block).expect("the open block is in memory");
            self.open = BlockRef::new(block, self.open.max_time);
        }
    }

    pub fn clear(&mut self) {
        while let Some(&key) = self.sealed.keys().next() {
            self.take(key);
        }
        self.open = BlockRef::new(Block::default(), self.open.max_time);
        self.totals = Totals::default();
    }
}
