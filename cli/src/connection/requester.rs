//! Requests, one at a time, and the replies to the latest.

use anyhow::Context;
use midge_proto::{Filter, Headers, Info, Message, Subject};
use tokio::time::Instant;

use super::{Client, ClientError, OwnedMessage, PublishError, Target};

const NO_RESPONDERS: u16 = 503;

pub(crate) struct Requester {
    pub(crate) client: Client,
    inbox: String,
    /// The subject and reply subject of the latest request.
    latest: Option<(Subject, Subject)>,
}

impl Requester {
    /// Connects, and waits until the server has accepted the subscription for replies.
    pub(crate) async fn connect(target: &Target) -> anyhow::Result<Self> {
        let inbox = target.new_inbox();
        let filter: Filter = format!("{inbox}.*").parse().context("invalid inbox prefix")?;
        let mut client = Client::connect(target).await?;
        client.subscribe(&[filter], None, None);
        client.confirm().await?;
        Ok(Self { client, inbox, latest: None })
    }

    pub(crate) fn info(&self) -> &Info {
        self.client.info()
    }

    /// Queues a request. Late replies to earlier ones are dropped from now on.
    pub(crate) fn send(&mut self, request: Message<'_>) -> Result<(), PublishError> {
        let reply = format!("{}.{}", self.inbox, self.client.published());
        let reply: Subject = reply.parse().expect("the inbox made a valid filter");
        self.client.publish(Message { reply: Some(reply.borrowed()), ..request })?;
        self.latest = Some((request.subject.to_storage(), reply));
        Ok(())
    }

    /// The next reply, or `None` if none comes before `deadline`.
    pub(crate) async fn reply(
        &mut self,
        deadline: Instant,
    ) -> Result<Option<OwnedMessage>, ClientError> {
        let Some((subject, reply)) = &self.latest else { return Ok(None) };
        loop {
            while let Some(message) = self.client.next_message()? {
                if message.subject != *reply {
                    continue;
                } else if means_no_responders(&message) {
                    return Err(ClientError::NoResponders(subject.clone()));
                }
                return Ok(Some(message.into()));
            }
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return Ok(None),
                exchanged = self.client.exchange() => exchanged?,
            }
        }
    }
}

fn means_no_responders(message: &Message<'_>) -> bool {
    let status = message.headers.and_then(|block| Headers::parse(block).ok()?.status());
    status == Some(NO_RESPONDERS) && message.payload.is_empty()
}
