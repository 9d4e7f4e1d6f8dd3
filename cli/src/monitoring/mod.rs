//! Asks servers about themselves: by `$SYS` request or over HTTP, which give the same reports.

mod http;
mod reports;
mod system;

use anyhow::Context;

use crate::connection::Target;
use http::Endpoint;
pub(crate) use reports::{Connection, Connz, Routez, Varz};
use system::System;

/// The flag of the commands that inspect servers.
#[derive(clap::Args)]
pub(crate) struct MonitorArgs {
    /// Ask these monitoring ports, separated by commas, in place of the system account
    #[arg(short, long, value_name = "URL", env = "NATS_MONITOR_URL", hide_env_values = true)]
    monitor: Option<String>,
}

impl MonitorArgs {
    /// Empty if the system account is to be used.
    fn endpoints(&self, target: &Target) -> anyhow::Result<Vec<Endpoint>> {
        let urls =
            self.monitor.iter().flat_map(|list| list.split(',')).filter(|url| !url.is_empty());
        urls.map(|url| Endpoint::new(url, &target.dialer).context("invalid monitoring URL"))
            .collect()
    }
}

/// One node, and the channel over which its reports are requested.
pub(crate) struct Node(Channel);

enum Channel {
    Http(Endpoint),
    System { system: Box<System>, id: String },
}

impl Node {
    /// Finds the node with this name or id, else the first that is reached.
    pub(crate) async fn find(
        args: &MonitorArgs,
        target: &Target,
        name: Option<&str>,
    ) -> anyhow::Result<Self> {
        let endpoints = args.endpoints(target)?;
        if endpoints.is_empty() {
            let mut system = Box::new(System::connect(target).await?);
            let id = system.find_node(name).await?;
            return Ok(Self(Channel::System { system, id }));
        }
        let mut failure = anyhow::anyhow!("no node is named {:?}", name.unwrap_or_default());
        for endpoint in endpoints {
            match endpoint.get::<Varz>("varz", &[]).await {
                Ok(varz) if name.is_none_or(|name| varz.is_called(name)) => {
                    return Ok(Self(Channel::Http(endpoint)));
                }
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub(crate) async fn varz(&mut self) -> anyhow::Result<Varz> {
        match &mut self.0 {
            Channel::Http(endpoint) => endpoint.get("varz", &[]).await,
            Channel::System { system, id } => system.ask(id, "VARZ", serde_json::json!({})).await,
        }
    }

    /// The first `limit` connections in the server's order called `sort`.
    pub(crate) async fn connz(&mut self, sort: &str, limit: u32) -> anyhow::Result<Connz> {
        match &mut self.0 {
            Channel::Http(endpoint) => {
                endpoint.get("connz", &[("sort", sort), ("limit", &limit.to_string())]).await
            }
            Channel::System { system, id } => {
                system.ask(id, "CONNZ", serde_json::json!({"sort": sort, "limit": limit})).await
            }
        }
    }
}

/// What the nodes of a cluster said.
pub(crate) struct Survey {
    pub(crate) nodes: Vec<(Varz, Routez)>,
    /// Whether every node was asked, so that one missing from `nodes` has failed to answer.
    pub(crate) asked_all: bool,
    /// Why monitoring ports gave no answer.
    pub(crate) failures: Vec<anyhow::Error>,
}

pub(crate) async fn survey(args: &MonitorArgs, target: &Target) -> anyhow::Result<Survey> {
    let endpoints = args.endpoints(target)?;
    if endpoints.is_empty() {
        let nodes = System::connect(target).await?.survey().await?;
        return Ok(Survey { nodes, asked_all: true, failures: Vec::new() });
    }
    let ask = async |endpoint: &Endpoint| {
        anyhow::Ok((endpoint.get("varz", &[]).await?, endpoint.get("routez", &[]).await?))
    };
    let (mut nodes, mut failures) = (Vec::new(), Vec::new());
    for answer in futures::future::join_all(endpoints.iter().map(ask)).await {
        match answer {
            Ok(node) => nodes.push(node),
            Err(error) => failures.push(error),
        }
    }
    if nodes.is_empty() {
        return Err(failures.swap_remove(0));
    }
    Ok(Survey { nodes, asked_all: false, failures })
}
