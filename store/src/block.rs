//! A block: up to 512 consecutive messages, which are written, read and cached together.
//!
//! Its table has a row for each message and can be read without the messages' bytes, so that
//! searches and removals read little. A written block never changes; which of its messages have
//! been removed is recorded elsewhere.

use std::sync::atomic::AtomicBool;

use crate::codec::{checksum, field};

pub const MAX_ROWS: usize = 512;
/// The lengths of the subject and of the headers, which start each message's bytes.
pub const PREFIX_LEN: usize = 6;
/// What a message takes on disk besides its subject, headers and payload.
pub const OVERHEAD: usize = ROW_LEN + PREFIX_LEN + CRC_LEN;
pub const MAX_MESSAGE_LEN: usize = 1 << 30;

const HEADER_LEN: usize = 16;
const ROW_LEN: usize = 28;
const CRC_LEN: usize = 4;
const HAS_HEADERS: u32 = 1 << 31;

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub seq: u64,
    pub time: u64,
    pub subject: u32,
    offset: u32,
    /// Of the subject, headers and payload.
    pub len: u32,
    pub has_headers: bool,
}

impl Row {
    fn encode(&self) -> [u8; ROW_LEN] {
        let len = self.len | if self.has_headers { HAS_HEADERS } else { 0 };
        let mut bytes = [0; ROW_LEN];
        bytes[..8].copy_from_slice(&self.seq.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.time.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.subject.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.offset.to_le_bytes());
        bytes[24..].copy_from_slice(&len.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Self {
        let len = u32::from_le_bytes(field(bytes, 24));
        Self {
            seq: u64::from_le_bytes(field(bytes, 0)),
            time: u64::from_le_bytes(field(bytes, 8)),
            subject: u32::from_le_bytes(field(bytes, 16)),
            offset: u32::from_le_bytes(field(bytes, 20)),
            len: len & !HAS_HEADERS,
            has_headers: len & HAS_HEADERS != 0,
        }
    }

    #[inline]
    fn range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + PREFIX_LEN + self.len as usize
    }

    /// The checksum of one message. It is consulted when the block's own checksums fail, to tell
    /// the damaged messages from the rest.
    fn checksum(&self, seed: u32, bytes: &[u8]) -> u32 {
        // Folding the row into the seed costs a fraction of a second CRC over so few bytes.
        let place = u64::from(self.subject) << 32 | u64::from(self.len);
        let fields = [self.seq, self.time, place, self.has_headers.into()];
        let fold = |sum: u64, field: u64| {
            (sum ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
        };
        checksum(fields.into_iter().fold(seed.into(), fold) as u32, bytes)
    }
}

/// The numbers that give the place of each part of an encoded block.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shape {
    pub rows: u16,
    pub data_len: u32,
}

impl Shape {
    /// Of the header and the table.
    pub fn table_len(self) -> usize {
        HEADER_LEN + ROW_LEN * usize::from(self.rows)
    }

    pub fn encoded_len(self) -> usize {
        self.table_len() + self.data_len as usize + CRC_LEN * usize::from(self.rows)
    }
}

#[derive(Default)]
pub struct Block {
    pub rows: Vec<Row>,
    /// Empty if only the table has been read.
    data: Vec<u8>,
    /// Set by readers and cleared by the cache, which evicts the blocks that stay clear.
    pub is_used: AtomicBool,
}

impl Block {
    pub fn with_capacity(shape: Shape) -> Self {
        let rows = Vec::with_capacity(shape.rows.into());
        Self { rows, data: Vec::with_capacity(shape.data_len as usize), ..Self::default() }
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        Shape { rows: self.rows.len() as u16, data_len: self.data.len() as u32 }
    }

    #[inline]
    pub fn has_data(&self) -> bool {
        !self.data.is_empty()
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.rows.capacity() * size_of::<Row>() + self.data.capacity()
    }

    /// Adds a message, whose parts are its subject, headers and payload.
    #[inline]
    pub fn push(&mut self, seq: u64, time: u64, subject: u32, parts: [&[u8]; 3]) -> Row {
        let [name, headers, payload] = parts;
        let len = name.len() + headers.len() + payload.len();
        let (offset, has_headers) = (self.data.len() as u32, !headers.is_empty());
        let mut prefix = [0; PREFIX_LEN];
        prefix[..2].copy_from_slice(&(name.len() as u16).to_le_bytes());
        prefix[2..].copy_from_slice(&(headers.len() as u32).to_le_bytes());
        self.data.reserve(PREFIX_LEN + len);
        self.data.extend_from_slice(&prefix);
        self.data.extend_from_slice(name);
        if has_headers {
            self.data.extend_from_slice(headers);
        }
        self.data.extend_from_slice(payload);
        let row = Row { seq, time, subject, offset, len: len as u32, has_headers };
        self.rows.push(row);
        row
    }

