//! Descriptions of a node at one moment, in the JSON that nats-server's tools expect.
//!
//! The HTTP endpoints, the metrics and the system account all show these same types. Their field
//! names and JSON types are an API. Nothing is gathered until somebody asks.

mod absent;
mod accounts;
mod connections;
mod format;
mod load;
mod page;
mod process;
mod routes;
mod streams;
mod subscriptions;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

pub(crate) use self::accounts::AccountStats;
pub(crate) use self::connections::{ConnzOptions, State};
pub(crate) use self::format::{is_default, text};
pub(crate) use self::load::Load;
use self::process::ProcessMeter;
pub(crate) use self::subscriptions::SubszOptions;
use crate::broker;
use crate::client::ClientContext;
use crate::cluster::Cluster;
use crate::config::{Account, Options};
use crate::jetstream::{HealthOptions, JetStream, Unhealthy};

/// Takes the snapshots of one node.
pub(crate) struct Observer {
    pub hub: Arc<ClientContext>,
    pub cluster: Option<Arc<Cluster>>,
    jetstream: Option<Arc<JetStream>>,
    pub start: Timestamp,
    ports: Ports,
    config: ArcSwap<Config>,
    is_leaving: AtomicBool,
    process: Mutex<ProcessMeter>,
    http_requests: Mutex<BTreeMap<&'static str, u64>>,
}

/// The bound ports that the hub does not know; 0 for a listener that is off.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ports {
    pub cluster: u16,
    pub monitor: u16,
}

/// The configuration in force.
struct Config {
    options: Arc<Options>,
    accounts: Vec<Account>,
    load_time: Timestamp,
}

impl Config {
    fn new(options: Arc<Options>, load_time: Timestamp) -> Self {
        Self { accounts: options.all_accounts(), options, load_time }
    }
}

/// A request that cannot be answered because of one of its options.
#[derive(Debug, thiserror::Error)]
#[error("invalid {option} {value:?}: {problem}")]
pub(crate) struct BadOption {
    option: &'static str,
    value: String,
    problem: String,
}

impl BadOption {
    pub(crate) fn new(option: &'static str, value: &str, problem: impl ToString) -> Self {
        Self { option, value: value.into(), problem: problem.to_string() }
    }
}

/// What every reply but the health check starts with.
#[derive(Serialize)]
struct Stamp<'a> {
    server_id: &'a str,
    now: Timestamp,
}

/// `/healthz`.
#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub(crate) enum Health {
    Ok,
    Error {
        error: &'static str,
    },
    /// JetStream cannot serve what was asked about.
    Unavailable {
        error: String,
    },
    #[serde(rename = "not found")]
    NotFound {
        error: String,
    },
    #[serde(rename = "error")]
    BadRequest {
        error: String,
    },
}

impl Health {
    pub(crate) fn status_code(&self) -> u16 {
        match self {
            Self::Ok => 200,
            Self::Error { .. } => 500,
            Self::Unavailable { .. } => 503,
            Self::NotFound { .. } => 404,
            Self::BadRequest { .. } => 400,
        }
    }
}

impl Observer {
    pub(crate) fn new(
        hub: Arc<ClientContext>,
        cluster: Option<Arc<Cluster>>,
        jetstream: Option<Arc<JetStream>>,
        options: Arc<Options>,
        ports: Ports,
    ) -> Self {
        let start = Timestamp::now();
        let config = ArcSwap::from_pointee(Config::new(options, start));
        let (is_leaving, process, http_requests) = Default::default();
        Self { hub, cluster, jetstream, start, ports, config, is_leaving, process, http_requests }
    }

    pub(crate) fn options(&self) -> Arc<Options> {
        self.config.load().options.clone()
    }

    /// Scripts wait for `config_load_time` to move, so call this only once `options` hold.
    pub(crate) fn note_reload(&self, options: Arc<Options>) {
        self.config.store(Arc::new(Config::new(options, Timestamp::now())));
    }

    /// Fails the health check from now on.
    pub(crate) fn note_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub(crate) fn note_http_request(&self, path: &'static str) {
        *self.http_requests.lock().entry(path).or_default() += 1;
    }

    pub(crate) fn health(&self, options: &HealthOptions) -> Health {
        if self.is_leaving.load(Relaxed) {
            return Health::Error { error: "the server no longer accepts clients" };
        }
        match self.jetstream_reporter().map_or(Ok(()), |reporter| reporter.health(options)) {
            Ok(()) => Health::Ok,
            Err(Unhealthy(400, error)) => Health::BadRequest { error },
            Err(Unhealthy(404, error)) => Health::NotFound { error },
            Err(Unhealthy(_, error)) => Health::Unavailable { error },
        }
    }

    fn stamp(&self) -> Stamp<'_> {
        Stamp { server_id: &self.hub.node.id, now: Timestamp::now() }
    }

    fn live_account(&self, name: &str) -> Result<Arc<broker::Account>, BadOption> {
        self.hub.broker.account(name).ok_or_else(|| no_such_account(name))
    }
}

fn no_such_account(name: &str) -> BadOption {
    BadOption::new("acc", name, "no such account")
}
