//! The soak's five server processes, and what can be done to them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use midge_cli::connection::{ConnectOptions, Dialer};
use midge_cli::load::{Client, Endpoint};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::checker::NODES;
use crate::cores::Cores;
use crate::node::{Launch, Node, free_port};

/// The first nodes are everybody's seeds. They are never killed, so that a leak can show.
pub(super) const SURVIVORS: usize = 2;

/// Each reload raises it by a byte, which proves that the reload happened.
const FIRST_MAX_PAYLOAD: usize = 128 << 10;

pub(super) struct Member {
    launch: Launch,
    config: PathBuf,
    max_payload: usize,
    pub(super) endpoint: Endpoint,
    node: Node,
    /// The soak itself has killed the node.
    is_killed: bool,
}

pub(super) async fn start(
    program: &Path,
    flags: &[String],
    directory: &Path,
) -> Result<Vec<Member>> {
    let route_ports = (0..NODES).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
    let mut members = Vec::new();
    for (index, &route_port) in route_ports.iter().enumerate() {
        let config = directory.join(format!("node{index}.conf"));
        write_config(&config, FIRST_MAX_PAYLOAD)?;
        let launch = Launch::new(program, &directory.join(format!("node{index}.log")))?
            .flag("-c", config.display())
            .cluster(route_port, &route_ports[..index.min(SURVIVORS)])
            .flags(flags);
        let (endpoint, node) = (endpoint(launch.port)?, launch.start(Cores::Unpinned).await?);
        let max_payload = FIRST_MAX_PAYLOAD;
        members.push(Member { launch, config, max_payload, endpoint, node, is_killed: false });
    }
    Ok(members)
}

/// Clients of this endpoint wait out the longest freeze.
pub(super) fn endpoint(port: u16) -> Result<Endpoint> {
    let options = ConnectOptions { timeout: Duration::from_secs(60), ..ConnectOptions::default() };
    Ok(Endpoint { url: format!("127.0.0.1:{port}").parse()?, dialer: Dialer::new(options) })
}

fn write_config(path: &Path, max_payload: usize) -> Result<()> {
    Ok(fs::write(path, format!("max_payload: {max_payload}\nmax_pending: 4MB\n"))?)
}

impl Member {
    pub(super) fn pid(&self) -> u32 {
        self.node.pid()
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        if self.is_killed { Ok(()) } else { self.node.check_alive() }
    }

    pub(super) async fn kill_for(&mut self, time: Duration) -> Result<()> {
        self.is_killed = true;
        self.node.kill();
        sleep(time).await;
        self.node = self.launch.start(Cores::Unpinned).await?;
        self.is_killed = false;
        Ok(())
    }

    pub(super) async fn freeze_for(&self, time: Duration) -> Result<()> {
        self.node.signal(Signal::STOP)?;
        sleep(time).await;
        self.node.signal(Signal::CONT)
    }

    pub(super) async fn reload(&mut self) -> Result<()> {
        self.max_payload += 1;
        write_config(&self.config, self.max_payload)?;
        self.node.signal(Signal::HUP)?;
        let applied = async {
            while Client::open(&self.endpoint).await?.info().max_payload != self.max_payload {
                sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        timeout(Duration::from_secs(10), applied).await.context("the reload had no effect")?
    }
}
