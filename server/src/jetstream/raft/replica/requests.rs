//! Answers what peers ask of a replica.
//!
//! Refusing is always safe for Raft, since it is the same as a lost message. It is how a replica
//! withholds its vote while it recovers, and while its leader is live.

use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::warn;

use super::state::{Followed, Replica};
use super::{founding, reads, supervisor};
use crate::jetstream::raft::ids::{Lineage, NodeId};
use crate::jetstream::raft::net::{Condition, Notice, Reply, Request};
use crate::jetstream::raft::storage::Job;
use crate::jetstream::raft::types::{Types, size_of_entry};

/// A full disk still takes requests up to this size, since deletions make room.
const SMALL_REQUEST: usize = 4 << 10;
/// A longer copy goes on, and the leader asks again.
const RESTORE_WAIT: Duration = Duration::from_secs(5);

/// `serial` is that of the connection that brought the request. `None` is a refusal.
pub(in crate::jetstream::raft) async fn answer(
    replica: &Replica,
    (peer, serial): (NodeId, u64),
    lineage: Option<Lineage>,
    request: Request,
) -> Option<Reply> {
    match request {
        Request::Inspect => Some(Reply::Report(replica.report())),
        Request::Reserve => {
            founding::reserve(replica, peer).then(|| Reply::Report(replica.report()))
        }
        Request::Enlist(voters) => {
            founding::enlist(replica, peer, lineage?, voters).await.then_some(Reply::Done)
        }
        _ if !is_related(replica, peer, lineage?) => None,
        Request::Append(request) => append(replica, peer, serial, request).await,
        Request::PreVote(request) => {
            consider_candidate(replica, peer, &request).await?;
            replica.raft()?.pre_vote(request).await.ok().map(Reply::Voted)
        }
        Request::Vote(request) => {
            consider_candidate(replica, peer, &request).await?;
            replica.raft()?.vote(request).await.ok().map(Reply::Voted)
        }
        Request::Transfer(request) => take_over(replica, request).await,
        Request::ReadIndex => reads::confirm_leadership(replica).await.map(Reply::ReadIndex),
        Request::Restore(index) => restore(replica, index).await,
        Request::Fetch(cursor) => {
            let (sender, chunk) = oneshot::channel();
            replica.storage.tell_owner(|events| events.jobs.push_back(Job::Export(cursor, sender)));
            chunk.await.ok().map(Reply::Chunk)
        }
    }
}

pub(in crate::jetstream::raft) fn take_notice(
    replica: &Arc<Replica>,
    lineage: Option<Lineage>,
    peer: NodeId,
    notice: Notice,
) {
    if lineage != replica.lineage() {
        return;
    }
    match notice {
        Notice::Resigned(term) => note_resignation(replica, peer, term),
        Notice::Ready if replica.is_leader() => {
            let replica = replica.clone();
            tokio::spawn(async move { supervisor::greet(&replica, peer).await });
        }
        Notice::Ready => {}
    }
}

fn note_resignation(replica: &Replica, node: NodeId, term: u64) {
    let mut state = replica.state.lock();
    let last = state.resigned.entry(node).or_default();
    *last = term.max(*last);
    replica.poke();
}

/// Whether a request belongs to this replica's history, and the replica may act on it yet.
fn is_related(replica: &Replica, peer: NodeId, lineage: Lineage) -> bool {
    let (own, has_history, is_recovering) = {
        let log = replica.storage.log.lock();
        (log.header.lineage, log.has_history(), log.header.is_recovering)
    };
    if own == Some(lineage) && !is_recovering {
        return true;
    }
    let mut state = replica.state.lock();
    if own != Some(lineage) && has_history {
        if state.stranger.replace(peer) != Some(peer) {
            warn!("The peer {peer} has another history of the Raft group {}: ignored", replica.id);
        }
        return false;
    }
    if state.contacts.insert(peer) {
        replica.recovery_changed.notify_one();
    }
    own == Some(lineage) && state.admission.is_some()
}

async fn append(
    replica: &Replica,
    leader: NodeId,
    serial: u64,
    request: AppendEntriesRequest<Types>,
) -> Option<Reply> {
    let term = request.vote.leader_id.term;
    let first_index = request.last_log_id().max(request.leader_commit).index().unwrap_or(0);
    let has_no_room = replica.storage.log.lock().health().is_err()
        && request.entries.iter().map(size_of_entry).sum::<usize>() > SMALL_REQUEST;
    if request.vote.leader_id.voted_for != leader || has_no_room {
        return None;
    }
    let raft = replica.raft()?;
    // The leader counts as heard before its entries are synced, or a slow disk would campaign.
    if term >= replica.storage.log.lock().term() {
        let mut state = replica.state.lock();
        if state.followed.is_none_or(|it| (it.term, it.serial) < (term, serial)) {
            state.followed = Some(Followed { node: leader, term, serial, first_index });
            replica.poke();
        }
    }
    let result = raft.append_entries(request).await.ok()?;
    Some(Reply::Appended(result.err(), replica.is_complete()))
}

/// `Some` if openraft may decide on the request.
async fn consider_candidate(
    replica: &Replica,
    candidate: NodeId,
    request: &VoteRequest<Types>,
) -> Option<()> {
    if request.vote.committed || request.vote.leader_id.voted_for != candidate {
        return None;
    }
    if replica.is_recovering() {
        let admission = replica.state.lock().admission;
        admission.filter(|it| it.is_complete && request.last_log_id >= it.required)?;
    }
    if request.leadership_transfer_from.is_some() {
        return Some(());
    }
    let term = replica.storage.log.lock().term();
    match replica.leader() {
        None => {}
        Some(leader) if leader == candidate && request.vote.leader_id.term > term => {
            note_resignation(replica, leader, term);
        }
        Some(_) => {
            supervisor::greet(replica, candidate).await;
            return None;
        }
    }
    supervisor::end_lease(replica).await;
    Some(())
}

async fn take_over(replica: &Replica, request: TransferLeaderRequest<Types>) -> Option<Reply> {
    if *request.to_node_id() == replica.node() && !replica.is_complete() {
        return None;
    }
    replica.raft()?.handle_transfer_leader(request).await.ok()?.ok().map(|()| Reply::Done)
}

/// Answers once the replica has durably got as far as `index`.
async fn restore(replica: &Replica, index: u64) -> Option<Reply> {
    {
        let mut state = replica.state.lock();
        state.restore_index = state.restore_index.max(index);
    }
    replica.poke();
    let storage = &replica.storage;
    let is_restored = |_: &_| {
        let events = storage.events.lock();
        events.condition == Condition::Whole && events.applied_index() >= index
    };
    timeout(RESTORE_WAIT, storage.wait_for(is_restored)).await.ok()?.ok()?;
    storage.sync().await.ok().map(|()| Reply::Done)
}
