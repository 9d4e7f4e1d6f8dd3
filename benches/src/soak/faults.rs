//! What goes wrong, one thing at a time, and how the soak waits for the cluster to heal.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::{sleep, timeout};

use super::checker::NODES;
use super::clients::{World, stuck_reader};
use super::cluster::{Member, SURVIVORS};

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    /// `SIGKILL`, and a restart after this long.
    Kill(Duration),
    /// `SIGSTOP` for too short a time to cost a route, so that no loss is excused.
    Pause(Duration),
    /// `SIGSTOP` until the peers have given the node up.
    Freeze(Duration),
    Reload,
    /// Fed from this node.
    StuckReader(usize),
}

impl Fault {
    /// A fault, and the node that it befalls.
    pub(super) fn pick(rng: &mut SmallRng) -> (Self, usize) {
        let (node, other) = (rng.random_range(0..NODES), rng.random_range(0..NODES));
        let (mortal, kind) = (rng.random_range(SURVIVORS..NODES), rng.random_range(0..16));
        let mut millis =
            |range: RangeInclusive<u64>| Duration::from_millis(rng.random_range(range));
        match kind {
            0..4 => (Self::Kill(millis(0..=3000)), mortal),
            4..8 => (Self::Pause(millis(500..=5000)), node),
            8..11 => (Self::Reload, node),
            11..15 => (Self::StuckReader(other), node),
            _ => (Self::Freeze(millis(18_000..=20_000)), node),
        }
    }

    /// Returns once the fault is over, and traffic flows between all nodes again.
    pub(super) async fn inflict(
        self,
        node: usize,
        members: &mut [Member],
        world: &World,
    ) -> Result<()> {
        if let Self::Kill(_) | Self::Freeze(_) = self {
            world.checker.borrow_mut().begin_outage(node, world.now());
        }
        match self {
            Self::Kill(time) => members[node].kill_for(time).await?,
            Self::Pause(time) | Self::Freeze(time) => members[node].freeze_for(time).await?,
            Self::Reload => members[node].reload().await?,
            Self::StuckReader(source) => {
                stuck_reader(&members[node].endpoint, &members[source].endpoint).await?;
            }
        }
        heal(world).await
    }
}

/// Waits until every resident hears news from every node, twice over with a pause between, since
/// a first route may yet be replaced. Then ends the outages.
pub(super) async fn heal(world: &World) -> Result<()> {
    for pause in [Duration::ZERO, Duration::from_millis(500)] {
        sleep(pause).await;
        let sent = world.checker.borrow().sent();
        let is_whole = || world.residents.iter().all(|reader| reader.borrow().is_past(sent));
        until(Duration::from_secs(30), is_whole)
            .await
            .context("the mesh is not whole after 30 s")?;
    }
    world.checker.borrow_mut().end_outages(world.now());
    Ok(())
}

pub(super) async fn until(limit: Duration, condition: impl Fn() -> bool) -> Option<()> {
    let polling = async {
        while !condition() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(limit, polling).await.ok()
}
