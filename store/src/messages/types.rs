//! What a message log answers with.

use std::fmt;
use std::ops::RangeInclusive;

use super::block_ref::{BlockRef, Loaded};
use crate::block::Row;

/// The totals of a message log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    /// How many messages are stored.
    pub messages: u64,
    /// The sum of their subjects, headers and payloads.
    pub bytes: u64,
    /// How many of them have headers.
    pub with_headers: u64,
    /// The lowest stored sequence. With no messages it is `last_seq + 1`, or 0 in a new log.
    pub first_seq: u64,
    /// The highest sequence ever used.
    pub last_seq: u64,
    /// The time that was given with `last_seq`.
    pub last_time: u64,
    /// How many subjects have messages.
    pub subjects: u64,
}

/// Stands for a subject of one log, until the log's next append or maintenance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubjectId(pub(super) u32);

/// What an append found out about the message's subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    /// For [`MessageLog::remove_oldest_of`](crate::MessageLog::remove_oldest_of).
    pub subject_id: SubjectId,
    /// The messages on the subject, with this one.
    pub count: u64,
    /// The sequence of the subject's newest stored message before this one, or 0.
    pub previous: u64,
}

/// A subject that has messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubjectState<'a> {
    /// The subject.
    pub subject: &'a [u8],
    /// How many messages it has.
    pub count: u64,
    /// The sequence of the newest.
    pub last: u64,
}

/// What the indexes know of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Meta<'a> {
    /// Its sequence.
    pub seq: u64,
    /// Its time.
    pub time: u64,
    /// Its subject.
    pub subject: &'a [u8],
    /// The sum of its subject, headers and payload.
    pub len: u64,
    /// Whether it has headers.
    pub has_headers: bool,
    /// How many messages its subject has now.
    pub subject_count: u64,
}

/// A stored message, whose bytes are lent by the log or the cache.
pub struct Message<'a> {
    pub(super) block: Loaded<'a>,
    pub(super) row: Row,
    /// Where it is, so that its successor is found without a search.
    pub(super) entry: &'a BlockRef,
    pub(super) slot: usize,
}

impl Message<'_> {
    /// Its sequence.
    #[inline]
    pub fn seq(&self) -> u64 {
        self.row.seq
    }

    /// The time that it was appended with.
    #[inline]
    pub fn time(&self) -> u64 {
        self.row.time
    }

    /// Its subject.
    #[inline]
    pub fn subject(&self) -> &[u8] {
        self.block.parts(&self.row)[0]
    }

    /// Its header block, which is empty if it has none.
    #[inline]
    pub fn headers(&self) -> &[u8] {
        self.block.parts(&self.row)[1]
    }

    /// Its payload.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.block.parts(&self.row)[2]
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} on \"{}\"", self.seq(), self.subject().escape_ascii())
    }
}

/// The messages that damage has taken from a log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lost {
    /// Their sequences, ascending. A range may include messages that had been removed before.
    pub ranges: Vec<RangeInclusive<u64>>,
    /// How many they were.
    pub messages: u64,
    /// The sum of their subjects, headers and payloads.
    pub bytes: u64,
}

impl Lost {
    pub(super) fn add_ranges(&mut self, ranges: impl IntoIterator<Item = RangeInclusive<u64>>) {
        self.ranges.extend(ranges);
        self.ranges.sort_unstable_by_key(|range| *range.start());
        self.ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end().saturating_add(1);
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
    }
}
