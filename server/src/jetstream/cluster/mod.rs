//! JetStream on a cluster: the controller, which runs this node's part of the meta group.
//!
//! | File | Job |
//! |---|---|
//! | `controller` | Applies the meta log, and passes on calls and the messages of peers |
//! | `presence` | Greets the peers, and notices a lack of a leader |
//! | `leader`, `decisions`, `rescue` | The meta leader's queue of calls, and what each changes |
//! | `survey` | Replies that are gathered from several nodes |
//! | `copies` | Starts and deletes this node's copies, as the meta state assigns them |
//! | `report` | The groups as monitoring shows them |
//!
//! What the nodes agree on is in `meta`, how they agree in `raft`, and a copy's own work in
//! `runtime/clustered`.

mod controller;
mod copies;
mod decisions;
mod leader;
mod presence;
mod report;
mod rescue;
mod survey;

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

pub(crate) use controller::{Settings, start};
pub(crate) use copies::Stored;
pub(crate) use report::{MetaCluster, RaftzOptions, check_health, meta_cluster, raftz};

use super::account::Accounts;
use super::membership::Membership;

/// How long each step of a hand-over may take.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

/// Has other nodes take over the groups that this one leads, and blocks until they have. Streams
/// go first and by themselves, so that each answers the publishes that it has taken.
pub(crate) fn hand_over(node: &Membership, accounts: &Accounts) {
    if node.is_leaving.swap(true, Relaxed) && !node.consensus.leads_any() {
        return;
    }
    node.waker.wake_by_ref();
    let mut views = Vec::new();
    for account in accounts.lock().values() {
        account.wake_streams();
        views.extend(account.catalog.lock().iter().filter_map(|(_, it)| it.group.clone()));
    }
    let own = node.consensus.id();
    wait_until(|| {
        views.retain(|view| {
            let status = view.status().filter(|status| status.leader == Some(own));
            status
                .is_some_and(|it| matches!(node.choose_heir(&it, &Default::default()), Ok(Some(_))))
        });
        views.is_empty()
    });
    node.consensus.hand_over();
    wait_until(|| !node.consensus.leads_any());
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANDOVER_PATIENCE;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
}
