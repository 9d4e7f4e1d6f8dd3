//! Searches that combine the subject index with the blocks' tables. None reads a payload.
//!
//! A search by wildcard takes turns between two methods, each with a budget that doubles: reading
//! rows, which is fast when matches are frequent, and asking the matching subjects where their
//! messages are, which is fast when those subjects are few. So it costs about the cheaper of the two.

use std::ops::RangeInclusive;

use super::block_ref::{BlockRef, Loaded};
use super::blocks::Blocks;
use super::selector::Selector;
use super::sequences::Sequences;
use super::subjects::Subjects;
use crate::Result;
use crate::block::{Block, Row};

const FIRST_BUDGET: u64 = 512;

/// A live row: its block's entry, the block, and its slot there.
pub type Hit<'a> = (&'a BlockRef, Loaded<'a>, usize);

enum Scanned<'a> {
    Hit(Hit<'a>),
    End,
    /// The budget ran out. The scan goes on at this sequence.
    Paused(u64),
}

impl<'a> Scanned<'a> {
    fn hit(self) -> Option<Hit<'a>> {
        if let Self::Hit(hit) = self { Some(hit) } else { None }
    }
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub blocks: &'a Blocks,
    pub subjects: &'a Subjects,
}

impl<'a> Search<'a> {
    #[inline]
    fn forwards(
        self,
        mut from: u64,
        mut budget: u64,
        mut wanted: impl FnMut(&Row) -> bool,
    ) -> Result<Scanned<'a>> {
        while let Some(entry) = self.blocks.at(from) {
            let block = self.blocks.load(entry, false)?;
            let start = block.slot_from(from.max(entry.first));
            let mut rows = (start..).zip(&block.rows[start..]);
            if let Some((slot, _)) = rows.find(|&(slot, row)| entry.is_live(slot) && wanted(row)) {
                return Ok(Scanned::Hit((entry, block, slot)));
            }
            from = entry.last + 1;
            budget = budget.saturating_sub((block.rows.len() - start) as u64);
            if budget == 0 {
                return Ok(Scanned::Paused(from));
            }
        }
        Ok(Scanned::End)
    }

    fn backwards(
        self,
        up_to: u64,
        mut budget: u64,
        mut wanted: impl FnMut(&Row) -> bool,
    ) -> Result<Scanned<'a>> {
        for entry in self.blocks.back_from(up_to) {
            let block = self.blocks.load(entry, false)?;
            let end = block.slot_from(up_to.saturating_add(1));
            let is_wanted = |&slot: &usize| entry.is_live(slot) && wanted(&block.rows[slot]);
            if let Some(slot) = (0..end).rfind(is_wanted) {
                return Ok(Scanned::Hit((entry, block, slot)));
            }
            budget = budget.saturating_sub(end as u64);
            if budget == 0 {
                return Ok(Scanned::Paused(entry.first - 1));
            }
        }
        Ok(Scanned::End)
    }

    /// The first selected message at or after `from`.
    #[inline]
    pub fn next(self, selector: &Selector, from: u64) -> Result<Option<Hit<'a>>> {
        if selector.is_all() {
            return Ok(self.forwards(from, u64::MAX, |_| true)?.hit());
        }
        let mut memo = selector.memo(self.subjects.epoch);
        let mut wanted = |row: &Row| {
            memo.get_or(row.subject, || selector.matches(self.subjects.text(row.subject)))
        };
        let scan = |from, budget| self.forwards(from, budget, &mut wanted);
        self.alternate(selector, from, scan, Sequences::next_bound, u64::min)
    }

    /// The first selected live row of one block, from the slot `start` on.
    #[inline]
    pub fn next_in_block(
        self,
        selector: &Selector,
        entry: &BlockRef,
        block: &Block,
        start: usize,
    ) -> Option<usize> {
        let mut live = (start..block.rows.len()).filter(|&slot| entry.is_live(slot));
        if selector.is_all() {
            return live.next();
        }
        let mut memo = selector.memo(self.subjects.epoch);
        live.find(|&slot| {
            let subject = block.rows[slot].subject;
            memo.get_or(subject, || selector.matches(self.subjects.text(subject)))
        })
    }

    /// The last selected message at or before `up_to`.
    pub fn last(self, selector: &Selector, up_to: u64) -> Result<Option<u64>> {
        if let ([literal], []) = (&selector.literals[..], &selector.wildcards[..]) {
            let last =
                self.subjects.find(literal.as_bytes()).map(|id| self.subjects.state(id).last);
            if last.is_none_or(|last| last <= up_to) {
                return Ok(last);
            }
        }
        let wanted = |row: &Row| selector.matches(self.subjects.text(row.subject));
        let scan = |up_to, budget| self.backwards(up_to, budget, wanted);
        let hit = self.alternate(selector, up_to, scan, Sequences::last_bound, u64::max)?;
        Ok(hit.map(|(_, block, slot)| block.rows[slot].seq))
    }

    #[inline]
    fn alternate(
        self,
        selector: &Selector,
        mut at: u64,
        mut scan: impl FnMut(u64, u64) -> Result<Scanned<'a>>,
        bound: impl Fn(&Sequences, u64) -> Option<u64>,
        nearer: impl Fn(u64, u64) -> u64,
    ) -> Result<Option<Hit<'a>>> {
        let mut budget = FIRST_BUDGET;
        let mut asks_subjects = selector.wildcards.is_empty() && selector.literals.len() == 1;
        loop {
            if asks_subjects {
                let mut nearest = None;
                let visited = self.subjects.visit(selector, budget / 2, |id| {
                    let seq = bound(self.subjects.sequences(id), at);
                    nearest = nearest.into_iter().chain(seq).reduce(&nearer);
                });
                if visited.is_continue() {
                    let Some(nearest) = nearest else { return Ok(None) };
                    at = nearest;
                }
            }
            match scan(at, budget)? {
                Scanned::Paused(next) => (at, budget, asks_subjects) = (next, budget * 2, true),
                scanned => return Ok(scanned.hit()),
            }
        }
    }

    /// A subject's oldest message.
    #[inline]
    pub fn first_of(self, id: u32) -> Result<Option<Hit<'a>>> {
        let sequences = self.subjects.sequences(id);
        if sequences.count == 0 {
            return Ok(None);
        }
        Ok(self.forwards(sequences.first, u64::MAX, |row| row.subject == id)?.hit())
    }

    /// The message before `seq` on a subject.
    pub fn previous_of(self, id: u32, seq: u64) -> Result<Option<u64>> {
        let hit = self.backwards(seq - 1, u64::MAX, |row| row.subject == id)?.hit();
        Ok(hit.map(|(_, block, slot)| block.rows[slot].seq))
    }

    /// How many selected messages lie at or after `from`.
    pub fn count(self, selector: &Selector, from: u64) -> Result<u64> {
        if selector.is_all() {
            return self.count_all(from);
        }
        // Only unlisted subjects with messages on both sides of `from` need the tables.
        let (mut selected, mut known) = (0, 0);
        let (mut unknown, mut total, mut first, mut last) = (hashbrown::HashSet::new(), 0, from, 0);
        _ = self.subjects.visit(selector, u64::MAX, |id| {
            let sequences = self.subjects.sequences(id);
            selected += sequences.count;
            if let Some(count) = sequences.count_from(from) {
                known += count;
            } else {
                unknown.insert(id);
                total += sequences.count;
                (first, last) = (first.min(sequences.first), last.max(sequences.last));
            }
        });
        if unknown.is_empty() {
            Ok(known)
        } else if selected == self.blocks.totals.messages {
            self.count_all(from)
        } else if last - from < from - first {
            Ok(known + self.count_rows(from..=last, |row| unknown.contains(&row.subject))?)
        } else {
            let before = self.count_rows(first..=from - 1, |row| unknown.contains(&row.subject))?;
            Ok(known + total - before)
        }
    }

    fn count_all(self, from: u64) -> Result<u64> {
        if self.blocks.first_seq().is_none_or(|first| from <= first) {
            return Ok(self.blocks.totals.messages);
        }
        let count = |entry: &BlockRef| match from {
            _ if from <= entry.first => Ok(entry.totals().messages),
            _ if entry.is_contiguous() => Ok(entry.last - from + 1),
            _ => self.count_rows(from..=entry.last, |_| true),
        };
        self.blocks.from(from).map(count).sum()
    }

    fn count_rows(self, range: RangeInclusive<u64>, wanted: impl Fn(&Row) -> bool) -> Result<u64> {
        let mut count = 0;
        for entry in
            self.blocks.from(*range.start()).take_while(|entry| entry.first <= *range.end())
        {
            let block = self.blocks.load(entry, false)?;
            count += entry
                .live_rows(&block)
                .filter(|row| range.contains(&row.seq) && wanted(row))
                .count();
        }
        Ok(count as u64)
    }

    /// The first message whose time is at least `time`.
    pub fn at_time(self, time: u64, last_seq: u64) -> Result<Option<u64>> {
        let (mut low, mut high) = (0, last_seq);
        while low < high {
            let middle = low.midpoint(high);
            match self.blocks.at(middle) {
                Some(entry) if entry.max_time < time => low = entry.last + 1,
                _ => high = middle,
            }
        }
        let hit = self.forwards(low, u64::MAX, |row| row.time >= time)?.hit();
        Ok(hit.map(|(_, block, slot)| block.rows[slot].seq))
    }

    /// The sequences without a message between the first message and `last_seq`.
    pub fn holes(self, last_seq: u64) -> Result<Vec<RangeInclusive<u64>>> {
        let Some(mut next) = self.blocks.first_seq() else { return Ok(Vec::new()) };
        let mut holes = Vec::new();
        let mut note = |first: u64, last: u64| {
            holes.extend((next < first).then(|| next..=first - 1));
            next = last.saturating_add(1);
        };
        for entry in self.blocks.from(0) {
            if entry.is_contiguous() {
                note(entry.first, entry.last);
            } else {
                entry
                    .live_rows(&*self.blocks.load(entry, false)?)
                    .for_each(|row| note(row.seq, row.seq));
            }
        }
        note(last_seq + 1, last_seq + 1);
        Ok(holes)
    }
}
