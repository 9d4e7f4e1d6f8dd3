//! What a stream calls to run its consumers.

use std::time::Instant;

use midge_proto::Message;
use midge_store::MessageLog;

use super::api::{Api, OpenEdits};
use super::call::ConsumerCall;
use super::recorder::Recorder;
use super::table::Table;
use crate::jetstream::consumer::delivery::{ConsumerInfo, Inlet, Status};
use crate::jetstream::consumer::state::Consumers;
use crate::jetstream::context::{Context, Stop};
use crate::jetstream::error::ApiError;
use crate::jetstream::names;
use crate::jetstream::proposals::Ticket;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::Retention;
use crate::jetstream::time::{Nanos, Timestamp};

/// Serves the consumers of one stream. [`Self::run`] must follow every group of other calls.
#[derive(Default)]
pub(crate) struct ConsumerRuntime {
    table: Table,
    recorder: Recorder,
    edits: OpenEdits,
    clock: Clock,
    /// As of the last run.
    retention: Retention,
}

/// The wall time of the first step plus the time since, so that setting the system's clock neither
/// stops heartbeats nor expires every consumer. Waits still have dates that outlast a restart.
#[derive(Default)]
struct Clock(Option<(Instant, Timestamp)>);

impl Clock {
    #[inline]
    fn read(&mut self, cx: &Context<'_>) -> Timestamp {
        let (instant, time) = self.0.get_or_insert((cx.instant, cx.now));
        if *instant != cx.instant {
            *time = *time + Nanos::from(cx.instant.saturating_duration_since(*instant));
            *instant = cx.instant.max(*instant);
        }
        *time
    }
}

impl ConsumerRuntime {
    /// Takes over the stored consumers.
    pub fn start(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>) {
        consumers.clear_events();
        let now = self.clock.read(cx);
        // Newest first: if the journal has lost a deletion, the successor keeps the name.
        for consumer in consumers.iter().rev() {
            self.edits.last_id = self.edits.last_id.max(consumer.id);
            let is_lost = consumer.config.mem_storage && cx.config.num_replicas < 2;
            if is_lost || self.contains(&consumer.config.name) {
                self.recorder.steps().delete(consumer.id);
            } else {
                self.table.insert(cx, consumer.clone(), true, now);
            }
        }
        consumers.running = self.table.running();
    }

    /// Catches up with the state machine, and returns the time.
    #[inline]
    fn begin_step(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>) -> Timestamp {
        if !consumers.changes.is_empty() {
            self.table.absorb(cx, &mut consumers.changes);
        }
        self.clock.read(cx)
    }

