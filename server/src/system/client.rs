//! The node as a client of the system account: it subscribes, and publishes replies and events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use midge_proto::{Message, Subject};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::changed_accounts::ChangedAccounts;
use super::inbox::{self, Received};
use crate::broker::{Attachment, Endpoint, LocalClient, MailboxOwner, Principal};
use crate::client::PROTOCOL_VERSION;
use crate::snapshot::{Observer, is_default};

/// Asks the node to reload its configuration, and to send back why it could not.
pub(crate) type ReloadRequest = oneshot::Sender<Result<(), String>>;

pub(crate) struct System {
    pub(super) node: Arc<Observer>,
    /// For publishing only.
    attachment: Attachment,
    pub(super) account_name: String,
    pub(super) reloads: mpsc::Sender<ReloadRequest>,
    pub(super) changes: ChangedAccounts,
    sequence: AtomicU64,
    /// Set after `SHUTDOWN`. Any later message would make nats-server peers count this node again.
    has_signed_off: AtomicBool,
}

/// The `server` member of every reply and event.
#[derive(Serialize)]
pub(super) struct ServerInfo<'a> {
    name: &'a str,
    host: String,
    id: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    domain: Option<String>,
    ver: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    metadata: BTreeMap<String, String>,
    jetstream: bool,
    flags: u8,
    seq: u64,
    time: Timestamp,
}

impl System {
    /// `None` if the node has no system account.
    pub(super) fn new(node: Arc<Observer>, reloads: mpsc::Sender<ReloadRequest>) -> Option<Self> {
        let account_name = node.options().system_account.clone()?;
        let broker = &node.context.broker;
        let endpoint = Endpoint::Internal(broker.mailbox(MailboxOwner::System, 0));
        let attachment =
            broker.attach(&broker.account(&account_name)?, endpoint, Principal::node());
        let (changes, sequence, has_signed_off) = Default::default();
        Some(Self { node, attachment, account_name, reloads, changes, sequence, has_signed_off })
    }

    pub(crate) fn announce_lame_duck(&self) {
        self.announce(&self.own_subject("LAMEDUCK"), || self.server_info());
    }

    /// Publishes `SHUTDOWN`, after which the node publishes nothing more.
    pub(crate) fn announce_shutdown(&self) {
        self.announce(&self.own_subject("SHUTDOWN"), || self.server_info());
        self.has_signed_off.store(true, Relaxed);
    }

    /// Subscribes to all of `filters`, with one queue for their messages.
    pub(super) fn listen(
        &self,
        filters: impl IntoIterator<Item = String>,
        backlog: usize,
    ) -> mpsc::Receiver<Received> {
        inbox::listen(&self.node.context.broker, self.attachment.account(), filters, backlog)
    }

    /// A client of the system account that takes messages of any size, and drops none.
    pub(super) fn new_client(&self) -> LocalClient {
        LocalClient::new(&self.node.context.broker, self.attachment.account())
    }

    pub(super) fn own_subject(&self, event: &str) -> String {
        format!("$SYS.SERVER.{}.{event}", self.node.context.node.id)
    }

    /// Publishes an event, which is built only if somebody listens.
    pub(super) fn announce<T: Serialize>(&self, subject: &str, event: impl FnOnce() -> T) {
        let broker = &self.node.context.broker;
        if let Ok(subject) = Subject::parse(subject)
            && broker.run(|batch| batch.has_outside_interest(&self.attachment, subject))
        {
            self.publish(subject, &to_json(&event()));
        }
    }

    pub(super) fn publish(&self, subject: Subject<&[u8]>, payload: &[u8]) {
        if !self.has_signed_off.load(Relaxed) {
            let message = Message::new(subject, payload);
            _ = self.node.context.broker.run(|batch| batch.publish(&self.attachment, &message));
        }
    }

    pub(super) fn server_info(&self) -> ServerInfo<'_> {
        let (context, options) = (&self.node.context, self.node.options());
        ServerInfo {
            name: &context.node.name,
            host: options.host.clone(),
            id: &context.node.id,
            cluster: context.presence().cluster.clone(),
            ver: PROTOCOL_VERSION,
            tags: options.tags.clone(),
            metadata: options.metadata.clone(),
            domain: options.jetstream.as_ref().and_then(|it| it.domain.clone()),
            jetstream: options.jetstream.is_some(),
            flags: options.jetstream.is_some().into(),
            seq: self.sequence.fetch_add(1, Relaxed) + 1,
            time: Timestamp::now(),
        }
    }
}

pub(super) fn to_json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("replies and events are plain data")
}
