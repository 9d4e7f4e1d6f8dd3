//! Delivers a run of messages on one subject by repeating what was done for the first.
//!
//! The first goes the ordinary way, while staging records the frames that it causes. Within a
//! batch no subscription or permission changes, so the same control line must cause the same
//! frames, and only their tails need copying. Whatever decides anew for each message (a queue
//! group, a limit, a weighted mapping) discards the recording on the way.

use midge_proto::{Message, Parser, Repeats, Side, Tail};

use super::Batch;
use super::tally::Tally;
use crate::transport::Traffic;

/// The messages after one whose delivery is being recorded.
pub(crate) struct Run<'a> {
    first: Tail<'a>,
    repeats: Repeats<'a>,
}

impl Batch<'_> {
    /// Call this before delivering `message`, the first `len` bytes of `input`. If it returns a
    /// run, pass that to [`Batch::deliver_run`] afterwards.
    #[inline(always)]
    pub(crate) fn begin_run<'a, S: Side>(
        &mut self,
        parser: &Parser<S>,
        (input, len): (&'a [u8], usize),
        message: &Message<'_>,
    ) -> Option<Run<'a>> {
        if !self.scratch.lookup.is_steady() {
            self.look_ahead(parser, input);
            return None;
        } else if message.reply.is_some() {
            // Each request has a reply subject of its own.
            return None;
        }
        let (first, repeats) = parser.repeats(input, len, message)?;
        self.scratch.work.staging.record();
        Some(Run { first, repeats })
    }

    /// Delivers as much of `run` as may be repeated and fits the batch, counts that in `received`,
    /// and returns the input that is left.
    #[inline(never)]
    pub(crate) fn deliver_run<'a>(&mut self, mut run: Run<'a>, received: &mut Traffic) -> &'a [u8] {
        *received += self.scratch.work.staging.replay(run.first, &mut run.repeats, Tally::add);
        // Even if the first had to be looked up afresh, as it does after any SUB.
        self.scratch.lookup.is_repeated = true;
        run.repeats.rest()
    }

    /// Says that the verdict on this message need not hold for the next.
    #[inline]
    pub(crate) fn forbid_repeats(&mut self) {
        self.scratch.work.staging.discard_recording();
    }
}
