//! Streams and accounts, as replies and monitoring show them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::group_view::ClusterInfo;
use super::json::is_default;
use super::origin_config::OriginInfos;
use super::quota::Quotas;
use super::scope::{CallCounts, Scope};
use super::stream_config::StreamConfig;
use super::time::Timestamp;
use crate::client::API_LEVEL;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub first_ts: Timestamp,
    pub last_seq: u64,
    pub last_ts: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub num_subjects: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub subjects: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub num_deleted: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Arc<Lost>>,
    pub consumer_count: u64,
}

/// Messages that damage has taken.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Lost {
    pub msgs: Vec<u64>,
    pub bytes: u64,
}

/// What a stream tells of itself after each turn, so that lists and monitoring never wait for it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Summary {
    pub config: Arc<StreamConfig>,
    pub created: Timestamp,
    pub state: StreamState,
    pub origins: OriginInfos,
    /// Why the stream takes no more writes.
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct StreamInfo {
    config: StreamConfig,
    created: Timestamp,
    pub state: StreamState,
    #[serde(flatten)]
    origins: OriginInfos,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterInfo>,
    ts: Timestamp,
}

impl StreamInfo {
    pub fn new(summary: Summary, scope: &Scope) -> Self {
        Self {
            config: summary.config.shown(),
            created: summary.created,
            state: summary.state,
            origins: summary.origins,
            domain: scope.domain.clone(),
            cluster: Some(scope.cluster_info()),
            ts: Timestamp::now(),
        }
    }
}

/// A reply that holds one page of a list.
#[derive(Serialize)]
pub(crate) struct Paged<T> {
    pub total: usize,
    pub offset: usize,
    pub limit: usize,
    #[serde(flatten)]
    pub page: T,
}

impl<T> Paged<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Paged<U> {
        let Self { total, offset, limit, page } = self;
        Paged { total, offset, limit, page: change(page) }
    }
}

/// The bytes that an account or the node uses and has reserved.
#[derive(Serialize)]
pub(crate) struct Usage {
    pub memory: u64,
    pub storage: u64,
    pub reserved_memory: u64,
    pub reserved_storage: u64,
}

impl Usage {
    pub fn of(Quotas { memory, file }: &Quotas) -> Self {
        Self {
            memory: memory.used(),
            storage: file.used(),
            reserved_memory: memory.reserved(),
            reserved_storage: file.reserved(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct ApiStats {
    level: u8,
    total: u64,
    errors: u64,
}

impl ApiStats {
    pub fn sum<'a>(accounts: impl IntoIterator<Item = &'a CallCounts>) -> Self {
        let mut stats = Self { level: API_LEVEL, total: 0, errors: 0 };
        for calls in accounts {
            stats.total += calls.total.load(Relaxed);
            stats.errors += calls.errors.load(Relaxed);
        }
        stats
    }
}
