//! Seeded random requests about one stream and its consumers.
//!
//! Nothing here depends on time, and the cases in which midge differs on purpose are left out.
//! A request has one fault at most, since either of two may be reported.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

pub const CONSUMERS: [&str; 2] = ["A", "B"];

const SUBJECTS: [&str; 4] = ["s.a", "s.b", "s.a.a", "s.b.a"];
const FILTERS: [&str; 7] = ["s.a", "s.b", "s.*", "s.>", "s.*.a", "s.a.>", "s.none"];
const HOUR: u64 = 3_600_000_000_000;

#[derive(Debug)]
pub enum Step {
    Request {
        subject: String,
        headers: Vec<String>,
        payload: String,
    },
    /// Takes up to `batch` of the messages that are ready.
    Pull {
        consumer: &'static str,
        batch: usize,
    },
    /// Answers an earlier delivery. `choice` picks it, modulo their number.
    Acknowledge {
        choice: usize,
        verdict: &'static str,
    },
}

pub fn api(call: &str, body: Value) -> Step {
    let payload = if body.is_null() { String::new() } else { body.to_string() };
    Step::Request { subject: format!("$JS.API.{call}"), headers: Vec::new(), payload }
}

/// Messages are published, read and removed, and the stream is reconfigured.
pub fn about_a_stream(seed: u64) -> Vec<Step> {
    let mut script = Script(StdRng::seed_from_u64(seed));
    let config = script.stream_config();
    let mut steps = vec![api("STREAM.CREATE.S", config.clone())];
    steps.extend((0..40).map(|_| match script.0.random_range(0..21) {
        0..10 => script.publish_with_headers(),
        10..13 => script.get(),
        13..15 => api("STREAM.MSG.DELETE.S", json!({"seq": script.sequence()})),
        15 => script.purge(),
        16 => api("STREAM.INFO.S", json!({"subjects_filter": script.pick(&FILTERS)})),
        17 => api(
            script.pick(&["STREAM.NAMES", "STREAM.LIST"]),
            json!({"subject": script.pick(&FILTERS)}),
        ),
        18 => api("STREAM.CREATE.S", script.faulty_stream_config()),
        _ => {
            let mut changed = script.stream_config();
            // Most updates would fail on this alone.
            changed["storage"] = config["storage"].clone();
            // Given both kinds of limit at once, nats-server removes more than it has to.
            if changed["max_msgs"].is_u64() || changed["max_bytes"].is_u64() {
                changed["max_msgs_per_subject"].take();
                changed["discard_new_per_subject"].take();
            }
            api(script.pick(&["STREAM.UPDATE.S", "STREAM.UPDATE.S", "STREAM.CREATE.S"]), changed)
        }
    }));
    steps
}

/// Messages are published, pulled and acknowledged, under each retention policy.
pub fn about_consumers(seed: u64) -> Vec<Step> {
    let mut script = Script(StdRng::seed_from_u64(seed));
    let retention = script.pick(&["limits", "limits", "interest", "workqueue"]);
    let keeps_all = retention == "limits" && script.0.random_bool(0.5);
    let config = json!({"name": "S", "subjects": ["s.>"], "retention": retention});
    let mut steps = vec![api("STREAM.CREATE.S", config)];
    steps.extend((0..50).map(|_| {
        let consumer = script.pick(&CONSUMERS);
        match script.0.random_range(0..28) {
            0..8 => script.publish(Vec::new()),
            8..12 => script.create_consumer(consumer, retention, keeps_all),
            12..17 => Step::Pull { consumer, batch: script.0.random_range(1..4) },
            17..23 => {
                let verdict = script.pick(&["", "+ACK", "+ACK", "-NAK", "+TERM", "+WPI"]);
                Step::Acknowledge { choice: script.0.random_range(0..1000), verdict }
            }
            23 => api(script.pick(&["CONSUMER.NAMES.S", "CONSUMER.LIST.S"]), Value::Null),
            24 => script.create_faulty_consumer(),
            25 if !keeps_all => api("STREAM.MSG.DELETE.S", json!({"seq": script.sequence()})),
            26 if !keeps_all && script.0.random_bool(0.3) => api("STREAM.PURGE.S", Value::Null),
            25 | 26 => api(&format!("CONSUMER.INFO.S.{consumer}"), Value::Null),
            _ => api(&format!("CONSUMER.DELETE.S.{consumer}"), Value::Null),
        }
    }));
    steps
}

