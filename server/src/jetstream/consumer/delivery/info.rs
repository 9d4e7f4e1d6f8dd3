//! A consumer's info, as the API and monitoring show it.

use serde::Serialize;

use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::consumer::state::Position;
use crate::jetstream::group_view::ClusterInfo;
use crate::jetstream::time::{Nanos, Timestamp};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub created: Timestamp,
    /// Monitoring leaves it out unless it is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<ConsumerConfig>,
    pub delivered: Activity,
    pub ack_floor: Activity,
    pub num_ack_pending: usize,
    pub num_redelivered: u64,
    pub num_waiting: usize,
    pub num_pending: u64,
    /// Its stream's, on a clustered node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterInfo>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub push_bound: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub pause_remaining: Nanos,
    pub ts: Timestamp,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub priority_groups: Vec<GroupState>,
}

/// A position, and when it was last moved.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Activity {
    #[serde(flatten)]
    pub position: Position,
    #[serde(skip_serializing_if = "Timestamp::is_unset")]
    pub last_active: Timestamp,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct GroupState {
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_client_id: Option<String>,
    pub pinned_ts: Timestamp,
}

/// The reply to a `PAUSE` call.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct PauseState {
    pub paused: bool,
    pub pause_until: Timestamp,
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub pause_remaining: Nanos,
}

impl PauseState {
    pub fn of(config: &ConsumerConfig, now: Timestamp) -> Self {
        let pause_remaining = (config.pause_until - now).max(Nanos::ZERO);
        Self {
            paused: !pause_remaining.is_zero(),
            pause_until: config.pause_until,
            pause_remaining,
        }
    }
}
