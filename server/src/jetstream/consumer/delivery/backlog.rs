//! The stored messages that a consumer has yet to deliver for the first time.

use std::cell::Cell;

use midge_store::{Error, Message, MessageLog};

use crate::jetstream::consumer::state::Consumer;

/// The log is asked for their number once. After that, each change to the stream adds or
/// subtracts one, so that an info costs the same for any stream size.
#[derive(Debug)]
pub(super) struct Backlog {
    /// `None` until somebody asks, so that idle consumers cost a restart or a purge nothing.
    count: Cell<Option<u64>>,
    /// None of them is below this sequence. Unlike the cursor, it passes messages that do not match.
    from: u64,
}

impl Backlog {
    pub fn new(consumer: &Consumer) -> Self {
        Self { count: Cell::new(None), from: consumer.progress.cursor().saturating_add(1) }
    }

    /// The log must have no changes that this backlog has not been told of.
    #[inline]
    pub fn count(&self, consumer: &Consumer, log: &MessageLog) -> Result<u64, Error> {
        self.count.get().map_or_else(|| self.recount(consumer, log), Ok)
    }

    #[cold]
    fn recount(&self, consumer: &Consumer, log: &MessageLog) -> Result<u64, Error> {
        let mut count = 0;
        for &seq in consumer.selection.listed_from(self.from) {
            count += u64::from(log.contains(seq)?);
        }
        let unlisted_from = self.from.max(consumer.selection.end() + 1);
        if unlisted_from <= log.state().last_seq {
            count += log.count(&consumer.selector, unlisted_from)?;
        }
        self.count.set(Some(count));
        Ok(count)
    }

    /// Notes `count` new messages that are ahead of the cursor, of which `first` is the lowest.
    #[inline]
    pub fn add(&mut self, first: u64, count: u64) {
        if let Some(known) = self.count.get_mut() {
            if *known == 0 {
                self.from = first;
            }
            *known += count;
        }
    }

    #[inline]
    pub fn subtract(&mut self, count: u64) {
        if let Some(known) = self.count.get_mut() {
            *known = known.saturating_sub(count);
        }
    }

    /// Notes that any number of messages may have left the stream.
    pub fn invalidate(&mut self) {
        self.count.get_mut().take_if(|count| *count > 0);
    }

    /// Puts the lowest of the messages into `current`, and returns whether there is one. That
    /// takes no search if `current` still holds the one that was passed last.
    #[inline]
    pub fn read_first<'a>(
        &mut self,
        consumer: &Consumer,
        log: &'a MessageLog,
        current: &mut Option<Message<'a>>,
    ) -> Result<bool, Error> {
        if self.from <= consumer.selection.end() {
            for &seq in consumer.selection.listed_from(self.from) {
                *current = log.get(seq)?;
                if current.is_some() {
                    self.from = seq;
                    return Ok(true);
                }
            }
            self.from = consumer.selection.end() + 1;
        }
        if let Some(passed) = current.as_mut().filter(|passed| passed.seq() + 1 == self.from) {
            return log.advance(&consumer.selector, passed);
        }
        *current = log.next(&consumer.selector, self.from)?;
        Ok(current.is_some())
    }

    /// Notes that the lowest message has been delivered.
    #[inline]
    pub fn pass(&mut self, seq: u64) {
        self.from = seq + 1;
        self.subtract(1);
    }
}
