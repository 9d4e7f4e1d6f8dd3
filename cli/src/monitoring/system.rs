//! Reports by request to `$SYS.REQ.SERVER`, which only the system account may use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use midge_proto::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Routez, Varz};
use crate::connection::{ClientError, Requester, Target};
use crate::message::parse_subject;

const ACCESS_NEEDED: &str =
    "this needs a user of the system account, or a monitoring port: --monitor http://HOST:8222";

/// In place of a node's id, it addresses all nodes.
const EVERY_NODE: &str = "PING";

#[derive(Deserialize)]
struct Response<T> {
    data: Option<T>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    description: String,
}

pub(super) struct System {
    requester: Requester,
    timeout: Duration,
    /// When to stop waiting for answers to the latest request.
    deadline: Instant,
}

impl System {
    /// Connects, and checks that this user gets answers.
    pub(super) async fn connect(target: &Target) -> anyhow::Result<Self> {
        let requester = Requester::connect(target).await?;
        let mut system = Self { requester, timeout: target.timeout(), deadline: Instant::now() };
        system.send(&system.local_id(), "VARZ", json!({}))?;
        match system.requester.reply(system.deadline).await {
            Ok(Some(_)) => Ok(system),
            Ok(None) | Err(ClientError::NoResponders(_) | ClientError::MessageRefused(_)) => {
                bail!(ACCESS_NEEDED)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn local_id(&self) -> String {
        self.requester.info().server_id.clone()
    }

    /// The id of the node with this name or id, else of the node that we are connected to.
    pub(super) async fn find_node(&mut self, name: Option<&str>) -> anyhow::Result<String> {
        let Some(name) = name else { return Ok(self.local_id()) };
        self.send(EVERY_NODE, "VARZ", json!({}))?;
        while let Some(varz) = self.next_answer::<Varz>().await? {
            if varz.is_called(name) {
                return Ok(varz.server_id);
            }
        }
        bail!("no node named {name:?} answered within {:?}", self.timeout)
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &mut self,
        id: &str,
        report: &str,
        options: Value,
    ) -> anyhow::Result<T> {
        self.send(id, report, options)?;
        let answer = self.next_answer().await?;
        answer.ok_or_else(|| anyhow!("timeout: the node did not answer within {:?}", self.timeout))
    }

    /// The reports of the nodes that routes connect to ours. Gateways may bring in others.
    pub(super) async fn survey(&mut self) -> anyhow::Result<Vec<(Varz, Routez)>> {
        self.send(EVERY_NODE, "ROUTEZ", json!({}))?;
        let (local_id, mut answers) = (self.local_id(), BTreeMap::new());
        while !members(&local_id, &answers).iter().all(|id| answers.contains_key(id)) {
            let Some(routez) = self.next_answer::<Routez>().await? else { break };
            answers.insert(routez.server_id.clone(), routez);
        }
        let mut nodes = Vec::new();
        for id in members(&local_id, &answers) {
            if let Some(routez) = answers.remove(&id) {
                nodes.push((self.ask(&id, "VARZ", json!({})).await?, routez));
            }
        }
        Ok(nodes)
    }

    fn send(&mut self, id: &str, report: &str, options: Value) -> anyhow::Result<()> {
        let (subject, body) = (format!("$SYS.REQ.SERVER.{id}.{report}"), options.to_string());
        self.deadline = Instant::now() + self.timeout;
        Ok(self
            .requester
            .send(Message::new(parse_subject(subject.as_bytes())?, body.as_bytes()))?)
    }

    async fn next_answer<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let reply = match self.requester.reply(self.deadline).await {
            Ok(Some(reply)) => reply,
            Ok(None) => return Ok(None),
            Err(ClientError::NoResponders(_)) => bail!("the node is gone"),
            Err(error) => return Err(error.into()),
        };
        match serde_json::from_slice(&reply.payload).context("the node's report is malformed")? {
            Response { error: Some(error), .. } => bail!("the node refused: {}", error.description),
            Response { data, .. } => data.context("the node's report is empty").map(Some),
        }
    }
}

/// The ids that can be reached from `start` over the routes reported so far.
fn members(start: &str, answers: &BTreeMap<String, Routez>) -> BTreeSet<String> {
    let (mut found, mut unvisited) = (BTreeSet::new(), vec![start]);
    while let Some(id) = unvisited.pop() {
        // A route has no id until its handshake is over.
        if !id.is_empty() && found.insert(id.to_owned()) {
            let routes = answers.get(id).into_iter().flat_map(|routez| &routez.routes);
            unvisited.extend(routes.map(|route| &*route.remote_id));
        }
    }
    found
}
