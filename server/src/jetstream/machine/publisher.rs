//! Storing one message: the checks in their order, then the limits and the rollup.

use midge_proto::{Headers, HeadersBuf};
use midge_store::{Error, Selector};

use super::admission::{Candidate, Rejection};
use super::command::{Ceilings, Published};
use super::contents::Contents;
use super::dedupe::MessageIds;
use super::directives::{self, Directives, Rollup, Ttl};
use super::observer::{Accepted, Observer, Stored};
use crate::jetstream::error::ApiError;
use crate::jetstream::stream_config::{Discard, Retention, StreamConfig, limit};
use crate::jetstream::time::{Nanos, Timestamp};

/// The parts of a stream that a publish changes, borrowed for one command.
pub(super) struct Publisher<'a> {
    pub config: &'a StreamConfig,
    pub contents: &'a mut Contents,
    pub ids: &'a mut MessageIds,
    /// The id of the last message accepted, or empty.
    pub last_id: &'a mut Vec<u8>,
    pub time: Timestamp,
    pub ceilings: Ceilings,
    /// Whether another stream has accepted the messages, and has checked their headers.
    pub is_copy: bool,
}

/// What becomes of a message that has passed the checks.
enum Verdict<'a> {
    Duplicate {
        of: u64,
    },
    /// No consumer of an interest stream needs it, so it only takes a sequence.
    Unwanted {
        id: Option<&'a [u8]>,
    },
    Store {
        id: Option<&'a [u8]>,
        rollup: Option<Rollup>,
        ttl: Option<Ttl>,
    },
}

