//! Decides when a replica that may have forgotten votes or entries can take part again.
//!
//! Whatever it promised, it promised as one of a majority. So once it has heard from enough other
//! voters to meet every majority, it knows a term that is at least its old one, and a log that has
//! all it acknowledged. It follows no leader of an earlier term, and votes again when its own log
//! is that long. If it has heard every other voter, it may also vote for a candidate with that log.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::warn;

use super::state::{Admission, CALL_TIMEOUT, Replica, Reports};
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::net::{Condition, Report};
use crate::jetstream::raft::storage::Header;
use crate::jetstream::raft::types::{is_voter, majority};

/// `waited` is how long the replica had been running when it asked for `reports`.
pub(super) async fn consider(replica: &Replica, reports: Reports, waited: Duration) {
    let (node, own) = (replica.node(), replica.report());
    let with_history = || reports.values().chain([&own]).filter(|it| it.lineage.is_some());
    let newest = with_history().max_by_key(|report| (report.is_leader, report.last_log_id));
    let Some(lineage) = own.lineage.or(newest.and_then(|report| report.lineage)) else { return };
    if replica.lineage() == Some(lineage) && !replica.is_recovering() {
        // It was enlisted, and has merely not heard from the leader yet.
        return;
    }
    let related = || with_history().filter(|report| report.lineage == Some(lineage));
    let Some(longest) = related().max_by_key(|report| report.last_log_id) else { return };
    let Some(membership) = &longest.membership else { return };
    let mut is_new_contact = false;
    for voter in membership.voter_ids().filter(|&voter| voter != node) {
        is_new_contact |= replica.state.lock().contacts.insert(voter);
    }
    if is_new_contact {
        replica.recovery_changed.notify_one();
    }

    let remembers = |report: &Report| report.lineage == Some(lineage) && !report.is_recovering;
    let meets_every_majority = |voters: &BTreeSet<NodeId>| {
        let heard = voters.iter().filter(|voter| reports.get(voter).is_some_and(remembers));
        heard.count() > voters.len() - majority(voters.len())
    };
    let is_informed = membership.get_joint_config().iter().all(meets_every_majority);
    let is_complete = membership.voter_ids().all(|it| it == node || reports.contains_key(&it));
    // A candidate that was not heard may still count a forgotten vote, until its call times out.
    let is_late_enough = waited >= CALL_TIMEOUT || !is_voter(membership, node);
    if !(is_complete || is_informed && is_late_enough) {
        return;
    }
    if !is_informed && !reports.is_empty() && replica.state.lock().admission.is_none() {
        warn!(
            "Most replicas of the Raft group {} have lost data. It goes on from the longest log",
            replica.id
        );
    }

    let term = related().map(|report| report.term).max().unwrap_or(0);
    if own.lineage.is_none() || own.term < term {
        let _paused = replica.pause().await;
        let mut state = replica.state.lock();
        let mut log = replica.storage.log.lock();
        if log.header.lineage != Some(lineage) {
            if log.has_history() {
                return;
            }
            (state.is_founder, state.membership, log.last) = (false, None, None);
            replica.storage.events.lock().restart_at(None, Condition::Empty);
            _ = log
                .edit_header(|it| *it = Header { lineage: Some(lineage), ..Header::empty(it.id) });
        }
        if log.use_up_term(term).is_err() {
            return;
        }
    }
    replica.storage.start_flush();
    replica.state.lock().admission = Some(Admission { required: longest.last_log_id, is_complete });
    replica.storage.changed.notify_one();
}
