//! JetStream as monitoring shows it: `/jsz`, `/raftz` and its part of `/varz`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::account::StreamAccount;
use super::cluster::{self, MetaCluster, RaftzOptions};
use super::consumer::ConsumerInfo;
use super::group_view::ClusterInfo;
use super::handle::{Job, StreamHandle};
use super::info::{ApiStats, StreamState, Usage};
use super::json::is_default;
use super::origin_config::OriginInfos;
use super::service::JetStream;
use super::stream_config::StreamConfig;
use super::time::{Nanos, Timestamp};

const DEFAULT_PAGE: usize = 1024;
/// How long a report waits for busy streams to describe their consumers.
const PATIENCE: Duration = Duration::from_secs(2);

/// The `jetstream` member of `/varz`, and the head of `/jsz`.
#[derive(Serialize)]
pub(crate) struct Overview {
    config: Config,
    stats: Stats,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<MetaCluster>,
    limits: Limits,
}

#[derive(Serialize)]
struct Config {
    max_memory: u64,
    max_storage: u64,
    store_dir: String,
    sync_interval: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    sync_always: bool,
    #[serde(skip_serializing_if = "is_default")]
    domain: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    strict: bool,
}

#[derive(Serialize)]
struct Stats {
    #[serde(flatten)]
    usage: Usage,
    accounts: usize,
    ha_assets: usize,
    api: ApiStats,
}

#[derive(Serialize)]
struct Limits {
    #[serde(skip_serializing_if = "is_default")]
    max_request_batch: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    max_ack_pending: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    max_duplicate_window: Option<Nanos>,
    #[serde(skip_serializing_if = "is_default")]
    default_max_consumers: Option<u64>,
}

/// What `/jsz` should show beyond its totals, with the names of the system account's request.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct JszOptions {
    pub account: String,
    pub accounts: bool,
    pub streams: bool,
    pub consumer: bool,
    pub config: bool,
    pub raft: bool,
    /// Only the meta leader answers.
    pub leader_only: bool,
    pub stream_leader_only: bool,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Serialize)]
pub(crate) struct Jsz {
    #[serde(flatten)]
    stats: Stats,
    config: Config,
    limits: Limits,
    streams: usize,
    consumers: u64,
    messages: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta_cluster: Option<MetaCluster>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    account_details: Vec<AccountDetail>,
    /// The number of accounts.
    total: usize,
}

#[derive(Serialize)]
pub(crate) struct AccountDetail {
    name: String,
    id: String,
    /// Here the reservations are the account's limits, and 0 if it has none.
    #[serde(flatten)]
    usage: Usage,
    accounts: usize,
    ha_assets: usize,
    api: ApiStats,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stream_detail: Vec<StreamDetail>,
}

#[derive(Serialize)]
struct StreamDetail {
    name: String,
    created: Timestamp,
    cluster: ClusterInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<StreamConfig>,
    state: StreamState,
    #[serde(flatten)]
    origins: OriginInfos,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumer_detail: Vec<ConsumerInfo>,
    #[serde(skip_serializing_if = "is_default")]
    stream_raft_group: String,
}

/// Takes JetStream's reports.
#[derive(Clone, Copy)]
pub(crate) struct Reporter<'a>(pub &'a JetStream);

