//! A stream in memory that runs the real consumers. The test moves its clock and commits its commands.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use midge_proto::{Message, Subject};
use midge_store::MessageLog;
use serde_json::{Value, json};

use super::network::{FakeNetwork, Sent};
use crate::jetstream::codec::Reader;
use crate::jetstream::consumer::{ConsumerCall, ConsumerRuntime, Consumers};
use crate::jetstream::context::{Applying, Context, Stop};
use crate::jetstream::error::ApiError;
use crate::jetstream::output::Output;
use crate::jetstream::proposals::{Proposal, Proposals};
use crate::jetstream::request::Request;
use crate::jetstream::scope::Scope;
use crate::jetstream::stream_config::{Retention, StreamConfig};
use crate::jetstream::time::{Nanos, Timestamp};

pub const MS: i64 = 1_000_000;
pub const LONG: i64 = 3_600_000 * MS;
const EPOCH: Timestamp = Timestamp(1_800_000_000_000 * MS);

/// The stream `S` on `s.>`.
pub struct Simulation {
    pub config: StreamConfig,
    pub scope: Scope,
    pub log: MessageLog,
    pub network: FakeNetwork,
    pub consumers: Consumers,
    /// Whether commands commit as soon as they are proposed.
    pub commits_at_once: bool,
    pub commands_applied: usize,
    pub elapsed: Nanos,
    runtime: ConsumerRuntime,
    proposals: Proposals,
    uncommitted: VecDeque<Proposal>,
    sent: BTreeMap<String, Vec<Sent>>,
    started: Instant,
    deadline: Option<Instant>,
}

impl Simulation {
    pub fn new(retention: Retention) -> Self {
        let (name, subjects) = ("S".into(), vec!["s.>".into()]);
        Self {
            config: StreamConfig { name, subjects, retention, ..StreamConfig::default() },
            scope: Scope { max_payload: 1 << 20, ..Scope::default() },
            log: MessageLog::in_memory(),
            network: FakeNetwork::default(),
            consumers: Consumers::default(),
            commits_at_once: true,
            commands_applied: 0,
            elapsed: Nanos::ZERO,
            runtime: ConsumerRuntime::default(),
            proposals: Proposals::default(),
            uncommitted: VecDeque::new(),
            sent: BTreeMap::new(),
            started: Instant::now(),
            deadline: None,
        }
    }

    /// A `limits` stream with one message on `s.<key>` for each letter, and the consumer `C`.
    pub fn with(keys: &str, config: Value) -> Self {
        let mut stream = Self::new(Retention::Limits);
        stream.fill(keys);
        stream.add("C", config);
        stream
    }

    pub fn now(&self) -> Timestamp {
        EPOCH + self.elapsed
    }

    fn instant(&self) -> Instant {
        self.started + self.elapsed.to_std()
    }

