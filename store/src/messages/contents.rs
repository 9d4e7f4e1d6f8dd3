//! Keeps a log's blocks and its subject index in step, through removals and damage.

use super::block_ref::{BlockRef, Place, Totals};
use super::blocks::{Blocks, Found};
use super::search::Search;
use super::sequences::Sequences;
use super::subjects::Subjects;
use super::types::{Lost, Meta};
use crate::block::Row;
use crate::{Error, Result};

pub struct Contents {
    pub blocks: Blocks,
    pub subjects: Subjects,
    pub last_seq: u64,
    pub last_time: u64,
    pub lost: Lost,
    /// Whether damage has been dealt with since the last checkpoint.
    pub has_unsaved_loss: bool,
    /// Whether the subject index still counts messages that were lost.
    needs_recount: bool,
}

impl Contents {
    pub fn new(blocks: Blocks) -> Self {
        Self {
            subjects: Subjects::new(blocks.segments.is_some()),
            blocks,
            last_seq: 0,
            last_time: 0,
            lost: Lost::default(),
            has_unsaved_loss: false,
            needs_recount: false,
        }
    }

    #[inline]
    pub fn search(&self) -> Search<'_> {
        Search { blocks: &self.blocks, subjects: &self.subjects }
    }

    #[inline]
    pub fn meta(&self, row: &Row) -> Meta<'_> {
        let subject = self.subjects.state(row.subject);
        Meta {
            seq: row.seq,
            time: row.time,
            subject: subject.subject,
            len: row.len.into(),
            has_headers: row.has_headers,
            subject_count: subject.count,
        }
    }

    /// Removes the message that `find` gives. `is_oldest` says that its subject has no older one.
    #[inline]
    pub fn remove(
        &mut self,
        is_oldest: bool,
        find: impl Fn(&Self) -> Result<Option<Found>>,
    ) -> Result<Option<Found>> {
        self.despite_damage(|this| {
            let Some(found) = find(this)? else { return Ok(None) };
            this.remove_found(&found, is_oldest).map(|()| Some(found))
        })
    }

    #[inline]
    fn remove_found(&mut self, found: &Found, is_oldest: bool) -> Result<()> {
        let Row { seq, subject, .. } = found.row;
        let mut previous = None;
        let is_listed = self.subjects.sequences(subject).is_listed();
        if self.subjects.sequences(subject).needs_previous(seq) {
            previous = self.search().previous_of(subject, seq)?;
        }
        let is_oldest = is_oldest || !is_listed && self.blocks.first_seq() == Some(seq);
        self.subjects.change(subject, |sequences| sequences.remove(seq, is_oldest, previous));
        self.blocks.remove(found);
        Ok(())
    }

    /// Repeats a change that damage has stopped, once the damaged messages are dropped.
    #[inline]
    pub fn despite_damage<T>(
        &mut self,
        mut change: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            match change(self) {
                Err(Error::Damaged { .. }) => self.discard_damaged()?,
                result => return result,
            }
        }
    }

    pub fn has_damage(&self) -> bool {
        self.needs_recount || !self.blocks.damaged.borrow().is_empty()
    }

    #[cold]
    pub fn discard_damaged(&mut self) -> Result<()> {
        while let Some(key) = self.blocks.damaged.get_mut().first().copied() {
            self.salvage(key)?;
        }
        self.finish_recount()
    }

    /// Completes a recount that a failed read has interrupted.
    pub fn finish_recount(&mut self) -> Result<()> {
        if self.needs_recount { self.recount() } else { Ok(()) }
    }

    /// Replaces a damaged block with one of its intact messages.
    fn salvage(&mut self, key: u64) -> Result<()> {
        let (Some(entry), Some(segments)) = (self.blocks.sealed.get(&key), &self.blocks.segments)
        else {
            unreachable!("only a sealed block in a segment can be damaged");
        };
        let Place::Segment(location, _) = entry.place else { unreachable!("it was read") };
        let intact = segments.salvage(location, entry)?;
        let is_lost = |seq: u64| intact.rows.binary_search_by_key(&seq, |row| row.seq).is_err();
        let lost: Vec<_> = match self.blocks.load(entry, false) {
            Ok(table) => {
                let seqs = entry.live_rows(&table).map(|row| row.seq);
                seqs.filter(|&seq| is_lost(seq)).map(|seq| seq..=seq).collect()
            }
            // Without the table, all that is known is where the survivors are not.
            Err(Error::Damaged { .. }) if intact.rows.len() as u64 == entry.totals().messages => {
                Vec::new()
            }
            Err(Error::Damaged { .. }) => {
                let survivors = intact.rows.iter().map(|row| row.seq);
                let starts = [entry.first].into_iter().chain(survivors.clone().map(|seq| seq + 1));
                let ends = survivors.map(|seq| seq - 1).chain([entry.last]);
                starts
                    .zip(ends)
                    .map(|(start, end)| start..=end)
                    .filter(|gap| !gap.is_empty())
                    .collect()
            }
            Err(error) => return Err(error),
        };
        let (before, max_time) = (entry.totals(), entry.max_time);
        let intact = BlockRef::new(intact, max_time);
        let missing = before - intact.totals();
        self.lost.add_ranges(lost);
        self.lost.messages += missing.messages;
        self.lost.bytes += missing.bytes;
        self.blocks.totals = self.blocks.totals - missing;
        self.blocks.take(key);
        self.blocks.insert(intact);
        self.needs_recount |= missing != Totals::default();
        self.has_unsaved_loss = true;
        Ok(())
    }

    /// Rebuilds the subject index from the tables, since the subjects of lost messages may be
    /// unknown. Damage that this comes upon is dealt with on the way.
    fn recount(&mut self) -> Result<()> {
        let mut counted: Vec<Sequences> =
            (0..self.subjects.ids()).map(|_| Sequences::default()).collect();
        let mut from = 0;
        while let Some(entry) = self.blocks.at(from) {
            let key = entry.last;
            let read = self.blocks.load(entry, false).map(|table| {
                entry.live_rows(&table).for_each(|row| counted[row.subject as usize].push(row.seq));
            });
            match read {
                Ok(()) => from = key + 1,
                Err(Error::Damaged { .. }) => self.salvage(key)?,
                Err(error) => return Err(error),
            }
        }
        for (id, counted) in (0..).zip(counted) {
            if counted.count != self.subjects.sequences(id).count {
                self.subjects.change(id, |sequences| *sequences = counted);
            }
        }
        self.needs_recount = false;
        Ok(())
    }
}