struct Script(StdRng);

impl Script {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn sequence(&mut self) -> u64 {
        self.0.random_range(0..12)
    }

    /// Sets about one in `rarity` of the fields of `choices`, each to one of its listed values.
    fn vary(&mut self, mut object: Value, rarity: u32, choices: Value) -> Value {
        for (field, values) in choices.as_object().unwrap() {
            if self.0.random_ratio(1, rarity) {
                object[field] = self.pick(values.as_array().unwrap());
            }
        }
        object
    }

    fn stream_config(&mut self) -> Value {
        let storage = self.pick(&["file", "memory"]);
        let config =
            json!({"name": "S", "subjects": ["s.>"], "storage": storage, "allow_direct": true});
        let mut config = self.vary(
            config,
            3,
            json!({
                "max_msgs": [-1, 0, 3, 6],
                "max_bytes": [400, 800],
                "max_msgs_per_subject": [1, 2],
                "discard": ["old", "new"],
                "allow_rollup_hdrs": [true],
            }),
        );
        // midge lets a rollup into a full stream, since it makes room.
        if config["discard"] == "new" {
            config["allow_rollup_hdrs"].take();
        }
        if config["discard"] == "new" && !config["max_msgs_per_subject"].is_null() {
            config["discard_new_per_subject"] = json!(self.0.random_bool(0.5));
        }
        config["deny_purge"] =
            json!(config["allow_rollup_hdrs"].is_null() && self.0.random_bool(0.1));
        self.vary(
            config,
            12,
            json!({
                "max_msg_size": [30],
                "max_age": [HOUR],
                "duplicate_window": [HOUR / 2],
                "deny_delete": [true],
                "first_seq": [5],
                "allow_msg_ttl": [true],
                "description": ["text"],
                "metadata": [{"owner": "me"}],
                "num_replicas": [0, 1],
                "subject_transform": [{"src": "s.*", "dest": "s.{{wildcard(1)}}.a"}],
                "consumer_limits": [{"max_ack_pending": 5}],
            }),
        )
    }

    fn faulty_stream_config(&mut self) -> Value {
        let mut config = self.pick(&[
            json!({"max_age": 1000}),
            json!({"max_age": HOUR, "duplicate_window": 2 * HOUR}),
            json!({"discard_new_per_subject": true}),
            json!({"deny_purge": true, "allow_rollup_hdrs": true}),
            json!({"num_replicas": -1}),
            json!({"num_replicas": 6}),
            json!({"storage": "tape"}),
            json!({"colour": "red"}),
            json!({"subjects": ["s..a"]}),
            json!({"subjects": ["s.>", "s.a"]}),
            json!({"subjects": ["$JS.API.>"]}),
            json!({"subjects": ["s.>"], "republish": {"dest": "s.copy.>", "src": "s.>"}}),
            json!({"subject_transform": {"src": "s.*", "dest": "s.$2"}}),
        ]);
        config["name"] = json!("S");
        config
    }

    fn publish(&mut self, headers: Vec<String>) -> Step {
        let payload = "x".repeat(self.0.random_range(0..24));
        Step::Request { subject: self.pick(&SUBJECTS).into(), headers, payload }
    }

    fn publish_with_headers(&mut self) -> Step {
        let header = match self.0.random_range(0..16) {
            0 | 1 => format!("Nats-Msg-Id: {}", self.pick(&["x", "y", "z"])),
            2 => format!("Nats-Expected-Last-Sequence: {}", self.sequence()),
            3 => format!("Nats-Expected-Last-Subject-Sequence: {}", self.sequence() / 3),
            4 => format!("Nats-Expected-Last-Msg-Id: {}", self.pick(&["x", "y"])),
            5 => format!("Nats-Expected-Stream: {}", self.pick(&["S", "T"])),
            6 => format!("Nats-Rollup: {}", self.pick(&["sub", "all", "some"])),
            7 => format!("Nats-TTL: {}", self.pick(&["1h", "never"])),
            8 => "Trace: on".into(),
            _ => return self.publish(Vec::new()),
        };
        self.publish(vec![header])
    }

