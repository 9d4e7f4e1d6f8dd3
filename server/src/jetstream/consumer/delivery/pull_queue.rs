//! The open pulls of one consumer, which take its messages in turn.

use std::collections::VecDeque;

use super::framing::{Framer, cost};
use super::pin::Pin;
use super::pull::Pull;
use super::status::{self, Status};
use super::tracker::{Delivery, Next, Tracker};
use super::wake::Wake;
use crate::jetstream::consumer::config::{ConsumerConfig, PriorityPolicy};
use crate::jetstream::context::{Context, Stop};
use crate::jetstream::output::Output;
use crate::jetstream::time::{Nanos, Timestamp};

/// A timer looks at every open pull. It therefore fires no more often than once in this time for
/// each of them, which bounds its share of the thread whatever `max_waiting` is.
const TIMER_GAP_PER_PULL: Nanos = Nanos(2_000);
const MIN_TIMER_GAP: Nanos = Nanos::MILLISECOND;

#[derive(Debug)]
pub(super) struct PullQueue {
    /// By rank, and within a rank by turn.
    open: VecDeque<Pull>,
    /// No pull needs its timer before this.
    next_timer: Timestamp,
    /// Counts the calls of `serve`.
    round: u64,
    /// Whether an open pull may be `no_wait`.
    has_no_wait: bool,
    pin: Option<Pin>,
}