impl Reporter<'_> {
    /// The accounts that have JetStream, in the order of their names.
    pub(super) fn accounts(self) -> Vec<Arc<StreamAccount>> {
        self.0.accounts.lock().values().filter(|account| account.is_enabled()).cloned().collect()
    }

    pub(super) fn account(self, name: &str) -> Option<Arc<StreamAccount>> {
        self.0.accounts.lock().get(name).filter(|account| account.is_enabled()).cloned()
    }

    pub fn overview(self) -> Overview {
        let (options, quotas) = (self.0.options.load(), &self.0.node.quotas);
        let scopes: Vec<_> = self.accounts().iter().map(|it| it.scope.load_full()).collect();
        let node = self.0.node.cluster.get();
        let groups = || {
            let streams = self.accounts().into_iter().flat_map(|account| streams_of(&account));
            streams
                .filter(|it| it.group.as_ref().is_some_and(|it| it.group.load().is_some()))
                .count()
        };
        Overview {
            meta: node.map(|node| cluster::meta_cluster(node)),
            config: Config {
                max_memory: quotas.memory.limit().unwrap_or_default(),
                max_storage: quotas.file.limit().unwrap_or_default(),
                store_dir: self.0.folder.display().to_string(),
                sync_interval: options.sync_interval.unwrap_or_default().into(),
                sync_always: options.sync_interval.is_none(),
                domain: options.domain.clone(),
                strict: options.strict,
            },
            stats: Stats {
                usage: Usage::of(quotas),
                accounts: scopes.len(),
                ha_assets: node.map_or(0, |_| 1 + groups()),
                api: ApiStats::sum(scopes.iter().map(|scope| &*scope.calls)),
            },
            limits: Limits {
                max_request_batch: options.limits.max_request_batch,
                max_ack_pending: options.limits.max_ack_pending,
                max_duplicate_window: options.limits.duplicate_window.map(Into::into),
                default_max_consumers: options.limits.default_max_consumers,
            },
        }
    }

    pub fn jsz(self, options: &JszOptions) -> Jsz {
        let (Overview { config, stats, meta, limits }, accounts) =
            (self.overview(), self.accounts());
        let streams: Vec<_> = accounts.iter().flat_map(|account| streams_of(account)).collect();
        let sum = |part: fn(&StreamState) -> u64| {
            streams.iter().map(|stream| part(&stream.summary.lock().state)).sum()
        };
        let shown = if !options.account.is_empty() {
            Vec::from_iter(self.account(&options.account))
        } else if options.accounts || options.streams || options.consumer {
            let limit = if options.limit == 0 { DEFAULT_PAGE } else { options.limit };
            accounts.iter().skip(options.offset).take(limit).cloned().collect()
        } else {
            Vec::new()
        };
        let deadline = Instant::now() + PATIENCE;
        Jsz {
            stats,
            config,
            limits,
            streams: streams.len(),
            consumers: sum(|state| state.consumer_count),
            messages: sum(|state| state.messages),
            bytes: sum(|state| state.bytes),
            meta_cluster: meta,
            account_details: shown.iter().map(|it| detail(it, options, deadline)).collect(),
            total: accounts.len(),
        }
    }

    /// Whether this node is a clustered one that is not the meta leader.
    pub fn is_follower(self) -> bool {
        self.0.node.cluster.get().is_some_and(|node| !node.is_leader.load(Relaxed))
    }

    /// `None` without a cluster.
    pub fn raftz(self, options: &RaftzOptions) -> Option<serde_json::Value> {
        let system = self.0.node.system.load();
        let system = system.as_ref().map_or("$SYS", |link| link.account.name());
        Some(cluster::raftz(self.0.node.cluster.get()?, &self.0.accounts, system, options))
    }

    pub fn account_detail(self, name: &str, options: &JszOptions) -> Option<AccountDetail> {
        Some(detail(&*self.account(name)?, options, Instant::now() + PATIENCE))
    }
}

pub(super) fn streams_of(account: &StreamAccount) -> Vec<Arc<StreamHandle>> {
    account.catalog.lock().iter().map(|(_, stream)| stream.clone()).collect()
}

fn detail(account: &StreamAccount, options: &JszOptions, deadline: Instant) -> AccountDetail {
    let (scope, quotas) = (account.scope.load(), &account.quotas);
    let mut streams =
        if options.streams || options.consumer { streams_of(account) } else { Vec::new() };
    if options.stream_leader_only {
        streams.retain(|it| it.group.as_ref().is_none_or(|group| group.is_serving.load(Relaxed)));
    }
    // All are asked before any is waited for.
    let answers: Vec<_> = streams.iter().map(|stream| ask_for_consumers(stream, options)).collect();
    let stream_detail = streams.iter().zip(answers).map(|(stream, answer)| {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let mut consumers = answer.recv_timeout(time_left).unwrap_or_default();
        consumers.iter_mut().filter(|_| !options.config).for_each(|info| info.config = None);
        let summary = stream.summary.lock().clone();
        let group = stream.group.as_ref().map(|group| group.describe());
        consumers.iter_mut().for_each(|info| info.cluster.clone_from(&group));
        let cluster = group.unwrap_or_else(|| scope.cluster_info());
        StreamDetail {
            stream_raft_group: if options.raft {
                cluster.raft_group.clone()
            } else {
                String::new()
            },
            name: summary.config.name.clone(),
            created: summary.created,
            cluster,
            config: options.config.then(|| summary.config.shown()),
            state: summary.state,
            origins: summary.origins,
            consumer_detail: consumers,
        }
    });
    AccountDetail {
        name: scope.account.clone(),
        id: scope.account.clone(),
        usage: Usage {
            reserved_memory: quotas.memory.limit().unwrap_or(0),
            reserved_storage: quotas.file.limit().unwrap_or(0),
            ..Usage::of(quotas)
        },
        accounts: 0,
        ha_assets: 0,
        api: ApiStats::sum([&*scope.calls]),
        stream_detail: stream_detail.collect(),
    }
}

/// The answer ends at once, without a value, if there is nothing to ask.
fn ask_for_consumers(
    stream: &StreamHandle,
    options: &JszOptions,
) -> mpsc::Receiver<Vec<ConsumerInfo>> {
    let (asker, answer) = mpsc::channel();
    if options.consumer && stream.summary.lock().state.consumer_count > 0 {
        stream.send(Job::ListConsumers(asker));
    }
    answer
}
