//! Random histories, in which the consumers must agree with a model too plain to be wrong.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::simulation::{MS, Simulation};
use crate::jetstream::stream_config::Retention;

const NAMES: [&str; 2] = ["A", "B"];
/// The keys that each choice of filters takes. No filter takes all.
const FILTERS: [&str; 4] = ["", "a", "b", "bc"];
const MAX_ACK_PENDING: usize = 6;
const MAX_DELIVER: u64 = 3;
const BACKOFF_MS: [i64; 2] = [100, 250];

#[derive(Debug, Clone)]
enum Step {
    Publish(char),
    /// These name a message by how far it is from the end of the stream.
    Remove(u64),
    Ack(usize, u64),
    Nak(usize, u64, i64),
    InProgress(usize, u64),
    Purge(char),
    Fetch(usize, usize),
    Wait(i64),
    Refilter(usize, &'static str),
    Commit,
    FailCommit,
    Restart,
}

fn any_step() -> impl Strategy<Value = Step> {
    let (who, back) = (|| 0..NAMES.len(), || 0..8u64);
    let key = || prop::sample::select(vec!['a', 'b', 'c']);
    prop_oneof![
        8 => key().prop_map(Step::Publish),
        2 => back().prop_map(Step::Remove),
        8 => (who(), back()).prop_map(|(who, back)| Step::Ack(who, back)),
        4 => (who(), back(), 0..3i64).prop_map(|(who, back, delay)| Step::Nak(who, back, delay * 60)),
        2 => (who(), back()).prop_map(|(who, back)| Step::InProgress(who, back)),
        1 => key().prop_map(Step::Purge),
        8 => (who(), 1..5usize).prop_map(|(who, batch)| Step::Fetch(who, batch)),
        4 => (1..15i64).prop_map(|tens| Step::Wait(tens * 10)),
        1 => (who(), prop::sample::select(&FILTERS[..])).prop_map(|(who, keys)| Step::Refilter(who, keys)),
        3 => Just(Step::Commit),
        1 => Just(Step::FailCommit),
        1 => Just(Step::Restart),
    ]
}

#[derive(Debug, Default)]
struct ModelConsumer {
    ack_policy: &'static str,
    keys: &'static str,
    cursor: u64,
    consumer_seq: u64,
    /// Deliveries and deadline by sequence. A message that is due has no deadline.
    awaited: BTreeMap<u64, (u64, Option<i64>)>,
    due: Vec<u64>,
    given_up: Vec<u64>,
}

fn wait_after(deliveries: u64) -> i64 {
    BACKOFF_MS[usize::from(deliveries > 1)]
}

impl ModelConsumer {
    fn config(&self) -> Value {
        let filters: Vec<String> = self.keys.chars().map(|key| format!("s.{key}")).collect();
        json!({"ack_policy": self.ack_policy, "filter_subjects": filters, "max_deliver": MAX_DELIVER,
               "max_ack_pending": MAX_ACK_PENDING, "backoff": BACKOFF_MS.map(|millis| millis * MS)})
    }

    fn takes(&self, key: char) -> bool {
        self.keys.is_empty() || self.keys.contains(key)
    }

    fn is_unsettled(&self, seq: u64) -> bool {
        self.awaited.contains_key(&seq) || self.given_up.contains(&seq)
    }

    fn backlog(&self, messages: &BTreeMap<u64, char>) -> Vec<u64> {
        let ahead = messages.range(self.cursor + 1..);
        ahead.filter(|&(_, &key)| self.takes(key)).map(|(&seq, _)| seq).collect()
    }

    fn settle(&mut self, is_settled: impl Fn(u64) -> bool) {
        self.awaited.retain(|&seq, _| !is_settled(seq));
        self.due.retain(|&seq| !is_settled(seq));
        self.given_up.retain(|&seq| !is_settled(seq));
    }

