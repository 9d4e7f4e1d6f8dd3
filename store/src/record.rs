//! The record that the journal and the catalog are made of: a fixed header and a body.
//!
//! A header names its own place, and its checksum is salted. So what an earlier use of a recycled
//! file left behind is no record, and a client cannot forge one inside a message.

use crate::codec::{checksum, field};
use crate::{Error, LogId, Result};

pub const HEADER_LEN: u32 = 48;
pub const ALIGNMENT: u32 = 8;
const MAX_BODY_LEN: usize = 2 << 30;

/// A store's secret, from its `format` file.
#[derive(Debug, Clone, Copy)]
pub struct Salt(pub u64);

impl Salt {
    fn seed(self) -> u32 {
        self.0 as u32
    }

    fn mask(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// Where a record starts: in which journal file or generation of the catalog, and at what offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: u32,
    pub offset: u64,
}

impl Position {
    pub fn start_of(file: u32) -> Self {
        Self { file, offset: 0 }
    }

    /// The position after a record that starts here.
    pub fn after(self, body_len: u32) -> Self {
        Self { offset: self.offset + record_len(body_len), ..self }
    }
}

pub fn record_len(body_len: u32) -> u64 {
    u64::from(HEADER_LEN) + u64::from(body_len).next_multiple_of(ALIGNMENT.into())
}

/// `docs/store-format.md` says what `index`, `term` and the body hold for each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Entry = 1,
    Truncate = 2,
    Vote = 3,
    Delete = 4,
    /// Everything before this record had been synced when it was written.
    Synced = 5,
    /// The journal goes on in the next file.
    End = 6,
    /// The catalog has reached this round.
    Round = 7,
    IndexChanges = 8,
    Checkpoint = 9,
    /// Ends a round of the catalog, whose records count only from here on.
    Commit = 10,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [Entry, Truncate, Vote, Delete, Synced, End, Round, IndexChanges, Checkpoint, Commit]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub log: LogId,
    pub index: u64,
    pub term: u64,
    pub body_len: u32,
    pub body_crc: u32,
}

impl Header {
    pub fn new(kind: Kind, log: LogId, index: u64, term: u64, body: &[u8]) -> Result<Self> {
        if body.len() > MAX_BODY_LEN {
            return Err(Error::Invalid("a record is larger than 2 GiB"));
        }
        Ok(Self {
            kind,
            log,
            index,
            term,
            body_len: body.len() as u32,
            body_crc: checksum(0, body),
        })
    }

    /// A header with no body, about the whole store.
    pub fn bare(kind: Kind, index: u64) -> Self {
        Self { kind, log: LogId(0), index, term: 0, body_len: 0, body_crc: 0 }
    }

    /// Appends the record to `out`, for writing at `at`.
    pub fn encode(&self, body: &[u8], at: Position, salt: Salt, out: &mut Vec<u8>) {
        let mut header = [0; HEADER_LEN as usize];
        header[4..8].copy_from_slice(&(at.file ^ salt.mask()).to_le_bytes());
        header[8..12].copy_from_slice(&(at.offset as u32).to_le_bytes());
        header[12..16].copy_from_slice(&self.body_len.to_le_bytes());
        header[16..20].copy_from_slice(&self.body_crc.to_le_bytes());
        // Bytes 21 to 23, the flags and the key id, are zero: neither compressed nor encrypted.
        header[20] = self.kind as u8;
        header[24..32].copy_from_slice(&self.log.0.to_le_bytes());
        header[32..40].copy_from_slice(&self.index.to_le_bytes());
        header[40..48].copy_from_slice(&self.term.to_le_bytes());
        let crc = checksum(salt.seed(), &header[4..]);
        header[..4].copy_from_slice(&crc.to_le_bytes());

        let end = out.len() + record_len(self.body_len) as usize;
        out.extend_from_slice(&header);
        out.extend_from_slice(body);
        out.resize(end, 0);
    }

    /// The file number that the header at the start of `bytes` claims.
    #[inline]
    pub fn claimed_file(bytes: &[u8], salt: Salt) -> u32 {
        u32::from_le_bytes(field(bytes, 4)) ^ salt.mask()
    }

    /// Reads the header at the start of `bytes`, if it is intact and was written for `at`.
    #[inline]
    pub fn decode(bytes: &[u8], at: Position, salt: Salt) -> Option<Self> {
        let header = bytes.get(..HEADER_LEN as usize)?;
        let word = |offset| u32::from_le_bytes(field(header, offset));
        let long = |offset| u64::from_le_bytes(field(header, offset));
        let is_intact = Self::claimed_file(header, salt) == at.file
            && word(8) == at.offset as u32
            && word(0) == checksum(salt.seed(), &header[4..])
            && header[21..24] == [0; 3];
        is_intact.then_some(())?;
        Some(Self {
            kind: Kind::from_byte(header[20])?,
            log: LogId(long(24)),
            index: long(32),
            term: long(40),
            body_len: word(12),
            body_crc: word(16),
        })
    }

    /// The body of the record at the start of `bytes`, if it is intact.
    pub fn body<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let body = bytes.get(HEADER_LEN as usize..)?.get(..self.body_len as usize)?;
        self.matches(body).then_some(body)
    }

    pub fn matches(&self, body: &[u8]) -> bool {
        checksum(0, body) == self.body_crc
    }
}
