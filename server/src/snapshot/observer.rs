//! The state that all snapshots of a node are taken from, and the health check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::process::{ProcessMeter, Usage};
use crate::broker;
use crate::client::ClientContext;
use crate::cluster::Cluster;
use crate::config::{Account, Options};
use crate::jetstream::{HealthOptions, JetStream, Reporter, Unhealthy, find_problems};
use crate::leaf::Leaves;

/// Takes the snapshots of one node.
pub(crate) struct Observer {
    pub context: Arc<ClientContext>,
    pub cluster: Option<Arc<Cluster>>,
    pub leaves: Arc<Leaves>,
    pub(super) jetstream: Option<Arc<JetStream>>,
    pub start: Timestamp,
    pub(super) ports: Ports,
    pub(super) config: ArcSwap<Config>,
    is_leaving: AtomicBool,
    process: Mutex<ProcessMeter>,
    pub(super) http_requests: Mutex<BTreeMap<&'static str, u64>>,
}

/// The bound ports of the route and monitoring listeners; 0 for a listener that is off.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ports {
    pub cluster: u16,
    pub monitor: u16,
}

/// The configuration in force.
pub(super) struct Config {
    pub(super) options: Arc<Options>,
    pub(super) accounts: Vec<Account>,
    pub(super) load_time: Timestamp,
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

/// The fields that start every reply except the health check.
#[derive(Serialize)]
pub(super) struct Stamp<'a> {
    server_id: &'a str,
    pub(super) now: Timestamp,
}

/// The reply to `/healthz`.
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
    /// Every problem, for a check that asks for details.
    #[serde(rename = "error")]
    Problems {
        errors: Vec<Unhealthy>,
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
            Self::Problems { errors } => errors.first().map_or(503, |first| first.code),
            Self::NotFound { .. } => 404,
            Self::BadRequest { .. } => 400,
        }
    }
}

impl Observer {
    pub(crate) fn new(
        context: Arc<ClientContext>,
        cluster: Option<Arc<Cluster>>,
        leaves: Arc<Leaves>,
        jetstream: Option<Arc<JetStream>>,
        options: Arc<Options>,
        ports: Ports,
    ) -> Self {
        let start = Timestamp::now();
        let config = ArcSwap::from_pointee(Config::new(options, start));
        let (is_leaving, process, http_requests) = Default::default();
        Self {
            context,
            cluster,
            leaves,
            jetstream,
            start,
            ports,
            config,
            is_leaving,
            process,
            http_requests,
        }
    }

    pub(crate) fn options(&self) -> Arc<Options> {
        self.config.load().options.clone()
    }

    /// Scripts wait for `config_load_time` to move, so call this only once `options` hold.
    pub(crate) fn note_reload(&self, options: Arc<Options>) {
        self.config.store(Arc::new(Config::new(options, Timestamp::now())));
    }

    /// Makes the health check fail from now on.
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
        let reporter = self.jetstream_reporter();
        let errors = reporter.map(|it| find_problems(it, options)).unwrap_or_default();
        if options.details && !errors.is_empty() {
            return Health::Problems { errors };
        }
        match errors.into_iter().next() {
            None => Health::Ok,
            Some(Unhealthy { code: 400, error, .. }) => Health::BadRequest { error },
            Some(Unhealthy { code: 404, error, .. }) => Health::NotFound { error },
            Some(Unhealthy { error, .. }) => Health::Unavailable { error },
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.process.lock().usage()
    }

    pub(super) fn jetstream_reporter(&self) -> Option<Reporter<'_>> {
        self.jetstream.as_deref().map(Reporter)
    }

    pub(super) fn stamp(&self) -> Stamp<'_> {
        Stamp { server_id: &self.context.node.id, now: Timestamp::now() }
    }

    /// The configured accounts, or in operator mode those that are loaded.
    pub(super) fn account_names(&self) -> Vec<String> {
        let config = self.config.load();
        let mut names: Vec<_> = config.accounts.iter().map(|it| it.name.clone()).collect();
        if let Some(resolver) = self.context.logins.resolver.get() {
            names.extend(resolver.loaded().iter().map(|it| it.config.name.clone()));
            names.sort_unstable();
            names.dedup();
        }
        names
    }

    pub(super) fn live_account(&self, name: &str) -> Result<Arc<broker::Account>, BadOption> {
        self.context.broker.account(name).ok_or_else(|| no_such_account(name))
    }
}

pub(super) fn no_such_account(name: &str) -> BadOption {
    BadOption::new("acc", name, "no such account")
}
