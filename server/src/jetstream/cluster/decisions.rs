//! What the meta leader makes of each call: the changes to commit, and the reply that follows.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::survey::{self, Purpose};
use crate::config::AccountJetStream;
use crate::jetstream::api::lists::{LIST_PAGE, NAMES_PAGE};
use crate::jetstream::claims;
use crate::jetstream::error::ApiError;
use crate::jetstream::membership::{Membership, MetaCall, Task};
use crate::jetstream::meta::{self, Assignment, Change, Occasion, Planner};
use crate::jetstream::raft::NodeId;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::StreamConfig;

const NOT_A_MEMBER: ApiError = ApiError::fixed(400, 10044, "server is not a member of the cluster");
const NOT_A_PEER: ApiError = ApiError::fixed(400, 10040, "peer not a member");

/// How a call is answered once its changes are committed.
pub(super) enum Sequel {
    Reply(Value),
    /// The stream's leader replies.
    Delegate(Arc<Assignment>, Occasion),
    Survey(Purpose),
    /// The meta group is handed to this node.
    StepDown(Option<NodeId>),
}

pub(super) type Decision = Result<(Vec<Change>, Sequel), ApiError>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PeerRequest {
    peer: String,
    peer_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MoveRequest {
    server: String,
    cluster: String,
    domain: String,
    tags: Vec<String>,
}

pub(super) struct Decider<'a> {
    pub node: &'a Membership,
    pub planner: Planner<'a>,
    /// Those of the caller's account.
    pub limits: AccountJetStream,
}

