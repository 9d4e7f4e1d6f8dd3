//! The same random JetStream requests must bring the same answers, and leave the same state.

mod client;
mod script;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use client::Client;
use script::{CONSUMERS, Step, api};
use serde_json::{Value, json};

use super::conversation_count;
use crate::harness::Kind::{Midge, Nats};
use crate::harness::Node;

/// How long the states may differ. nats-server counts and removes messages after it has answered.
const SETTLING_TIME: Duration = Duration::from_secs(10);

#[test]
fn about_a_stream() {
    compare(script::about_a_stream, &[]);
}

#[test]
fn about_consumers() {
    compare(script::about_consumers, &CONSUMERS);
}

fn compare(script: fn(u64) -> Vec<Step>, consumers: &[&str]) {
    let nodes = [Midge, Nats].map(Node::with_jetstream);
    let mut probes = vec![api("STREAM.INFO.S", json!({"deleted_details": true}))];
    probes
        .extend(consumers.iter().map(|name| api(&format!("CONSUMER.INFO.S.{name}"), Value::Null)));
    let failures = (0..conversation_count()).filter_map(|seed| {
        let mut clients = nodes.each_ref().map(Client::connect);
        let story = play(&script(seed), &probes, &mut clients).err();
        clients
            .iter_mut()
            .for_each(|client| drop(client.play(&api("STREAM.DELETE.S", Value::Null))));
        Some(format!("seed {seed}\n{}", story?))
    });
    let failures: Vec<_> = failures.take(5).collect();
    assert!(failures.is_empty(), "the first that differ:\n{}", failures.join("\n"));
}

/// Fails with the conversation up to its first difference.
fn play(steps: &[Step], probes: &[Step], clients: &mut [Client; 2]) -> Result<(), String> {
    let mut history = String::new();
    let mut ask = |step: &Step| {
        let [midge, nats] = clients.each_mut().map(|client| {
            // A connection panics if its server stays silent, and the report needs the steps.
            catch_unwind(AssertUnwindSafe(|| Value::from(client.play(step)))).ok()
        });
        let (Some(midge), Some(nats)) = (&midge, &nats) else {
            return Err(format!("    silence\n      midge: {midge:?}\n      nats:  {nats:?}\n"));
        };
        match differences("", midge, nats) {
            none if none.is_empty() => Ok(()),
            found => Err(found),
        }
    };
    for step in steps {
        history += &format!("  {step:?}\n");
        ask(step).map_err(|found| format!("{history}  the answers differ:\n{found}"))?;
        let started = Instant::now();
        while let Err(found) = probes.iter().try_for_each(&mut ask) {
            if started.elapsed() > SETTLING_TIME {
                return Err(format!("{history}  the states differ:\n{found}"));
            }
            sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

/// One line for each place in which the values differ.
fn differences(path: &str, midge: &Value, nats: &Value) -> String {
    match (midge, nats) {
        _ if midge == nats => String::new(),
        (Value::Object(ours), Value::Object(theirs)) if ours.keys().eq(theirs.keys()) => ours
            .keys()
            .map(|key| differences(&format!("{path}/{key}"), &midge[key], &nats[key]))
            .collect(),
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => (0..ours.len())
            .map(|at| differences(&format!("{path}/{at}"), &midge[at], &nats[at]))
            .collect(),
        _ => format!("    {path}\n      midge: {midge}\n      nats:  {nats}\n"),
    }
}