impl PullQueue {
    pub fn new() -> Self {
        let (open, round, has_no_wait, pin) = Default::default();
        Self { open, next_timer: Timestamp::MAX, round, has_no_wait, pin }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn pin(&self) -> Option<&Pin> {
        self.pin.as_ref()
    }

    pub fn unpin(&mut self, cx: &mut Context<'_>, config: &ConsumerConfig, reason: &'static str) {
        if let Some(pin) = self.pin.take() {
            pin.release(cx, config, reason);
        }
    }

    /// Queues a pull, or refuses it. `available` counts the messages that could go out.
    pub fn admit(
        &mut self,
        cx: &mut Context<'_>,
        pull: Pull,
        config: &ConsumerConfig,
        available: impl FnOnce() -> u64,
    ) {
        let refuse = |status: Status, output| status.send(pull.reply.borrowed(), output);
        if let (Some(pin), Some(id)) = (&mut self.pin, pull.pin_id()) {
            if pin.id != id {
                return refuse(Status::PIN_MISMATCH, cx.output);
            }
            pin.renewed_at = pull.last_sent;
        }
        let is_full = |open: usize| open as i64 >= config.max_waiting;
        if is_full(self.len()) {
            self.drop_abandoned(cx);
        }
        if is_full(self.len()) {
            // A client that expects heartbeats would ask again at once, in a tight loop.
            if pull.heartbeat.is_zero() {
                refuse(Status::MAX_WAITING, cx.output);
            }
            return;
        }
        if pull.is_no_wait && self.len() > 0 {
            let asked_for =
                self.open.iter().map(|it| it.messages_left).fold(0, u64::saturating_add);
            if (1..=asked_for).contains(&available()) {
                return refuse(Status::REQUESTS_PENDING, cx.output);
            }
        }
        self.next_timer = self.next_timer.min(pull.deadline()).min(pull.next_heartbeat());
        self.has_no_wait |= pull.is_no_wait;
        self.enqueue(pull);
    }

    #[inline]
    fn enqueue(&mut self, pull: Pull) {
        if self.open.back().is_none_or(|last| last.rank <= pull.rank) {
            self.open.push_back(pull);
        } else {
            self.open.insert(self.open.partition_point(|other| other.rank <= pull.rank), pull);
        }
    }

    /// Drops the pulls whose inbox has gone.
    pub fn drop_abandoned(&mut self, cx: &mut Context<'_>) {
        self.open.retain(|pull| is_listening(cx, pull));
    }

    /// Ends the pulls and the pin whose time is up.
    pub fn fire_timers(&mut self, cx: &mut Context<'_>, tracker: &Tracker, now: Timestamp) {
        if self.pin.as_ref().is_some_and(|pin| pin.expires_at(tracker.config()) <= now) {
            self.unpin(cx, tracker.config(), "timeout");
        }
        if self.next_timer > now {
            return;
        }
        let mut next = Timestamp::MAX;
        self.open.retain_mut(|pull| {
            if pull.deadline() <= now {
                pull.expire(cx.output);
                return false;
            }
            if pull.next_heartbeat() <= now {
                if !is_listening(cx, pull) {
                    return false;
                }
                let headers = status::heartbeat(tracker.progress().delivered());
                cx.output.publish(&status::message(pull.reply.borrowed(), &headers));
                pull.last_sent = now;
            }
            next = next.min(pull.deadline()).min(pull.next_heartbeat());
            true
        });
        let gap = Nanos(TIMER_GAP_PER_PULL.0 * self.len() as i64).max(MIN_TIMER_GAP);
        self.next_timer = next.max(now + gap);
    }

    pub fn next_timer(&self, config: &ConsumerConfig) -> Timestamp {
        let of_pulls = if self.open.is_empty() { Timestamp::MAX } else { self.next_timer };
        self.pin.as_ref().map_or(of_pulls, |pin| pin.expires_at(config).min(of_pulls))
    }

    /// Delivers until the messages, the pulls or the room in the output run out.
    pub fn serve(
        &mut self,
        cx: &mut Context<'_>,
        tracker: &mut Tracker,
        framer: &mut Framer,
        now: Timestamp,
        wake: &mut Wake,
    ) {
        self.round += 1;
        let mut current = None;
        while !self.open.is_empty() {
            if cx.output.is_full() {
                return wake.no_later_than(now);
            }
            let delivery = match tracker.peek(cx.log, &mut current, now) {
                Next::Ready(delivery) => delivery,
                Next::Nothing => break,
                Next::AwaitingAcks => return,
                Next::NotBefore(time) => return wake.no_later_than(time),
            };
            let Some(at) = self.choose(cx, tracker, &delivery, wake) else { break };
            let config = tracker.config();
            if config.priority_policy == PriorityPolicy::PinnedClient && self.pin.is_none() {
                self.pin_to(cx, at, config, now);
                continue;
            }
            let pull = &mut self.open[at];
            let pin_id = self.pin.as_ref().map(|pin| pin.id.as_str());
            let message = framer.frame(&delivery, config.headers_only, pin_id);
            let cost = cost(&message);
            if pull.bytes_left.is_some_and(|left| cost > left) {
                pull.end(&Status::MESSAGE_TOO_LARGE, cx.output);
                self.open.remove(at);
                continue;
            }
            cx.output.deliver(pull.reply.borrowed(), &message);
            tracker.delivered(&delivery, now);
            if !pull.delivered(cost, now) {
                if pull.bytes_left > Some(0) {
                    pull.end(&Status::BATCH_COMPLETED, cx.output);
                }
                self.open.remove(at);
            } else if self.open.len() > 1 {
                self.requeue(at);
            }
        }
        self.end_dry_pulls(cx, wake);
    }

    #[inline]
    fn requeue(&mut self, at: usize) {
        if let Some(pull) = self.open.remove(at) {
            self.enqueue(pull);
        }
    }

    #[cold]
    fn pin_to(&mut self, cx: &mut Context<'_>, at: usize, config: &ConsumerConfig, now: Timestamp) {
        let pull = &mut self.open[at];
        let claim = pull.claim.get_or_insert_default();
        let group = config.priority_groups.iter().find(|&group| *group == claim.group);
        let group = group.or(config.priority_groups.first()).map_or("", String::as_str);
        claim.pin_id = self.pin.insert(Pin::new(cx, config, group, now)).id.clone();
        pull.rank = 0;
        self.requeue(at);
    }

    /// The first pull in the queue that may have `delivery`. Ends those that can never have one.
    #[inline]
    fn choose(
        &mut self,
        cx: &mut Context<'_>,
        tracker: &Tracker,
        delivery: &Delivery<'_>,
        wake: &mut Wake,
    ) -> Option<usize> {
        let mut at = 0;
        loop {
            let pull = self.open.get_mut(at)?;
            let mut is_eligible = match tracker.config().priority_policy {
                PriorityPolicy::None | PriorityPolicy::Prioritized => true,
                PriorityPolicy::Overflow => has_overflowed(pull, tracker, delivery),
                PriorityPolicy::PinnedClient => {
                    let pin_id = self.pin.as_ref().map(|pin| pin.id.as_str());
                    if pull.pin_id().is_some() && pull.pin_id() != pin_id {
                        pull.end(&Status::WRONG_PIN, cx.output);
                        self.open.remove(at);
                        continue;
                    }
                    pull.pin_id() == pin_id
                }
            };
            if is_eligible && pull.checked_in != self.round {
                if !is_listening(cx, pull) {
                    self.open.remove(at);
                    continue;
                } else if cx.network.is_behind(pull.reply.borrowed()) {
                    (wake.is_blocked, is_eligible) = (true, false);
                } else {
                    pull.checked_in = self.round;
                }
            }
            if is_eligible {
                return Some(at);
            }
            at += 1;
        }
    }

    /// Ends the `no_wait` pulls, since there is no message for any pull.
    pub fn end_dry_pulls(&mut self, cx: &mut Context<'_>, wake: &mut Wake) {
        if !std::mem::take(&mut self.has_no_wait) {
            return;
        }
        let has_message_left = wake.is_blocked;
        self.open.retain(|pull| {
            if pull.ends_when_dry() && !has_message_left {
                // A message published just before the pull may still be on its way to the disk.
                if pull.has_delivered || cx.proposals.is_applied(pull.arrived_after) {
                    Status::NO_MESSAGES.send(pull.reply.borrowed(), cx.output);
                    return false;
                }
                wake.is_blocked = true;
            }
            self.has_no_wait |= pull.is_no_wait;
            true
        });
    }

    pub fn stop(&mut self, why: Stop, output: &mut Output) {
        for pull in self.open.drain(..) {
            match why {
                Stop::Deleted => Status::DELETED.send(pull.reply.borrowed(), output),
                Stop::Shutdown => pull.end(&Status::SHUTDOWN, output),
                Stop::LeaderChange => pull.end(&Status::LEADER_CHANGE, output),
            }
        }
    }
}

/// Whether the pull's inbox still has a subscriber.
fn is_listening(cx: &mut Context<'_>, pull: &Pull) -> bool {
    let is_listening = cx.network.has_interest(pull.reply.borrowed());
    if !is_listening && pull.reply.as_bytes().starts_with(b"_R_.") {
        pull.end(&Status::INTEREST_EXPIRED, cx.output);
    }
    is_listening
}

/// Whether the consumer is as far behind as an `overflow` pull requires.
fn has_overflowed(pull: &Pull, tracker: &Tracker, delivery: &Delivery<'_>) -> bool {
    let Some(claim) = &pull.claim else { return true };
    let pending = delivery.pending + u64::from(delivery.deliveries == 1);
    let awaited = tracker.progress().awaited().len() as u64;
    (claim.min_pending, claim.min_ack_pending) == (0, 0)
        || (1..=pending).contains(&claim.min_pending)
        || (1..=awaited).contains(&claim.min_ack_pending)
}
