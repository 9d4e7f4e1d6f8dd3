//! Publishes the node's statistics at intervals. nats-server peers forget a node that does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::client::System;
use crate::config::GLOBAL_ACCOUNT;

const INTERVAL: Duration = Duration::from_secs(10);
const COUNTS_INTERVAL: Duration = Duration::from_secs(30);

/// A new peer's interest arrives a little after its route. So after a change of peers the
/// heartbeat starts again from this gap, which doubles each time.
const FIRST_GAP: Duration = Duration::from_millis(20);

pub(super) async fn run(system: Arc<System>) {
    let node = &system.node;
    let mut peers =
        node.cluster.as_ref().map_or_else(|| watch::channel(Vec::new()).1, |it| it.peers());
    // A peer may have come before this task first ran.
    peers.mark_changed();
    let (subject, mut gap, mut counts_due) =
        (system.own_subject("STATSZ"), INTERVAL, Instant::now());
    loop {
        // Sampling here keeps the CPU percentage recent for a caller who seldom asks.
        node.usage();
        tokio::select! {
            () = sleep(gap) => {}
            Ok(()) = peers.changed() => {
                gap = FIRST_GAP;
                sleep(gap).await;
            }
        }
        system.announce(&subject, || system.report());
        if gap < INTERVAL || Instant::now() >= counts_due {
            let accounts = node.context.registry.used_accounts().into_iter();
            system.changes.note(accounts.filter(|account| &**account != GLOBAL_ACCOUNT));
            counts_due = Instant::now() + COUNTS_INTERVAL;
        }
        gap = INTERVAL.min(gap * 2);
    }
}
