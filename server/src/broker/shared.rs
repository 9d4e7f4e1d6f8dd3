//! What the batches of all threads share, apart from the accounts' own tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, ArcSwapOption};
use rand::distr::{Alphanumeric, SampleString};

use super::account::Directory;
use super::endpoint::Link;

/// How the reply subject of an imported request starts. No client may send such a reply subject.
pub(crate) const IMPORTED_REPLY: &str = "_R_.";

/// How the node names itself in trace reports and in `Nats-Request-Info`.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct ServerIdentity {
    pub name: String,
    pub host: String,
    pub id: String,
    #[serde(rename = "ver")]
    pub version: &'static str,
    pub jetstream: bool,
}

pub(super) struct Shared {
    pub accounts: Directory,
    /// Read it only under an account's write lock when announcing. A new link's snapshot then
    /// covers whatever was announced without it.
    pub links: ArcSwap<Vec<Arc<Link>>>,
    pub identity: ServerIdentity,
    /// Some mappings apply in one cluster only.
    pub cluster_name: ArcSwapOption<String>,
    /// `_R_.<random>`: responses to this node's imported requests come back under it.
    pub reply_prefix: String,
    /// Whether any account has imported a service, which may trust `Nats-Request-Info`.
    pub has_services: AtomicBool,
    pub trace_reports: AtomicU64,
}

impl Shared {
    pub(super) fn new(identity: ServerIdentity) -> Self {
        let reply_prefix =
            format!("{IMPORTED_REPLY}{}", Alphanumeric.sample_string(&mut rand::rng(), 8));
        let (accounts, links, cluster_name, has_services, trace_reports) = Default::default();
        Self { accounts, links, identity, cluster_name, reply_prefix, has_services, trace_reports }
    }
}
