//! A log's segment files: giving blocks a place in them, reading blocks back, and knowing which
//! files are no longer needed. Blocks are only ever added at the end of the newest segment.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};

use super::block_ref::{BlockRef, Place};
use crate::block::{Block, Shape};
use crate::codec::{self, Reader};
use crate::folder::Name;
use crate::jobs::{BlockWrite, Job, Location, Wipe};
use crate::storage::Storage;
use crate::{LogId, Result};

struct Segment {
    size: u32,
    /// Bytes of the blocks that are still in use.
    used: u32,
    /// Every message that was ever written to it lies between these.
    first: u64,
    last: u64,
}

pub struct Segments {
    pub log: LogId,
    pub storage: Arc<Storage>,
    /// Each has a block in use.
    files: BTreeMap<u32, Segment>,
    next_number: u32,
    /// The one that is being filled. After a start there is none.
    newest: Option<u32>,
    size: u64,
    used: u64,
    /// Segments with no block in use, which the next checkpoint frees.
    dead: Vec<u32>,
    pub dead_bytes: u64,
    /// Sequences that were erased since the last checkpoint.
    pub erased: BTreeSet<u64>,
    /// The keys and sizes of the full blocks that are still in memory only.
    held: BTreeMap<u64, u64>,
    held_bytes: u64,
    /// The keys of the blocks that changed since the last checkpoint.
    changed: BTreeSet<u64>,
    last_changed: u64,
}

impl Segments {
    pub fn new(log: LogId, storage: Arc<Storage>) -> Self {
        Self {
            log,
            storage,
            files: BTreeMap::new(),
            next_number: 1,
            newest: None,
            size: 0,
            used: 0,
            dead: Vec::new(),
            dead_bytes: 0,
            erased: BTreeSet::new(),
            held: BTreeMap::new(),
            held_bytes: 0,
            changed: BTreeSet::new(),
            last_changed: 0,
        }
    }

    /// Notes that a full block waits in memory. One whose messages all go soon is never written.
    pub fn hold(&mut self, block: &BlockRef) {
        let len = block.shape.encoded_len() as u64;
        self.held.insert(block.last, len);
        self.held_bytes += len;
        self.storage.held_bytes.fetch_add(len, SeqCst);
    }

    fn unhold(&mut self, key: u64) {
        let len = self.held.remove(&key).unwrap_or(0);
        self.held_bytes -= len;
        self.storage.held_bytes.fetch_sub(len, SeqCst);
    }

    /// The oldest held block, if too many are held or `all` is set.
    pub fn next_to_write(&self, all: bool) -> Option<u64> {
        let sizes = self.storage.sizes;
        let is_over = self.held_bytes > sizes.files(1) / 2
            || self.storage.held_bytes.load(SeqCst) > sizes.files(2);
        self.held.keys().next().copied().filter(|_| all || is_over)
    }

    /// Gives a held block its place, and queues it for writing.
    pub fn write(&mut self, block: &mut BlockRef) {
        self.unhold(block.last);
        let Place::Memory(contents) = &mut block.place else { return };
        let contents = Arc::new(std::mem::take(&mut **contents));
        let (len, first) = (block.shape.encoded_len() as u32, contents.rows[0].seq);
        let has_room = |number: &u32| self.files[number].size + len <= self.storage.sizes.file;
        let number = self.newest.filter(has_room).unwrap_or(self.next_number);
        (self.newest, self.next_number) = (Some(number), number + 1);
        let segment =
            self.files.entry(number).or_insert(Segment { size: 0, used: 0, first, last: 0 });
        let location = Location { segment: number, offset: segment.size };
        (segment.first, segment.last) = (segment.first.min(first), segment.last.max(block.last));
        segment.size += len;
        segment.used += len;
        self.size += u64::from(len);
        self.used += u64::from(len);
        block.place = Place::Segment(location, RefCell::new(Arc::downgrade(&contents)));
        self.mark_changed(block.last);
        self.storage.submit(self.log, Job::Write(BlockWrite { location, block: contents }));
    }

    /// Notes that a block has left the log.
    pub fn release(&mut self, block: &BlockRef) {
        let Place::Segment(Location { segment: number, .. }, _) = block.place else {
            return self.unhold(block.last);
        };
        self.mark_changed(block.last);
        let Some(segment) = self.files.get_mut(&number) else { return };
        let len = block.shape.encoded_len() as u32;
        segment.used -= len;
        self.used -= u64::from(len);
        if segment.used == 0 {
            self.size -= u64::from(segment.size);
            self.dead_bytes += u64::from(segment.size);
            self.dead.push(number);
            self.files.remove(&number);
            self.newest = self.newest.filter(|&newest| newest != number);
        }
    }

    #[inline]
    pub fn mark_changed(&mut self, key: u64) {
        if std::mem::replace(&mut self.last_changed, key) != key {
            self.changed.insert(key);
        }
    }

