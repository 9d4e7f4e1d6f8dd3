//! One stream with its consumers' runtime, and the clients that use it.

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;
use std::time::Instant;

use fastrand::Rng;
use midge_proto::{Filter, Message, Subject};
use midge_store::Store;
use serde_json::{Value, json};

use super::ledger::{self, Acks, CONSUMERS, Deletion, Ledger, Proposed};
use crate::jetstream::config_rules;
use crate::jetstream::consumer::{ConsumerCall, ConsumerRuntime, Consumers};
use crate::jetstream::context::Context;
use crate::jetstream::machine::{Batch, Ceilings, Command, Published, Purge};
use crate::jetstream::network::Network;
use crate::jetstream::output::Output;
use crate::jetstream::proposals::{Proposals, Ticket};
use crate::jetstream::replica::Replica;
use crate::jetstream::request::Request;
use crate::jetstream::scope::Scope;
use crate::jetstream::time::{Nanos, Timestamp};

const EPOCH: Timestamp = Timestamp(1_800_000_000_000_000_000);
const ACK_WAIT_MILLIS: i64 = 500;

/// Every inbox has a reader, which keeps up.
#[derive(Default)]
struct Subscriptions(BTreeMap<u32, Filter>);

impl Network for Subscriptions {
    fn subscribe(&mut self, filter: Filter<&[u8]>, tag: u32) {
        self.0.insert(tag, filter.to_storage());
    }

    fn unsubscribe(&mut self, tag: u32) {
        self.0.remove(&tag);
    }

    fn has_interest(&mut self, _: Subject<&[u8]>) -> bool {
        true
    }

    fn has_exact_interest(&mut self, _: Subject<&[u8]>, _: Option<&[u8]>) -> bool {
        true
    }

    fn is_behind(&self, _: Subject<&[u8]>) -> bool {
        false
    }

    fn watch(&mut self, _: Subject<&[u8]>, _: u32) {}

    fn unwatch(&mut self, _: Subject<&[u8]>, _: u32) {}
}

pub struct Stream {
    replica: Replica,
    ledger: Ledger,
    runtime: ConsumerRuntime,
    subscriptions: Subscriptions,
    proposals: Proposals,
    /// Each proposal's ticket, and whether it is the consumers'.
    waiters: VecDeque<(Ticket, bool)>,
    /// The sequence and reply subject of each delivery that a worker holds.
    deliveries: Vec<(u64, String)>,
    started: Instant,
}

impl Stream {
    pub fn create(store: &Store, rng: &mut Rng) -> Self {
        let (retention, history) = rng
            .choice([("limits", -1), ("limits", 2), ("workqueue", -1), ("interest", -1)])
            .unwrap();
        let config = json!({
            "name": format!("S{}", rng.u64(..)), "subjects": ["s.>"], "retention": retention,
            "max_msgs_per_subject": history, "duplicate_window": Nanos::from_millis(86_400_000),
        });
        let config = config_rules::complete(serde_json::from_value(config).unwrap(), None).unwrap();
        let replica = Replica::create(store, "A", config.clone(), EPOCH);
        let mut stream = Self::new(replica, Ledger::new(config.clone()));
        let mut entry = Vec::new();
        Command::Create { account: "A", config: config.into() }.encode(EPOCH, &mut entry);
        stream.ledger.commands.push(Proposed { entry, ids: Vec::new() });
        stream.waiters.push_back((stream.proposals.issue(), false));
        stream.start();
        stream
    }

    pub fn resume(replica: Replica, ledger: Ledger) -> Self {
        let mut stream = Self::new(replica, ledger);
        stream.start();
        stream
    }

    fn new(replica: Replica, ledger: Ledger) -> Self {
        Self {
            replica,
            ledger,
            runtime: ConsumerRuntime::default(),
            subscriptions: Subscriptions::default(),
            proposals: Proposals::default(),
            waiters: VecDeque::new(),
            deliveries: Vec::new(),
            started: Instant::now(),
        }
    }

