//! Finds the index that a read must wait for. One round serves all reads that came before it.

use std::time::Duration;

use openraft::ReadPolicy;
use tokio::time::{sleep, timeout};

use super::state::Replica;
use crate::jetstream::raft::net::{Reply, Request};

/// Long enough for a silent leader to be replaced.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

pub(super) async fn run(replica: &Replica) {
    let mut answered = 0;
    loop {
        let ticket = replica.state.lock().last_read;
        if ticket == answered {
            replica.has_reads.notified().await;
            continue;
        }
        let index = timeout(READ_TIMEOUT, Box::pin(read_index(replica))).await.ok();
        replica.storage.tell_owner(|events| events.reads.push_back((ticket, index)));
        answered = ticket;
    }
}

async fn read_index(replica: &Replica) -> u64 {
    loop {
        if let Some(leader) = replica.leader() {
            if leader == replica.node() {
                if let Some(index) = confirm_leadership(replica).await {
                    return index;
                }
            } else if let Reply::ReadIndex(index) = replica.call(leader, Request::ReadIndex).await {
                return index;
            }
        }
        sleep(RETRY).await;
    }
}

/// On a leader: hears from a majority, and returns an index that covers all that has committed.
pub(super) async fn confirm_leadership(replica: &Replica) -> Option<u64> {
    let linearizer = replica.raft()?.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    Some(linearizer.read_log_id().index())
}