impl Decider<'_> {
    pub fn decide(&self, task: &Task) -> Decision {
        let (planner, state, request) = (&self.planner, self.planner.state, &task.request);
        let at_once = |sequel| Ok((Vec::new(), sequel));
        match &task.call {
            MetaCall::AccountInfo => at_once(Sequel::Survey(Purpose::AccountInfo)),
            MetaCall::List => {
                at_once(Sequel::Survey(Purpose::List(survey::page(state, task, LIST_PAGE)?)))
            }
            MetaCall::Names => {
                let page = survey::page(state, task, NAMES_PAGE)?.map(|streams| {
                    let names: Vec<_> = streams.iter().map(|it| &it.config.name).collect();
                    json!({"streams": (!names.is_empty()).then_some(names)})
                });
                at_once(Sequel::Reply(json!(page)))
            }
            MetaCall::Create(config) => self.create(&task.account, config),
            MetaCall::Update { group, config, leader } => {
                let old = state.group(*group).ok_or(ApiError::STREAM_NOT_FOUND)?;
                let new = planner.update(old, &self.limits, config, leader)?;
                Ok(assign(new, |new| Sequel::Delegate(new, Occasion::Updated)))
            }
            MetaCall::Delete(name) => {
                let stream = self.stream(&task.account, name)?.clone();
                let change = Change::Unassign { group: stream.group() };
                Ok((vec![change], Sequel::Survey(Purpose::Deletion(stream))))
            }
            MetaCall::PurgeAccount(name) => {
                let streams = state.account(name).into_iter().flat_map(|it| it.by_name.values());
                let changes = streams.map(|it| Change::Unassign { group: it.group() }).collect();
                Ok((changes, Sequel::Reply(json!({"initiated": true}))))
            }
            MetaCall::ReplacePeer(name) => {
                let old = self.stream(&task.account, name)?;
                let peer = named_peer(request, &old.peers)?.ok_or(NOT_A_PEER)?;
                let no_spare = |_| ApiError::fixed(503, 10075, "peer remap failed");
                Ok(assign(planner.replace_peer(old, peer, &[]).map_err(no_spare)?, |_| success()))
            }
            MetaCall::Move { account, stream } => {
                self.move_copy(self.stream(account, stream)?, request)
            }
            MetaCall::CancelMove { account, stream } => {
                Ok(assign(planner.cancel_move(self.stream(account, stream)?)?, show_config))
            }
            MetaCall::RemoveServer => self.remove_server(request),
            MetaCall::EvacuateServer => {
                let name = named_peer(request, state.members.keys())?.ok_or(NOT_A_MEMBER)?;
                Ok((planner.evacuate(name, false), success()))
            }
            MetaCall::StepDown => {
                at_once(Sequel::StepDown(self.node.choose_heir(&self.node.meta.status(), request)?))
            }
            // The controller answers it on every node.
            MetaCall::Rescue => Err(ApiError::BAD_REQUEST),
        }
    }

    fn stream(&self, account: &str, name: &str) -> Result<&Arc<Assignment>, ApiError> {
        self.planner.state.stream(account, name).ok_or(ApiError::STREAM_NOT_FOUND)
    }

    fn create(&self, account: &str, config: &StreamConfig) -> Decision {
        let Some(old) = self.planner.state.stream(account, &config.name) else {
            claims::check_unsealed(config)?;
            let new = self.planner.create(account, &self.limits, config.clone())?;
            return Ok(assign(new, |new| Sequel::Delegate(new, Occasion::Created)));
        };
        if *old.config != (StreamConfig { assigned: old.config.assigned, ..config.clone() }) {
            return Err(ApiError::NAME_IN_USE);
        }
        Ok((Vec::new(), Sequel::Delegate(old.clone(), Occasion::CreatedBefore)))
    }

    fn move_copy(&self, old: &Assignment, request: &Request) -> Decision {
        let MoveRequest { server, cluster, tags, .. } = request.parse()?;
        if !cluster.is_empty() && cluster != self.node.cluster {
            return Err(meta::no_peers([format!("no cluster is called '{cluster}'")]));
        } else if !old.peers.contains(&server) {
            return Err(NOT_A_PEER);
        } else if old.transition.is_some() {
            return Err(ApiError::fixed(400, 10124, "stream move already in progress"));
        }
        Ok(assign(self.planner.replace_peer(old, &server, &tags)?, show_config))
    }

    fn remove_server(&self, request: &Request) -> Decision {
        let members = &self.planner.state.members;
        let name = named_peer(request, members.keys())?.ok_or(NOT_A_MEMBER)?;
        let status = self.node.meta.status();
        let is_member = |id: NodeId| members.keys().any(|name| NodeId::of(name) == id);
        if status.members.iter().any(|it| it.is_voter && !is_member(it.id)) {
            let busy = "cluster member change is in progress";
            return Err(ApiError::fixed(400, 10202, busy));
        } else if members.len() == 1 {
            return Err(ApiError::bad_request("the last member cannot be removed"));
        }
        let consensus = &self.node.consensus;
        let peer = consensus.peers().into_iter().find(|peer| peer.id == NodeId::of(name));
        let run =
            if *name == self.node.name { Some(consensus.run()) } else { peer.map(|it| it.run) };
        let mut changes = self.planner.evacuate(name, true);
        changes.push(Change::Remove { name: name.clone(), run });
        Ok((changes, success()))
    }
}

fn assign(
    stream: Assignment,
    sequel: impl FnOnce(Arc<Assignment>) -> Sequel,
) -> (Vec<Change>, Sequel) {
    let stream = Arc::new(stream);
    (vec![Change::Assign(stream.clone())], sequel(stream))
}

fn success() -> Sequel {
    Sequel::Reply(json!({"success": true}))
}

fn show_config(stream: Arc<Assignment>) -> Sequel {
    let (config, created) = (stream.config.shown(), stream.created);
    Sequel::Reply(json!({"success": true, "config": config, "created": created}))
}

/// The one of `nodes` that a request names, by its name or by its peer id.
fn named_peer<'a>(
    request: &Request,
    nodes: impl IntoIterator<Item = &'a String>,
) -> Result<Option<&'a String>, ApiError> {
    let PeerRequest { peer, peer_id } = request.parse()?;
    let given = if peer_id.is_empty() { peer } else { peer_id };
    if given.is_empty() {
        return Err(ApiError::BAD_REQUEST);
    }
    Ok(nodes.into_iter().find(|name| **name == given || NodeId::of(name).to_string() == given))
}