    fn start(&mut self) {
        self.step(|runtime, consumers, cx| runtime.start(consumers, cx));
        for name in CONSUMERS {
            if self.ledger.consumers.contains(name) {
                assert!(self.runtime.contains(name), "a consumer is lost");
                continue;
            }
            let config = json!({
                "durable_name": name, "filter_subject": format!("s.{name}.*"),
                "ack_policy": "explicit", "ack_wait": Nanos::from_millis(ACK_WAIT_MILLIS),
            });
            let stream = &self.ledger.config.name;
            let body = json!({"stream_name": stream, "config": config}).to_string().into();
            let request = Request { reply: "api".parse().ok(), body, ..Request::default() };
            let (kind, call) =
                ConsumerCall::parse(&format!("CREATE.{stream}.{name}"), &request).unwrap();
            let request = Request { kind, ..request };
            self.step(|runtime, consumers, cx| runtime.call(consumers, cx, call.unwrap(), request));
        }
    }

    pub fn crash(mut self) -> (String, Ledger) {
        if self.ledger.deletion == Deletion::None {
            self.ledger.note_removed(&self.replica.machine.contents.log);
        }
        (self.ledger.config.name.clone(), self.ledger)
    }

    /// One random thing that a client or the stream's own runtime does.
    pub fn act(&mut self, rng: &mut Rng) {
        self.ledger.elapsed = Nanos(self.ledger.elapsed.0 + rng.i64(0..20_000_000));
        let last_seq = self.replica.machine.contents.log.state().last_seq;
        match rng.u16(..1000) {
            turn if turn == 0 || self.ledger.deletion != Deletion::None => {
                let is_done = matches!(self.replica.log.poll_delete(), Poll::Ready(Ok(())));
                self.ledger.deletion = if is_done { Deletion::Confirmed } else { Deletion::Asked };
            }
            // An interest stream keeps nothing for a consumer that does not exist yet.
            1..250 if self.ledger.consumers.len() == CONSUMERS.len() => self.publish(rng),
            250..280 if last_seq > 0 => {
                let seq = rng.u64(1..=last_seq);
                self.ledger.unwanted.insert(seq);
                self.ask(&Command::Delete { seq, erase: rng.u8(..4) == 0 }, Vec::new());
            }
            280..285 if last_seq > 0 => {
                let (below, filter) = (rng.u64(1..=last_seq), ledger::subject(rng.u64(..14)));
                let filter = if rng.bool() { filter.as_bytes() } else { b"" };
                let is_purged = |id| filter.is_empty() || ledger::subject(id).as_bytes() == filter;
                let purged = self.ledger.published.range(..below).filter(|(_, id)| is_purged(**id));
                self.ledger.unwanted.extend(purged.map(|(seq, _)| seq));
                self.ask(&Command::Purge(Purge { filter, below, keep: 0 }), Vec::new());
            }
            285..400 => self.pull(rng.choice(CONSUMERS).unwrap(), rng.u32(1..20)),
            400..600 => {
                for _ in 0..rng.usize(..10).min(self.deliveries.len()) {
                    let delivery = self.deliveries.swap_remove(rng.usize(..self.deliveries.len()));
                    match rng.u8(..10) {
                        0 => {}
                        1 => self.send(&delivery.1, "", "-NAK"),
                        turn => self.finish(delivery, turn % 2 == 0),
                    }
                }
            }
            600..615 => self.replica.checkpoint(),
            615..630 => drop(self.replica.machine.contents.log.maintain()),
            _ => {
                self.settle();
                self.replica.checkpoint_if_due(rng.u8(..20) == 0);
            }
        }
    }

    fn publish(&mut self, rng: &mut Rng) {
        let mut ids: Vec<_> = (0..rng.u8(1..6)).map(|_| rng.u64(..)).collect();
        // A publisher that is unsure sends a message again.
        ids.extend(rng.choice(self.ledger.published.values()).filter(|_| rng.u8(..4) == 0));
        let mut messages = Vec::new();
        for &id in &ids {
            let (subject, headers) =
                (ledger::subject(id), format!("NATS/1.0\r\nNats-Msg-Id: {id}\r\n\r\n"));
            let (subject, headers, payload) =
                (subject.as_bytes(), headers.as_bytes(), &ledger::payload(id));
            Published { subject, headers, payload }.encode(&mut messages);
        }
        let batch =
            Batch { messages: &messages, ..self.replica.machine.new_batch(0, Ceilings::NONE) };
        self.ask(&Command::Publish(batch), ids);
    }

    fn pull(&mut self, consumer: &str, batch: u32) {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{consumer}", self.ledger.config.name);
        self.send(&subject, "worker", &json!({"batch": batch, "no_wait": true}).to_string());
    }

