//! One client on each node, and a model of what they may and must receive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use midge_proto::{Filter, Message, Parser, Server, ServerOp, Subject, Word};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::network::{Host, Tap, address_of};
use super::world::World;
use crate::broker::{Attachment, Broker, Client, Endpoint, Principal, PublishOptions, SubSpec};
use crate::config::GLOBAL_ACCOUNT;
use crate::transport::{Outbox, OutputLimits};

pub const SUBJECTS: [&str; 3] = ["a.x", "a.y", "b.x"];
const FILTERS: [&str; 5] = ["a.x", "b.x", "a.*", "*.x", ">"];
const QUEUES: [Option<&str>; 4] = [None, None, Some("red"), Some("blue")];

const CLIENT_ID: u64 = 1;

/// A filter and a queue.
pub type Interest = (String, Option<String>);

#[derive(Default)]
pub struct Clients {
    connections: BTreeMap<Host, Attachment>,
    /// Every subscription ever made; its index is its sid.
    subscriptions: Vec<Subscription>,
    /// The publisher and subject of every message; its index is its payload.
    messages: Vec<(Host, &'static str)>,
    deliveries: BTreeSet<(usize, Receiver)>,
    /// By subscription and publisher, the latest message.
    latest: BTreeMap<(usize, Host), usize>,
    received: Tap,
}

struct Subscription {
    host: Host,
    filter: &'static str,
    queue: Option<&'static str>,
    /// How many more messages it takes.
    limit: Option<u64>,
    is_live: bool,
}

/// Somebody who may get a message once at most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Receiver {
    Plain { sid: usize },
    Group(&'static str),
}

impl Subscription {
    fn matches(&self, subject: &str) -> bool {
        Filter::parse(self.filter).unwrap().matches(Subject::parse(subject).unwrap())
    }

    fn receiver(&self, sid: usize) -> Receiver {
        self.queue.map_or(Receiver::Plain { sid }, Receiver::Group)
    }
}

fn broker(world: &World, host: Host) -> &Broker {
    &world.nodes[host].as_ref().unwrap().mesh.broker
}

impl Clients {
    pub fn connect(&mut self, world: &World, host: Host) {
        let limits =
            OutputLimits { max_pending: usize::MAX, write_deadline: Duration::from_secs(10) };
        let outbox = Outbox::new(broker(world, host).budget().clone(), limits);
        outbox.attach(self.received.writer(host));
        let client = Arc::new(Client::new(CLIENT_ID, outbox, address_of(host), false));
        let account = broker(world, host).account(GLOBAL_ACCOUNT).unwrap();
        let mut attachment =
            broker(world, host).attach(&account, Endpoint::Client(client), Principal::default());
        attachment.set_options(PublishOptions { echo: true, ..PublishOptions::default() });
        self.connections.insert(host, attachment);
    }

    pub fn lose(&mut self, host: Host) {
        self.subscriptions
            .iter_mut()
            .filter(|it| it.host == host)
            .for_each(|it| it.is_live = false);
    }

    pub fn subscribe(&mut self, world: &mut World, host: Host) {
        let filter = *FILTERS.choose(&mut world.rng).unwrap();
        let queue = QUEUES[world.rng.random_range(0..QUEUES.len())];
        self.subscribe_to(world, host, filter, queue, None);
    }

    /// A subscription with a `limit` ends by itself after that many messages.
    pub fn subscribe_to(
        &mut self,
        world: &mut World,
        host: Host,
        filter: &'static str,
        queue: Option<&'static str>,
        limit: Option<u64>,
    ) {
        let sid = self.subscriptions.len().to_string();
        self.subscriptions.push(Subscription { host, filter, queue, limit, is_live: true });
        let spec = SubSpec {
            subject: Subject::parse(filter).unwrap(),
            queue: queue.map(|it| Word::parse(it).unwrap()),
            sid: Word::parse(&sid).unwrap(),
        };
        let client = &self.connections[&host];
        broker(world, host).run(|batch| {
            batch.subscribe(client, spec).unwrap();
            limit.inspect(|_| batch.unsubscribe(client, spec.sid, limit));
        });
        world.settle(host);
    }

