//! The calls about a whole account: its use and limits, and its streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::Filter;
use serde::{Deserialize, Serialize};

use crate::config::Tiers;
use crate::jetstream::account::StreamAccount;
use crate::jetstream::error::ApiError;
use crate::jetstream::handle::StreamHandle;
use crate::jetstream::info::{ApiStats, Paged, StreamInfo, Usage};
use crate::jetstream::request::Request;

pub(crate) const NAMES_PAGE: usize = 1024;
pub(crate) const LIST_PAGE: usize = 256;

#[derive(Serialize)]
pub(crate) struct AccountInfo {
    #[serde(flatten)]
    total: Tier,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tiers: BTreeMap<&'static str, Tier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    api: ApiStats,
}

#[derive(Serialize)]
struct Tier {
    #[serde(flatten)]
    usage: Usage,
    streams: usize,
    consumers: u64,
    limits: Limits,
}

/// -1 is no limit.
#[derive(Serialize)]
struct Limits {
    max_memory: i64,
    max_storage: i64,
    max_streams: i64,
    max_consumers: i64,
    max_ack_pending: i64,
    memory_max_stream_bytes: i64,
    storage_max_stream_bytes: i64,
    max_bytes_required: bool,
}

pub(crate) fn account_info(account: &StreamAccount) -> AccountInfo {
    let (catalog, scope) = (account.catalog.lock(), account.scope.load());
    let shown = |limit: Option<u64>| limit.and_then(|limit| limit.try_into().ok()).unwrap_or(-1);
    let limits = catalog.limits;
    let tier = || Tier {
        usage: Usage::of(&account.quotas),
        streams: catalog.len(),
        consumers: account.consumers.load(Relaxed),
        limits: Limits {
            max_memory: shown(limits.max_memory),
            max_storage: shown(limits.max_storage),
            max_streams: shown(limits.max_streams),
            max_consumers: shown(limits.max_consumers),
            max_ack_pending: shown(limits.max_ack_pending),
            memory_max_stream_bytes: shown(limits.memory_max_stream_bytes),
            storage_max_stream_bytes: shown(limits.storage_max_stream_bytes),
            max_bytes_required: limits.max_bytes_required,
        },
    };
    AccountInfo {
        total: tier(),
        tiers: (limits.tiers == Tiers::SingleReplica).then(|| ("R1", tier())).into_iter().collect(),
        domain: scope.domain.clone(),
        api: ApiStats::sum([&*scope.calls]),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ListRequest {
    pub offset: i64,
    /// Keeps the streams that have a subject in common with it.
    pub subject: String,
}

#[derive(Serialize)]
pub(super) struct Streams<T> {
    streams: T,
}

type Names = Vec<Arc<str>>;

/// Clients expect `null` when there are no names, and `[]` when there are no infos.
pub(super) fn names(
    account: &StreamAccount,
    request: &Request,
) -> Result<Paged<Streams<Option<Names>>>, ApiError> {
    let page = page(account, request, NAMES_PAGE, |name, _| name.clone())?;
    Ok(page.map(|names| Streams { streams: Some(names).filter(|names| !names.is_empty()) }))
}

pub(super) fn list(
    account: &StreamAccount,
    request: &Request,
) -> Result<Paged<Streams<Vec<StreamInfo>>>, ApiError> {
    let scope = account.scope.load();
    let info =
        |_: &_, stream: &StreamHandle| StreamInfo::new(stream.summary.lock().clone(), &scope);
    Ok(page(account, request, LIST_PAGE, info)?.map(|streams| Streams { streams }))
}

fn page<T>(
    account: &StreamAccount,
    request: &Request,
    limit: usize,
    show: impl Fn(&Arc<str>, &StreamHandle) -> T,
) -> Result<Paged<Vec<T>>, ApiError> {
    let ListRequest { offset, subject } = request.parse()?;
    let (catalog, offset) = (account.catalog.lock(), offset.try_into().unwrap_or(0));
    let (total, page) = if subject.is_empty() {
        let streams = catalog.iter().skip(offset).take(limit);
        (catalog.len(), streams.map(|(name, stream)| show(name, stream)).collect())
    } else {
        let names = Filter::parse(&subject).map(|it| catalog.overlapping(it)).unwrap_or_default();
        let shown = names.iter().skip(offset).take(limit);
        (names.len(), shown.filter_map(|name| Some(show(name, catalog.get(name)?))).collect())
    };
    Ok(Paged { total, offset: offset.min(total), limit, page })
}
