//! A consumer that is being served: its subjects, its readers and its timers.
//!
//! `now` is the runtime's clock, which never jumps. `cx.now` is the wall clock, which only pauses
//! and the times in an info follow.

use std::sync::Arc;

use midge_proto::{Filter, Message, Subject};
use midge_store::MessageLog;

use super::ack::{AckKind, AckedDelivery};
use super::advisory::{Advisory, advise};
use super::framing::Framer;
use super::info::{Activity, ConsumerInfo, GroupState, PauseState};
use super::pull::Pull;
use super::pull_queue::PullQueue;
use super::push::Push;
use super::status::Status;
use super::tracker::Tracker;
use super::wake::Wake;
use crate::jetstream::consumer::config::{AckPolicy, ConsumerConfig, PriorityPolicy};
use crate::jetstream::consumer::state::Consumer;
use crate::jetstream::context::{Context, Stop};
use crate::jetstream::error::ApiError;
use crate::jetstream::names;
use crate::jetstream::time::{Nanos, Timestamp};

/// The ways in which something reaches a consumer. Each has a tag of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inlet {
    Pull,
    Ack,
    FlowAnswer,
    Interest,
}

impl Inlet {
    const ALL: [Self; 4] = [Self::Pull, Self::Ack, Self::FlowAnswer, Self::Interest];

    fn tag(self, slot: usize) -> u32 {
        (slot * Self::ALL.len() + self as usize) as u32
    }

    /// The consumer's slot and the inlet that a tag stands for.
    #[inline]
    pub fn of(tag: u32) -> (usize, Self) {
        (tag as usize / Self::ALL.len(), Self::ALL[tag as usize % Self::ALL.len()])
    }
}

enum Readers {
    Pull(PullQueue),
    Push(Push),
}

pub(crate) struct ActiveConsumer {
    pub tracker: Tracker,
    /// An update or the deletion is on its way, so nothing is delivered under the old config.
    pub is_changing: bool,
    slot: usize,
    pull_subject: String,
    framer: Framer,
    readers: Readers,
    sample_percent: u32,
    /// As the last advisory said.
    is_paused: bool,
    /// Where the count towards `inactive_threshold` starts.
    last_used: Timestamp,
    was_in_use: bool,
    last_delivery: Timestamp,
    last_ack: Timestamp,
}

impl ActiveConsumer {
    /// Starts to listen on the consumer's subjects, with tags made from `slot`.
    pub fn start(
        cx: &mut Context<'_>,
        slot: usize,
        consumer: Consumer,
        is_recorded: bool,
        now: Timestamp,
    ) -> Self {
        let (stream, config) = (&cx.config.name, Arc::clone(&consumer.config));
        let push = Push::new(stream, &config);
        let mut active = Self {
            tracker: Tracker::new(consumer, is_recorded, cx.log),
            is_changing: false,
            slot,
            pull_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{}", config.name),
            framer: Framer::new(stream, &config.name),
            readers: push.map_or_else(|| Readers::Pull(PullQueue::new()), Readers::Push),
            sample_percent: config.sample_percent().unwrap_or(0),
            is_paused: PauseState::of(&config, cx.now).paused,
            last_used: now,
            was_in_use: false,
            last_delivery: Timestamp::UNSET,
            last_ack: Timestamp::UNSET,
        };
        for (inlet, filter) in active.subscriptions() {
            cx.network.subscribe(filter.borrowed(), inlet.tag(slot));
        }
        if let Readers::Push(push) = &active.readers {
            cx.network.watch(push.target(), Inlet::Interest.tag(slot));
        }
        active.check_interest(cx, now);
        active
    }

    fn subscriptions(&self) -> impl Iterator<Item = (Inlet, Filter)> {
        let config = self.config();
        let mut filters = vec![(Inlet::Pull, self.pull_subject.clone().into_bytes())];
        if config.ack_policy != AckPolicy::None {
            filters.push((Inlet::Ack, [self.framer.ack_prefix(), b">"].concat()));
        }
        if let Readers::Push(push) = &self.readers
            && config.flow_control
        {
            filters.push((Inlet::FlowAnswer, [push.flow_prefix().as_bytes(), b"*"].concat()));
        }
        filters
            .into_iter()
            .filter_map(|(inlet, text)| Some((inlet, Filter::new(text.into()).ok()?)))
    }

    /// Tells the open pulls, and stops listening.
    pub fn stop(mut self, cx: &mut Context<'_>, why: Stop) {
        self.subscriptions().for_each(|(inlet, _)| cx.network.unsubscribe(inlet.tag(self.slot)));
        match &mut self.readers {
            Readers::Pull(pulls) => pulls.stop(why, cx.output),
            Readers::Push(push) => {
                cx.network.unwatch(push.target(), Inlet::Interest.tag(self.slot));
            }
        }
        if why == Stop::Deleted {
            advise(cx, &self.config().name, Advisory::DELETED);
        }
    }

