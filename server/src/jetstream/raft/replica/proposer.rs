//! Hands the owner's proposals to openraft.
//!
//! The owner matches committed entries to its proposals by their order. So a batch is submitted
//! only when the one before it is in the log, and is retried for as long as its term lasts.

use std::time::Duration;

use bytes::Bytes;
use openraft::impls::OneshotResponder;
use tokio::time::sleep;

use super::reads::confirm_leadership;
use super::state::Replica;
use crate::jetstream::raft::types::Command;

const RETRY: Duration = Duration::from_millis(20);

pub(super) async fn run(replica: &Replica) {
    loop {
        replica.has_proposals.notified().await;
        let (term, batch) = std::mem::take(&mut replica.state.lock().proposals);
        while !batch.is_empty()
            && replica.storage.events.lock().leading == Some(term)
            && submit(replica, term, &batch).await.is_none()
        {
            // A leader that has been idle must first hear from a majority again.
            if confirm_leadership(replica).await.is_none() {
                sleep(RETRY).await;
            }
        }
    }
}

/// `Some` if the batch is in the log. It is taken or refused whole.
async fn submit(replica: &Replica, term: u64, batch: &[Bytes]) -> Option<()> {
    let raft = replica.raft()?;
    let (responder, mut outcome) = OneshotResponder::new_pair();
    let mut responder = Some(responder);
    let writes: Vec<_> = batch.iter().map(|it| (Command(it.clone()), responder.take())).collect();
    raft.write_many(writes).with_leader(term).await.ok()?;
    // Calls are handled in order, so a refusal has arrived when this returns.
    raft.with_raft_state(|_| ()).await.ok()?;
    (!matches!(outcome.try_recv(), Ok(Err(_)))).then_some(())
}
