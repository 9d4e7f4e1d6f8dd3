//! Saves a message log's indexes for a checkpoint, and loads them.
//!
//! A checkpoint writes the subjects and blocks that have changed, so its cost follows the changes
//! and not the log's size. It also writes about as many unchanged ones, going round all of them.
//! When a round is complete, every set of changes from before it began can be dropped.

use std::collections::BTreeMap;

use super::block_ref::{BlockRef, Place};
use super::blocks::Blocks;
use super::contents::Contents;
use super::subjects::Subjects;
use crate::Result;
use crate::block::{Block, Shape};
use crate::codec::{self, Reader};
use crate::jobs::Snapshot;

#[derive(Default)]
pub struct Saver {
    /// The number of the last set of changes.
    serial: u64,
    keep_from: u64,
    /// The last set before the current round, and where the round has got to.
    before_round: u64,
    next_subject: u32,
    next_block: u64,
}

impl Saver {
    /// Notes that the log has been emptied, so that no earlier set of changes is needed.
    pub fn start_over(&mut self) {
        *self = Self { keep_from: self.serial + 1, ..self.next_round() };
    }

    fn next_round(&self) -> Self {
        Self { before_round: self.serial, next_subject: 0, next_block: 0, ..*self }
    }

    pub fn save(&mut self, contents: &mut Contents) -> Snapshot {
        let Contents { blocks, subjects, .. } = contents;
        // A small open block is saved in the checkpoint, so that a quiet log needs no segment.
        blocks.trim_open();
        if blocks.open.shape.data_len > blocks.block_bytes / 8 {
            blocks.seal(Shape::default());
        }
        blocks.write_held(true);
        let Blocks { segments: Some(segments), sealed, block_bytes, .. } = blocks else {
            unreachable!("a log in memory has no checkpoints");
        };

        let mut keys = segments.take_changed();
        let extra = subjects.superseded() + keys.len() + *block_bytes as usize / 256 + 1;
        let mut changes = Vec::new();
        self.next_subject = subjects.save(self.next_subject, extra, &mut changes);
        let mut unchanged = sealed.range(self.next_block..).map(|(&key, _)| key);
        keys.extend(unchanged.by_ref().take(extra));
        self.next_block = unchanged.next().unwrap_or(u64::MAX);
        codec::put(&mut changes, keys.len() as u64);
        for key in keys {
            codec::put(&mut changes, key);
            match sealed.get(&key) {
                Some(entry @ BlockRef { place: Place::Segment(location, _), .. }) => {
                    entry.encode(*location, &mut changes);
                }
                _ => codec::put(&mut changes, 0),
            }
        }
        self.serial += 1;
        if self.next_subject >= subjects.ids() && self.next_block == u64::MAX {
            *self = Self { keep_from: self.before_round + 1, ..self.next_round() };
        }

        let mut summary = Vec::new();
        segments.encode(&mut summary);
        let has_erased = !segments.erased.is_empty();
        let (wipes, dead_segments) = (segments.take_wipes(sealed), segments.take_dead());
        self.encode_summary(contents, &mut summary);
        contents.has_unsaved_loss = false;
        let Self { serial, keep_from, .. } = *self;
        Snapshot { changes, serial, keep_from, summary, dead_segments, wipes, has_erased }
    }

    fn encode_summary(&self, contents: &Contents, out: &mut Vec<u8>) {
        let Contents { blocks, subjects, lost, last_seq, last_time, .. } = contents;
        let Self { serial, keep_from, before_round, next_subject, next_block } = *self;
        codec::put_all(out, [serial, keep_from, before_round, next_subject.into(), next_block]);
        codec::put_all(out, [*last_seq, *last_time, subjects.ids().into()]);
        codec::put_all(out, [lost.messages, lost.bytes, lost.ranges.len() as u64]);
        codec::put_all(out, lost.ranges.iter().flat_map(|range| [*range.start(), *range.end()]));
        let Place::Memory(open) = &blocks.open.place else { unreachable!("it is never written") };
        codec::put_all(out, [blocks.open.max_time, open.rows.len() as u64]);
        for row in &open.rows {
            codec::put_all(out, [row.seq, row.time, row.subject.into()]);
            open.parts(row).into_iter().for_each(|part| codec::put_bytes(out, part));
        }
    }

    /// Fills empty `contents` from a checkpoint's summary and its sets of changes, newest first.
    pub fn load(
        contents: &mut Contents,
        summary: &[u8],
        changes: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<Self> {
        let Contents { blocks, subjects, lost, last_seq, last_time, .. } = contents;
        let body = &mut Reader(summary);
        blocks.segments.iter_mut().try_for_each(|segments| segments.decode(body))?;
        let saver = Self {
            serial: body.number()?,
            keep_from: body.number()?,
            before_round: body.number()?,
            next_subject: body.number()?,
            next_block: body.number()?,
        };
        (*last_seq, *last_time) = (body.number()?, body.number()?);
        *subjects = Subjects::with_ids(body.number()?);
        (lost.messages, lost.bytes) = (body.number()?, body.number()?);
        lost.ranges = body.list(|body| Ok(body.number()?..=body.number()?))?;
        let (max_time, mut open) = (body.number()?, Block::default());
        for _ in 0..body.number::<u16>()? {
            let (seq, time, subject) = (body.number()?, body.number()?, body.number()?);
            open.push(seq, time, subject, [body.bytes()?, body.bytes()?, body.bytes()?]);
        }
        blocks.open = BlockRef::new(open, max_time);

        let mut sealed = BTreeMap::new();
        for set in changes {
            let set = set?;
            let body = &mut Reader(&set);
            subjects.load(body)?;
            for _ in 0..body.number::<u64>()? {
                let key = body.number()?;
                let entry = BlockRef::decode(key, body)?;
                sealed.entry(key).or_insert(entry);
            }
        }
        subjects.finish_loading();
        blocks.sealed = sealed.into_iter().filter_map(|(key, entry)| Some((key, entry?))).collect();
        blocks.totals =
            blocks.sealed.values().fold(blocks.open.totals(), |sum, e| sum + e.totals());
        blocks.sealed_bytes = blocks.sealed.values().map(|e| e.shape.encoded_len() as u64).sum();
        Ok(saver)
    }
}
