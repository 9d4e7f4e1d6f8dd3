//! Asks the other nodes for an account's JWT, over the system account.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::broker::{Broker, LocalClient};
use crate::jwt::AccountKey;

pub(super) struct Peers {
    pub broker: Arc<Broker>,
    pub system_account: String,
    pub timeout: Duration,
}

impl Peers {
    /// Passes each answer to `accept` until that takes one, `peer_count` nodes have answered or
    /// the time is up. Nodes behind leaf links are not counted, so without peers it waits for them.
    pub async fn look_up<F: Future<Output = bool>>(
        &self,
        key: AccountKey,
        peer_count: usize,
        accept: impl Fn(String) -> F,
    ) {
        let Some(account) = self.broker.account(&self.system_account) else { return };
        let (client, subject) = (
            LocalClient::new(&self.broker, &account),
            format!("$SYS.REQ.ACCOUNT.{key}.CLAIMS.LOOKUP"),
        );
        if !client.has_outside_interest(&subject) {
            return;
        }
        client.request(&subject, &client.new_inbox(), None, b"");
        let (deadline, mut answers) = (Instant::now() + self.timeout, 0);
        while let Ok(replies) = timeout_at(deadline, client.receive()).await {
            for reply in replies {
                answers += 1;
                let is_accepted = !reply.payload.is_empty()
                    && accept(String::from_utf8_lossy(&reply.payload).into()).await;
                if is_accepted || answers == peer_count {
                    return;
                }
            }
        }
    }
}
