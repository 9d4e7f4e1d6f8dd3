//! JetStream's part of `/healthz`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use midge_store::Error;
use serde::{Deserialize, Serialize};

use super::account::StreamAccount;
use super::cluster;
use super::handle::{Job, StreamHandle};
use super::json::is_default;
use super::report::{Reporter, streams_of};

/// How long a check waits for a busy stream to say whether it has a consumer.
const PATIENCE: Duration = Duration::from_millis(500);

/// What `/healthz` should check. With no account, that is everything.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct HealthOptions {
    #[serde(alias = "js-enabled")]
    pub js_enabled_only: bool,
    pub js_server_only: bool,
    pub js_meta_only: bool,
    pub account: String,
    pub stream: String,
    pub consumer: String,
    /// Whether to list every problem, and not just name the first.
    pub details: bool,
}

/// One reason why a health check fails.
#[derive(Default, Serialize)]
pub(crate) struct Unhealthy {
    /// The HTTP status.
    #[serde(skip)]
    pub code: u16,
    r#type: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    account: String,
    #[serde(skip_serializing_if = "is_default")]
    stream: String,
    #[serde(skip_serializing_if = "is_default")]
    consumer: String,
    pub error: String,
}

impl Unhealthy {
    fn new(code: u16, r#type: &'static str, error: String) -> Self {
        Self { code, r#type, error, ..Self::default() }
    }

    fn not_found(r#type: &'static str, name: &str, options: &HealthOptions) -> Self {
        let error = format!("JetStream {} {name:?} not found", r#type.to_lowercase());
        let [account, stream, consumer] =
            [&options.account, &options.stream, &options.consumer].map(String::clone);
        Self { code: 404, r#type, account, stream, consumer, error }
    }
}

/// Empty if all is well.
pub(crate) fn find_problems(reporter: Reporter<'_>, options: &HealthOptions) -> Vec<Unhealthy> {
    if let Some(why) = check_node(reporter, options) {
        return vec![Unhealthy::new(503, "JETSTREAM", why)];
    } else if options.js_server_only || options.js_enabled_only || options.js_meta_only {
        return Vec::new();
    }
    let HealthOptions { account, stream, consumer, .. } = options;
    let needs = |inner: &str, outer: &str| {
        let error = format!("{outer:?} must not be empty when checking {inner} health");
        vec![Unhealthy::new(400, "BAD_REQUEST", error)]
    };
    let accounts = match (account.is_empty(), stream.is_empty(), consumer.is_empty()) {
        (true, true, true) => reporter.accounts(),
        (true, false, _) => return needs("stream", "account"),
        (_, true, false) => return needs("consumer", "stream"),
        _ => match reporter.account(account) {
            Some(account) => vec![account],
            None => return vec![Unhealthy::not_found("ACCOUNT", account, options)],
        },
    };
    accounts.iter().flat_map(|account| check_account(account, options)).collect()
}

fn check_node(reporter: Reporter<'_>, options: &HealthOptions) -> Option<String> {
    let node = &reporter.0.node;
    if options.js_server_only {
        None
    } else if node.is_stopping.load(Relaxed) {
        Some("JetStream has stopped".into())
    } else if let Err(error @ Error::Failed(_)) = node.store.health() {
        Some(format!("JetStream takes no writes: {error}"))
    } else if options.js_enabled_only {
        None
    } else if let Some(Err(why)) = node.cluster.get().map(|node| cluster::check_health(node)) {
        Some(why)
    } else if options.js_meta_only || !options.account.is_empty() {
        None
    } else {
        reporter.0.faults.first().map(|fault| format!("JetStream: {fault}"))
    }
}

fn check_account(account: &StreamAccount, options: &HealthOptions) -> Vec<Unhealthy> {
    let streams = if options.stream.is_empty() {
        streams_of(account)
    } else {
        match account.catalog.lock().get(&options.stream) {
            Some(stream) => vec![stream.clone()],
            None => return vec![Unhealthy::not_found("STREAM", &options.stream, options)],
        }
    };
    let name = &account.scope.load_full().account;
    let problems = streams.iter().filter_map(|stream| check_stream(stream, options));
    problems.map(|problem| Unhealthy { account: name.clone(), ..problem }).collect()
}

fn check_stream(stream: &StreamHandle, options: &HealthOptions) -> Option<Unhealthy> {
    let summary = stream.summary.lock().clone();
    let name = &summary.config.name;
    let error = if let Some(fault) = &summary.fault {
        format!("JetStream stream {name:?}: {fault}")
    } else if stream.group.as_ref().is_some_and(|group| !group.is_current()) {
        format!("JetStream stream {name:?} is not current")
    } else if options.consumer.is_empty() {
        return None;
    } else {
        let (asker, answer) = mpsc::channel();
        stream.send(Job::HasConsumer(options.consumer.clone(), asker));
        match answer.recv_timeout(PATIENCE) {
            Ok(true) => return None,
            Ok(false) => return Some(Unhealthy::not_found("CONSUMER", &options.consumer, options)),
            Err(_) => "the JetStream stream is busy".into(),
        }
    };
    Some(Unhealthy { stream: name.clone(), ..Unhealthy::new(503, "STREAM", error) })
}
