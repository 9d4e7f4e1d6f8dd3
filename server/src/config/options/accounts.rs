//! Accounts: separate subject spaces, and what passes between them.

use std::time::Duration;

use midge_proto::Filter;

use super::jetstream::AccountJetStream;
use crate::config::{Mapping, Transform};

/// The account of everybody who is in no other.
pub const GLOBAL_ACCOUNT: &str = "$G";
/// The system account, unless another is named.
pub const DEFAULT_SYSTEM_ACCOUNT: &str = "$SYS";

/// One subject space. Its users are in [`Authorization::users`](super::Authorization::users).
#[derive(Debug, Clone, PartialEq)]
pub struct Account {
    /// The account's name, without white space.
    pub name: String,
    /// Limits that apply in addition to the node's.
    pub limits: AccountLimits,
    /// Whether it has streams, if the node has JetStream, and its limits on them.
    pub jetstream: Option<AccountJetStream>,
    /// Rewrites of the subjects that its clients publish on. The first that matches applies.
    pub mappings: Vec<Mapping>,
    /// What the account offers. Only monitoring reads these, as imports are checked at load.
    pub exports: Vec<Export>,
    /// Messages of other accounts that its subscribers get.
    pub stream_imports: Vec<StreamImport>,
    /// Services of other accounts that its clients may call.
    pub service_imports: Vec<ServiceImport>,
    /// Traces messages that carry a sampled `traceparent` header.
    pub msg_trace: Option<MessageTrace>,
}

impl Account {
    /// An account that shares nothing and has no limits.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            limits: AccountLimits::default(),
            jetstream: None,
            mappings: Vec::new(),
            exports: Vec::new(),
            stream_imports: Vec::new(),
            service_imports: Vec::new(),
            msg_trace: None,
        }
    }
}

/// How an account traces messages whose W3C `traceparent` header is marked as sampled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MessageTrace {
    /// The subject that gets the reports. It has no wildcards.
    pub dest: Filter,
    /// The percentage of such messages that are traced, from 1 to 100.
    pub sampling: u8,
}

/// An account's limits; `None` leaves only the node's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AccountLimits {
    /// Clients in the whole cluster.
    pub max_connections: Option<usize>,
    /// Subscriptions of one connection.
    pub max_subscriptions: Option<usize>,
    /// Bytes of headers and payload in one message.
    pub max_payload: Option<usize>,
    /// Accepted leaf links in the whole cluster.
    pub max_leafnodes: Option<usize>,
}

impl AccountLimits {
    /// The lower of the two, for each limit.
    pub(crate) fn stricter(self, other: Self) -> Self {
        let lower = |one: Option<usize>, other| one.into_iter().chain(other).min();
        Self {
            max_connections: lower(self.max_connections, other.max_connections),
            max_subscriptions: lower(self.max_subscriptions, other.max_subscriptions),
            max_payload: lower(self.max_payload, other.max_payload),
            max_leafnodes: lower(self.max_leafnodes, other.max_leafnodes),
        }
    }

    /// The stricter of these and the node's.
    pub(crate) fn within(self, node: &super::Options) -> Self {
        let (max_subscriptions, max_payload) = (node.max_subscriptions, Some(node.max_payload));
        self.stricter(Self { max_subscriptions, max_payload, ..Self::default() })
    }
}

/// Subjects that other accounts may import.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Export {
    /// What is offered.
    pub subject: Filter,
    /// Whether messages flow out or requests flow in.
    pub kind: ExportKind,
    /// The only accounts that may import the subject; `None` allows any.
    pub accounts: Option<Vec<String>>,
    /// The token, counted from 1, that must be the importer's name.
    pub account_token_position: Option<usize>,
    /// For a service: whether a caller's trace shows what happens in the exporting account.
    pub allow_trace: bool,
}

/// Which way the messages of an [`Export`] go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportKind {
    /// Messages go to the importers.
    Stream,
    /// Requests come from the importers, who get responses back.
    Service(Responses),
}

/// What a service may send back for one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Responses {
    /// How many responses pass.
    pub kind: ResponseType,
    /// How long after the request a response still passes.
    pub threshold: Duration,
}

impl Default for Responses {
    fn default() -> Self {
        Self { kind: ResponseType::Singleton, threshold: Duration::from_secs(120) }
    }
}

/// How many responses to one request pass back to the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResponseType {
    /// Only the first response passes.
    Singleton,
    /// Every response passes, up to and including the first empty one.
    Streamed,
    /// Works like `Streamed`. Only the name in monitoring differs.
    Chunked,
}

/// Messages of another account that reach the importer's subscribers.
#[derive(Debug, Clone, PartialEq)]
pub struct StreamImport {
    /// The exporter.
    pub from: String,
    /// From the exporter's subjects (its `source`) to the importer's (its `target`).
    pub transform: Transform,
    /// Whether a publisher's trace shows what happens in the importing account.
    pub allow_trace: bool,
}

/// Subjects on which the importer's messages also go to another account, as requests.
#[derive(Debug, Clone, PartialEq)]
pub struct ServiceImport {
    /// The exporter.
    pub to: String,
    /// From the importer's subjects (its `source`) to the exporter's (its `target`).
    pub transform: Transform,
    /// What the export lets the service send back.
    pub responses: Responses,
    /// Whether `Nats-Request-Info` tells the service who the caller is.
    pub share: bool,
    /// The export's [`allow_trace`](Export::allow_trace).
    pub allow_trace: bool,
}