    fn get(&mut self) -> Step {
        let (seq, filter) = (self.sequence(), self.pick(&FILTERS));
        let body = self.pick(&[
            json!({"seq": seq}),
            json!({"last_by_subj": filter}),
            json!({"next_by_subj": filter}),
            json!({"seq": seq, "next_by_subj": filter}),
            json!({"seq": seq, "last_by_subj": filter}),
        ]);
        api(self.pick(&["STREAM.MSG.GET.S", "DIRECT.GET.S"]), body)
    }

    fn purge(&mut self) -> Step {
        let body =
            self.vary(json!({}), 2, json!({"filter": FILTERS, "seq": [2, 5, 30], "keep": [1, 3]}));
        api("STREAM.PURGE.S", body)
    }

    fn create_consumer(&mut self, name: &str, retention: &str, keeps_all: bool) -> Step {
        let config = json!({"durable_name": name, "ack_policy": "explicit", "ack_wait": HOUR});
        let mut config = match self.0.random_range(0..5) {
            0 | 1 => config,
            2 => self.vary(
                config,
                1,
                json!({"filter_subjects": [["s.a", "s.b.a"], ["s.b", "s.*.a"]]}),
            ),
            _ => self.vary(config, 1, json!({"filter_subject": FILTERS})),
        };
        let options = json!({"headers_only": [true], "max_waiting": [3], "max_batch": [2]});
        config = self.vary(config, 10, options);
        if retention != "workqueue" {
            config = self.vary(config, 5, json!({"ack_policy": ["all", "none"]}));
            config = self.vary(config, 8, json!({"deliver_policy": ["new"]}));
        }
        // nats-server takes the removal of a message as an ack, which under `all` settles others too.
        if !keeps_all && config["ack_policy"] == "all" {
            config["ack_policy"] = json!("explicit");
        }
        // On an interest stream, nats-server keeps messages from before the start for ever.
        if retention == "limits" {
            config = self.vary(config, 4, json!({"deliver_policy": ["by_start_sequence"]}));
        }
        // The servers differ on purpose in what is last once messages have been removed.
        if keeps_all && !config["filter_subject"].is_null() {
            config = self.vary(config, 2, json!({"deliver_policy": ["last", "last_per_subject"]}));
        }
        if config["deliver_policy"] == "by_start_sequence" {
            config["opt_start_seq"] = json!(1 + self.sequence());
        }
        create_consumer(name, config)
    }

    fn create_faulty_consumer(&mut self) -> Step {
        let mut config = self.pick(&[
            json!({"filter_subject": "s.a", "filter_subjects": ["s.b"]}),
            json!({"filter_subjects": ["s.a", "s.*"]}),
            json!({"filter_subjects": [""]}),
            json!({"filter_subject": "s..a"}),
            json!({"deliver_policy": "by_start_sequence"}),
            json!({"deliver_policy": "soon"}),
            json!({"opt_start_seq": 3}),
            json!({"flow_control": true}),
            json!({"idle_heartbeat": HOUR}),
            json!({"ack_wait": -1}),
            json!({"max_deliver": 1, "backoff": [HOUR, HOUR]}),
            json!({"sample_freq": "often"}),
            json!({"deliver_subject": "out.*"}),
            json!({"deliver_subject": "s.loop"}),
            json!({"deliver_subject": "out", "max_waiting": 1}),
            json!({"colour": "red"}),
        ]);
        (config["durable_name"], config["ack_policy"]) = (json!("faulty"), json!("explicit"));
        create_consumer("faulty", config)
    }
}

fn create_consumer(name: &str, config: Value) -> Step {
    let request = json!({"stream_name": "S", "config": config, "action": "create"});
    api(&format!("CONSUMER.CREATE.S.{name}"), request)
}
