//! The request that asks for stored messages, which the API's get and direct gets share.

use midge_proto::Filter;
use midge_store::{Error, Message, MessageLog, Selector};
use serde::Deserialize;

use crate::jetstream::time::Timestamp;

/// Zero and empty fields are unset.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct GetRequest {
    pub seq: u64,
    pub last_by_subj: String,
    pub next_by_subj: String,
    pub start_time: Timestamp,
    pub batch: u64,
    pub max_bytes: u64,
    pub multi_last: Vec<String>,
    pub up_to_seq: u64,
    pub up_to_time: Timestamp,
    pub no_hdr: bool,
}

impl GetRequest {
    /// Whether it names no message.
    pub fn is_empty(&self) -> bool {
        self.seq == 0
            && self.start_time.is_unset()
            && self.last_by_subj.is_empty()
            && self.next_by_subj.is_empty()
            && self.multi_last.is_empty()
    }

    /// Whether it has fields that exclude each other.
    pub fn is_contradictory(&self) -> bool {
        let (has_seq, has_time) = (self.seq > 0, !self.start_time.is_unset());
        let (has_next, has_multi) = (!self.next_by_subj.is_empty(), !self.multi_last.is_empty());
        let has_other_than_last = has_seq || has_time || has_next || has_multi || self.batch > 0;
        (!self.last_by_subj.is_empty() && has_other_than_last)
            || (has_seq && has_time)
            || (has_next && has_multi)
            || (self.up_to_seq > 0 && !self.up_to_time.is_unset())
    }

    /// Whether it asks for several messages.
    pub fn is_batched(&self) -> bool {
        self.batch > 0 || !self.multi_last.is_empty()
    }

    /// The one message of a request that is not batched.
    pub fn find<'a>(&self, log: &'a MessageLog) -> Result<Option<Message<'a>>, Error> {
        if !self.last_by_subj.is_empty() {
            return last_by_subject(log, self.last_by_subj.as_bytes());
        } else if self.next_by_subj.is_empty() && self.start_time.is_unset() {
            return log.get(self.seq);
        }
        match self.selector() {
            Some(selector) => log.next(&selector, self.start(log)?),
            None => Ok(None),
        }
    }

    /// The subjects of `next_by_subj`; `None` if that is malformed, and so matches nothing.
    pub fn selector(&self) -> Option<Selector> {
        match &*self.next_by_subj {
            "" | ">" => Some(Selector::all()),
            filter => filter.parse().ok().map(|filter| Selector::new([filter])),
        }
    }

    /// The lowest sequence that the request wants.
    pub fn start(&self, log: &MessageLog) -> Result<u64, Error> {
        if self.start_time.is_unset() { Ok(self.seq) } else { first_since(log, self.start_time) }
    }
}

/// The sequence of the first message stored at or after `time`, or else the next to be stored.
pub(super) fn first_since(log: &MessageLog, time: Timestamp) -> Result<u64, Error> {
    Ok(log.seq_at_time(time.0 as u64)?.unwrap_or(log.state().last_seq + 1))
}

/// The newest message that matches `filter`. Every read of a key comes here.
#[inline]
pub(super) fn last_by_subject<'a>(
    log: &'a MessageLog,
    filter: &[u8],
) -> Result<Option<Message<'a>>, Error> {
    let last = match memchr::memchr2(b'*', b'>', filter).map(|_| Filter::new(Box::from(filter))) {
        None => log.subject(filter).map(|subject| subject.last),
        Some(Ok(filter)) => log.last_matching(&Selector::new([filter]), u64::MAX)?,
        Some(Err(_)) => None,
    };
    last.map_or(Ok(None), |seq| log.get(seq))
}