    fn finish(&mut self, (seq, reply): (u64, String), wants_confirmation: bool) {
        self.ledger.finished.insert(seq);
        self.send(
            &reply,
            &if wants_confirmation { format!("confirm.{seq}") } else { String::new() },
            "+ACK",
        );
    }

    /// Has workers finish all that the consumers will still deliver.
    pub fn drain(mut self, store: &Store) -> Ledger {
        let mut quiet_rounds = 0;
        while quiet_rounds < 3 {
            self.ledger.elapsed =
                Nanos(self.ledger.elapsed.0 + Nanos::from_millis(2 * ACK_WAIT_MILLIS).0);
            CONSUMERS.into_iter().for_each(|consumer| self.pull(consumer, 1000));
            store.flush().unwrap();
            self.settle();
            quiet_rounds = if self.deliveries.is_empty() { quiet_rounds + 1 } else { 0 };
            std::mem::take(&mut self.deliveries).into_iter().for_each(|it| self.finish(it, false));
        }
        self.ledger
    }

    fn ask(&mut self, command: &Command<'_>, ids: Vec<u64>) {
        self.waiters.push_back((self.proposals.issue(), false));
        self.propose(command, ids);
    }

    fn propose(&mut self, command: &Command<'_>, ids: Vec<u64>) {
        let mut entry = Vec::new();
        command.encode(EPOCH + self.ledger.elapsed, &mut entry);
        self.replica.propose(entry.clone());
        self.ledger.commands.push(Proposed { entry, ids });
    }

    fn settle(&mut self) {
        let mut acks = Acks::default();
        while let Some(settled) = self.replica.settle_next(&mut acks) {
            assert!(settled.is_applied, "{:?}", settled.outcome);
            self.ledger.answered(std::mem::take(&mut acks));
            let (ticket, is_for_consumers) = self.waiters.pop_front().unwrap();
            self.proposals.mark_applied(ticket);
            if is_for_consumers {
                self.step(|runtime, consumers, cx| runtime.applied(consumers, cx, ticket));
            }
        }
        self.step(|runtime, consumers, cx| _ = runtime.run(consumers, cx));
    }

    fn send(&mut self, subject: &str, reply: &str, payload: &str) {
        let subject = Subject::parse(subject).unwrap();
        let message = Message {
            reply: Subject::parse(reply).ok(),
            ..Message::new(subject, payload.as_bytes())
        };
        if let Some((&tag, _)) = self.subscriptions.0.iter().find(|(_, it)| it.matches(subject)) {
            self.step(|runtime, consumers, cx| {
                runtime.receive(consumers, cx, tag, &message);
                runtime.run(consumers, cx);
            });
        }
    }

    /// Calls the consumers' runtime, and passes on what it sends and proposes.
    fn step(&mut self, work: impl FnOnce(&mut ConsumerRuntime, &mut Consumers, &mut Context<'_>)) {
        let (machine, mut output) = (&mut self.replica.machine, Output::default());
        let mut cx = Context {
            now: EPOCH + self.ledger.elapsed,
            instant: self.started + self.ledger.elapsed.to_std(),
            config: &machine.config,
            log: &machine.contents.log,
            scope: &Scope { max_payload: 1 << 20, ..Scope::default() },
            output: &mut output,
            network: &mut self.subscriptions,
            proposals: &mut self.proposals,
        };
        work(&mut self.runtime, &mut machine.contents.consumers, &mut cx);
        output.iter().for_each(|outgoing| self.hear(&outgoing.message));
        for proposal in self.proposals.take() {
            self.waiters.push_back((proposal.ticket, true));
            self.propose(&Command::Consumers(&proposal.command), Vec::new());
        }
    }

    fn hear(&mut self, message: &Message<'_>) {
        let (subject, reply) =
            (message.subject.to_string(), message.reply.map(|it| it.to_string()));
        if let Some(reply) = reply {
            let seq = reply.split('.').nth(5).unwrap().parse().unwrap();
            self.ledger.delivered(seq, message.payload);
            self.deliveries.push((seq, reply));
        } else if let Some(seq) = subject.strip_prefix("confirm.") {
            self.ledger.confirmed.insert(seq.parse().unwrap());
        } else if subject == "api" {
            let info: Value = serde_json::from_slice(message.payload).unwrap();
            let name = info["name"].as_str().unwrap_or_else(|| panic!("{info}"));
            self.ledger.consumers.insert(name.into());
        }
    }
}