    pub fn unsubscribe(&mut self, world: &mut World, host: Host) {
        let own = self
            .subscriptions
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.is_live && it.host == host);
        let Some((sid, subscription)) = own.choose(&mut world.rng) else { return };
        subscription.is_live = false;
        let sid = sid.to_string();
        broker(world, host).run(|batch| {
            batch.unsubscribe(&self.connections[&host], Word::parse(&sid).unwrap(), None);
        });
        world.settle(host);
    }

    /// Returns the message's number.
    pub fn publish(&mut self, world: &mut World, host: Host, subject: &'static str) -> usize {
        let number = self.messages.len();
        self.messages.push((host, subject));
        let payload = number.to_string();
        let message = Message::new(Subject::parse(subject).unwrap(), payload.as_bytes());
        broker(world, host).run(|batch| batch.publish(&self.connections[&host], &message)).unwrap();
        world.settle(host);
        number
    }

    /// Checks what has arrived: only what matches, nothing twice, and plain messages in order.
    /// Returns the number of deliveries so far.
    pub fn check_arrivals(&mut self) -> usize {
        let number = |text: &[u8]| str::from_utf8(text).unwrap().parse::<usize>().unwrap();
        for (host, bytes) in self.received.take() {
            let mut rest = &bytes[..];
            while let Some((op, len)) = Parser::<Server>::default().parse(rest).unwrap() {
                let ServerOp::Msg { sid, message } = op else { panic!("a client got {op:?}") };
                self.arrived(host, number(sid.as_bytes()), number(message.payload));
                rest = &rest[len..];
            }
            assert!(rest.is_empty());
        }
        self.deliveries.len()
    }

    fn arrived(&mut self, host: Host, sid: usize, message: usize) {
        let (subscription, (publisher, subject)) =
            (&mut self.subscriptions[sid], self.messages[message]);
        if let Some(limit) = &mut subscription.limit {
            *limit = limit.checked_sub(1).expect("a subscription got more than its limit");
            subscription.is_live &= *limit > 0;
        }
        assert!(
            subscription.host == host && subscription.matches(subject),
            "message {message} went astray"
        );
        let receiver = subscription.receiver(sid);
        assert!(
            self.deliveries.insert((message, receiver)),
            "{receiver:?} got message {message} twice"
        );
        if subscription.queue.is_none() {
            let before = self.latest.insert((sid, publisher), message);
            assert!(before < Some(message), "message {message} came after {before:?}");
        }
    }

    /// Checks that `message` reached every live subscription or its group.
    pub fn check_complete(&self, message: usize) {
        let (_, subject) = self.messages[message];
        for (sid, subscription) in self.subscriptions.iter().enumerate() {
            let receiver = subscription.receiver(sid);
            let is_due = subscription.is_live && subscription.matches(subject);
            assert!(
                !is_due || self.deliveries.contains(&(message, receiver)),
                "{receiver:?} missed message {message}"
            );
        }
    }

    /// Checks that some member of `queue` has had `message`.
    pub fn check_done_by(&self, queue: &'static str, message: usize) {
        let is_done = self.deliveries.contains(&(message, Receiver::Group(queue)));
        assert!(is_done, "job {message} was lost");
    }

    /// The number of live subscriptions on `host` of each kind.
    pub fn interest_on(&self, host: Host) -> BTreeMap<Interest, u32> {
        let mut counts = BTreeMap::new();
        for it in self.subscriptions.iter().filter(|it| it.is_live && it.host == host) {
            *counts.entry((it.filter.into(), it.queue.map(String::from))).or_default() += 1;
        }
        counts
    }
}
