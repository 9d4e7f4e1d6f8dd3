//! Turns what the consumers have done into commands.
//!
//! One command is on its way at a time, and the next holds all that happened meanwhile. If one
//! fails, its steps lead the next, so the stored consumers never miss a step.

use midge_proto::{Message, Subject};

use super::edit::Edit;
use super::table::Table;
use crate::jetstream::codec::{Put, Reader};
use crate::jetstream::consumer::state::CommandBuf;
use crate::jetstream::context::Context;
use crate::jetstream::output::Output;
use crate::jetstream::proposals::Ticket;
use crate::jetstream::stream_config::Retention;
use crate::jetstream::time::{Nanos, Timestamp};

/// Each command costs a sync. Those that nobody waits for are at least this far apart.
const GAP: Nanos = Nanos::from_millis(50);
/// The same where acks remove messages, and so make room for publishers.
const GAP_WITH_REMOVALS: Nanos = Nanos::from_millis(5);
const GAP_AFTER_FAILURE: Nanos = Nanos::SECOND;

/// The messages that one command looks at for interest retention: a few milliseconds of work.
const SWEEP_STEP: u64 = 20_000;

#[derive(Default)]
pub(super) struct Recorder {
    next: Batch,
    in_flight: Option<(Ticket, Batch)>,
    /// When a command that nobody waits for may be proposed.
    not_before: Timestamp,
    is_failing: bool,
}

#[derive(Default)]
struct Batch {
    /// What has already happened to the working copies.
    steps: CommandBuf,
    edits: Vec<Edit>,
    /// The reply subjects of acks, each after its length.
    confirmations: Vec<u8>,
}

impl Recorder {
    /// Takes entries that are proposed again until they have been applied.
    pub fn steps(&mut self) -> &mut CommandBuf {
        &mut self.next.steps
    }

    pub fn edit(&mut self, edit: Edit) {
        self.next.edits.push(edit);
    }

    /// Sends an empty message to `reply` once all steps so far have been applied.
    #[inline]
    pub fn confirm(&mut self, reply: Subject<&[u8]>) {
        self.next.confirmations.put_bytes(reply.as_bytes());
    }

    /// Proposes a command if one is due. Otherwise returns when one will be, if that is known.
    pub fn propose_if_due(
        &mut self,
        cx: &mut Context<'_>,
        table: &mut Table,
        is_sweeping: bool,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Batch { steps, edits, confirmations } = &self.next;
        let has_work = table.has_unrecorded() || steps.has_entries() || !edits.is_empty();
        if self.in_flight.is_some() || !(has_work || is_sweeping || !confirmations.is_empty()) {
            return None;
        }
        let is_awaited = !confirmations.is_empty() || edits.iter().any(|it| it.request.is_some());
        let is_urgent = is_awaited || (is_sweeping && !self.is_failing);
        if !is_urgent && now < self.not_before {
            return Some(self.not_before);
        }
        let gap = if cx.config.retention == Retention::Limits { GAP } else { GAP_WITH_REMOVALS };
        self.not_before = now + gap;
        self.propose(cx, table);
        None
    }

    fn propose(&mut self, cx: &mut Context<'_>, table: &mut Table) {
        let mut batch = std::mem::take(&mut self.next);
        table.record(&mut batch.steps);
        let command = &mut batch.steps;
        let steps_len = command.len();
        batch.edits.iter().for_each(|edit| edit.write(command));
        if cx.config.retention == Retention::Interest {
            command.sweep(SWEEP_STEP);
        }
        let ticket = cx.proposals.propose(command.as_bytes());
        command.truncate(steps_len);
        self.in_flight = Some((ticket, batch));
    }

    /// Confirms the command's acks, and returns its edits.
    pub fn applied(&mut self, ticket: Ticket, output: &mut Output) -> Vec<Edit> {
        let Some(batch) = self.take_in_flight(ticket) else { return Vec::new() };
        self.is_failing = false;
        let mut replies = Reader::new(&batch.confirmations);
        while let Some(reply) = replies.bytes().ok().and_then(|reply| Subject::new(reply).ok()) {
            output.publish(&Message::new(reply, b""));
        }
        batch.edits
    }

    /// Keeps the command's steps for the next one, and returns its edits. Its acks stay unconfirmed.
    pub fn failed(&mut self, ticket: Ticket, now: Timestamp) -> Vec<Edit> {
        let Some(mut batch) = self.take_in_flight(ticket) else { return Vec::new() };
        (self.is_failing, self.not_before) = (true, now + GAP_AFTER_FAILURE);
        batch.steps.extend(&self.next.steps);
        self.next.steps = batch.steps;
        batch.edits
    }

    fn take_in_flight(&mut self, ticket: Ticket) -> Option<Batch> {
        self.in_flight.take_if(|(proposed, _)| *proposed == ticket).map(|(_, batch)| batch)
    }

    /// Gives up the edits that have not been applied.
    pub fn abandon_edits(&mut self) -> Vec<Edit> {
        let mut edits = self.in_flight.take().map(|(_, batch)| batch.edits).unwrap_or_default();
        edits.append(&mut self.next.edits);
        edits
    }

    /// Proposes the last steps before a clean stop.
    pub fn flush(&mut self, cx: &mut Context<'_>, table: &mut Table) {
        if table.has_unrecorded() || self.next.steps.has_entries() {
            self.propose(cx, table);
        }
    }
}
