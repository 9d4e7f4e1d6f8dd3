//! On a leader: brings the group's members to those that the owner wants, a step at a time.
//!
//! A new node is a learner until it is complete, and an old voter leaves only when every wanted
//! node votes. So a change never leaves fewer complete copies than there were.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;

use super::reads::confirm_leadership;
use super::state::{Replica, backoff, wait};
use crate::jetstream::raft::ids::{GroupId, NodeId};
use crate::jetstream::raft::types::{Membership, Version};

/// A learner that is more entries behind than this would hold up commits as a voter.
const MAX_LAG: u64 = 256;
const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

enum Step {
    Change(ChangeMembers<NodeId, Version>),
    HandOver(NodeId),
    /// A learner is catching up.
    Poll,
    Rest,
}

pub(super) async fn run(replica: &Replica) {
    let mut attempts = 0;
    loop {
        let wanted = replica.state.lock().wanted_members.clone();
        let step = match (wanted, replica.membership()) {
            (Some((version, wanted)), Some(current)) if replica.is_leader() => {
                next_step(replica, current.membership(), version, &wanted)
            }
            _ => Step::Rest,
        };
        match step {
            Step::Rest => {
                attempts = 0;
                replica.members_changed.notified().await;
                continue;
            }
            Step::Change(change) => {
                if Box::pin(commit(replica, change)).await.is_some() {
                    attempts = 0;
                    continue;
                }
            }
            Step::HandOver(successor) => {
                replica.state.lock().successor = Some(successor);
                replica.storage.changed.notify_one();
            }
            Step::Poll => {}
        }
        wait(&replica.members_changed, Some(backoff(FIRST_RETRY, LONGEST_RETRY, attempts))).await;
        attempts += 1;
    }
}

async fn commit(replica: &Replica, change: ChangeMembers<NodeId, Version>) -> Option<()> {
    confirm_leadership(replica).await?;
    let raft = replica.raft()?;
    raft.change_membership(change, false).await.ok()?;
    // The next step is planned from the instance's metrics, which follow its replies.
    raft.with_raft_state(|_| ()).await.ok()
}

fn next_step(
    replica: &Replica,
    current: &Membership,
    version: Version,
    wanted: &BTreeSet<NodeId>,
) -> Step {
    // This node's owner is behind an earlier leader's.
    if current.nodes().any(|(_, &added)| added > version) {
        return Step::Rest;
    }
    if let [_, .., target] = &current.get_joint_config()[..] {
        return Step::Change(ChangeMembers::ReplaceAllVoters(target.clone()));
    }
    let voters: BTreeSet<_> = current.voter_ids().collect();
    let learners: BTreeSet<_> = current.non_write_voter_ids().collect();
    let newcomers = wanted.iter().filter(|node| current.get_node(node).is_none());
    if newcomers.clone().next().is_some() {
        return Step::Change(ChangeMembers::AddNodes(newcomers.map(|&it| (it, version)).collect()));
    } else if !learners.is_subset(wanted) {
        return Step::Change(ChangeMembers::RemoveNodes(&learners - wanted));
    }
    let last = replica.storage.log.lock().last.map_or(0, |last| last.index);
    let complete: Vec<_> = learners.iter().filter(|&&it| replica.is_peer_complete(it)).collect();
    let is_near = |node: &NodeId| replica.matched(*node).is_some_and(|it| it + MAX_LAG >= last);
    let ready: BTreeSet<_> = complete.iter().map(|&&it| it).filter(is_near).collect();
    if !ready.is_empty() {
        return Step::Change(ChangeMembers::AddVoterIds(ready));
    } else if !complete.is_empty() {
        return Step::Poll;
    }
    // Only an operator takes a node out of the meta group, and that waits for no newcomer.
    let staying = &voters & wanted;
    if staying == voters || !learners.is_empty() && replica.id != GroupId::META {
        return Step::Rest;
    }
    if !wanted.contains(&replica.node()) {
        let successor = replica.successors().into_iter().rfind(|it| wanted.contains(it));
        return successor.map_or(Step::Rest, Step::HandOver);
    }
    Step::Change(ChangeMembers::ReplaceAllVoters(staying))
}
