//! What dispatching writes to. A thread reuses it for every batch, so a message allocates nothing.

use std::sync::Arc;

use midge_proto::Subject;
use midge_sublist::{Matches, Sublist};
use rand::rngs::SmallRng;
use tokio_util::sync::CancellationToken;

use super::counts::PendingCounts;
use super::trace::Trace;
use crate::broker::account::Sid;
use crate::broker::endpoint::{CongestedReaders, Subscriber};
use crate::transport::Staging;

/// Looking at one trie node, sink or permission entry uses up as much of a batch as this many
/// bytes of output.
pub(crate) const VISIT_COST: usize = 16;

pub(crate) struct DispatchState {
    pub staging: Staging,
    pub counts: PendingCounts,
    pub rng: SmallRng,
    /// Subscriptions that this batch took to their limit.
    pub spent: Vec<(Arc<Subscriber>, Sid)>,
    /// Present while a traced message is on its way.
    pub trace: Option<Box<Trace>>,
    /// Whether the message met [`Sink::Responses`](crate::broker::account::Sink::Responses).
    pub is_response: bool,
    /// Whether a receiver that took a message is not keeping up.
    pub is_any_behind: bool,
    /// Present in the batch of a link whose peer can be asked to pause.
    pub congested: Option<CongestedReaders>,
    /// The peers' pauses that this batch's messages fall under.
    pub pauses: Vec<CancellationToken>,
    /// For look-ups beside the message's own.
    pub matches: Matches,
    /// For a subject or reply subject that is rewritten for one receiver.
    pub renamed: Vec<u8>,
}

impl DispatchState {
    pub(crate) fn new(rng: SmallRng) -> Self {
        let (staging, counts, spent, trace, is_response, is_any_behind, matches, renamed) =
            Default::default();
        Self {
            staging,
            counts,
            rng,
            spent,
            trace,
            is_response,
            is_any_behind,
            matches,
            renamed,
            congested: None,
            pauses: Vec::new(),
        }
    }

    /// Matches `subject` into `self.matches`, and charges the batch for the work.
    pub(crate) fn match_in<T>(&mut self, table: &Sublist<T>, subject: Subject<&[u8]>) -> &Matches {
        table.matches(subject, &mut self.matches);
        self.staging.spend(self.matches.nodes_visited() * VISIT_COST);
        &self.matches
    }

    #[inline(always)]
    pub(crate) fn is_dry_run(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.is_dry_run)
    }
}
