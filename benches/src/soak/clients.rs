//! The soak's clients. Each runs until it is dropped, or until it sees a promise broken.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use midge_cli::load::{Client, Endpoint, LoadError, Received, Subscription};
use midge_proto::{ClientOp, Encode, Message, Subject};
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::{sleep, timeout};

use super::checker::{Checker, NODES, Reader, Violation};
use crate::names::{name, subscription};

/// Each publisher sends `BURST` events and as many jobs every `TICK`: about 400 messages a second.
const TICK: Duration = Duration::from_millis(20);
const BURST: usize = 4;

static FILLER: [u8; 64 << 10] = [0; 64 << 10];

/// What the clients and the faults share.
pub(super) struct World {
    started: Instant,
    pub(super) checker: RefCell<Checker>,
    /// One subscriber and queue member on each node, for the whole soak.
    pub(super) residents: [RefCell<Reader>; NODES],
    pub(super) visits: Cell<u64>,
    pub(super) is_publishing: Cell<bool>,
    /// The first violation that a client has seen.
    pub(super) violation: RefCell<Option<Violation>>,
}

impl World {
    pub(super) fn new() -> Self {
        Self {
            started: Instant::now(),
            checker: RefCell::default(),
            residents: std::array::from_fn(|node| Reader::resident(node).into()),
            visits: 0.into(),
            is_publishing: true.into(),
            violation: None.into(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn record(&self, reader: &RefCell<Reader>, Received { reply, size, .. }: Received<'_>) {
        let outcome = self.checker.borrow_mut().receive(&mut reader.borrow_mut(), reply, size);
        if let Err(violation) = outcome {
            self.violation.borrow_mut().get_or_insert(violation);
        }
    }

    /// Only an outage of its node excuses a healthy client's failure.
    async fn excuse(&self, node: usize, error: LoadError) -> Result<()> {
        if !self.checker.borrow().was_out(node, self.now()) {
            bail!("a healthy client of node {node} failed, though the node was up: {error}");
        }
        sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    pub(super) async fn publisher(&self, node: usize, endpoint: &Endpoint) -> Result<()> {
        loop {
            let error = match Client::open(endpoint).await {
                Ok(client) => self.publish(node, client).await,
                Err(error) => error,
            };
            self.excuse(node, error).await?;
        }
    }

    async fn publish(&self, node: usize, mut client: Client) -> LoadError {
        loop {
            let count = if self.is_publishing.get() { BURST } else { 0 };
            for id in (0..count).flat_map(|_| self.checker.borrow_mut().send(node, self.now())) {
                let subject: Subject = name(format!("soak.{:?}.{node}", id.kind));
                let reply: Subject = name(id.to_string());
                let message = Message::new(subject.borrowed(), &FILLER[..id.size()]);
                ClientOp::Pub(Message { reply: Some(reply.borrowed()), ..message })
                    .encode(client.outbox());
            }
            if let Ok(error) = timeout(TICK, client.listen(|_, _| ())).await {
                return error;
            }
        }
    }

    pub(super) async fn resident(&self, node: usize, endpoint: &Endpoint) -> Result<()> {
        loop {
            let error = match Client::open(endpoint).await {
                Ok(mut client) => {
                    client.subscribe(&[events(), jobs()]);
                    client.listen(|received, _| self.record(&self.residents[node], received)).await
                }
                Err(error) => error,
            };
            self.excuse(node, error).await?;
        }
    }

    /// One visit after another, to any node.
    pub(super) async fn visitors(&self, endpoints: &[Endpoint], mut rng: SmallRng) -> Result<()> {
        loop {
            let node = rng.random_range(0..NODES);
            let reader = RefCell::new(Reader::visitor(node));
            if let Err(error) = self.visit(&endpoints[node], &reader, &mut rng).await {
                self.excuse(node, error).await?;
            }
            self.checker.borrow_mut().judge_gaps(&mut reader.borrow_mut(), Duration::MAX)?;
        }
    }

    /// Listens and works for a moment, and leaves a hundred subscriptions to be cleared up.
    async fn visit(
        &self,
        endpoint: &Endpoint,
        reader: &RefCell<Reader>,
        rng: &mut SmallRng,
    ) -> Result<(), LoadError> {
        let mut client = Client::open(endpoint).await?;
        let visit = self.visits.replace(self.visits.get() + 1);
        let inbox =
            |n: u8| subscription(format!("inbox.{visit}.{n}.{}", ["a", "*"][n as usize % 2]));
        client.subscribe(&(0..100).map(inbox).chain([events()]).collect::<Vec<_>>());
        let membership = client.subscribe(&[jobs()]);

        let stay = Duration::from_millis(rng.random_range(50..600));
        let listening = client.listen(|received, _| self.record(reader, received));
        if let Ok(error) = timeout(stay, listening).await {
            return Err(error);
        }
        // As a worker should, it takes the jobs that it was already given.
        client.unsubscribe(membership);
        client.flush(|received| self.record(reader, received)).await
    }
}

fn events() -> Subscription {
    subscription("soak.Event.*")
}

fn jobs() -> Subscription {
    Subscription { queue: Some(name("workers")), ..subscription("soak.Job.*") }
}

/// Subscribes to the events and to a bulk subject, and reads nothing while 16 MiB are published.
/// That is more than `max_pending` and the sockets hold, so the server has to cut it.
pub(super) async fn stuck_reader(reader: &Endpoint, publisher: &Endpoint) -> Result<()> {
    let (mut stuck, mut bulk) = (Client::open(reader).await?, Client::open(publisher).await?);
    stuck.subscribe(&[events(), subscription("bulk")]);
    stuck.flush(|_| ()).await?;
    for _ in 0..256 {
        ClientOp::Pub(Message::new(Subject::parse("bulk")?, &FILLER)).encode(bulk.outbox());
        bulk.flush(|_| ()).await.context("a stuck reader cost its publisher the connection")?;
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