    #[inline]
    pub fn config(&self) -> &ConsumerConfig {
        self.tracker.config()
    }

    /// Whether a new message could be delivered to anybody.
    #[inline]
    pub fn has_readers(&self) -> bool {
        match &self.readers {
            Readers::Pull(pulls) => pulls.len() > 0,
            Readers::Push(push) => push.is_bound(),
        }
    }

    /// Looks which readers are still there, or have come.
    pub fn check_interest(&mut self, cx: &mut Context<'_>, now: Timestamp) {
        if self.has_readers() {
            self.last_used = now;
        }
        match &mut self.readers {
            Readers::Pull(pulls) => pulls.drop_abandoned(cx),
            Readers::Push(push) => push.check_interest(cx, self.tracker.config(), now),
        }
    }

    pub fn reconfigure(
        &mut self,
        cx: &mut Context<'_>,
        config: Arc<ConsumerConfig>,
        now: Timestamp,
    ) {
        let old = self.tracker.config();
        match &mut self.readers {
            Readers::Pull(pulls) if config.priority_policy != PriorityPolicy::PinnedClient => {
                pulls.unpin(cx, old, "admin");
            }
            Readers::Push(push) if config.deliver_subject != old.deliver_subject => {
                if let Some(moved) = Push::new(&cx.config.name, &config) {
                    cx.network.unwatch(push.target(), Inlet::Interest.tag(self.slot));
                    cx.network.watch(moved.target(), Inlet::Interest.tag(self.slot));
                    *push = moved;
                }
            }
            Readers::Pull(_) | Readers::Push(_) => {}
        }
        if config.inactive_threshold != old.inactive_threshold {
            self.last_used = now;
        }
        self.is_changing = false;
        self.sample_percent = config.sample_percent().unwrap_or(0);
        self.tracker.reconfigure(config, cx.log, now);
        self.check_interest(cx, now);
    }

    pub fn unpin(&mut self, cx: &mut Context<'_>) {
        if let Readers::Pull(pulls) = &mut self.readers {
            pulls.unpin(cx, self.tracker.config(), "admin");
        }
    }

    /// Publishes the state of the pause.
    pub fn announce_pause(&mut self, cx: &mut Context<'_>) -> PauseState {
        let state @ PauseState { paused, pause_until, .. } = PauseState::of(self.config(), cx.now);
        self.is_paused = paused;
        advise(cx, &self.config().name, Advisory::Pause { paused, pause_until });
        state
    }

    /// Whether `subject` is where this consumer takes pulls. A tag alone may be a predecessor's.
    pub fn takes_pulls_on(&self, subject: Subject<&[u8]>) -> bool {
        subject.as_bytes() == self.pull_subject.as_bytes()
    }

    pub fn pull(
        &mut self,
        cx: &mut Context<'_>,
        reply: Subject<&[u8]>,
        body: &[u8],
        now: Timestamp,
    ) {
        let Readers::Pull(pulls) = &mut self.readers else {
            return Status::PUSH_BASED.send(reply, cx.output);
        };
        self.last_used = now;
        let (config, log) = (self.tracker.config(), cx.log);
        let available = || if self.is_paused { 0 } else { self.tracker.available(log) };
        match Pull::parse(reply, body, config, cx.proposals.last(), now) {
            Ok(pull) => pulls.admit(cx, pull, config, available),
            Err(status) => status.send(reply, cx.output),
        }
    }

