//! Reads a filled stream back, by pulling from consumers or by direct gets, and checks each message.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use midge_cli::load::{Endpoint, Limit};
use midge_proto::{ClientOp, Encode, Message, Subject};

use super::exactly_once::ExactlyOnce;
use super::messages::Messages;
use super::publishers::{PIPELINE, has_room};
use super::requester::{PATIENCE, Request, Requester};
use crate::names::name;

/// One connection that pulls from a consumer. Like a client library, it asks for the next batch
/// while the current one is still arriving.
pub(super) struct Puller {
    connection: Requester,
    subject: Subject,
    batch: u64,
    acknowledges: bool,
}

impl Puller {
    pub(super) async fn open(
        endpoint: &Endpoint,
        stream: &str,
        consumer: &str,
        batch: u64,
        acknowledges: bool,
    ) -> Result<Self> {
        let subject = name(format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"));
        Ok(Self { connection: Requester::open(endpoint).await?, subject, batch, acknowledges })
    }

    /// Returns once `seen` has all `count` messages, if this puller got the last.
    async fn pull(
        &mut self,
        messages: &Messages,
        seen: &RefCell<ExactlyOnce>,
        count: u64,
    ) -> Result<()> {
        let inbox: Subject = name(format!("{}.pull", self.connection.inbox));
        let body = format!(r#"{{"batch":{}}}"#, self.batch);
        let request = Message::new(self.subject.borrowed(), body.as_bytes());
        let request = ClientOp::Pub(Message { reply: Some(inbox.borrowed()), ..request });
        let (mut requested, mut received, mut subject) = (0, 0, Vec::new());
        while seen.borrow().len() < count {
            while requested <= received + self.batch {
                request.encode(self.connection.client.outbox());
                requested += self.batch;
            }
            let arrived = self.connection.receive(|message, outbox| {
                let number = messages.identify(message.payload)?;
                seen.borrow_mut().record(number, count).context("a surplus delivery")?;
                subject.clear();
                messages.write_subject(number, &mut subject);
                ensure!(
                    subject == message.subject.as_bytes(),
                    "message {number} has a wrong subject"
                );
                if self.acknowledges {
                    let ack = message.reply.context("a delivery has no reply subject")?;
                    ClientOp::Pub(Message::new(ack, b"+ACK")).encode(outbox);
                }
                received += 1;
                Ok(())
            });
            arrived.await?;
        }
        Ok(())
    }
}

/// Returns once the pullers have got each of messages `0..count` exactly once between them, and
/// the server has read their acknowledgements.
pub(super) async fn pull_all(
    pullers: &mut [Puller],
    messages: &Messages,
    count: u64,
) -> Result<()> {
    let seen = RefCell::new(ExactlyOnce::default());
    let mut pulls: FuturesUnordered<_> =
        pullers.iter_mut().map(|puller| puller.pull(messages, &seen, count)).collect();
    let mut progress = 0;
    loop {
        match tokio::time::timeout(PATIENCE, pulls.next()).await {
            Ok(outcome) => break outcome.context("there are no pullers")??,
            Err(_) if seen.borrow().len() > progress => progress = seen.borrow().len(),
            Err(_) => bail!("{} of {count} messages were not delivered", count - progress),
        }
    }
    drop(pulls);
    let mut surplus = 0;
    for puller in pullers {
        puller.connection.client.flush(|incoming| surplus += incoming.count).await?;
    }
    ensure!(surplus == 0, "{surplus} messages were delivered beyond the {count} stored");
    Ok(())
}

/// Gets the newest message of one subject after another until `limit`, and returns how many.
/// The stream must hold one message for each subject.
pub(super) async fn get_by_subject(
    connection: &mut Requester,
    messages: &Messages,
    limit: Limit,
) -> Result<u64> {
    // A prime, so that the messages are not read in the order in which they were stored.
    const STRIDE: u64 = 104_729;
    let prefix = format!("$JS.API.DIRECT.GET.{}.", messages.stream_name(0));
    let (mut sent, started) = (0, Instant::now());
    let next = |request: &mut Request| {
        has_room(limit, sent, started).then(|| {
            sent += 1;
            let number = sent * STRIDE % messages.keys;
            request.subject.extend_from_slice(prefix.as_bytes());
            messages.write_subject(number, &mut request.subject);
            number
        })
    };
    let check = |number, reply: Message<'_>| {
        ensure!(messages.identify(reply.payload)? == number, "a get gave another key's value");
        Ok(())
    };
    connection.pipeline(PIPELINE, next, check).await?;
    Ok(sent)
}
