//! Hides the wait for memory when messages are spread over a large table of subscriptions.

use midge_proto::{Parser, Side};

use super::Batch;

/// Enough to keep as many cache misses under way as a core can.
const MESSAGES: usize = 32;

impl Batch<'_> {
    /// Call this for each message that is not part of a run, with the input that starts with it.
    #[inline(always)]
    pub(super) fn look_ahead<S: Side>(&mut self, parser: &Parser<S>, input: &[u8]) {
        if self.scratch.lookup.is_table_large && input.len() <= self.unwarmed {
            self.warm(parser, input);
        }
    }

    #[inline(never)]
    fn warm<S: Side>(&mut self, parser: &Parser<S>, mut input: &[u8]) {
        let mut subjects = [None; MESSAGES];
        for subject in &mut subjects {
            let Some((op, len)) = parser.parse_message(input) else { break };
            (*subject, input) = (S::message(&op).map(|message| message.subject), &input[len..]);
        }
        self.unwarmed = input.len();
        if subjects[1].is_some() {
            // A guess that the account stays the same; a wrong one only costs time.
            let (courier, lookup) = self.courier();
            let Some(account) = courier.tables.accounts.get(lookup.account.0 as usize) else {
                return;
            };
            if account.local.outgrows_cache() {
                account.local.warm(&subjects);
            }
            if account.remote.outgrows_cache() && lookup.covers_peers() {
                account.remote.warm(&subjects);
            }
        }
    }
}
