//! Hides the wait for memory when messages are spread over a large table of subscriptions.
//!
//! Looking ahead only loads the processor's cache. It decides nothing about any message.

use std::hint::black_box;

use midge_proto::{Parser, Side};

use crate::broker::account::Attachment;
use crate::broker::context::Context;

/// Enough to keep as many cache misses under way as a core can.
const MESSAGES: usize = 32;

/// A smaller table stays in the cache by itself.
const MIN_SUBSCRIPTIONS: usize = 8192;

/// Looks up the subjects of the messages that `input` starts with, all at once. Returns how many
/// bytes at the end of `input` are left to look at.
#[inline(never)]
pub(crate) fn look_ahead<S: Side>(
    cx: &mut Context<'_>,
    by: &Attachment,
    parser: &Parser<S>,
    mut input: &[u8],
) -> usize {
    if by.account.subscriptions() < MIN_SUBSCRIPTIONS {
        return 0;
    }
    let mut subjects = [None; MESSAGES];
    for subject in &mut subjects {
        let Some((op, len)) = parser.parse_message(input) else { break };
        (*subject, input) = (S::message(&op).map(|message| message.subject), &input[len..]);
    }
    // A lone message has no other to share its wait with.
    if subjects[1].is_some() {
        cx.enter(&by.account);
        let (_, tables) = cx.current();
        if tables.local.len() >= MIN_SUBSCRIPTIONS {
            black_box(tables.local.exact_counts(&subjects));
        }
        if tables.remote.len() >= MIN_SUBSCRIPTIONS {
            black_box(tables.remote.exact_counts(&subjects));
        }
    }
    input.len()
}
