//! Removing messages whose `max_age` or TTL has passed.

use midge_store::{Error, Selector};

use super::contents::Contents;
use super::directives::Directives;
use super::observer::Observer;
use super::publisher::Publisher;
use crate::jetstream::time::{Nanos, Timestamp};

/// One command removes at most this many, so that the stream's other work goes on meanwhile.
const MAX_REMOVALS: usize = 20_000;

/// Finds the next message to expire. It holds only a shortcut, which no checkpoint needs.
#[derive(Default)]
pub(super) struct Expiry {
    /// Every stored message below this sequence has `Nats-TTL: never`.
    spared_below: u64,
}

impl Expiry {
    /// When the next message expires, and its sequence.
    pub fn next(
        &mut self,
        contents: &mut Contents,
        max_age: Nanos,
    ) -> Result<Option<(Timestamp, u64)>, Error> {
        let oldest = if max_age.is_zero() { None } else { self.oldest(contents)? };
        let by_age = oldest.map(|(time, seq)| (time + max_age, seq));
        Ok(by_age.into_iter().chain(contents.deadlines.first()).min())
    }

    fn oldest(&mut self, contents: &mut Contents) -> Result<Option<(Timestamp, u64)>, Error> {
        contents.with_repair(|contents| {
            while let Some(meta) = contents.log.next_meta(&Selector::all(), self.spared_below)? {
                if !contents.deadlines.never_expires(meta.seq) {
                    self.spared_below = meta.seq;
                    return Ok(Some((Timestamp(meta.time as i64), meta.seq)));
                }
                self.spared_below = meta.seq + 1;
            }
            Ok(None)
        })
    }

    /// Removes what has expired by the publisher's time, and leaves the markers.
    pub fn run(
        &mut self,
        stream: &mut Publisher<'_>,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let leaves_markers = !stream.config.subject_delete_marker_ttl.is_zero();
        for _ in 0..MAX_REMOVALS {
            let next = self.next(stream.contents, stream.config.max_age)?;
            let Some((_, seq)) = next.filter(|(due, _)| *due <= stream.time) else { break };
            let emptied =
                if leaves_markers { subject_emptied_by(stream.contents, seq)? } else { None };
            if !stream.contents.remove(seq)? {
                // The message was lost to damage.
                stream.contents.deadlines.remove(seq);
            } else if let Some(subject) = emptied {
                stream.leave_marker(&subject, observer)?;
            }
        }
        Ok(())
    }
}

/// The subject that needs a marker once the message `seq` has expired.
fn subject_emptied_by(contents: &mut Contents, seq: u64) -> Result<Option<Vec<u8>>, Error> {
    contents.with_repair(|Contents { log, .. }| {
        let last = log.get(seq)?.filter(|message| {
            log.subject(message.subject()).is_some_and(|subject| subject.count == 1)
                && !Directives::read(message.headers()).is_marker()
        });
        Ok(last.map(|message| message.subject().into()))
    })
}