impl Publisher<'_> {
    /// The outer error is the store's, and means that the stream cannot go on.
    #[inline]
    pub fn publish(
        &mut self,
        message: &Published<'_>,
        observer: &mut impl Observer,
    ) -> Result<Result<Accepted, ApiError>, Error> {
        let verdict = loop {
            match self.judge(message) {
                Ok(verdict) => break verdict,
                Err(Rejection::Refused(refusal)) => return Ok(Err(refusal)),
                Err(Rejection::Store(Error::Damaged { .. })) if self.contents.log.has_damage() => {
                    self.contents.repair()?;
                }
                Err(Rejection::Store(error)) => return Err(error),
            }
        };
        let (seq, id) = match verdict {
            Verdict::Duplicate { of } => return Ok(Ok(Accepted { seq: of, is_duplicate: true })),
            Verdict::Unwanted { id } => {
                let seq = self.contents.log.state().last_seq + 1;
                self.contents.log.skip_to(seq, self.time.0 as u64);
                (seq, id)
            }
            Verdict::Store { id, rollup, ttl } => {
                match self.store(message, rollup, ttl, observer) {
                    Err(Error::Invalid(why)) => return Ok(Err(ApiError::store_failed(why))),
                    stored => (stored?, id),
                }
            }
        };
        self.last_id.clear();
        if let Some(id) = id {
            self.last_id.extend_from_slice(id);
            if !self.config.duplicate_window.is_zero() {
                self.ids.insert(id, seq, self.time);
            }
        }
        Ok(Ok(Accepted { seq, is_duplicate: false }))
    }

    #[inline]
    fn judge<'m>(&mut self, message: &Published<'m>) -> Result<Verdict<'m>, Rejection> {
        let config = self.config;
        let candidate = Candidate { message, config, contents: self.contents };
        candidate.check_size()?;
        let (mut id, mut rollup, mut ttl) = (None, None, None);
        if self.is_copy && !message.headers.is_empty() {
            let directives = Directives::read(message.headers);
            id = directives.id.filter(|_| config.mirror.is_none());
            if let Some(of) = id.and_then(|id| self.ids.find(id)) {
                return Ok(Verdict::Duplicate { of });
            }
            // A rollup or a TTL that this stream does not allow is only stored.
            rollup = directives.rollup(config).unwrap_or_default();
            ttl = directives.ttl(config).unwrap_or_default();
        } else if !message.headers.is_empty() {
            let directives = Directives::read(message.headers);
            candidate.check_stream(&directives)?;
            // Before the expectations, so that the retry of a conditional publish succeeds.
            if let Some(of) = directives.id.and_then(|id| self.ids.find(id)) {
                return Ok(Verdict::Duplicate { of });
            }
            candidate.check_expectations(&directives, self.last_id)?;
            (id, rollup, ttl) =
                (directives.id, directives.rollup(config)?, directives.ttl(config)?);
        }
        let seq = self.contents.log.state().last_seq + 1;
        if config.retention == Retention::Interest
            && !self.contents.consumers.wants(seq, message.subject)
        {
            return Ok(Verdict::Unwanted { id });
        }
        let candidate = Candidate { message, config, contents: self.contents };
        if !candidate.fits_plainly(self.ceilings) {
            candidate.check_room(self.ceilings, rollup)?;
        }
        Ok(Verdict::Store { id, rollup, ttl })
    }

    #[inline]
    fn store(
        &mut self,
        message: &Published<'_>,
        rollup: Option<Rollup>,
        ttl: Option<Ttl>,
        observer: &mut impl Observer,
    ) -> Result<u64, Error> {
        let config = self.config;
        // A message that went before its subject's marker could let an older value show again.
        let floor = config.subject_delete_marker_ttl;
        let is_too_short =
            matches!(ttl, Some(Ttl::After(ttl)) if ttl < floor && config.max_msgs_per_subject != 1);
        if is_too_short {
            let headers = with_ttl(message.headers, floor);
            let message = Published { headers: headers.as_bytes(), ..*message };
            return self.append(&message, rollup, Some(Ttl::After(floor)), observer);
        }
        self.append(message, rollup, ttl, observer)
    }

    #[inline]
    fn append(
        &mut self,
        message: &Published<'_>,
        rollup: Option<Rollup>,
        ttl: Option<Ttl>,
        observer: &mut impl Observer,
    ) -> Result<u64, Error> {
        let Self { config, contents, time, .. } = self;
        let (seq, appended) = contents.append(message, *time)?;
        match ttl {
            None => {}
            Some(Ttl::Never) => contents.deadlines.insert(seq, Timestamp::MAX),
            Some(Ttl::After(ttl)) => contents.deadlines.insert(seq, *time + ttl),
        }
        observer.stored(&Stored { message, seq, time: *time, previous: appended.previous });
        let keep = if rollup.is_some() { 1 } else { limit(config.max_msgs_per_subject) };
        contents.trim_subject(appended.subject_id, appended.count, keep)?;
        if rollup == Some(Rollup::All) {
            contents.purge(&Selector::all(), seq, 0)?;
            contents.finish_purge();
        }
        if config.discard == Discard::Old {
            contents.trim(limit(config.max_msgs), limit(config.max_bytes))?;
        }
        Ok(seq)
    }

    /// Stores the marker that says that `subject`'s last message has expired.
    pub fn leave_marker(
        &mut self,
        subject: &[u8],
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let ttl = self.config.subject_delete_marker_ttl;
        let headers = format!(
            "NATS/1.0\r\nNats-Marker-Reason: MaxAge\r\nNats-TTL: {ttl}\r\nNats-Rollup: sub\r\n\r\n"
        );
        let marker = Published { subject, headers: headers.as_bytes(), payload: &[] };
        let seq = self.contents.log.state().last_seq + 1;
        if self.config.retention != Retention::Interest
            || self.contents.consumers.wants(seq, subject)
        {
            self.append(&marker, None, Some(Ttl::After(ttl)), observer)?;
        }
        Ok(())
    }
}

fn with_ttl(block: &[u8], ttl: Nanos) -> HeadersBuf {
    let mut headers = HeadersBuf::default();
    headers.copy_without(Headers::lenient(block), &[directives::TTL]);
    // A number under a constant name is always a valid field.
    _ = headers.push_number(directives::TTL, ttl.to_std().as_secs());
    headers
}
