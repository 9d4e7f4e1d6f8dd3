//! The simulated broker, and the messages that consumers hand to it.

use std::collections::{BTreeMap, BTreeSet};

use midge_proto::{Filter, Headers, Subject};
use serde_json::Value;

use crate::jetstream::network::Network;

/// Every subject has a listener, apart from those in `gone`.
#[derive(Default)]
pub struct FakeNetwork {
    pub subscriptions: BTreeMap<u32, Filter>,
    pub watches: BTreeSet<u32>,
    pub exact: BTreeSet<String>,
    pub gone: BTreeSet<String>,
    pub behind: BTreeSet<String>,
}

impl Network for FakeNetwork {
    fn subscribe(&mut self, filter: Filter<&[u8]>, tag: u32) {
        assert!(self.subscriptions.insert(tag, filter.to_storage()).is_none());
    }

    fn unsubscribe(&mut self, tag: u32) {
        assert!(self.subscriptions.remove(&tag).is_some());
    }

    fn has_interest(&mut self, subject: Subject<&[u8]>) -> bool {
        !self.gone.contains(&subject.to_string())
    }

    fn has_exact_interest(&mut self, subject: Subject<&[u8]>, _: Option<&[u8]>) -> bool {
        self.exact.contains(&subject.to_string())
    }

    fn is_behind(&self, subject: Subject<&[u8]>) -> bool {
        self.behind.contains(&subject.to_string())
    }

    fn watch(&mut self, _: Subject<&[u8]>, tag: u32) {
        assert!(self.watches.insert(tag));
    }

    fn unwatch(&mut self, _: Subject<&[u8]>, tag: u32) {
        assert!(self.watches.remove(&tag));
    }
}

/// A message that the consumers have sent.
#[derive(Debug, Clone)]
pub struct Sent {
    pub subject: String,
    pub reply: String,
    pub headers: String,
    pub payload: Vec<u8>,
}

impl Sent {
    fn number(&self, position: usize) -> u64 {
        self.reply.split('.').nth(position).expect("a delivery").parse().unwrap()
    }

    pub fn deliveries(&self) -> u64 {
        self.number(4)
    }

    pub fn seq(&self) -> u64 {
        self.number(5)
    }

    pub fn consumer_seq(&self) -> u64 {
        self.number(6)
    }

    pub fn pending(&self) -> u64 {
        self.number(8)
    }

    pub fn is_delivery(&self) -> bool {
        self.reply.starts_with("$JS.ACK.")
    }

    /// A delivery's stream sequence, or a status such as `404 No Messages`.
    pub fn summary(&self) -> String {
        match self.headers.lines().next().and_then(|line| line.strip_prefix("NATS/1.0 ")) {
            Some(status) => status.into(),
            None => self.seq().to_string(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        Headers::lenient(self.headers.as_bytes()).get(name).map(|it| str::from_utf8(it).unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap()
    }
}
