//! The messages that a `last_per_subject` consumer starts with.
//!
//! They are listed once and stored, because choosing again later could bring back an old revision
//! whose successor has been removed.

use std::collections::HashMap;
use std::sync::Arc;

use midge_store::{Error, MessageLog, Selector};

use crate::jetstream::codec::{Malformed, Put, Reader};

/// Of the sequences up to `end`, only those listed are delivered. The default lists nothing and
/// ends at 0, so it excludes nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Selection {
    seqs: Arc<[u64]>,
    end: u64,
}

impl Selection {
    /// The newest message of each matching subject.
    pub fn newest(log: &MessageLog, selector: &Selector) -> Self {
        let state = log.state();
        if state.messages == state.subjects {
            return Self::default();
        }
        let (mut seqs, mut has_history) = (Vec::new(), false);
        log.for_each_subject(selector, |subject| {
            seqs.push(subject.last);
            has_history |= subject.count > 1;
        });
        if has_history { Self::sorted(seqs, state.last_seq) } else { Self::default() }
    }

    /// What remains to be delivered after `cursor`, once the filters have changed to `selector`.
    pub fn refiltered(
        &self,
        log: &MessageLog,
        selector: &Selector,
        cursor: u64,
    ) -> Result<Self, Error> {
        let mut newest: HashMap<Vec<u8>, u64> = HashMap::new();
        let mut from = cursor.saturating_add(1);
        while from <= self.end
            && let Some(meta) = log.next_meta(selector, from)?.filter(|meta| meta.seq <= self.end)
        {
            newest.insert(meta.subject.to_vec(), meta.seq);
            from = meta.seq + 1;
        }
        Ok(Self::sorted(newest.into_values().collect(), self.end))
    }

    fn sorted(mut seqs: Vec<u64>, end: u64) -> Self {
        seqs.sort_unstable();
        Self { seqs: seqs.into(), end }
    }

    /// Makes it end no later than `last`.
    pub fn truncate(&mut self, last: u64) {
        if last < self.end {
            let kept = self.seqs.partition_point(|&seq| seq <= last);
            *self = Self { seqs: self.seqs[..kept].into(), end: last };
        }
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn admits(&self, seq: u64) -> bool {
        seq > self.end || self.seqs.binary_search(&seq).is_ok()
    }

    /// The listed sequences from `seq` on. Their messages may have been removed since.
    pub fn listed_from(&self, seq: u64) -> &[u64] {
        &self.seqs[self.seqs.partition_point(|&listed| listed < seq)..]
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.put_varint(self.end);
        out.put_varint(self.seqs.len() as u64);
        let mut last = 0;
        for &seq in self.seqs.iter() {
            out.put_varint(seq - last);
            last = seq;
        }
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (end, mut seq) = (saved.varint()?, 0u64);
        let seqs = (0..saved.varint()?).map(|_| {
            seq = seq.checked_add(saved.varint()?).ok_or(Malformed)?;
            Ok(seq)
        });
        Ok(Self { seqs: seqs.collect::<Result<Vec<_>, _>>()?.into(), end })
    }
}
