//! The system account: `$SYS` requests and events, as nats-server's tools and peers expect them.
//!
//! The node is an ordinary subscriber and publisher in that account, so routes carry all of this
//! like any other traffic. All but listings are handled on the control thread.

mod changed_accounts;
mod claims;
mod client;
mod connection_counts;
mod events;
mod heartbeat;
mod inbox;
mod requests;
mod statistics;
mod user;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub(crate) use self::client::{ReloadRequest, System};
use crate::resolver::Admin;
use crate::snapshot::Observer;

/// Subscribes at once, and serves until `runtime` stops. Returns `None` without a system account.
pub(crate) fn start(
    node: Arc<Observer>,
    reloads: mpsc::Sender<ReloadRequest>,
    runtime: &Handle,
) -> Option<Arc<System>> {
    let (system, _entered) = (Arc::new(System::new(node, reloads)?), runtime.enter());
    requests::start(&system);
    events::start(&system);
    if let Some(resolver) = system.node.context.logins.resolver.get() {
        claims::start(&system, &Admin(resolver.clone()));
    }
    tokio::spawn(connection_counts::announce_changes(system.clone()));
    tokio::spawn(heartbeat::run(system.clone()));
    if let Some(cluster) = &system.node.cluster {
        connection_counts::follow_peers(&system, cluster);
    }
    Some(system)
}