    /// Runs `work`, which may add or remove consumers.
    fn with_api(
        &mut self,
        consumers: &mut Consumers,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Api<'_, '_>),
    ) {
        let now = self.begin_step(consumers, cx);
        let Self { table, recorder, edits, .. } = self;
        work(&mut Api { cx, table, recorder, edits, now });
        consumers.running = self.table.running();
    }

    /// Answers an API call, now or when its command has been applied.
    pub fn call(
        &mut self,
        consumers: &mut Consumers,
        cx: &mut Context<'_>,
        call: ConsumerCall,
        request: Request,
    ) {
        self.with_api(consumers, cx, |api| api.call(call, request));
    }

    /// Takes a pull, an ack or a flow control answer from the subscription with this tag.
    #[inline]
    pub fn receive(
        &mut self,
        consumers: &mut Consumers,
        cx: &mut Context<'_>,
        tag: u32,
        message: &Message<'_>,
    ) {
        let now = self.begin_step(consumers, cx);
        match Inlet::of(tag) {
            (slot, Inlet::Ack) => self.ack(cx, slot, message, now),
            (slot, Inlet::Pull) => self.pull(cx, slot, message, now),
            (slot, Inlet::FlowAnswer) => {
                self.table.with(slot, |consumer| consumer.flow_answered(cx, message.subject));
            }
            (_, Inlet::Interest) => {}
        }
    }

    #[inline]
    fn ack(&mut self, cx: &mut Context<'_>, slot: usize, message: &Message<'_>, now: Timestamp) {
        self.table.with(slot, |consumer| {
            // The ack would be recorded after the deletion, so confirming it would be untrue.
            if consumer.is_changing && self.edits.is_deleting(&consumer.config().name) {
                return;
            }
            match consumer.ack(cx, message, now) {
                Some(reply) if consumer.tracker.is_recorded() => self.recorder.confirm(reply),
                Some(reply) => cx.output.publish(&Message::new(reply, b"")),
                None => {}
            }
        });
    }

    fn pull(&mut self, cx: &mut Context<'_>, slot: usize, message: &Message<'_>, now: Timestamp) {
        let Some(reply) = message.reply else { return };
        if names::needs_later_level(message.header_fields()) {
            return Status::API_LEVEL.send(reply, cx.output);
        }
        let is_taken = self.table.with(slot, |consumer| {
            let is_meant = consumer.takes_pulls_on(message.subject);
            is_meant.then(|| consumer.pull(cx, reply, message.payload, now))
        });
        match is_taken.flatten() {
            // Serving it before the next pull is read keeps its messages in one run.
            Some(()) => self.table.run(cx, slot, now),
            None => Status::DELETED.send(reply, cx.output),
        }
    }

    /// Notes that the subject watched with this tag may have gained or lost its subscriber.
    pub fn interest_changed(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>, tag: u32) {
        let now = self.begin_step(consumers, cx);
        self.table.with(Inlet::of(tag).0, |consumer| consumer.check_interest(cx, now));
    }

    /// Answers those who waited for a command that has now been applied.
    pub fn applied(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>, ticket: Ticket) {
        self.with_api(consumers, cx, |api| {
            for edit in api.recorder.applied(ticket, api.cx.output) {
                api.finish(edit, Ok(()));
            }
        });
    }

    /// Refuses the calls that waited for a command that could not be committed.
    pub fn failed(
        &mut self,
        consumers: &mut Consumers,
        cx: &mut Context<'_>,
        ticket: Ticket,
        error: &ApiError,
    ) {
        self.with_api(consumers, cx, |api| {
            for edit in api.recorder.failed(ticket, api.now) {
                api.finish(edit, Err(error));
            }
        });
    }

    /// Fires timers, delivers, and proposes what has happened. Returns when to run again.
    pub fn run(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>) -> Option<Instant> {
        let now = self.begin_step(consumers, cx);
        if std::mem::replace(&mut self.retention, cx.config.retention) != cx.config.retention {
            self.record_all();
        }
        let mut next = self.table.run_ready(cx, now);
        while let Some(slot) = self.table.pop_inactive(now) {
            self.with_api(consumers, cx, |api| api.delete(slot, None));
        }
        let is_sweeping = consumers.is_sweeping();
        if let Some(time) = self.recorder.propose_if_due(cx, &mut self.table, is_sweeping, now) {
            next = next.min(time);
        }
        cx.instant.checked_add((next - now).to_std()).filter(|_| next != Timestamp::MAX)
    }

    /// Enters the unrecorded consumers in the state machine, since they now decide what is kept.
    fn record_all(&mut self) {
        for slot in self.table.sorted().collect::<Vec<_>>() {
            self.table.with(slot, |consumer| {
                if !consumer.tracker.is_recorded() {
                    consumer.tracker.start_recording();
                    self.recorder.steps().create(consumer.tracker.consumer());
                }
            });
        }
    }

    /// Ends the open pulls and calls. Before a shutdown, proposes what has not been recorded.
    pub fn stop(&mut self, consumers: &mut Consumers, cx: &mut Context<'_>, why: Stop) {
        let error = match why {
            Stop::Deleted => ApiError::STREAM_NOT_FOUND,
            Stop::Shutdown | Stop::LeaderChange => ApiError::UNAVAILABLE,
        };
        self.with_api(consumers, cx, |api| {
            api.recorder.abandon_edits().into_iter().for_each(|edit| api.abandon(edit, &error));
            if why != Stop::Deleted {
                api.recorder.flush(api.cx, api.table);
            }
            for slot in api.table.sorted().collect::<Vec<_>>() {
                api.table.remove(api.cx, slot, why);
            }
        });
    }

    /// The infos in order of name, without any whose stream cannot be read.
    pub fn infos(&self, stream: &str, log: &MessageLog, now: Timestamp) -> Vec<ConsumerInfo> {
        let info = |slot| self.table.get(slot).info(stream, log, now).ok();
        self.table.listed().filter_map(info).collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.table.find(name).is_some()
    }
}
