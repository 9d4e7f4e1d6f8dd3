//! The same random conversations with midge and with nats-server must bring the same answers.
//!
//! `INTEROP_CONVERSATIONS=5000` makes a longer run. A failure prints its seed and its steps.

mod answers;
mod deliberate;
mod jetstream;
mod script;

use std::env;
use std::io::Write;
use std::net::Shutdown;

use answers::Answers;
use deliberate::Verdict;
use script::{CLIENTS, Ending, Step};

use crate::fixture::Wire;
use crate::harness::Kind::{Midge, Nats};
use crate::harness::Node;

#[test]
fn on_an_open_server() {
    compare("", &[], &[]);
}

#[test]
fn under_tight_limits() {
    compare("max_payload: 64, max_control_line: 200, max_subs: 3, max_sub_tokens: 2", &[], &[]);
}

#[test]
fn under_permissions() {
    let config = r#"authorization { timeout: 20, users: [
        { user: free, password: secret }
        { user: allowed, password: secret
          permissions: { publish: [a, "a.>", "*.b"], subscribe: [a, "b.>", "a.b rivals"] } }
        { user: denied, password: secret
          permissions: { publish: { deny: "b.*" }, subscribe: { deny: [b, "a.b", "a.a rivals"] } } }
    ] }"#;
    compare(config, &["free", "allowed", "denied"], &[]);
}

#[test]
fn with_mappings() {
    let config = r#"mappings { a: b, b: "a.a", "a.*": "b.$1", "b.*.>": "$1.>" }"#;
    compare(config, &[], &[deliberate::publishes_an_odd_token]);
}

#[test]
fn across_stream_imports() {
    let config = r#"authorization { timeout: 20 }
    accounts {
        A { users: [{ user: a, password: secret }], exports: [{ stream: a }, { stream: "b.*" }] }
        B { users: [{ user: b, password: secret }], imports: [
            { stream: { account: A, subject: a }, prefix: b }
            { stream: { account: A, subject: "b.*" }, to: "$1.a" }
        ] }
    }"#;
    compare(
        config,
        &["a", "b"],
        &[deliberate::sets_a_maximum, deliberate::joins_rivals_from_another_client],
    );
}

fn conversation_count() -> u64 {
    env::var("INTEROP_CONVERSATIONS").map_or(100, |count| count.parse().unwrap())
}

/// `avoided` tells the steps that, under this config, differ on purpose.
fn compare(config: &str, users: &[&str], avoided: &[fn(&Step) -> bool]) {
    let nodes = [Midge, Nats].map(|kind| Node::alone(kind, config));
    let count = conversation_count();
    let mut failures = Vec::new();
    for seed in 0..count {
        let mut steps = script::conversation(seed, users);
        steps.retain(|step| {
            !deliberate::has_stray_line_end(step) && !avoided.iter().any(|is| is(step))
        });
        failures.extend(play(&steps, &nodes).err().map(|story| format!("seed {seed}\n{story}")));
    }
    assert!(failures.is_empty(), "{} of {count} differ:\n{}", failures.len(), failures.join("\n"));
}

/// Fails with the conversation up to its first difference.
fn play(steps: &[Step], nodes: &[Node; 2]) -> Result<(), String> {
    let mut sides = nodes.each_ref().map(Clients::connect);
    let mut history = String::new();
    for step in steps {
        history += &format!("  {}: {:?}\n", step.client, step.text);
        let [midge, nats] = sides.each_mut().map(|side| side.say(step));
        match deliberate::judge(step, &midge, &nats) {
            Verdict::Agree => {}
            Verdict::Part => break,
            Verdict::Disagree => {
                return Err(format!("{history}  midge: {midge:?}\n  nats:  {nats:?}"));
            }
        }
    }
    Ok(())
}

/// One server's clients.
struct Clients {
    /// `None` once closed.
    wires: [Option<Wire>; CLIENTS],
    /// They join in order, and before its CONNECT a client may not even PING.
    joined: usize,
}

impl Clients {
    fn connect(node: &Node) -> Self {
        Self { wires: std::array::from_fn(|_| Some(Wire::open(node.client))), joined: 0 }
    }

    fn say(&mut self, step: &Step) -> Answers {
        let mut frames: [Vec<String>; CLIENTS] = Default::default();
        frames[step.client] = self.exchange(step.client, &step.text, step.ending);
        self.joined = self.joined.max(step.client + 1);
        for other in (0..self.joined).filter(|&client| client != step.client) {
            frames[other] = self.exchange(other, "", Ending::Ping);
        }
        Answers::new(frames)
    }

    fn exchange(&mut self, client: usize, text: &str, ending: Ending) -> Vec<String> {
        let Some(mut wire) = self.wires[client].take() else { return Vec::new() };
        // If the server has hung up, reading will tell.
        let _ = match ending {
            Ending::Ping => wire.stream.write_all(format!("{text}PING\r\n").as_bytes()),
            Ending::HangUp => (wire.stream.write_all(text.as_bytes()))
                .and_then(|()| wire.stream.shutdown(Shutdown::Write)),
        };
        let mut frames = Vec::new();
        while let Some(frame) = wire.receive() {
            if frame == "PONG" && matches!(ending, Ending::Ping) {
                self.wires[client] = Some(wire);
                return frames;
            }
            frames.push(frame);
        }
        frames.push(answers::CLOSED.into());
        frames
    }
}
