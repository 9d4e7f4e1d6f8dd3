//! The origins of a stream: the one that it mirrors, or those that are its sources.
//!
//! `origin_rules` checks them, and `runtime::copier` copies from them.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::error::ApiError;
use super::json::is_default;
use super::time::{Nanos, Timestamp};

/// A config's `mirror`, or one of its `sources`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OriginConfig {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_time: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_transforms: Vec<Selection>,
    #[serde(skip_serializing_if = "is_default")]
    pub external: External,
    /// Read so that it can be refused by name.
    #[serde(skip_serializing)]
    pub consumer: Map<String, Value>,
}

/// Subjects to copy, and what they become. An empty `dest` keeps them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    pub src: String,
    pub dest: String,
}

/// The prefixes by which an origin in another account or domain is reached.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct External {
    pub api: String,
    pub deliver: String,
}

impl OriginConfig {
    pub fn is_local(&self) -> bool {
        self.external.api.is_empty()
    }

    /// Each filter with its destination, which may be empty. There is at least one.
    pub fn selections(&self) -> Vec<(&str, &str)> {
        fn or_all(filter: &str) -> &str {
            if filter.is_empty() { ">" } else { filter }
        }
        match &self.subject_transforms[..] {
            [] => vec![(or_all(&self.filter_subject), "")],
            listed => listed.iter().map(|it| (or_all(&it.src), it.dest.as_str())).collect(),
        }
    }

    /// Whether every message is copied, under its own subject.
    pub fn is_whole(&self) -> bool {
        self.opt_start_seq <= 1
            && self.opt_start_time.is_unset()
            && self.selections() == [(">", "")]
    }

    /// What tells a source from the stream's others, and names its stored position.
    pub fn key(&self) -> String {
        let mut selections = self.selections();
        selections.sort_unstable();
        let selections = selections.into_iter().flat_map(<[&str; 2]>::from);
        let words = [self.name.as_str(), &self.external.api].into_iter().chain(selections);
        words.collect::<Vec<_>>().join(" ")
    }
}

/// The `mirror` and `sources` of a stream's info. They are read when the info is written.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct OriginInfos {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Arc<OriginInfo>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<Arc<[Arc<OriginInfo>]>>,
}

#[derive(Debug, Serialize)]
pub(crate) struct OriginInfo {
    #[serde(flatten)]
    pub config: OriginConfig,
    #[serde(flatten, serialize_with = "serialize_locked")]
    pub health: Mutex<Health>,
}

/// How the copying from one origin goes.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Health {
    /// The messages that wait to be copied.
    pub lag: u64,
    #[serde(rename = "active", serialize_with = "serialize_age")]
    pub heard: Option<Instant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ApiError>,
}

fn serialize_locked<S: Serializer>(health: &Mutex<Health>, out: S) -> Result<S::Ok, S::Error> {
    health.lock().serialize(out)
}

fn serialize_age<S: Serializer>(heard: &Option<Instant>, out: S) -> Result<S::Ok, S::Error> {
    heard.map_or(Nanos(-1), |heard| heard.elapsed().into()).serialize(out)
}