    /// The subject, headers and payload of one of this block's rows.
    #[inline]
    pub fn parts(&self, row: &Row) -> [&[u8]; 3] {
        let (prefix, rest) = self.data[row.range()].split_at(PREFIX_LEN);
        let (subject, rest) = rest.split_at(u16::from_le_bytes(field(prefix, 0)).into());
        let (headers, payload) = rest.split_at(u32::from_le_bytes(field(prefix, 2)) as usize);
        [subject, headers, payload]
    }

    /// The slot of the first row whose sequence is at least `seq`.
    #[inline]
    pub fn slot_from(&self, seq: u64) -> usize {
        // Most blocks have no gaps, and then a subtraction finds the row.
        let guess = seq.saturating_sub(self.rows.first().map_or(0, |row| row.seq)) as usize;
        match self.rows.get(guess) {
            Some(row) if guess == 0 || row.seq == seq => guess,
            _ => self.rows.partition_point(|row| row.seq < seq),
        }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.data.clear();
    }

    /// Gives back spare capacity, if there is much. A buffer trimmed by a few bytes would leave a
    /// hole in the heap that is just too small for the next one.
    pub fn shrink(&mut self) {
        if self.rows.len() <= self.rows.capacity() / 2 {
            self.rows.shrink_to_fit();
        }
        if self.data.len() < self.data.capacity() / 8 * 7 {
            self.data.shrink_to_fit();
        }
    }

    /// Appends the block to `out`. The checksums start from `seed`, which ties them to its place.
    pub fn encode(&self, seed: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.reserve(self.shape().encoded_len());
        out.extend_from_slice(&[0; CRC_LEN]);
        out.extend_from_slice(&checksum(seed, &self.data).to_le_bytes());
        out.extend_from_slice(&(self.data.len() as u32).to_le_bytes());
        // A spare byte, the flags and the key id: neither compressed nor encrypted.
        out.extend_from_slice(&[0; 4]);
        self.rows.iter().for_each(|row| out.extend_from_slice(&row.encode()));
        let table_crc = checksum(seed, &out[start + CRC_LEN..]);
        out[start..start + CRC_LEN].copy_from_slice(&table_crc.to_le_bytes());
        out.extend_from_slice(&self.data);
        for row in &self.rows {
            out.extend_from_slice(&row.checksum(seed, &self.data[row.range()]).to_le_bytes());
        }
    }

    /// Reads a block from its header and table, and from its data if given. `None` is damage.
    pub fn decode(seed: u32, table: &[u8], data: Option<Vec<u8>>) -> Option<Self> {
        let (header, rows) = table.split_at_checked(HEADER_LEN)?;
        let crc = |offset| u32::from_le_bytes(field(header, offset));
        let is_intact = crc(0) == checksum(seed, &table[CRC_LEN..])
            && header[12..] == [0; 4]
            && data.as_ref().is_none_or(|data| crc(4) == checksum(seed, data));
        is_intact.then(|| Self {
            rows: rows.chunks_exact(ROW_LEN).map(Row::decode).collect(),
            data: data.unwrap_or_default(),
            is_used: AtomicBool::new(false),
        })
    }

    /// Copies the intact messages in the `wanted` slots out of a damaged block.
    pub fn salvage(seed: u32, shape: Shape, bytes: &[u8], wanted: impl Fn(usize) -> bool) -> Self {
        let (table, rest) = bytes.split_at(shape.table_len());
        let (data, crcs) = rest.split_at(shape.data_len as usize);
        let damaged = Self { data: data.to_vec(), ..Self::default() };
        let mut intact = Self::default();
        for (slot, row) in table[HEADER_LEN..].chunks_exact(ROW_LEN).map(Row::decode).enumerate() {
            let crc = u32::from_le_bytes(field(crcs, slot * CRC_LEN));
            if wanted(slot) && data.get(row.range()).is_some_and(|b| row.checksum(seed, b) == crc) {
                intact.push(row.seq, row.time, row.subject, damaged.parts(&row));
            }
        }
        intact
    }
}
