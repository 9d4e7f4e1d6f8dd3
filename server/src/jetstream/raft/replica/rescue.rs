//! Gives a group that has lost its majority for good a new set of voters, at an operator's word.
//!
//! The survivor with the longest log appends a membership in which only survivors vote. Whatever
//! only the lost nodes had is lost with them.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use tracing::warn;

use super::state::Replica;
use crate::jetstream::raft::net::{Condition, Report, Request};
use crate::jetstream::raft::types::{Entry, Membership, Payload, is_quorum, log_id};

/// Says whether a rescue is still asked for.
pub(super) async fn attempt(replica: &Replica) -> bool {
    let rescue = {
        let mut state = replica.state.lock();
        state.rescue.take_if(|(_, until)| *until <= Instant::now());
        state.rescue
    };
    let Some((needed, _)) = rescue else { return false };
    if replica.leader().is_none() {
        take_charge(replica, needed).await;
    }
    true
}

async fn take_charge(replica: &Replica, needed: usize) -> Option<()> {
    let mut survivors = replica.survey(&replica.peers(), Request::Inspect).await;
    let (node, own) = (replica.node(), replica.report());
    let (old, lineage, last) = (own.membership.clone()?, own.lineage?, own.last_log_id?);
    survivors.insert(node, own);
    let count = survivors.len();
    let is_usable = |it: &Report| it.lineage == Some(lineage) && it.condition == Condition::Whole;
    let term = survivors.values().map(|report| report.term).max()? + 1;
    survivors.retain(|_, report| is_usable(report));
    let (&best, _) = survivors.iter().max_by_key(|(id, report)| (report.last_log_id, **id))?;
    let votes = |id| survivors.get(&id).is_some_and(|report| !report.is_recovering);
    if best != node || count < needed || is_quorum(&old, votes) {
        return None;
    }
    let voters: BTreeSet<_> = old.voter_ids().filter(|&id| votes(id)).chain([node]).collect();
    let mut nodes: BTreeMap<_, _> = old.nodes().map(|(&id, &version)| (id, version)).collect();
    nodes.entry(node).or_default();
    let payload = Payload::Membership(Membership::new(vec![voters.clone()], nodes).ok()?);

    let _paused = replica.pause().await;
    let mut log = replica.storage.log.lock();
    if log.last != Some(last) || log.term() >= term {
        return None;
    }
    warn!("Rescuing the Raft group {}: it goes on with {} voters", replica.id, voters.len());
    log.use_up_term(term).ok()?;
    log.append(Entry { log_id: log_id(term, last.index + 1), payload }).ok()?;
    log.edit_header(|header| header.is_recovering = false).ok()
}
