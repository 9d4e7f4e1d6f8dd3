//! Plays steps on one server, and strips from its answers whatever a server is free to choose.

use serde_json::{Map, Value, json};

use super::script::Step;
use crate::fixture::Wire;
use crate::harness::{Node, request};

/// Times, and fields that describe the server.
const FREE_FIELDS: [&str; 10] = [
    "created",
    "ts",
    "time",
    "first_ts",
    "last_ts",
    "last_active",
    "cluster",
    "_nats.level",
    "_nats.ver",
    "Nats-Time-Stamp",
];

/// The place of the stored time in `$JS.ACK.<stream>.<consumer>.…`.
const TIME_TOKEN: usize = 7;

pub struct Client {
    wire: Wire,
    /// The ack subject of each delivery so far.
    deliveries: Vec<String>,
}

impl Client {
    pub fn connect(node: &Node) -> Self {
        Self { wire: node.connect(r#""no_responders":true"#), deliveries: Vec::new() }
    }

    pub fn play(&mut self, step: &Step) -> Vec<Value> {
        match step {
            Step::Request { subject, headers, payload } => {
                // A later consumer of the same name would not answer acks for this one's deliveries.
                if let Some(consumer) = subject.strip_prefix("$JS.API.CONSUMER.DELETE.") {
                    self.deliveries.retain(|ack| !ack.starts_with(&format!("$JS.ACK.{consumer}.")));
                }
                let frame = request(&mut self.wire, subject, headers, payload);
                vec![self.read(&frame)]
            }
            Step::Pull { consumer, batch } => {
                let subject = format!("$JS.API.CONSUMER.MSG.NEXT.S.{consumer}");
                let body = json!({"batch": batch, "no_wait": true}).to_string();
                let frame = request(&mut self.wire, &subject, &[], &body);
                let mut answers = vec![self.read(&frame)];
                while answers.len() < *batch && answers[answers.len() - 1]["status"] == "" {
                    let frame = self.wire.receive().expect("an open connection");
                    answers.push(self.read(&frame));
                }
                answers
            }
            Step::Acknowledge { choice, verdict } => {
                let Some(index) = choice.checked_rem(self.deliveries.len()) else { return vec![] };
                let frame = request(&mut self.wire, &self.deliveries[index], &[], verdict);
                vec![self.read(&frame)]
            }
        }
    }

    fn read(&mut self, frame: &str) -> Value {
        let (line, body) = frame.split_once('|').unwrap_or_else(|| panic!("no message: {frame}"));
        let words: Vec<_> = line.split(' ').collect();
        let (block, payload) =
            body.split_once("||").filter(|_| words[0] == "HMSG").unwrap_or(("", body));
        let mut lines = block.split('|');
        let status = lines.next().unwrap_or_default().trim_start_matches("NATS/1.0").trim();
        let headers: Value = lines.filter_map(|line| line.split_once(": ")).collect();

        let mut ack_tokens = Vec::new();
        if words[3].starts_with("$JS.ACK.") {
            self.deliveries.push(words[3].into());
            ack_tokens.extend(words[3].split('.'));
            ack_tokens.remove(TIME_TOKEN);
        }
        let payload = serde_json::from_str(payload).unwrap_or_else(|_| json!(payload));
        let mut answer = json!({
            "subject": words[1],
            "ack": ack_tokens.join("."),
            "status": status,
            "headers": headers,
            "payload": payload,
        });
        if status == "503" {
            // It names the subject, which for an ack holds a time.
            answer["headers"].take();
        }
        smooth_over_quirks(&mut answer["payload"]);
        remove_free_fields(&mut answer);
        answer
    }
}

/// Removes what nats-server says by accident, or says differently for file and memory streams.
fn smooth_over_quirks(reply: &mut Value) {
    let Some(reply) = reply.as_object_mut() else { return };
    // A failure has the zero values of a success beside it.
    if reply.contains_key("error") {
        reply.retain(|name, _| ["type", "error", "stream", "seq"].contains(&name.as_str()));
    }
    // An empty page of subjects has no limit.
    if reply.get("total") == Some(&json!(0)) {
        reply.remove("limit");
    }
    // Deleting a missing message fails with either code.
    if let Some(error) = reply.get_mut("error").filter(|error| error["err_code"] == 10043) {
        *error = json!({"code": 500, "err_code": 10057});
    }
}

fn remove_free_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_free_fields),
        Value::Object(fields) => {
            // Clients go by an error's codes. Its wording is the server's own.
            if fields.contains_key("err_code") {
                fields.remove("description");
            }
            // A stream that has had no message may start at 0 or 1, and list sequence 0 as deleted.
            if fields.get("last_seq") == Some(&json!(0)) {
                fields.retain(|name, _| !name.ends_with("deleted") && name != "first_seq");
            }
            if fields.contains_key("ack_floor") {
                remove_free_positions(fields);
            }
            fields.retain(|name, _| !FREE_FIELDS.contains(&name.as_str()));
            fields.values_mut().for_each(remove_free_fields);
        }
        _ => {}
    }
}

/// In a consumer's info, a position that falls between two of its deliveries may be anywhere there.
fn remove_free_positions(info: &mut Map<String, Value>) {
    let policy = info["config"]["deliver_policy"].as_str().unwrap_or_default();
    if policy.starts_with("last") {
        info["ack_floor"]["stream_seq"].take();
        if info["delivered"]["consumer_seq"] == 0 {
            info["delivered"]["stream_seq"].take();
        }
    }
    if info["config"]["ack_policy"] == "all" {
        info["ack_floor"].take();
    }
}
