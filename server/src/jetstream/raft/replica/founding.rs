//! Begins a group's history, on replicas that have none.
//!
//! An empty replica cannot tell a new group from one that it has forgotten, so it has no vote
//! until a founder enlists it. The founder first reserves the replicas. Since any two founders
//! need a replica in common, only one of them succeeds.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::state::{CALL_TIMEOUT, Founding, Replica, Reports};
use crate::jetstream::raft::ids::{self, Lineage, NodeId};
use crate::jetstream::raft::net::{Condition, Request};
use crate::jetstream::raft::storage::Header;
use crate::jetstream::raft::types::{Position, majority};

/// How long a founder waits for more than a majority.
const GRACE: Duration = Duration::from_millis(500);
/// How long a replica is kept for a founder, and then for the first election.
const RESERVATION: Duration = Duration::from_secs(3);

pub(super) fn is_under_way(replica: &Replica) -> bool {
    replica.state.lock().reservation.is_some_and(|(_, until)| Instant::now() < until)
}

/// Founds the group if that falls to this replica. `empty` are the peers that have no history.
pub(super) async fn attempt(replica: &Replica, empty: &Reports, waited: Duration) {
    let node = replica.node();
    let present: BTreeSet<_> = empty.keys().copied().chain([node]).collect();
    let Some(voters) = first_voters(replica, &present, waited) else { return };
    if !reserve(replica, node) {
        return;
    }
    let peers = empty.keys().copied().filter(|peer| voters.contains(peer)).collect();
    let reserved = replica.survey(&peers, Request::Reserve).await;
    let seed = [replica.network.run.0, replica.id.0, waited.as_nanos() as u64];
    let lineage = ids::hash(seed.map(u64::to_be_bytes).as_flattened());
    replica.state.lock().has_founded = true;
    // The instance stays closed until the peers are enlisted, so that its first campaign wins.
    let paused = replica.pause().await;
    if reserved.len() < peers.len() || !seed_log(replica, node, lineage, voters.clone()) {
        replica.state.lock().reservation.take_if(|(founder, _)| *founder == node);
        return;
    }
    debug!("Founding the Raft group {} with {} voters", replica.id, voters.len());
    let enlist = |&peer: &NodeId| replica.call(peer, Request::Enlist(voters.clone()));
    let calls: Vec<_> = peers.iter().map(enlist).collect();
    _ = timeout(CALL_TIMEOUT, join_all(calls)).await;
    drop(paused);
}

/// `None` if this replica may not found the group with the `present` ones.
fn first_voters(
    replica: &Replica,
    present: &BTreeSet<NodeId>,
    waited: Duration,
) -> Option<BTreeSet<NodeId>> {
    let (network, is_lowest) = (&replica.network, present.first() == Some(&replica.node()));
    match replica.founding {
        Founding::Cluster { expected } => {
            let has_heard_all = network.live_peers().iter().all(|peer| present.contains(peer));
            let needed = if waited < GRACE { expected } else { majority(expected) };
            (is_lowest && has_heard_all && present.len() >= needed).then(|| present.clone())
        }
        Founding::Members { ref members, founder } => {
            let members: BTreeSet<_> = members.iter().copied().collect();
            let (count, missing) = (members.intersection(present).count(), &members - present);
            let state = replica.state.lock();
            let may_found = if state.is_founder {
                let is_awaited = waited < GRACE && missing.iter().any(|&it| network.is_live(it));
                count >= majority(members.len()) && !is_awaited
            } else {
                let founder_runs = network.peers().iter().any(|it| Some(it.run) == founder);
                is_lowest && missing.is_empty() && (waited >= RESERVATION || !founder_runs)
            };
            if may_found {
                Some(members).filter(|members| members.contains(&replica.node()))
            } else {
                let is_rescued = |(needed, until)| count >= needed && Instant::now() < until;
                (is_lowest && state.rescue.is_some_and(is_rescued)).then(|| present.clone())
            }
        }
    }
}

/// Keeps a replica without history for `founder`, unless another was first.
pub(super) fn reserve(replica: &Replica, founder: NodeId) -> bool {
    let (has_history, now) = (replica.storage.log.lock().has_history(), Instant::now());
    let mut state = replica.state.lock();
    if has_history || state.reservation.is_some_and(|(it, until)| it != founder && now < until) {
        return false;
    }
    state.reservation = Some((founder, now + RESERVATION));
    true
}

/// Makes a replica that is kept for `founder` one of the group's first `voters`.
pub(super) async fn enlist(
    replica: &Replica,
    founder: NodeId,
    lineage: Lineage,
    voters: BTreeSet<NodeId>,
) -> bool {
    if replica.storage.log.lock().has_history() {
        return false;
    }
    let _paused = replica.pause().await;
    seed_log(replica, founder, lineage, voters)
}

fn seed_log(
    replica: &Replica,
    founder: NodeId,
    lineage: Lineage,
    voters: BTreeSet<NodeId>,
) -> bool {
    let mut state = replica.state.lock();
    let mut log = replica.storage.log.lock();
    if log.has_history() || state.reservation.is_none_or(|(it, _)| it != founder) {
        return false;
    }
    state.reservation = Some((founder, Instant::now() + RESERVATION));
    (state.is_founder, state.membership) = (false, None);
    let position = Position::first(0, voters.clone());
    let (lineage, founders) = (Some(lineage), Some(voters));
    let header = Header { lineage, is_recovering: false, founders, ..Header::empty(replica.id) };
    log.last = Some(position.log_id);
    replica.storage.events.lock().restart_at(Some(position), Condition::Whole);
    log.edit_header(|old| *old = header).is_ok()
}
