//! Where one subject's messages are, in bounded memory.
//!
//! A subject with few messages, or whose messages lie far apart, lists their sequences at two or
//! three bytes each. Any other has only bounds, and a short search of the blocks' tables finds its
//! next message.

use smallvec::SmallVec;

use crate::Result;
use crate::codec::{self, Reader};

/// A subject is listed up to this count, which covers any key-value history.
const ALWAYS_LISTED: u64 = 128;
/// Beyond that it stays listed up to this count, while its messages are this far apart on average.
const MAX_LISTED: u64 = 4096;
const MIN_LISTED_GAP: u64 = 4096;

/// The distance of each sequence from the one before it, as LEB128 numbers.
type Gaps = SmallVec<[u8; 16]>;

#[derive(Default)]
pub struct Sequences {
    pub count: u64,
    /// The first sequence if the subject is listed, and otherwise a bound below it.
    pub first: u64,
    pub last: u64,
    /// `None` lists up to two messages, which are `first` and `last`. Empty gaps list nothing.
    gaps: Option<Box<Gaps>>,
}

impl Sequences {
    #[inline]
    pub fn is_listed(&self) -> bool {
        self.gaps.as_ref().is_none_or(|gaps| !gaps.is_empty())
    }

    /// The sequences of a listed subject.
    fn listed(&self) -> impl Iterator<Item = u64> {
        let mut gaps = self.gaps.as_deref().map_or(&[][..], |gaps| gaps);
        let next =
            move |&seq: &u64| codec::take(&mut gaps).map_or(Some(self.last), |gap| Some(seq + gap));
        std::iter::successors(Some(self.first), next).take(self.count as usize)
    }

    #[inline]
    pub fn push(&mut self, seq: u64) {
        match (&mut self.gaps, self.count) {
            (_, 0) => self.first = seq,
            (None, 1) => {}
            (None, _) => {
                let gaps = self.gaps.insert(Box::default());
                codec::put(&mut **gaps, self.last - self.first);
                codec::put(&mut **gaps, seq - self.last);
            }
            (Some(gaps), _) if gaps.is_empty() => {}
            (Some(gaps), count) => {
                let is_sparse = count < MAX_LISTED && seq - self.first >= count * MIN_LISTED_GAP;
                if count < ALWAYS_LISTED || is_sparse {
                    codec::put(&mut **gaps, seq - self.last);
                } else {
                    **gaps = Gaps::new();
                }
            }
        }
        self.count += 1;
        self.last = seq;
    }

    /// Whether [`Sequences::remove`] has to be told which message precedes `seq`.
    #[inline]
    pub fn needs_previous(&self, seq: u64) -> bool {
        seq == self.last && !self.is_listed()
    }

    /// Removes one of the subject's messages. `is_oldest` lets an unlisted subject raise its bound.
    #[inline]
    pub fn remove(&mut self, seq: u64, is_oldest: bool, previous: Option<u64>) {
        self.count -= 1;
        match &mut self.gaps {
            None if seq == self.last => self.last = self.first,
            None => {}
            Some(gaps) if gaps.is_empty() => {
                self.last = previous.unwrap_or(self.last);
                if is_oldest || seq == self.first {
                    self.first = seq + 1;
                }
            }
            Some(gaps) => remove_listed(gaps, (&mut self.first, &mut self.last), seq),
        }
        if self.count <= 1 {
            (self.first, self.gaps) = (self.last, None);
        }
    }

    /// No message from `from` on lies before the result. It is exact for a listed subject.
    pub fn next_bound(&self, from: u64) -> Option<u64> {
        if self.count == 0 || from > self.last {
            None
        } else if self.is_listed() {
            self.listed().find(|&seq| seq >= from)
        } else {
            Some(self.first.max(from))
        }
    }

    /// No message up to `up_to` lies after the result. It is exact for a listed subject.
    pub fn last_bound(&self, up_to: u64) -> Option<u64> {
        if self.count == 0 || up_to < self.first {
            None
        } else if up_to >= self.last || !self.is_listed() {
            Some(self.last.min(up_to))
        } else {
            self.listed().take_while(|&seq| seq <= up_to).last()
        }
    }

    /// How many messages lie at or after `from`, if that is known without the blocks' tables.
    pub fn count_from(&self, from: u64) -> Option<u64> {
        if from <= self.first {
            Some(self.count)
        } else if from > self.last {
            Some(0)
        } else {
            self.is_listed().then(|| self.listed().filter(|&seq| seq >= from).count() as u64)
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.count);
        if self.count > 0 {
            codec::put(out, self.last);
        }
        if self.count > 1 {
            let gaps = self.gaps.as_deref();
            codec::put_all(out, [self.last - self.first, gaps.is_some().into()]);
            gaps.inspect(|gaps| codec::put_bytes(out, gaps));
        }
    }

    #[inline]
    pub fn decode(body: &mut Reader) -> Result<Self> {
        let count = body.number()?;
        let last: u64 = if count > 0 { body.number()? } else { 0 };
        let mut sequences = Self { count, first: last, last, gaps: None };
        if count > 1 {
            sequences.first = last.checked_sub(body.number()?).ok_or_else(codec::malformed)?;
            if body.number::<u8>()? != 0 {
                sequences.gaps = Some(Box::new(Gaps::from_slice(body.bytes()?)));
            }
        }
        Ok(sequences)
    }
}

fn remove_listed(gaps: &mut Gaps, (first, last): (&mut u64, &mut u64), seq: u64) {
    // Find the gap that leads to `seq`, and the one that leaves it. One gap replaces both.
    let (mut rest, mut at, mut before, mut start) = (&gaps[..], *first, *first, 0);
    while at < seq {
        (before, start) = (at, gaps.len() - rest.len());
        let Some(gap) = codec::take(&mut rest) else { return };
        at += gap;
    }
    let after = codec::take(&mut rest).map(|gap| seq + gap);
    let end = gaps.len() - rest.len();
    gaps.drain(start..end);
    match after {
        Some(after) if seq == *first => *first = after,
        Some(after) => {
            let mut joined = Gaps::new();
            codec::put(&mut joined, after - before);
            gaps.insert_from_slice(start, &joined);
        }
        None => *last = before,
    }
}