    /// The delivery of `seq` has failed, and the next is due at `deadline` or else at once.
    fn retry(&mut self, seq: u64, deadline: Option<i64>) {
        let Some(&(deliveries, old)) = self.awaited.get(&seq) else { return };
        if deliveries == MAX_DELIVER {
            self.settle(|other| other == seq);
            return self.given_up.push(seq);
        }
        self.awaited.insert(seq, (deliveries, deadline));
        match (old, deadline) {
            (Some(_), None) => self.due.push(seq),
            (_, Some(_)) => self.due.retain(|&other| other != seq),
            (None, None) => {}
        }
    }

    /// The deliveries, stream sequence, consumer sequence and pending count of the next delivery.
    fn deliver(&mut self, messages: &BTreeMap<u64, char>, now: i64) -> Option<[u64; 4]> {
        let (seq, deliveries) = if self.due.is_empty() {
            let has_room = self.awaited.len() < MAX_ACK_PENDING;
            self.cursor = *self.backlog(messages).first().filter(|_| has_room)?;
            (self.cursor, 1)
        } else {
            let seq = self.due.remove(0);
            (seq, self.awaited[&seq].0 + 1)
        };
        if self.ack_policy != "none" {
            self.awaited.insert(seq, (deliveries, Some(now + wait_after(deliveries))));
        }
        self.consumer_seq += 1;
        Some([deliveries, seq, self.consumer_seq, self.backlog(messages).len() as u64])
    }
}

struct History {
    real: Simulation,
    consumers: [ModelConsumer; 2],
    messages: BTreeMap<u64, char>,
    last_seq: u64,
    now: i64,
}

impl History {
    fn new(retention: Retention, ack_policies: [&'static str; 2]) -> Self {
        let mut real = Simulation::new(retention);
        let consumers = [0, 1].map(|who| {
            let (ack_policy, keys) = match retention {
                Retention::WorkQueue => ("explicit", ["a", "bc"][who]),
                Retention::Limits | Retention::Interest => (ack_policies[who], ["", "bc"][who]),
            };
            let consumer = ModelConsumer { ack_policy, keys, ..ModelConsumer::default() };
            real.add(NAMES[who], consumer.config());
            consumer
        });
        real.commits_at_once = false;
        Self { real, consumers, messages: BTreeMap::new(), last_seq: 0, now: 0 }
    }

    fn apply(&mut self, step: Step) {
        let last_seq = self.last_seq;
        let seq_at = |back: u64| last_seq.saturating_sub(back);
        match step {
            Step::Publish(key) => {
                self.real.fill(&key.to_string());
                self.last_seq += 1;
                self.messages.insert(self.last_seq, key);
            }
            Step::Remove(back) => {
                self.real.remove(seq_at(back));
                self.messages.remove(&seq_at(back));
            }
            Step::Ack(who, back) => self.ack(who, seq_at(back)),
            Step::Nak(who, back, delay) => {
                self.real.ack(NAMES[who], seq_at(back), &format!("-NAK {delay}ms"));
                self.consumers[who].retry(seq_at(back), (delay > 0).then_some(self.now + delay));
            }
            Step::InProgress(who, back) => {
                self.real.ack(NAMES[who], seq_at(back), "+WPI");
                if let Some((count, Some(deadline))) =
                    self.consumers[who].awaited.get_mut(&seq_at(back))
                {
                    *deadline = self.now + wait_after(*count);
                }
            }
            Step::Purge(key) => {
                self.record_everything();
                self.real.purge(&format!("s.{key}"));
                self.messages.retain(|_, other| *other != key);
                self.skip_to_first_message();
            }
            Step::Fetch(who, batch) => {
                let got = self.real.fetch(NAMES[who], batch);
                let got = got
                    .iter()
                    .map(|it| [it.deliveries(), it.seq(), it.consumer_seq(), it.pending()]);
                let expected =
                    (0..batch).map_while(|_| self.consumers[who].deliver(&self.messages, self.now));
                assert_eq!(got.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
            }
            Step::Wait(millis) => self.wait(millis),
            Step::Refilter(who, keys) => self.refilter(who, keys),
            Step::Commit => _ = self.real.commit(),
            Step::FailCommit => self.real.fail(),
            Step::Restart => {
                self.record_everything();
                self.real.restart();
                self.skip_to_first_message();
                self.consumers.iter_mut().for_each(|consumer| consumer.due.sort_unstable());
            }
        }
        self.real.run();
        self.apply_retention();
        self.compare_infos();
    }

    fn ack(&mut self, who: usize, seq: u64) {
        self.real.ack(NAMES[who], seq, "+ACK");
        let consumer = &mut self.consumers[who];
        if self.real.config.retention == Retention::WorkQueue && consumer.is_unsettled(seq) {
            self.messages.remove(&seq);
        }
        let covers_older = consumer.ack_policy == "all" && seq <= consumer.cursor;
        let older: Vec<u64> = consumer.awaited.range(..seq).map(|(&seq, _)| seq).collect();
        consumer.settle(|other| other == seq || (covers_older && older.contains(&other)));
    }

    fn wait(&mut self, millis: i64) {
        self.real.advance(millis);
        for _ in 0..millis / 10 {
            self.now += 10;
            for consumer in &mut self.consumers {
                let awaited = consumer.awaited.clone().into_iter();
                let expired = awaited.filter(|(_, (_, deadline))| *deadline == Some(self.now));
                expired.for_each(|(seq, _)| consumer.retry(seq, None));
            }
        }
    }

    fn refilter(&mut self, who: usize, keys: &'static str) {
        if self.real.config.retention != Retention::WorkQueue && keys != self.consumers[who].keys {
            self.record_everything();
            self.consumers[who].keys = keys;
            self.consumers[who].due.sort_unstable();
            self.real.add(NAMES[who], self.consumers[who].config());
        }
    }

    fn skip_to_first_message(&mut self) {
        let before_first = self.messages.keys().next().map_or(self.last_seq, |first| first - 1);
        self.consumers.iter_mut().for_each(|it| it.cursor = it.cursor.max(before_first));
    }

    fn apply_retention(&mut self) {
        if self.real.config.retention == Retention::Interest {
            self.messages.retain(|&seq, &mut key| {
                let needs = |it: &ModelConsumer| seq > it.cursor || it.is_unsettled(seq);
                self.consumers.iter().any(|consumer| consumer.takes(key) && needs(consumer))
            });
        }
    }

    /// Commits all that has happened, after which the stream must hold what the model's does.
    fn record_everything(&mut self) {
        self.real.record_everything();
        self.consumers.iter_mut().for_each(|it| it.settle(|seq| !self.messages.contains_key(&seq)));
        assert_eq!(self.real.stored(), self.messages.keys().copied().collect::<Vec<_>>());
    }

    fn compare_infos(&mut self) {
        // An unsettled message that no longer matches goes only when retention has been applied.
        let has_lost_one = |it: &ModelConsumer| {
            it.awaited.keys().chain(&it.given_up).any(|seq| !self.messages.contains_key(seq))
        };
        if self.consumers.iter().any(has_lost_one) {
            self.record_everything();
        }
        for (name, consumer) in NAMES.iter().zip(&self.consumers) {
            let info = self.real.info(name);
            let redelivered = consumer.awaited.values().filter(|(count, _)| *count > 1).count();
            let expected = json!({
                "num_pending": consumer.backlog(&self.messages).len(),
                "num_ack_pending": consumer.awaited.len(),
                "num_redelivered": redelivered + consumer.given_up.len(),
            });
            for (field, value) in expected.as_object().unwrap() {
                assert_eq!(info[field], *value, "{field} of {name}");
            }
            assert_eq!(info["delivered"]["stream_seq"], consumer.cursor);
            let floor = info["ack_floor"]["stream_seq"].as_u64().unwrap();
            match consumer.awaited.keys().next() {
                Some(&oldest) => assert!(floor < oldest),
                None => assert_eq!(floor, consumer.cursor),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 120,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn deliveries_counts_and_retention_are_those_of_the_model(
        retention in prop::sample::select(vec![Retention::Limits, Retention::Interest, Retention::WorkQueue]),
        ack_policies in prop::array::uniform2(prop::sample::select(vec!["explicit", "explicit", "all", "none"])),
        steps in vec(any_step(), 0..120),
    ) {
        let mut history = History::new(retention, ack_policies);
        steps.into_iter().for_each(|step| history.apply(step));
        history.record_everything();
    }
}
