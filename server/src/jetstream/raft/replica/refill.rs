//! Fetches the state from a peer, for a replica that is empty, damaged or beyond the log's reach.
//!
//! One chunk is under way at a time, so the replica sets the pace and the source holds nothing for
//! it. A copy that is cut off goes on from any other peer.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{error, info};

use super::state::{Replica, Reports};
use crate::jetstream::raft::ids::{GroupId, NodeId};
use crate::jetstream::raft::net::{Condition, Cursor, Reply, Report, Request};
use crate::jetstream::raft::storage::Job;

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Says whether the replica still lacks a state afterwards.
pub(super) async fn run(replica: &Replica) -> bool {
    if !is_needed(replica) {
        // A leader may be waiting for an index that the log has brought meanwhile.
        replica.storage.progress.notify_waiters();
        return false;
    }
    // Copies take turns, so that their chunks do not add up. The meta group waits for none.
    let turn = replica.network.copies.acquire();
    let _turn = if replica.id == GroupId::META { None } else { turn.await.ok() };
    let mut peers = replica.peers();
    peers.extend(&replica.state.lock().contacts);
    let (reports, lineage) = (replica.survey(&peers, Request::Inspect).await, replica.lineage());
    let is_source = |it: &Report| it.lineage == lineage && it.condition == Condition::Whole;
    let source = reports
        .iter()
        .filter(|(_, report)| is_source(report))
        .max_by_key(|(_, report)| (report.is_leader, report.applied))
        .map(|(&id, _)| id);
    match source {
        Some(source) => _ = copy_from(replica, source).await,
        None if has_best_copy(replica, &reports) => {
            error!("Every replica of the Raft group {} is damaged or empty", replica.id);
            let _paused = replica.pause().await;
            ask_owner(replica, Job::KeepDamaged).await;
        }
        None => {}
    }
    replica.storage.progress.notify_waiters();
    is_needed(replica)
}

fn is_needed(replica: &Replica) -> bool {
    let (restore_index, is_admitted) = {
        let state = replica.state.lock();
        (state.restore_index, state.admission.is_some())
    };
    let may_fetch = is_admitted || !replica.is_recovering();
    let events = replica.storage.events.lock();
    may_fetch && (events.condition != Condition::Whole || events.applied_index() < restore_index)
}

/// Whether this replica is the newest of the damaged ones, and no member has a whole state.
fn has_best_copy(replica: &Replica, reports: &Reports) -> bool {
    let own = replica.report();
    let is_worse = |peer: &NodeId| {
        reports.get(peer).is_some_and(|report| {
            report.condition != Condition::Damaged
                || (report.applied, *peer) < (own.applied, replica.node())
        })
    };
    own.condition == Condition::Damaged && replica.peers().iter().all(is_worse)
}

async fn copy_from(replica: &Replica, source: NodeId) -> Option<()> {
    let mut cursor = ask_owner(replica, |done| Job::Import(None, done)).await?;
    let tail = loop {
        replica.storage.log.lock().health().ok()?;
        let min_index = cursor.min_index.max(replica.state.lock().restore_index);
        let reply = replica.call(source, Request::Fetch(Cursor { min_index, ..cursor }));
        let Ok(Reply::Chunk(mut chunk)) = timeout(FETCH_TIMEOUT, reply).await else { return None };
        let tail = chunk.tail.take();
        cursor = ask_owner(replica, |done| Job::Import(Some(chunk), done)).await?;
        if let Some(tail) = tail {
            break tail;
        }
    };
    let (_paused, index) = (replica.pause().await, tail.position.index());
    ask_owner(replica, |done| Job::Install(tail, done)).await?;
    replica.state.lock().membership = None;
    info!("The Raft group {} was copied from {source}, up to entry {index}", replica.id);
    Some(())
}

async fn ask_owner<T>(replica: &Replica, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
    let (done, answer) = oneshot::channel();
    replica.storage.tell_owner(|events| events.jobs.push_back(job(done)));
    answer.await.ok()
}
