//! Delivery to a `deliver_subject`, for as long as somebody subscribes to it.

use midge_proto::{Message, Subject};

use super::flow::FlowControl;
use super::framing::{Framer, cost};
use super::rate::RateLimit;
use super::status::{self, Status};
use super::tracker::{Next, Tracker};
use super::wake::Wake;
use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::context::Context;
use crate::jetstream::output::Output;
use crate::jetstream::time::Timestamp;

#[derive(Debug)]
pub(super) struct Push {
    target: Subject,
    /// `$JS.FC.<stream>.<consumer>.`
    flow_prefix: String,
    /// `None` while nobody subscribes.
    binding: Option<Binding>,
    rate: RateLimit,
}

/// What starts afresh with each subscriber.
#[derive(Debug)]
struct Binding {
    /// When it began, or last got a message or a heartbeat.
    last_sent: Timestamp,
    flow: Option<FlowControl>,
}

impl Push {
    /// `None` for a pull consumer.
    pub fn new(stream: &str, config: &ConsumerConfig) -> Option<Self> {
        let target = config.deliver_subject.parse().ok()?;
        let flow_prefix = format!("$JS.FC.{stream}.{}.", config.name);
        Some(Self { target, flow_prefix, binding: None, rate: RateLimit::default() })
    }

    pub fn target(&self) -> Subject<&[u8]> {
        self.target.borrowed()
    }

    pub fn flow_prefix(&self) -> &str {
        &self.flow_prefix
    }

    #[inline]
    pub fn is_bound(&self) -> bool {
        self.binding.is_some()
    }

    /// Looks whether the subscriber has come or gone.
    pub fn check_interest(
        &mut self,
        cx: &mut Context<'_>,
        config: &ConsumerConfig,
        now: Timestamp,
    ) {
        let group = Some(config.deliver_group.as_bytes()).filter(|group| !group.is_empty());
        if !cx.network.has_exact_interest(self.target(), group) {
            self.binding = None;
        } else if self.binding.is_none() {
            let flow = config.flow_control.then(FlowControl::default);
            self.binding = Some(Binding { last_sent: now, flow });
        }
    }

    pub fn flow_answered(&mut self, subject: Subject<&[u8]>, output: &mut Output) {
        if let Some(Binding { flow: Some(flow), .. }) = &mut self.binding {
            flow.answered(subject.as_bytes());
            ask_if_due(flow, &self.flow_prefix, self.target.borrowed(), output);
        }
    }

    /// Delivers until the messages or the room in the output run out, or a limit is reached.
    pub fn serve(
        &mut self,
        cx: &mut Context<'_>,
        tracker: &mut Tracker,
        framer: &mut Framer,
        now: Timestamp,
        wake: &mut Wake,
    ) {
        let Some(Binding { last_sent, flow }) = &mut self.binding else { return };
        let target = self.target.borrowed();
        if cx.network.is_behind(target) {
            wake.is_blocked = true;
            return;
        }
        let max_msg_size = u64::try_from(cx.config.max_msg_size).ok().filter(|&size| size > 0);
        let burst = max_msg_size.unwrap_or(cx.scope.max_payload as u64);
        let mut current = None;
        while !flow.as_ref().is_some_and(FlowControl::is_stalled) {
            if cx.output.is_full() {
                return wake.no_later_than(now);
            }
            let delivery = match tracker.peek(cx.log, &mut current, now) {
                Next::Ready(delivery) => delivery,
                Next::Nothing | Next::AwaitingAcks => return,
                Next::NotBefore(time) => return wake.no_later_than(time),
            };
            let config = tracker.config();
            let message = framer.frame(&delivery, config.headers_only, None);
            let cost = cost(&message);
            if config.rate_limit_bps > 0
                && let Err(due) = self.rate.take(cost, config.rate_limit_bps, burst, now)
            {
                return wake.no_later_than(due);
            }
            cx.output.deliver(target, &message);
            tracker.delivered(&delivery, now);
            *last_sent = now;
            if let Some(flow) = flow {
                flow.sent(cost);
                ask_if_due(flow, &self.flow_prefix, target, cx.output);
            }
        }
    }

    /// Sends a heartbeat if one is due, and returns when the next is.
    pub fn heartbeat(
        &mut self,
        tracker: &Tracker,
        now: Timestamp,
        output: &mut Output,
    ) -> Timestamp {
        let period = tracker.config().idle_heartbeat;
        let Some(binding) = self.binding.as_mut().filter(|_| !period.is_zero()) else {
            return Timestamp::MAX;
        };
        if binding.last_sent + period <= now {
            let mut headers = status::heartbeat(tracker.progress().delivered());
            // Clients answer this too, which heals a request or an answer that was lost.
            if let Some(reply) = binding.flow.as_ref().and_then(FlowControl::open_request) {
                _ = headers.push("Nats-Consumer-Stalled", reply);
            }
            output.publish(&status::message(self.target.borrowed(), &headers));
            binding.last_sent = now;
        }
        binding.last_sent + period
    }
}

#[inline]
fn ask_if_due(flow: &mut FlowControl, prefix: &str, target: Subject<&[u8]>, output: &mut Output) {
    if let Some(reply) = flow.ask(prefix) {
        let headers = Status::FLOW_CONTROL.headers();
        let reply = Subject::parse(reply).ok();
        output.publish(&Message { reply, ..status::message(target, &headers) });
    }
}
