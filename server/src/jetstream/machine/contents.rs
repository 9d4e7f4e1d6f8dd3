//! A stream's messages, and the state that must follow every change to them.
//!
//! Whatever removes a message goes through here, so the consumers and the TTLs always hear of it.
//! A change that meets a damaged record drops the damaged messages and is tried again.

use midge_store::{Appended, Error, MessageLog, Meta, Selector, SubjectId};

use super::command::Published;
use super::ttl::Deadlines;
use crate::jetstream::consumer::Consumers;
use crate::jetstream::stream_config::Storage;
use crate::jetstream::time::Timestamp;

pub(crate) struct Contents {
    pub log: MessageLog,
    pub consumers: Consumers,
    pub(super) deadlines: Deadlines,
    storage: Storage,
}

impl Contents {
    pub(super) fn new(log: MessageLog, storage: Storage) -> Self {
        Self { log, consumers: Consumers::default(), deadlines: Deadlines::default(), storage }
    }

    /// What `messages` with `len` bytes in all count for against limits. The figures are
    /// nats-server's, so that `max_bytes` holds as much after a migration.
    #[inline]
    fn charge(&self, len: u64, messages: u64, with_headers: u64) -> u64 {
        match self.storage {
            Storage::File => len + 30 * messages + 4 * with_headers,
            Storage::Memory => len + 16 * messages,
        }
    }

    /// The stream's size as its state shows it.
    #[inline]
    pub fn bytes(&self) -> u64 {
        let state = self.log.state();
        self.charge(state.bytes, state.messages, state.with_headers)
    }

    #[inline]
    pub fn size_of(&self, message: &Published<'_>) -> u64 {
        self.charge(message.len() as u64, 1, u64::from(!message.headers.is_empty()))
    }

    pub(super) fn size_of_stored(&self, meta: &Meta<'_>) -> u64 {
        self.charge(meta.len, 1, meta.has_headers.into())
    }

    /// Runs `operation`, and again after each repair that it turns out to need.
    #[inline]
    pub(super) fn with_repair<T>(
        &mut self,
        mut operation: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match operation(self) {
                Err(Error::Damaged { .. }) if self.log.has_damage() => self.repair()?,
                result => return result,
            }
        }
    }

    /// Drops the messages that reads have found damaged.
    #[cold]
    pub fn repair(&mut self) -> Result<(), Error> {
        self.log.discard_damaged()?;
        self.consumers.purged();
        Ok(())
    }

    /// Stores a message under the next sequence.
    #[inline]
    pub(super) fn append(
        &mut self,
        message: &Published<'_>,
        time: Timestamp,
    ) -> Result<(u64, Appended), Error> {
        let seq = self.log.state().last_seq + 1;
        let Published { subject, headers, payload } = *message;
        let appended = self.log.append(seq, time.0 as u64, subject, headers, payload)?;
        if !self.consumers.is_empty() {
            self.consumers.stored(seq, subject);
        }
        Ok((seq, appended))
    }

    /// Removes the message that `remove` picks, and says whether there was one.
    #[inline]
    fn remove_by(
        &mut self,
        remove: impl Fn(&mut MessageLog) -> Result<Option<Meta<'_>>, Error>,
    ) -> Result<bool, Error> {
        self.with_repair(|Self { log, consumers, deadlines, .. }| {
            let Some(removed) = remove(log)? else { return Ok(false) };
            deadlines.remove(removed.seq);
            if !consumers.is_empty() {
                consumers.removed(removed.seq, removed.subject);
            }
            Ok(true)
        })
    }

    #[inline]
    pub(super) fn remove(&mut self, seq: u64) -> Result<bool, Error> {
        self.remove_by(|log| log.remove(seq))
    }

    /// Removes a message and has its bytes on disk overwritten.
    pub(super) fn erase(&mut self, seq: u64) -> Result<bool, Error> {
        self.remove_by(|log| log.erase(seq))
    }

    /// Removes the oldest of a subject's `count` messages until `keep` are left.
    #[inline]
    pub(super) fn trim_subject(
        &mut self,
        subject: SubjectId,
        count: u64,
        keep: u64,
    ) -> Result<(), Error> {
        for _ in keep..count {
            self.remove_by(|log| log.remove_oldest_of(subject))?;
        }
        Ok(())
    }

    /// Removes the oldest messages of each subject that has more than `keep`.
    pub(super) fn trim_every_subject(&mut self, keep: u64) -> Result<(), Error> {
        let mut crowded: Vec<(Box<[u8]>, u64)> = Vec::new();
        self.log.for_each_subject(&Selector::all(), |state| {
            if state.count > keep {
                crowded.push((state.subject.into(), state.count));
            }
        });
        // The index gives subjects in an order that differs from one replica to the next.
        crowded.sort_unstable();
        for (subject, count) in crowded {
            for _ in keep..count {
                self.remove_by(|log| match log.first_of(&subject)? {
                    Some(oldest) => log.remove(oldest),
                    None => Ok(None),
                })?;
            }
        }
        Ok(())
    }

    /// Removes the oldest messages until the stream is within both limits.
    #[inline]
    pub(super) fn trim(&mut self, max_msgs: u64, max_bytes: u64) -> Result<(), Error> {
        while (self.log.state().messages > max_msgs || self.bytes() > max_bytes)
            && self.remove_by(|log| log.remove(log.state().first_seq))?
        {}
        Ok(())
    }

    /// Removes the matching messages below a sequence, but for the newest `keep` matches.
    /// The caller tells the consumers, with [`Self::finish_purge`].
    pub(super) fn purge(
        &mut self,
        selector: &Selector,
        below: u64,
        keep: u64,
    ) -> Result<(), Error> {
        if selector.is_all() && keep == 0 && below > self.log.state().last_seq {
            self.deadlines = Deadlines::default();
            self.log.clear();
            return Ok(());
        }
        self.with_repair(|Self { log, deadlines, .. }| {
            let limit = match keep {
                0 => u64::MAX,
                _ => log.count(selector, 0)?.saturating_sub(keep),
            };
            log.purge(selector, below, limit, |removed| deadlines.remove(removed.seq)).map(drop)
        })
    }

    pub(super) fn finish_purge(&mut self) {
        self.consumers.purged();
    }
}
