//! An account's API on a clustered node.
//!
//! Every node hears every request. A call about one stream goes to the node's copy, if it has one,
//! and the others go to the node's controller; both know whether it is theirs to answer. Only one
//! node sends the refusals that need neither.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::route::{ClusterCall, Route};
use super::settings::ApiSettings;
use super::streams::{self, Refusal};
use crate::jetstream::account::StreamAccount;
use crate::jetstream::error::ApiError;
use crate::jetstream::group_view::Order;
use crate::jetstream::handle::{Call, Job};
use crate::jetstream::membership::{Membership, MetaCall, Task};
use crate::jetstream::origin_rules;
use crate::jetstream::port::Link;
use crate::jetstream::raft::NodeId;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::StreamConfig;

pub(super) struct ClusteredApi<'a> {
    pub node: &'a Membership,
    pub account: &'a StreamAccount,
    pub link: &'a Arc<Link>,
    pub settings: &'a ApiSettings,
}

impl ClusteredApi<'_> {
    /// Returns the refusal that this node must send, if any.
    pub fn dispatch(&self, route: Result<Route<'_>, ApiError>, request: Request) -> Refusal {
        let refusal = match route {
            Ok(route) => self.pass_on(route, request),
            Err(error) => Some((request, error)),
        };
        refusal.filter(|_| self.node.is_spokesman())
    }

    fn pass_on(&self, route: Route<'_>, request: Request) -> Refusal {
        let call = match route {
            Route::AccountInfo => MetaCall::AccountInfo,
            Route::Names => MetaCall::Names,
            Route::List => MetaCall::List,
            Route::PurgeAccount(name) => MetaCall::PurgeAccount(name.into()),
            Route::Delete(_) if !request.is_empty() => return Some((request, ApiError::NOT_EMPTY)),
            Route::Delete(name) => MetaCall::Delete(name.into()),
            Route::Create(name) => match self.read_config(name, &request) {
                Ok(config) => MetaCall::Create(config.into()),
                Err(error) => return Some((request, error)),
            },
            Route::Update(name) => {
                return match self.read_config(name, &request) {
                    Ok(config) => self.ask_stream(name, Call::Update(config.into()), request),
                    Err(error) => Some((request, error)),
                };
            }
            Route::Stream(name, call) => return self.ask_stream(name, call, request),
            Route::Consumer(call) => {
                let stream = call.stream().to_owned();
                return self.ask_stream(&stream, Call::Consumer(call), request);
            }
            Route::Cluster(call, names) => return self.ask_cluster(call, names, request),
        };
        self.ask_controller(call, request)
    }

    fn read_config(&self, name: &str, request: &Request) -> Result<StreamConfig, ApiError> {
        let mut config = streams::read_config(name, request, self.settings)?;
        let (state, scope) = (self.node.state.read(), self.account.scope.load());
        origin_rules::inherit_direct(&mut config, |name| state.config(&scope.account, name));
        Ok(config)
    }

    fn ask_cluster(&self, call: ClusterCall, names: &str, request: Request) -> Refusal {
        let (first, second) = names.split_once('.').unwrap_or((names, ""));
        let (account, stream) = (first.to_owned(), second.to_owned());
        let call = match call {
            ClusterCall::StepDown => return self.step_down(first, second, request),
            ClusterCall::ConsumerPeer => {
                let why = "changing a consumer's peers: it has its stream's, so change those";
                return Some((request, ApiError::unsupported(why)));
            }
            ClusterCall::ReplacePeer => MetaCall::ReplacePeer(names.into()),
            ClusterCall::CancelOwnMove => {
                let account = self.account.scope.load().account.clone();
                MetaCall::CancelMove { account, stream: names.into() }
            }
            ClusterCall::CancelMove => MetaCall::CancelMove { account, stream },
            ClusterCall::Move => MetaCall::Move { account, stream },
            ClusterCall::MetaStepDown => MetaCall::StepDown,
            ClusterCall::Rescue => MetaCall::Rescue,
            ClusterCall::RemoveServer => MetaCall::RemoveServer,
            ClusterCall::EvacuateServer => MetaCall::EvacuateServer,
        };
        self.ask_controller(call, request)
    }

    fn ask_controller(&self, call: MetaCall, request: Request) -> Refusal {
        let account = self.account.scope.load().account.clone();
        self.node.submit(Task { call, request, account, link: self.link.clone() });
        None
    }

    fn ask_stream(&self, name: &str, call: Call, request: Request) -> Refusal {
        if let Some(error) = self.find_fault(name) {
            return Some((request, error));
        }
        let stream = self.account.catalog.lock().get(name).cloned();
        stream?.send(Job::Call(call, request));
        None
    }

    fn step_down(&self, name: &str, consumer: &str, request: Request) -> Refusal {
        if let Some(error) = self.find_fault(name) {
            return Some((request, error));
        }
        let stream = self.account.catalog.lock().get(name).cloned()?;
        let consumer = Some(consumer.to_owned()).filter(|name| !name.is_empty());
        stream.group.as_ref()?.orders.lock().push(Order::StepDown(consumer, request));
        stream.waker.wake_by_ref();
        None
    }

    /// Why no copy will answer a call about this stream, if this node is the one to say so.
    fn find_fault(&self, name: &str) -> Option<ApiError> {
        if !self.node.is_spokesman() {
            return None;
        }
        let state = self.node.state.read();
        let Some(stream) = state.stream(&self.account.scope.load().account, name) else {
            let is_sure = self.node.is_leader.load(Relaxed);
            return Some(if is_sure { ApiError::STREAM_NOT_FOUND } else { ApiError::UNAVAILABLE });
        };
        let is_live = stream.is_hosted_by(&self.node.name) || {
            let live = self.node.live_nodes();
            stream.hosts().any(|host| live.contains(&NodeId::of(host)))
        };
        (!is_live).then_some(ApiError::OFFLINE)
    }
}
