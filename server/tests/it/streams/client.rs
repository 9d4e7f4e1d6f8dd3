//! A node with a store of its own, and a blocking client for its JetStream API.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use midge_server::Node;
use midge_server::config::Options;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{Wire, options};

pub const SECOND: i64 = 1_000_000_000;

pub struct Server {
    pub node: Node,
    pub folder: TempDir,
    /// What the next reload or restart reads.
    next_options: Arc<Mutex<Options>>,
}

impl Server {
    /// JetStream is on, with the keys of `config`'s `jetstream` block if it has one.
    pub fn start(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let next_options = Arc::new(Mutex::new(options_in(&folder, config)));
        Self { node: start(&next_options), folder, next_options }
    }

    pub fn reload(&self, config: &str) {
        *self.next_options.lock().unwrap() = options_in(&self.folder, config);
        block_on(self.node.reload()).unwrap();
    }

    pub fn stop(&self) {
        block_on(self.node.shutdown());
    }

    pub fn restart(&mut self) {
        self.stop();
        self.node = start(&self.next_options);
    }

    pub fn connect(&self) -> Client {
        Client::new(Wire::connect_with(&self.node, r#""no_responders":true"#))
    }

    /// Logs in as `user`, whose password is `pw`.
    pub fn login(&self, user: &str) -> Client {
        let fields = format!(r#""no_responders":true,"user":"{user}","pass":"pw""#);
        Client::new(Wire::connect_with(&self.node, &fields))
    }
}

/// The store must be closed before its folder goes.
impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn options_in(folder: &TempDir, config: &str) -> Options {
    let mut options = options(config);
    options.jetstream.get_or_insert_default().store_dir = Some(folder.path().into());
    options
}

fn start(next_options: &Arc<Mutex<Options>>) -> Node {
    let next_options = next_options.clone();
    let load = move || Ok(next_options.lock().unwrap().clone());
    midge_server::start_reloadable(load().unwrap(), load).unwrap()
}

/// A received message, whose headers and payload are text without a `|`.
#[derive(Debug, Default)]
pub struct Received {
    pub subject: String,
    pub reply: Option<String>,
    pub status: Option<u16>,
    pub headers: BTreeMap<String, String>,
    pub payload: String,
}

impl Received {
    /// Reads a frame as [`Wire`] shows it, and returns its sid too.
    pub fn parse(frame: &str) -> (String, Self) {
        let (line, body) = frame.split_once('|').unwrap_or_else(|| panic!("{frame}"));
        let words: Vec<_> = line.split(' ').collect();
        let has_headers = words[0] == "HMSG";
        let (block, payload) = body.split_once("||").filter(|_| has_headers).unwrap_or(("", body));
        let fields = block.split('|').skip(1).filter_map(|line| line.split_once(": "));
        let message = Self {
            subject: words[1].into(),
            reply: (words.len() == 5 + usize::from(has_headers)).then(|| words[3].into()),
            status: block.get(9..12).and_then(|code| code.parse().ok()),
            headers: fields.map(|(name, value)| (name.into(), value.into())).collect(),
            payload: payload.into(),
        };
        assert_eq!(message.headers.len(), block.matches('|').count(), "a header repeats: {block}");
        (words[2].into(), message)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.payload).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub struct Client {
    pub wire: Wire,
    /// What has arrived and not been asked for, by subscription. A sid is its own subject.
    queued: BTreeMap<String, VecDeque<Received>>,
    inbox: String,
}

impl Client {
    pub fn new(wire: Wire) -> Self {
        let inbox = format!("_INBOX.{}", wire.infos[0].client_id.unwrap());
        let mut client = Self { wire, queued: BTreeMap::new(), inbox: inbox.clone() };
        client.subscribe(&inbox);
        client
    }

    pub fn subscribe(&mut self, subject: &str) {
        self.wire.send(format!("SUB {subject} {subject}\r\n"));
    }

    pub fn next(&mut self, subscription: &str) -> Received {
        loop {
            if let Some(message) = self.queued.get_mut(subscription).and_then(VecDeque::pop_front) {
                return message;
            }
            let (sid, message) = Received::parse(&self.wire.receive().expect("still connected"));
            self.queued.entry(sid).or_default().push_back(message);
        }
    }

    /// Publishes with this client's inbox as the reply subject.
    pub fn send(&mut self, subject: &str, headers: &[(&str, &str)], payload: &str) {
        let fields = headers.iter().map(|(name, value)| [name, ": ", value, "\r\n"].concat());
        let block = format!("NATS/1.0\r\n{}\r\n", fields.collect::<String>());
        let (inbox, size) = (&self.inbox, payload.len());
        self.wire.send(match headers {
            [] => format!("PUB {subject} {inbox} {size}\r\n{payload}\r\n"),
            _ => format!(
                "HPUB {subject} {inbox} {} {}\r\n{block}{payload}\r\n",
                block.len(),
                block.len() + size
            ),
        });
    }

    pub fn reply(&mut self) -> Received {
        self.next(&self.inbox.clone())
    }

    pub fn request(&mut self, subject: &str, payload: &str) -> Received {
        self.send(subject, &[], payload);
        self.reply()
    }

    /// The ack, which may hold an error.
    pub fn publish(&mut self, subject: &str, headers: &[(&str, &str)], payload: &str) -> Value {
        self.send(subject, headers, payload);
        self.reply().json()
    }

    /// Stores one message on each subject, with the subject as its payload.
    pub fn fill(&mut self, subjects: &[&str]) {
        for subject in subjects {
            assert_eq!(code(&self.publish(subject, &[], subject)), None);
        }
    }

    /// The reply to `$JS.API.<call>`, which may hold an error.
    pub fn api(&mut self, call: &str, body: Value) -> Value {
        self.request(&format!("$JS.API.{call}"), &body.to_string()).json()
    }

    #[track_caller]
    pub fn ok(&mut self, call: &str, body: Value) -> Value {
        let reply = self.api(call, body);
        assert_eq!(reply["error"], Value::Null, "{call}");
        reply
    }

    /// Asks for the stream `name` on `<name in lower case>.>`, with further `fields`.
    pub fn try_create(&mut self, name: &str, fields: Value) -> Value {
        let config = json!({"name": name, "subjects": [format!("{}.>", name.to_lowercase())]});
        self.api(&format!("STREAM.CREATE.{name}"), merged(config, fields))
    }

    /// Creates the stream `S` on `s.>`.
    #[track_caller]
    pub fn create(&mut self, fields: Value) -> Value {
        let reply = self.try_create("S", fields);
        assert_eq!(reply["error"], Value::Null);
        reply
    }

    pub fn update(&mut self, changes: Value) -> Value {
        let config = self.ok("STREAM.INFO.S", json!({}))["config"].take();
        self.api("STREAM.UPDATE.S", merged(config, changes))
    }

    pub fn state(&mut self) -> Value {
        self.ok("STREAM.INFO.S", json!({}))["state"].take()
    }

    /// The sequences that `S` holds.
    pub fn seqs(&mut self) -> Vec<u64> {
        let mut found = Vec::new();
        loop {
            let from = found.last().unwrap_or(&0) + 1;
            let reply = self.api("STREAM.MSG.GET.S", json!({"seq": from, "next_by_subj": ">"}));
            match code(&reply) {
                Some(10037) => return found,
                _ => found.push(reply["message"]["seq"].as_u64().unwrap()),
            }
        }
    }
}

fn merged(mut base: Value, mut fields: Value) -> Value {
    base.as_object_mut().unwrap().append(fields.as_object_mut().unwrap());
    base
}

/// The `err_code` of a reply or an ack.
pub fn code(reply: &Value) -> Option<u64> {
    reply["error"]["err_code"].as_u64()
}

/// A server with the stream `S`, and a client of it.
pub fn with_stream(fields: Value) -> (Server, Client) {
    let server = Server::start("");
    let mut client = server.connect();
    client.create(fields);
    (server, client)
}

/// An `accounts` block with the system account `SYS`. The account `A` has the user `a`.
pub fn accounts(bodies: &[(&str, &str)]) -> String {
    let account = |(name, body): &(&str, &str)| {
        format!("{name} {{ users: [{{user: {}, password: pw}}]\n{body} }}", name.to_lowercase())
    };
    let all: Vec<_> = bodies.iter().chain(&[("SYS", "")]).map(account).collect();
    format!("system_account: SYS\naccounts {{\n{}\n}}\n", all.join("\n"))
}