    /// Takes an ack of any kind. Returns where to confirm it, once it has been recorded.
    #[inline]
    pub fn ack<'a>(
        &mut self,
        cx: &mut Context<'_>,
        message: &Message<'a>,
        now: Timestamp,
    ) -> Option<Subject<&'a [u8]>> {
        let numbers = message.subject.as_bytes().strip_prefix(self.framer.ack_prefix())?;
        let delivery = AckedDelivery::parse(numbers)?;
        let seq =
            Some(delivery.stream_seq).filter(|&seq| seq <= self.tracker.progress().cursor())?;
        (self.last_used, self.last_ack) = (now, cx.now);
        match AckKind::parse(message.payload) {
            AckKind::Ack => self.acknowledge(cx, delivery, now),
            AckKind::Next(body) => {
                self.acknowledge(cx, delivery, now);
                self.pull(cx, message.reply?, body, now);
                return None;
            }
            AckKind::Nak(delay) => self.tracker.nak(cx, delivery, delay, now),
            AckKind::InProgress => self.tracker.extend_wait(seq, now),
            AckKind::Term { reason } => {
                if self.tracker.acknowledge(seq) {
                    let reason = String::from_utf8_lossy(reason);
                    advise(cx, &self.config().name, Advisory::Terminated { delivery, reason });
                }
            }
            AckKind::Unknown => {}
        }
        message.reply
    }

    #[inline]
    fn acknowledge(&mut self, cx: &mut Context<'_>, delivery: AckedDelivery, now: Timestamp) {
        if self.sample_percent > 0
            && self.config().ack_policy == AckPolicy::Explicit
            && rand::random_range(0..100) < self.sample_percent
            && let Some(message) = self.tracker.progress().awaited().get(delivery.stream_seq)
        {
            let ack_time = (now - message.delivered_at).max(Nanos(1));
            advise(cx, &self.config().name, Advisory::AckSample { delivery, ack_time });
        }
        self.tracker.acknowledge(delivery.stream_seq);
    }

    pub fn flow_answered(&mut self, cx: &mut Context<'_>, subject: Subject<&[u8]>) {
        if let Readers::Push(push) = &mut self.readers {
            push.flow_answered(subject, cx.output);
        }
    }

    /// Fires the timers that are due and delivers what it can.
    pub fn run(&mut self, cx: &mut Context<'_>, now: Timestamp) -> Wake {
        let mut wake = Wake::NEVER;
        let pause = PauseState::of(self.config(), cx.now);
        if pause.paused {
            wake.no_later_than(now + pause.pause_remaining);
        }
        if pause.paused != self.is_paused {
            self.announce_pause(cx);
        }
        let before = self.tracker.progress().delivered().consumer_seq;
        self.tracker.expire_waits(cx, now);
        let (tracker, framer) = (&mut self.tracker, &mut self.framer);
        match &mut self.readers {
            Readers::Pull(pulls) => {
                let had_pulls = pulls.len();
                pulls.fire_timers(cx, tracker, now);
                if pause.paused {
                    pulls.end_dry_pulls(cx, &mut wake);
                } else if !self.is_changing {
                    pulls.serve(cx, tracker, framer, now, &mut wake);
                }
                wake.no_later_than(pulls.next_timer(tracker.config()));
                if pulls.len() < had_pulls {
                    self.last_used = now;
                }
            }
            Readers::Push(push) => {
                if !pause.paused && !self.is_changing {
                    push.serve(cx, tracker, framer, now, &mut wake);
                }
                wake.no_later_than(push.heartbeat(tracker, now, cx.output));
            }
        }
        if self.tracker.progress().delivered().consumer_seq != before {
            (self.last_used, self.last_delivery) = (now, cx.now);
        }
        let next_wait = self.tracker.next_deadline();
        wake.no_later_than(next_wait.unwrap_or(Timestamp::MAX));
        self.watch_inactivity(cx, next_wait.is_some(), now, &mut wake);
        wake
    }

    fn watch_inactivity(
        &mut self,
        cx: &mut Context<'_>,
        is_awaiting: bool,
        now: Timestamp,
        wake: &mut Wake,
    ) {
        let is_in_use = match &self.readers {
            Readers::Pull(_) => is_awaiting,
            Readers::Push(push) => push.is_bound(),
        };
        if std::mem::replace(&mut self.was_in_use, is_in_use) || is_in_use {
            self.last_used = now;
        } else if self.inactive_at() <= now {
            // An open pull counts as use too, but only a look shows whether its inbox is there.
            self.check_interest(cx, now);
        }
        if !is_in_use && !self.is_changing {
            wake.no_later_than(self.inactive_at());
        }
    }

    /// When it is to be deleted. This is current only right after [`Self::run`].
    pub fn inactive_at(&self) -> Timestamp {
        let threshold = self.config().inactive_threshold;
        if threshold.is_zero() { Timestamp::MAX } else { self.last_used + threshold }
    }

    pub fn info(
        &self,
        stream: &str,
        log: &MessageLog,
        ts: Timestamp,
    ) -> Result<ConsumerInfo, ApiError> {
        let (config, progress) = (self.config(), self.tracker.progress());
        let metadata = names::with_levels(&config.metadata, config.required_level());
        let PauseState { paused, pause_remaining, .. } = PauseState::of(config, ts);
        let (num_waiting, pin, push_bound) = match &self.readers {
            Readers::Pull(pulls) => (pulls.len(), pulls.pin(), false),
            Readers::Push(push) => (0, None, push.is_bound()),
        };
        let group_state = |group: &String| GroupState {
            group: group.clone(),
            pinned_client_id: pin.map(|pin| pin.id.clone()),
            pinned_ts: pin.map_or(Timestamp::UNSET, |pin| pin.since),
        };
        Ok(ConsumerInfo {
            cluster: None,
            stream_name: stream.into(),
            name: config.name.clone(),
            created: self.tracker.consumer().created,
            config: Some(ConsumerConfig { metadata, ..config.clone() }),
            delivered: Activity { position: progress.delivered(), last_active: self.last_delivery },
            ack_floor: Activity { position: progress.ack_floor(), last_active: self.last_ack },
            num_ack_pending: progress.awaited().len(),
            num_redelivered: progress.redelivered(),
            num_waiting,
            num_pending: self.tracker.pending(log).map_err(ApiError::store_failed)?,
            push_bound,
            paused,
            pause_remaining,
            ts,
            priority_groups: config.priority_groups.iter().map(group_state).collect(),
        })
    }
}
