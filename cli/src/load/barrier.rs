//! Waits until one node knows the subscriptions made on another.
//!
//! A flush proves that only for the client's own node. But interest crosses a route in order,
//! so once a later subscription is heard from afar, every earlier one has arrived.

use std::time::{Duration, Instant};

use midge_proto::{ClientOp, Encode, Message, Subject};
use tokio::time::timeout;

use super::client::{numbered_subject, unique_prefix};
use super::{Client, Endpoint, LoadError, Placement, Subscription};

const PATIENCE: Duration = Duration::from_secs(10);

/// A connection to each of two nodes.
pub struct Barrier {
    sender: Client,
    receiver: Client,
}

impl Barrier {
    /// Connects to both.
    pub async fn open(sender: &Endpoint, receiver: &Endpoint) -> Result<Self, LoadError> {
        Ok(Self { sender: Client::open(sender).await?, receiver: Client::open(receiver).await? })
    }

    /// Returns once the sender's node knows all that was flushed on the receiver's. The probes
    /// go to a subject below `base`.
    pub async fn pass(mut self, base: &Subject) -> Result<(), LoadError> {
        if self.sender.info().server_id == self.receiver.info().server_id {
            return Ok(());
        }
        let probe = numbered_subject(&unique_prefix(&String::from_utf8_lossy(base.as_bytes())), 0);
        let filter = probe.clone().into_filter()?;
        self.receiver.subscribe(&[Subscription { filter, queue: None }]);
        let (started, mut is_heard) = (Instant::now(), false);
        while !is_heard {
            if started.elapsed() > PATIENCE {
                return Err(LoadError::Disjoint);
            }
            ClientOp::Pub(Message::new(probe.borrowed(), b"")).encode(self.sender.outbox());
            self.sender.flush(|_| ()).await?;
            let received = self.receiver.receive(|_, _| is_heard = true);
            timeout(Duration::from_millis(1), received).await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    /// Passes a barrier from each of the senders' nodes to each of the receivers'.
    pub async fn pass_all(placement: &Placement, base: &Subject) -> Result<(), LoadError> {
        for sender in &placement.senders {
            for receiver in &placement.receivers {
                Self::open(sender, receiver).await?.pass(base).await?;
            }
        }
        Ok(())
    }
}
