//! How far a stream has copied from each of its origins, and the storing of copies.
//!
//! A position moves in the command that stores the copies, so after a crash the two agree.

use std::collections::BTreeMap;

use midge_store::Error;

use super::command::Copied;
use super::observer::Observer;
use super::publisher::Publisher;
use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::error::ApiError;
use crate::jetstream::time::Timestamp;

/// The key of a mirror's position. A source's key is never empty.
pub(crate) const MIRROR_KEY: &str = "";

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Position {
    /// How many messages have been taken from the origin.
    pub count: u64,
    /// The origin's sequence and time of the last one.
    pub seq: u64,
    pub time: Timestamp,
    /// When the origin was created, if that is known.
    pub origin_created: Timestamp,
}

/// A position outlives its source, so that a source that is added again repeats nothing.
#[derive(Default)]
pub(crate) struct Positions(BTreeMap<String, Position>);

impl Positions {
    pub fn get(&self, key: &str) -> Position {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub(super) fn set(&mut self, key: &str, position: Position) {
        self.0.insert(key.into(), position);
    }

    pub(super) fn save(&self, out: &mut Vec<u8>) {
        out.put_varint(self.0.len() as u64);
        for (key, position) in &self.0 {
            out.put_bytes(key.as_bytes());
            out.put_varint(position.count);
            out.put_varint(position.seq);
            out.put_signed(position.time.0);
            out.put_signed(position.origin_created.0);
        }
    }

    /// A checkpoint may end before this part.
    pub(super) fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut positions = Self::default();
        for _ in 0..if saved.is_empty() { 0 } else { saved.varint()? } {
            let (key, count, seq) = (saved.text()?, saved.varint()?, saved.varint()?);
            let (time, origin_created) = (Timestamp(saved.signed()?), Timestamp(saved.signed()?));
            positions.set(key, Position { count, seq, time, origin_created });
        }
        Ok(positions)
    }
}

/// Stores one copy: in a mirror under the origin's sequence and time, and otherwise as the next.
#[inline]
pub(super) fn store(
    publisher: &mut Publisher<'_>,
    copy: &Copied<'_>,
    observer: &mut impl Observer,
) -> Result<Result<(), ApiError>, Error> {
    if publisher.config.mirror.is_some() {
        let log = &mut publisher.contents.log;
        // A purge has moved the mirror past this message.
        if copy.seq <= log.state().last_seq {
            return Ok(Ok(()));
        }
        log.skip_to(copy.seq - 1, copy.time.0 as u64);
        publisher.time = copy.time;
    }
    Ok(publisher.publish(&copy.message, observer)?.map(drop))
}
