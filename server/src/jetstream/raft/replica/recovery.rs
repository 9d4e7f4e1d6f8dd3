//! Gets a replica that is empty, damaged, far behind or without a quorum back into its group.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::state::{Founding, Replica, backoff, wait};
use super::{admission, founding, refill, rescue};
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::net::Request;

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LONGEST_RETRY: Duration = Duration::from_millis(400);

pub(super) async fn run(replica: &Replica) {
    let (started, mut attempts) = (Instant::now(), 0);
    loop {
        let has_work = Box::pin(step(replica, started)).await;
        attempts = if has_work { attempts + 1 } else { 0 };
        let pause = has_work.then(|| backoff(FIRST_RETRY, LONGEST_RETRY, attempts - 1));
        wait(&replica.recovery_changed, pause).await;
    }
}

/// Says whether to try again later.
async fn step(replica: &Replica, started: Instant) -> bool {
    let has_failed = replica.storage.log.lock().failure().is_some();
    if has_failed || !replica.state.lock().is_wanted() {
        return false;
    }
    let has_history = replica.storage.log.lock().has_history();
    let is_admitted = replica.state.lock().admission.is_some();
    // Without a leader, the log that an admission asked for may never come.
    let needs_survey = replica.is_recovering() && (!is_admitted || replica.leader().is_none());
    if !has_history && founding::is_under_way(replica) {
        return true;
    }
    if !has_history || needs_survey {
        let began = Instant::now();
        let reports = replica.survey(&contacts(replica), Request::Inspect).await;
        if has_history || reports.values().any(|report| report.lineage.is_some()) {
            admission::consider(replica, reports, began - started).await;
        } else {
            founding::attempt(replica, &reports, began - started).await;
        }
    }
    let lacks_state = refill::run(replica).await;
    let awaits_rescue = rescue::attempt(replica).await;
    !has_history || needs_survey || lacks_state || awaits_rescue
}

/// The nodes that may have this group.
fn contacts(replica: &Replica) -> BTreeSet<NodeId> {
    let mut contacts = replica.peers();
    match &replica.founding {
        Founding::Members { members, .. } => contacts.extend(members),
        Founding::Cluster { .. } => contacts.extend(replica.network.live_peers()),
    }
    contacts.extend(&replica.state.lock().contacts);
    contacts.remove(&replica.node());
    contacts
}
