//! A walk over messages that may no longer be needed, which can stop and go on later.

use midge_proto::Filter;
use midge_store::{Error, MessageLog, Selector};

use crate::jetstream::codec::{Malformed, Put, Reader};

/// The matching messages from `next` to `last` have not been looked at yet.
pub(super) struct Sweep {
    pub selector: Selector,
    pub next: u64,
    pub last: u64,
}

impl Sweep {
    pub fn is_done(&self) -> bool {
        self.next > self.last
    }

    /// Visits up to `limit` messages, and returns how many that were. What cannot be read is
    /// passed over, and so stays in the stream.
    pub fn advance(
        &mut self,
        log: &MessageLog,
        limit: u64,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> u64 {
        let mut visited = 0;
        while visited < limit && !self.is_done() {
            let reached = match log.next_meta(&self.selector, self.next) {
                Ok(Some(meta)) if meta.seq <= self.last => {
                    visit(meta.seq, meta.subject);
                    meta.seq
                }
                Err(Error::Damaged { last, .. }) => last.max(self.next),
                Ok(_) | Err(_) => self.last,
            };
            self.next = reached + 1;
            visited += 1;
        }
        visited
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.put_varint(self.next);
        out.put_varint(self.last);
        out.put_varint(self.selector.filters().len() as u64);
        self.selector.filters().iter().for_each(|filter| out.put_bytes(filter.as_bytes()));
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (next, last) = (saved.varint()?, saved.varint()?);
        let filters = (0..saved.varint()?)
            .map(|_| Filter::new(saved.bytes()?.into()).map_err(|_| Malformed))
            .collect::<Result<Vec<Filter>, _>>()?;
        Ok(Self { selector: Selector::new(filters), next, last })
    }
}
