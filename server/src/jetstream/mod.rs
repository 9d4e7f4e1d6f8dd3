//! JetStream: streams, their consumers, and the API that manages them.
//!
//! To the broker it is a set of internal endpoints. Its work runs on threads of its own, so no
//! disk ever delays core traffic. Each row uses only the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `health`, `report`, `service`, `folder` | Monitoring; start, reload and stop; where the store is |
//! | `cluster` | On a cluster: the meta group, and this node's copies of streams |
//! | `api` | An account's API: answers a request, or passes it to its stream |
//! | `runtime` | A running stream: turns its input into commands, and their results into replies |
//! | `account`, `catalog`, `handle`, `quota` | Which streams exist, and what they use |
//! | `replica`, `commit`, `group_log` | One copy of a stream; where its commands commit |
//! | `machine` | A stream as a deterministic function of its commands |
//! | `consumer` | Consumers: their part of that state, and their deliveries |
//! | `group_view`, `membership`, `meta` | A cluster's members, and where its streams are |
//! | `context`, `port`, `flusher`, `scheduler` | What consumers may do; the broker; the threads |
//! | The rest | Configs, errors and other plain types |

mod account;
mod api;
mod catalog;
mod claims;
mod cluster;
mod codec;
mod commit;
mod config_rules;
mod consumer;
mod context;
mod error;
mod flusher;
mod folder;
mod group_log;
mod group_view;
mod handle;
mod health;
mod info;
mod json;
mod machine;
mod membership;
mod meta;
mod names;
mod network;
mod origin_config;
mod origin_rules;
mod output;
mod overlap;
mod port;
#[cfg(test)]
mod power_cut;
mod proposals;
mod quota;
mod raft;
mod replica;
mod report;
mod request;
mod responder;
mod runtime;
mod scheduler;
mod scope;
mod service;
mod stream_config;
mod time;

pub(crate) use cluster::RaftzOptions;
pub use folder::StoreError;
pub(crate) use health::{HealthOptions, Unhealthy, find_problems};
pub(crate) use raft::check_frames as check_raft_frames;
pub(crate) use report::{JszOptions, Overview, Reporter};
pub(crate) use service::{JetStream, Recovery};
