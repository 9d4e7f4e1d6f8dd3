//! What a log keeps in memory about one block: where it is, and which of its rows are live.

use std::cell::RefCell;
use std::ops::{Add, Deref, Sub};
use std::sync::{Arc, Weak};

use crate::Result;
use crate::block::{Block, MAX_ROWS, OVERHEAD, Row, Shape};
use crate::codec::{self, Reader};
use crate::jobs::Location;

/// A count of live messages, with their sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub messages: u64,
    pub bytes: u64,
    pub with_headers: u64,
}

impl Totals {
    #[inline]
    pub fn of(row: &Row) -> Self {
        Self { messages: 1, bytes: row.len.into(), with_headers: row.has_headers.into() }
    }

    /// What the messages would take in a block with no others.
    pub fn stored_len(self) -> u64 {
        self.bytes + self.messages * OVERHEAD as u64
    }
}

impl Add for Totals {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
            with_headers: self.with_headers + other.with_headers,
        }
    }
}

impl Sub for Totals {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            messages: self.messages - other.messages,
            bytes: self.bytes - other.bytes,
            with_headers: self.with_headers - other.with_headers,
        }
    }
}

pub enum Place {
    Memory(Box<Block>),
    /// In a segment or queued for one. The queue and the caches keep the reference alive.
    Segment(Location, RefCell<Weak<Block>>),
}

/// A block that is in memory for as long as this lives.
pub enum Loaded<'a> {
    Owned(&'a Block),
    Cached(Arc<Block>),
}

impl Deref for Loaded<'_> {
    type Target = Block;

    #[inline]
    fn deref(&self) -> &Block {
        match self {
            Self::Owned(block) => block,
            Self::Cached(block) => block,
        }
    }
}

pub struct BlockRef {
    pub place: Place,
    /// The sequence of the first live row, and of the last row, live or not.
    pub first: u64,
    pub last: u64,
    /// No message in this block or an earlier one has a later time.
    pub max_time: u64,
    pub shape: Shape,
    /// One bit for each removed row.
    removed: Option<Box<[u64; MAX_ROWS / 64]>>,
    live_bytes: u32,
    live: u16,
    live_with_headers: u16,
}

impl BlockRef {
    /// Describes a block in memory, all of whose rows are live.
    pub fn new(block: Block, max_time: u64) -> Self {
        let totals = block.rows.iter().map(Totals::of).fold(Totals::default(), Add::add);
        Self {
            first: block.rows.first().map_or(0, |row| row.seq),
            last: block.rows.last().map_or(0, |row| row.seq),
            max_time,
            shape: block.shape(),
            removed: None,
            live_bytes: totals.bytes as u32,
            live: totals.messages as u16,
            live_with_headers: totals.with_headers as u16,
            place: Place::Memory(Box::new(block)),
        }
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        let (messages, with_headers) = (self.live.into(), self.live_with_headers.into());
        Totals { messages, bytes: self.live_bytes.into(), with_headers }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    pub fn has_removed_rows(&self) -> bool {
        self.live < self.shape.rows
    }

    /// Whether every sequence from `first` to `last` is live.
    pub fn is_contiguous(&self) -> bool {
        self.last - self.first + 1 == u64::from(self.live)
    }

    #[inline]
    pub fn is_live(&self, slot: usize) -> bool {
        self.removed.as_ref().is_none_or(|removed| removed[slot / 64] >> (slot % 64) & 1 == 0)
    }

    pub fn live_rows<'a>(&'a self, block: &'a Block) -> impl Iterator<Item = &'a Row> {
        block.rows.iter().enumerate().filter(|&(slot, _)| self.is_live(slot)).map(|(_, row)| row)
    }

    /// Appends a message to a block in memory.
    #[inline]
    pub fn push(&mut self, seq: u64, time: u64, subject: u32, parts: [&[u8]; 3]) -> Row {
        let Place::Memory(block) = &mut self.place else { unreachable!("the block is written") };
        let row = block.push(seq, time, subject, parts);
        if self.live == 0 {
            self.first = seq;
        }
        (self.last, self.max_time, self.shape) = (seq, self.max_time.max(time), block.shape());
        self.live += 1;
        self.live_bytes += row.len;
        self.live_with_headers += u16::from(row.has_headers);
        row
    }

    /// What `first` will be once the row in `slot` is removed.
    #[inline]
    pub fn first_without(&self, slot: usize, block: &Block) -> u64 {
        if block.rows[slot].seq != self.first {
            return self.first;
        }
        let next = (slot + 1..block.rows.len()).find(|&slot| self.is_live(slot));
        next.map_or(self.last, |slot| block.rows[slot].seq)
    }

    #[inline]
    pub fn remove(&mut self, slot: usize, row: &Row, first: u64) {
        self.removed.get_or_insert_default()[slot / 64] |= 1 << (slot % 64);
        self.first = first;
        self.live -= 1;
        self.live_bytes -= row.len;
        self.live_with_headers -= u16::from(row.has_headers);
    }

    /// Lets an empty block in memory be filled again, with the buffers that it has.
    pub fn reuse(&mut self) {
        if let Place::Memory(block) = &mut self.place {
            block.clear();
            self.shape = block.shape();
            self.removed.iter_mut().for_each(|removed| removed.fill(0));
        }
    }

    /// Writes all but `last`, which is the block's key.
    pub fn encode(&self, location: Location, out: &mut Vec<u8>) {
        let Shape { rows, data_len } = self.shape;
        codec::put_all(out, [self.live.into(), self.last - self.first, self.max_time]);
        let numbers = [location.segment, location.offset, rows.into(), data_len, self.live_bytes];
        codec::put_all(out, numbers.map(u64::from));
        codec::put(out, self.live_with_headers.into());
        let words = self.removed.iter().flat_map(|removed| &removed[..rows.div_ceil(64).into()]);
        codec::put_bytes(out, &words.flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
    }

    /// Gives `None` for a block that has gone.
    pub fn decode(last: u64, body: &mut Reader) -> Result<Option<Self>> {
        let live = body.number()?;
        if live == 0 {
            return Ok(None);
        }
        let first = last.checked_sub(body.number()?).ok_or_else(codec::malformed)?;
        let max_time = body.number()?;
        let location = Location { segment: body.number()?, offset: body.number()? };
        let shape = Shape { rows: body.number()?, data_len: body.number()? };
        let (live_bytes, live_with_headers) = (body.number()?, body.number()?);
        let (words, _) = body.bytes()?.as_chunks();
        let word = |index: usize| words.get(index).copied().map_or(0, u64::from_le_bytes);
        let removed = (!words.is_empty()).then(|| Box::new(std::array::from_fn(word)));
        let place = Place::Segment(location, RefCell::default());
        Ok(Some(Self {
            place,
            first,
            last,
            max_time,
            shape,
            removed,
            live_bytes,
            live,
            live_with_headers,
        }))
    }
}
