//! A connection that keeps many requests open, and makes sure that each is answered exactly once.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use midge_cli::load::{Client, Endpoint};
use midge_proto::{ClientOp, Encode, Escaped, Message, Subject};
use tokio::time::timeout;

use super::exactly_once::ExactlyOnce;
use crate::names::subscription;

/// How long a server may be silent before a load fails.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// A request being written. Both parts start empty.
#[derive(Default)]
pub(super) struct Request {
    pub(super) subject: Vec<u8>,
    pub(super) payload: Vec<u8>,
}

pub(super) struct Requester {
    pub(super) client: Client,
    /// Replies may come to any one token below this.
    pub(super) inbox: String,
}

impl Requester {
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self> {
        let mut client = Client::open(endpoint).await?.keeping_messages();
        let inbox = format!("_INBOX.{:022x}", rand::random::<u64>());
        client.subscribe(&[subscription(format!("{inbox}.*"))]);
        client.flush(|_| ()).await?;
        Ok(Self { client, inbox })
    }

    /// Sends requests, at most `window` open at once, until `next` has no more and all are
    /// answered. `next` writes a request and returns a tag, which `on_reply` gets with the reply.
    pub(super) async fn pipeline(
        &mut self,
        window: u64,
        mut next: impl FnMut(&mut Request) -> Option<u64>,
        mut on_reply: impl FnMut(u64, Message<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut request, mut reply) = (Request::default(), format!("{}.", self.inbox));
        let (mut tags, mut answered) = (Vec::new(), ExactlyOnce::default());
        let (prefix_len, mut has_more) = (reply.len(), true);
        loop {
            while has_more && tags.len() as u64 - answered.len() < window {
                request.subject.clear();
                request.payload.clear();
                let Some(tag) = next(&mut request) else {
                    has_more = false;
                    break;
                };
                reply.truncate(prefix_len);
                reply.push_str(itoa::Buffer::new().format(tags.len()));
                let message = Message::new(Subject::parse(&request.subject)?, &request.payload);
                ClientOp::Pub(Message { reply: Some(Subject::parse(&reply)?), ..message })
                    .encode(self.client.outbox());
                tags.push(tag);
            }
            if answered.len() == tags.len() as u64 {
                return Ok(());
            }
            let received = self.receive(|message, _| {
                let index = message.subject.tokens().next_back().and_then(parse_number);
                let index = index.context("a reply came on a subject that no request named")?;
                answered.record(index, tags.len() as u64).context("a surplus reply")?;
                on_reply(tags[index as usize], message)
            });
            timeout(PATIENCE, received).await.context("a request was not answered")??;
        }
    }

    /// Writes what is waiting and reads once. `on_message` may add frames to the outbox.
    /// A status, such as "no responders", is an error.
    pub(super) async fn receive(
        &mut self,
        mut on_message: impl FnMut(Message<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let received = self.client.receive(|incoming, outbox| {
            if let (Ok(()), Some(message)) = (&outcome, incoming.message) {
                outcome = refuse_status(&message).and_then(|()| on_message(message, outbox));
            }
        });
        received.await?;
        outcome
    }
}

fn refuse_status(message: &Message<'_>) -> Result<()> {
    let headers = message.header_fields();
    match headers.status() {
        Some(status) => bail!("the server answered {status} {}", Escaped(headers.description())),
        None => Ok(()),
    }
}

pub(super) fn parse_number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