    fn step<T>(
        &mut self,
        work: impl FnOnce(&mut ConsumerRuntime, &mut Consumers, &mut Context<'_>) -> T,
    ) -> T {
        let mut output = Output::default();
        let mut cx = Context {
            now: self.now(),
            instant: self.instant(),
            config: &self.config,
            log: &self.log,
            scope: &self.scope,
            output: &mut output,
            network: &mut self.network,
            proposals: &mut self.proposals,
        };
        let result = work(&mut self.runtime, &mut self.consumers, &mut cx);
        for outgoing in output.iter() {
            let Message { subject, reply, headers, payload } = outgoing.message;
            let sent = Sent {
                subject: subject.to_string(),
                reply: reply.map(|reply| reply.to_string()).unwrap_or_default(),
                headers: String::from_utf8(headers.unwrap_or_default().into()).unwrap(),
                payload: payload.into(),
            };
            self.sent.entry(outgoing.to.unwrap_or(subject).to_string()).or_default().push(sent);
        }
        self.uncommitted.extend(self.proposals.take());
        result
    }

    /// Runs the consumers until they have nothing to do at this time.
    pub fn run(&mut self) {
        loop {
            self.deadline = self.step(|runtime, consumers, cx| runtime.run(consumers, cx));
            let has_committed = self.commits_at_once && self.commit();
            if !has_committed && self.deadline.is_none_or(|deadline| deadline > self.instant()) {
                return;
            }
        }
    }

    /// Moves the clock, and runs the consumers only when they have asked for it.
    pub fn advance(&mut self, millis: i64) {
        let end = self.instant() + Nanos::from_millis(millis).to_std();
        while let Some(deadline) = self.deadline.filter(|&deadline| deadline <= end) {
            self.elapsed = (deadline - self.started).into();
            self.run();
        }
        self.elapsed = (end - self.started).into();
    }

    fn applying(&mut self, work: impl FnOnce(&mut Consumers, &mut Applying<'_>)) {
        let mut removals = Vec::new();
        let mut cx = Applying { config: &self.config, log: &self.log, removals: &mut removals };
        work(&mut self.consumers, &mut cx);
        removals.into_iter().for_each(|seq| self.remove_quietly(seq));
    }

    /// Applies the oldest proposed command, if there is one.
    pub fn commit(&mut self) -> bool {
        let Some(Proposal { ticket, command, .. }) = self.uncommitted.pop_front() else {
            return false;
        };
        self.applying(|consumers, cx| consumers.apply(cx, &command).unwrap());
        self.commands_applied += 1;
        self.proposals.mark_applied(ticket);
        self.step(|runtime, consumers, cx| runtime.applied(consumers, cx, ticket));
        true
    }

    /// Commits all that has happened, without moving the clock.
    pub fn record_everything(&mut self) {
        // The reply to an edit follows all steps before it, and the removals that they cause.
        for _ in 0..2 {
            self.add("barrier", json!({"filter_subject": "elsewhere"}));
            self.call("DELETE.S.barrier", json!({}));
        }
    }

    /// Has the disk refuse the oldest proposed command.
    pub fn fail(&mut self) {
        if let Some(Proposal { ticket, .. }) = self.uncommitted.pop_front() {
            self.proposals.mark_applied(ticket);
            let error = ApiError::store_failed("the disk is full");
            self.step(|runtime, consumers, cx| runtime.failed(consumers, cx, ticket, &error));
        }
    }

    /// Loses the oldest proposed command, as a damaged journal does, and tells nobody.
    pub fn lose(&mut self) {
        let Proposal { ticket, .. } = self.uncommitted.pop_front().expect("a command");
        self.proposals.mark_applied(ticket);
        self.step(|runtime, consumers, cx| runtime.applied(consumers, cx, ticket));
    }

    /// Stops cleanly, and starts again.
    pub fn restart(&mut self) {
        while self.commit() {}
        self.step(|runtime, consumers, cx| runtime.stop(consumers, cx, Stop::Shutdown));
        assert!(self.network.subscriptions.is_empty() && self.network.watches.is_empty());
        while self.commit() {}
        self.crash();
    }

    /// Starts again from a checkpoint of what has been applied.
    pub fn crash(&mut self) {
        let mut saved = Vec::new();
        self.consumers.save(&mut saved);
        self.consumers = Consumers::load(&mut Reader::new(&saved)).unwrap();
        (self.runtime, self.proposals, self.uncommitted) = Default::default();
        (self.network.subscriptions, self.network.watches) = Default::default();
        self.step(|runtime, consumers, cx| runtime.start(consumers, cx));
        self.run();
    }

    pub fn set_retention(&mut self, retention: Retention) {
        let old = self.config.clone();
        self.config.retention = retention;
        self.applying(|consumers, cx| consumers.reconfigured(cx, &old));
        self.run();
    }

    pub fn store(&mut self, subject: &str, headers: &str, payload: &[u8]) {
        let (seq, time, subject) =
            (self.log.state().last_seq + 1, self.now().0 as u64, subject.as_bytes());
        if self.config.retention == Retention::Interest && !self.consumers.wants(seq, subject) {
            return self.log.skip_to(seq, time);
        }
        self.log.append(seq, time, subject, headers.as_bytes(), payload).unwrap();
        if !self.consumers.is_empty() {
            self.consumers.stored(seq, subject);
        }
    }

    /// Publishes one message on `s.<key>` for each letter.
    pub fn fill(&mut self, keys: &str) {
        keys.chars().for_each(|key| self.store(&format!("s.{key}"), "", b"body"));
        self.run();
    }

    fn remove_quietly(&mut self, seq: u64) {
        if let Some(removed) = self.log.remove(seq).unwrap().filter(|_| !self.consumers.is_empty())
        {
            self.consumers.removed(seq, removed.subject);
        }
    }

    pub fn remove(&mut self, seq: u64) {
        self.remove_quietly(seq);
        self.run();
    }

    pub fn purge(&mut self, filter: &str) {
        let selector = midge_store::Selector::new([filter.parse().unwrap()]);
        self.log.purge(&selector, u64::MAX, u64::MAX, |_| {}).unwrap();
        self.consumers.purged();
        self.run();
    }

    /// The sequences in the stream.
    pub fn stored(&self) -> Vec<u64> {
        (1..=self.log.state().last_seq).filter(|&seq| self.log.contains(seq).unwrap()).collect()
    }

    /// What has been sent to `subject` since the last call.
    pub fn take(&mut self, subject: &str) -> Vec<Sent> {
        self.sent.remove(subject).unwrap_or_default()
    }

    /// The same, as by [`Sent::summary`].
    pub fn heard(&mut self, subject: &str) -> Vec<String> {
        self.take(subject).iter().map(Sent::summary).collect()
    }

    /// Starts a call under `$JS.API.CONSUMER.`, whose reply goes to `api`.
    pub fn begin_call(&mut self, rest: &str, body: Value) {
        let (reply, body) = (Some("api".parse().unwrap()), body.to_string().into());
        let request = Request { reply, body, strict: true, ..Request::default() };
        let (kind, call) = ConsumerCall::parse(rest, &request).expect("a known call");
        let request = Request { kind, ..request };
        self.step(|runtime, consumers, cx| match call {
            Ok(call) => runtime.call(consumers, cx, call, request),
            Err(error) => cx.respond(request, Err::<(), _>(error)),
        });
        self.run();
    }

    /// The reply to a call, for which commands are committed as far as needed.
    pub fn call(&mut self, rest: &str, body: Value) -> Value {
        self.begin_call(rest, body);
        while !self.sent.contains_key("api") && self.commit() {
            self.run();
        }
        self.take("api").pop().expect("a reply").json()
    }

    /// Creates or updates a durable, by default with explicit acks. Returns the reply.
    pub fn try_add(&mut self, name: &str, mut config: Value) -> Value {
        let fields = config.as_object_mut().unwrap();
        fields.entry("durable_name").or_insert(name.into());
        fields.entry("ack_policy").or_insert("explicit".into());
        self.call(&format!("CREATE.S.{name}"), json!({"stream_name": "S", "config": config}))
    }

    pub fn add(&mut self, name: &str, config: Value) -> Value {
        let info = self.try_add(name, config);
        assert_eq!(info["error"], Value::Null);
        info
    }

    pub fn info(&mut self, name: &str) -> Value {
        self.call(&format!("INFO.S.{name}"), json!({}))
    }

    /// Publishes as a client does, and returns whether a consumer listens there.
    pub fn send(&mut self, subject: &str, reply: &str, payload: &str) -> bool {
        let subject = Subject::parse(subject).unwrap();
        let reply = Subject::parse(reply).ok();
        let message = Message { reply, ..Message::new(subject, payload.as_bytes()) };
        let listener =
            self.network.subscriptions.iter().find(|(_, filter)| filter.matches(subject));
        let Some((&tag, _)) = listener else { return false };
        self.step(|runtime, consumers, cx| runtime.receive(consumers, cx, tag, &message));
        self.run();
        true
    }

    pub fn pull(&mut self, name: &str, inbox: &str, body: Value) {
        assert!(self.send(
            &format!("$JS.API.CONSUMER.MSG.NEXT.S.{name}"),
            inbox,
            &body.to_string()
        ));
    }

    /// Up to `batch` messages that are there now. The pull is then abandoned.
    pub fn fetch(&mut self, name: &str, batch: usize) -> Vec<Sent> {
        self.pull(name, "fetch", json!({"batch": batch}));
        self.network.gone.insert("fetch".into());
        self.info(name);
        self.network.gone.remove("fetch");
        self.take("fetch")
    }

    pub fn fetch_seqs(&mut self, name: &str, batch: usize) -> Vec<u64> {
        self.fetch(name, batch).iter().map(Sent::seq).collect()
    }

    /// Sends an ack of any kind, without asking for a confirmation.
    pub fn ack(&mut self, name: &str, seq: u64, kind: &str) {
        self.send(&format!("$JS.ACK.S.{name}.1.{seq}.1.0.0"), "", kind);
    }

    /// Adds or removes the subscriber of a deliver subject.
    pub fn set_subscribed(&mut self, subject: &str, is_subscribed: bool) {
        self.network.exact.retain(|other| other != subject);
        self.network.exact.extend(is_subscribed.then(|| subject.into()));
        for tag in self.network.watches.clone() {
            self.step(|runtime, consumers, cx| runtime.interest_changed(consumers, cx, tag));
        }
        self.run();
    }
}

pub fn err_code(reply: &Value) -> Option<u64> {
    reply["error"]["err_code"].as_u64()
}
