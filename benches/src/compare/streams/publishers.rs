//! Publishes to streams, and checks the acknowledgements against what the streams say they hold.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use midge_cli::load::{Endpoint, Limit};
use midge_proto::{Escaped, Message};
use serde::Deserialize;

use super::api::{Api, number_at};
use super::exactly_once::ExactlyOnce;
use super::messages::Messages;
use super::requester::{Request, Requester};

/// How many requests a pipelining client keeps open.
pub(super) const PIPELINE: u64 = 2000;

#[derive(Deserialize)]
struct Ack {
    seq: u64,
}

/// Connections that publish numbered messages, from 0 on, to streams that start empty.
pub(super) struct Publishers<'a> {
    messages: &'a Messages,
    connections: Vec<Requester>,
    /// How many acknowledgements each connection may wait for.
    window: u64,
    sent: Cell<u64>,
    /// For each stream, the sequence numbers acknowledged, less one.
    acknowledged: RefCell<Vec<ExactlyOnce>>,
}

impl<'a> Publishers<'a> {
    pub(super) async fn open(
        endpoint: &Endpoint,
        messages: &'a Messages,
        count: usize,
        window: u64,
    ) -> Result<Self> {
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.push(Requester::open(endpoint).await?);
        }
        let acknowledged =
            RefCell::new((0..messages.streams).map(|_| Default::default()).collect());
        Ok(Self { messages, connections, window, sent: Cell::new(0), acknowledged })
    }

    /// Publishes until `limit`, waits for every acknowledgement, and returns how many there were.
    pub(super) async fn run(&mut self, limit: Limit) -> Result<u64> {
        let Self { messages, connections, window, sent, acknowledged } = self;
        let (before, started) = (sent.get(), Instant::now());
        let next = |request: &mut Request| {
            let number = sent.get();
            has_room(limit, number - before, started).then(|| {
                messages.write_subject(number, &mut request.subject);
                messages.write_payload(number, &mut request.payload);
                sent.replace(number + 1)
            })
        };
        let on_ack = |number, reply: Message<'_>| {
            let ack = serde_json::from_slice::<Ack>(reply.payload).ok();
            let index = ack.and_then(|ack| ack.seq.checked_sub(1));
            let index = index.with_context(|| format!("refused: {}", Escaped(reply.payload)))?;
            let stream = &mut acknowledged.borrow_mut()[messages.stream(number) as usize];
            stream.record(index, sent.get()).context("a wrong sequence number was acknowledged")
        };
        let pipelines = connections.iter_mut().map(|it| it.pipeline(*window, next, on_ack));
        pipelines.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        Ok(sent.get() - before)
    }

    /// Fails unless each stream holds what it has acknowledged, or its newest `kept` messages.
    pub(super) async fn check_stored(self, api: &mut Api, kept: u64) -> Result<()> {
        for (stream, acknowledged) in (0..).zip(self.acknowledged.into_inner()) {
            let name = self.messages.stream_name(stream);
            let info = api.stream_info(&name).await?;
            let (last, held) =
                (number_at(&info, "/state/last_seq")?, number_at(&info, "/state/messages")?);
            let count = acknowledged.len();
            ensure!(
                (last, held) == (count, count.min(kept)),
                "{name} acknowledged {count} messages, but holds {held} and ends at {last}"
            );
        }
        Ok(())
    }
}

/// Whether `limit` allows one more request after `sent`.
pub(super) fn has_room(limit: Limit, sent: u64, started: Instant) -> bool {
    match limit {
        Limit::Messages(count) => sent < count,
        // Reading the clock costs as much as encoding a message.
        Limit::Time(time) => !sent.is_multiple_of(16) || started.elapsed() < time,
    }
}

/// Stores messages `0..count` in that order, in streams that exist and are empty.
pub(super) async fn fill(
    endpoint: &Endpoint,
    api: &mut Api,
    messages: &Messages,
    count: u64,
) -> Result<()> {
    let mut publishers = Publishers::open(endpoint, messages, 1, PIPELINE).await?;
    publishers.run(Limit::Messages(count)).await?;
    publishers.check_stored(api, count).await
}