    pub fn take_changed(&mut self) -> BTreeSet<u64> {
        self.last_changed = 0;
        std::mem::take(&mut self.changed)
    }

    /// Whether over half of the files' bytes are unused. Then some older segment is sparse.
    pub fn is_wasteful(&self) -> bool {
        self.size > 2 * self.used + self.storage.sizes.files(1)
    }

    pub fn is_sparse(&self, number: u32) -> bool {
        let is_sparse = |segment: &Segment| segment.used < segment.size.div_ceil(2);
        self.newest != Some(number) && self.files.get(&number).is_some_and(is_sparse)
    }

    /// Gives a written block from the cache or the disk, or `None` if it is damaged.
    #[inline]
    pub fn load(
        &self,
        (location, cached): (Location, &RefCell<Weak<Block>>),
        shape: Shape,
        with_data: bool,
    ) -> Result<Option<Arc<Block>>> {
        let hit = cached.borrow().upgrade().filter(|block| block.has_data() || !with_data);
        if let Some(block) = hit {
            block.is_used.store(true, Relaxed);
            return Ok(Some(block));
        }
        let block = self.read(location, shape, with_data)?.map(Arc::new);
        Ok(block.inspect(|block| {
            *cached.borrow_mut() = Arc::downgrade(block);
            self.storage.read.insert(block.clone());
        }))
    }

    #[cold]
    fn read(&self, location: Location, shape: Shape, with_data: bool) -> Result<Option<Block>> {
        let (name, offset) = (Name::Segment(self.log, location.segment), location.offset.into());
        let folder = &self.storage.folder;
        let Some(table) = folder.read(name, offset, shape.table_len())? else { return Ok(None) };
        let mut data = None;
        if with_data {
            data = folder.read(name, offset + table.len() as u64, shape.data_len as usize)?;
            if data.is_none() {
                return Ok(None);
            }
        }
        Ok(Block::decode(location.seed(self.log), &table, data))
    }

    /// The live messages of a damaged block that are intact.
    pub fn salvage(&self, location: Location, block: &BlockRef) -> Result<Block> {
        let name = Name::Segment(self.log, location.segment);
        let bytes =
            self.storage.folder.read(name, location.offset.into(), block.shape.encoded_len())?;
        let seed = location.seed(self.log);
        let salvage =
            |bytes: Vec<u8>| Block::salvage(seed, block.shape, &bytes, |at| block.is_live(at));
        Ok(bytes.map(salvage).unwrap_or_default())
    }

    pub fn take_dead(&mut self) -> Vec<u32> {
        self.dead_bytes = 0;
        std::mem::take(&mut self.dead)
    }

    /// The unused parts of the segments that may hold a copy of an erased message.
    pub fn take_wipes(&mut self, blocks: &BTreeMap<u64, BlockRef>) -> Vec<Wipe> {
        let (erased, mut wipes) = (std::mem::take(&mut self.erased), Vec::new());
        for (&number, segment) in &self.files {
            if erased.range(segment.first..=segment.last).next().is_none() {
                continue;
            }
            let extent = |(_, block): (_, &BlockRef)| match block.place {
                Place::Segment(Location { segment, offset }, _) if segment == number => {
                    Some((u64::from(offset), block.shape.encoded_len() as u64))
                }
                _ => None,
            };
            let mut used: Vec<_> =
                blocks.range(segment.first..=segment.last).filter_map(extent).collect();
            used.push((segment.size.into(), 0));
            used.sort_unstable();
            let mut start = 0;
            for (offset, len) in used {
                if start < offset {
                    wipes.push(Wipe { log: self.log, segment: number, range: start..offset });
                }
                start = offset + len;
            }
        }
        wipes
    }

    pub fn sizes(&self) -> Vec<(u32, u64)> {
        self.files.iter().map(|(&number, segment)| (number, segment.size.into())).collect()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put_all(out, [self.next_number.into(), self.files.len() as u64]);
        for (&number, &Segment { size, used, first, last }) in &self.files {
            codec::put_all(out, [number.into(), size.into(), used.into(), first, last]);
        }
    }

    pub fn decode(&mut self, body: &mut Reader) -> Result<()> {
        self.next_number = body.number()?;
        self.files = body.list(|body| {
            let (number, size, used) = (body.number()?, body.number()?, body.number()?);
            Ok((number, Segment { size, used, first: body.number()?, last: body.number()? }))
        })?;
        self.size = self.files.values().map(|segment| u64::from(segment.size)).sum();
        self.used = self.files.values().map(|segment| u64::from(segment.used)).sum();
        Ok(())
    }
}

impl Drop for Segments {
    fn drop(&mut self) {
        self.storage.held_bytes.fetch_sub(self.held_bytes, SeqCst);
    }
}
