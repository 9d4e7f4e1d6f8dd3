//! The config as the API shows it. Commands and checkpoints hold the same JSON.

use midge_proto::Filter;
use midge_store::Selector;
use serde::{Deserialize, Serialize};

use crate::jetstream::names::Metadata;
use crate::jetstream::time::{Nanos, Timestamp};

/// Zero, `false` and the empty string mean "unset" in every field.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ConsumerConfig {
    #[serde(skip_serializing_if = "is_unset")]
    pub durable_name: String,
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub description: String,
    pub deliver_policy: DeliverPolicy,
    #[serde(skip_serializing_if = "is_unset")]
    pub opt_start_seq: u64,
    /// Go's zero time is a valid start, so it has to differ from an absent one.
    #[serde(skip_serializing_if = "is_unset")]
    pub opt_start_time: Option<Timestamp>,
    pub ack_policy: AckPolicy,
    #[serde(skip_serializing_if = "is_unset")]
    pub ack_wait: Nanos,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_deliver: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub backoff: Vec<Nanos>,
    #[serde(skip_serializing_if = "is_unset")]
    pub filter_subject: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub filter_subjects: Vec<String>,
    pub replay_policy: ReplayPolicy,
    #[serde(skip_serializing_if = "is_unset")]
    pub rate_limit_bps: u64,
    #[serde(skip_serializing_if = "is_unset")]
    pub sample_freq: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_waiting: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_ack_pending: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub flow_control: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub headers_only: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_batch: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_expires: Nanos,
    #[serde(skip_serializing_if = "is_unset")]
    pub max_bytes: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub deliver_subject: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub deliver_group: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub idle_heartbeat: Nanos,
    #[serde(skip_serializing_if = "is_unset")]
    pub inactive_threshold: Nanos,
    pub num_replicas: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub mem_storage: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub direct: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub sourcing: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "is_unset")]
    pub pause_until: Timestamp,
    #[serde(skip_serializing_if = "is_unset")]
    pub priority_groups: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub priority_policy: PriorityPolicy,
    #[serde(skip_serializing_if = "is_unset")]
    pub priority_timeout: Nanos,
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DeliverPolicy {
    /// The Go client's legacy API sends `undefined` when the application chose nothing.
    #[default]
    #[serde(alias = "", alias = "undefined")]
    All,
    New,
    Last,
    ByStartSequence,
    ByStartTime,
    LastPerSubject,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AckPolicy {
    #[default]
    #[serde(alias = "")]
    None,
    All,
    Explicit,
    /// Known only so that it can be refused by name.
    FlowControl,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplayPolicy {
    #[default]
    #[serde(alias = "")]
    Instant,
    Original,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PriorityPolicy {
    #[default]
    #[serde(alias = "")]
    None,
    Overflow,
    PinnedClient,
    Prioritized,
}

impl ConsumerConfig {
    pub fn is_push(&self) -> bool {
        !self.deliver_subject.is_empty()
    }

    pub fn is_durable(&self) -> bool {
        !self.durable_name.is_empty()
    }

    /// The filters, from whichever of the two fields has them.
    pub fn filter_texts(&self) -> &[String] {
        if self.filter_subject.is_empty() {
            &self.filter_subjects
        } else {
            std::slice::from_ref(&self.filter_subject)
        }
    }

    /// The filters of a config that has been validated.
    pub fn filters(&self) -> impl Iterator<Item = Filter<&[u8]>> {
        self.filter_texts().iter().filter_map(|text| Filter::parse(text).ok())
    }

    pub fn selector(&self) -> Selector {
        Selector::new(self.filters().map(|filter| filter.to_storage()))
    }

    /// How long delivery number `deliveries` of a message is awaited.
    pub fn wait_after(&self, deliveries: u64) -> Nanos {
        let step = self.backoff.get(deliveries.saturating_sub(1) as usize);
        *step.or(self.backoff.last()).unwrap_or(&self.ack_wait)
    }

    /// Whether a message that has been delivered this often may not be delivered again.
    pub fn is_last_delivery(&self, deliveries: u64) -> bool {
        self.max_deliver > 0 && deliveries >= self.max_deliver as u64
    }

    /// The share of acks to sample, or `None` if `sample_freq` is no whole number.
    pub fn sample_percent(&self) -> Option<u32> {
        match self.sample_freq.as_str() {
            "" => Some(0),
            text => text.strip_suffix('%').unwrap_or(text).parse().ok(),
        }
    }

    /// The API level that a server needs for this config.
    pub fn required_level(&self) -> u8 {
        u8::from(!self.pause_until.is_unset() || self.priority_policy != PriorityPolicy::None)
    }
}
