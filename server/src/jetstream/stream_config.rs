//! A stream's config, as requests give it, replies show it and the store keeps it.
//!
//! `config_rules` fills in the defaults and checks it.

use midge_proto::Filter;
use serde::{Deserialize, Serialize};

use super::json::is_default;
use super::names::{self, Metadata};
use super::origin_config::OriginConfig;
use super::time::Nanos;

/// The highest sequence that a request may move a stream to. Clients read sequences as signed.
pub(crate) const MAX_SEQUENCE: u64 = 1 << 62;

/// A limit of a config as a number to compare with, where -1 is above everything.
#[inline]
pub(crate) fn limit(configured: i64) -> u64 {
    if configured > 0 { configured as u64 } else { u64::MAX }
}

/// Limits are -1 for none, once the defaults are filled in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StreamConfig {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub subjects: Vec<String>,
    pub retention: Retention,
    pub max_consumers: i64,
    pub max_msgs: i64,
    pub max_bytes: i64,
    pub max_age: Nanos,
    pub max_msgs_per_subject: i64,
    pub max_msg_size: i32,
    pub discard: Discard,
    pub storage: Storage,
    pub num_replicas: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub no_ack: bool,
    pub duplicate_window: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: Placement,
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: Option<OriginConfig>,
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<OriginConfig>,
    pub compression: Compression,
    #[serde(skip_serializing_if = "is_default")]
    pub first_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_transform: SubjectTransform,
    #[serde(skip_serializing_if = "is_default")]
    pub republish: Republish,
    pub allow_direct: bool,
    pub mirror_direct: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub discard_new_per_subject: bool,
    pub sealed: bool,
    pub deny_delete: bool,
    pub deny_purge: bool,
    pub allow_rollup_hdrs: bool,
    pub consumer_limits: StreamConsumerLimits,
    pub allow_msg_ttl: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_delete_marker_ttl: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,

    /// Set by a cluster's meta leader. Requests cannot set it, and replies do not show it.
    #[serde(rename = "midge_assigned", skip_serializing_if = "is_default")]
    pub assigned: Assigned,

    /// Belongs to the request, which has it among the config's fields.
    #[serde(skip_serializing)]
    pub pedantic: bool,

    // Features that midge lacks. They are read so that they can be refused by name.
    #[serde(skip_serializing)]
    pub template_owner: String,
    #[serde(skip_serializing)]
    pub allow_msg_counter: bool,
    #[serde(skip_serializing)]
    pub allow_atomic: bool,
    #[serde(skip_serializing)]
    pub allow_batched: bool,
    #[serde(skip_serializing)]
    pub allow_msg_schedules: bool,
    #[serde(skip_serializing)]
    pub persist_mode: PersistMode,
}

impl StreamConfig {
    /// The subjects of a config that has been checked.
    pub fn filters(&self) -> impl Iterator<Item = Filter<&[u8]>> {
        self.subjects.iter().filter_map(|subject| Filter::parse(subject).ok())
    }

    /// The stream that it mirrors, or its sources.
    pub fn origins(&self) -> impl Iterator<Item = &OriginConfig> {
        self.mirror.iter().chain(&self.sources)
    }

    /// The bytes that the stream takes from its account's and the server's limits, however empty.
    pub fn reservation(&self) -> u64 {
        self.max_bytes.try_into().unwrap_or(0)
    }

    /// The config with the metadata that replies add.
    pub fn shown(&self) -> Self {
        let required_level = self.allow_msg_ttl.into();
        let metadata = names::with_levels(&self.metadata, required_level);
        Self { metadata, assigned: Assigned::default(), ..self.clone() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Retention {
    #[default]
    Limits,
    Interest,
    WorkQueue,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Discard {
    #[default]
    Old,
    New,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Storage {
    #[default]
    File,
    Memory,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    #[default]
    None,
    S2,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PersistMode {
    #[default]
    Default,
    Async,
}

/// Ties a config, and so a stored stream, to the meta group's record of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Assigned {
    /// The id of the stream's Raft group. No other stream ever has it, even under the same name.
    pub group: u64,
    /// Rises with every change of the config or of the stream's nodes.
    pub revision: u64,
}

/// Means nothing without a cluster, and is kept as given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Placement {
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(skip_serializing)]
    pub preferred: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SubjectTransform {
    pub src: String,
    pub dest: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Republish {
    #[serde(skip_serializing_if = "is_default")]
    pub src: String,
    pub dest: String,
    #[serde(skip_serializing_if = "is_default")]
    pub headers_only: bool,
}

/// Defaults and ceilings for the stream's consumers; 0 for none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StreamConsumerLimits {
    #[serde(skip_serializing_if = "is_default")]
    pub inactive_threshold: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub max_ack_pending: i64,
}
