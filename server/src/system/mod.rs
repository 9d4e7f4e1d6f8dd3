//! The system account: `$SYS` requests and events, as nats-server's tools and peers expect them.
//!
//! The node is an ordinary subscriber and publisher in that account, so routes carry all of this
//! like any other traffic. All but listings are handled on the control thread.

mod census;
mod events;
mod heartbeat;
mod inbox;
mod requests;
mod statistics;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use midge_proto::{Message, Subject};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use self::inbox::Received;
use crate::broker::{Attachment, Endpoint, MailboxOwner, Principal};
use crate::client::PROTOCOL_VERSION;
use crate::snapshot::{Observer, is_default};

/// Asks the node to reload its configuration, and to send back why it could not.
pub(crate) type ReloadRequest = oneshot::Sender<Result<(), String>>;

pub(crate) struct System {
    node: Arc<Observer>,
    /// For publishing only.
    attachment: Attachment,
    account_name: String,
    reloads: mpsc::Sender<ReloadRequest>,
    changes: census::Changes,
    sequence: AtomicU64,
    /// Any word after `SHUTDOWN` would make nats-server peers count this node again.
    has_signed_off: AtomicBool,
}

/// The `server` member of every reply and event.
#[derive(Serialize)]
struct ServerInfo<'a> {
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
    /// Subscribes at once, and serves until `runtime` stops. `None` without a system account.
    pub(crate) fn start(
        node: Arc<Observer>,
        reloads: mpsc::Sender<ReloadRequest>,
        runtime: &Handle,
    ) -> Option<Arc<Self>> {
        let account_name = node.options().system_account.clone()?;
        let broker = &node.hub.broker;
        let endpoint = Endpoint::Internal(broker.mailbox(MailboxOwner::System, 0));
        let attachment =
            broker.attach(&broker.account(&account_name)?, endpoint, Principal::node());
        let (changes, sequence, has_signed_off) = Default::default();
        let system =
            Self { node, attachment, account_name, reloads, changes, sequence, has_signed_off };
        let (system, _entered) = (Arc::new(system), runtime.enter());
        requests::start(&system);
        events::start(&system);
        tokio::spawn(census::announce_changes(system.clone()));
        tokio::spawn(heartbeat::run(system.clone()));
        if let Some(cluster) = &system.node.cluster {
            census::follow_peers(&system, cluster);
        }
        Some(system)
    }

    pub(crate) fn announce_lame_duck(&self) {
        self.announce(&self.own_subject("LAMEDUCK"), || self.server_info());
    }

    /// The node's last word.
    pub(crate) fn announce_shutdown(&self) {
        self.announce(&self.own_subject("SHUTDOWN"), || self.server_info());
        self.has_signed_off.store(true, Relaxed);
    }

    /// One queue for the messages on all of `filters`.
    fn listen(
        &self,
        filters: impl IntoIterator<Item = String>,
        backlog: usize,
    ) -> mpsc::Receiver<Received> {
        inbox::listen(&self.node.hub.broker, self.attachment.account(), filters, backlog)
    }

    fn own_subject(&self, event: &str) -> String {
        format!("$SYS.SERVER.{}.{event}", self.node.hub.node.id)
    }

    /// Publishes an event, which is only made if somebody listens.
    fn announce<T: Serialize>(&self, subject: &str, event: impl FnOnce() -> T) {
        let broker = &self.node.hub.broker;
        if let Ok(subject) = Subject::parse(subject)
            && broker.run(|batch| batch.has_outside_interest(&self.attachment, subject))
        {
            self.publish(subject, &to_json(&event()));
        }
    }

    fn publish(&self, subject: Subject<&[u8]>, payload: &[u8]) {
        if !self.has_signed_off.load(Relaxed) {
            let message = Message::new(subject, payload);
            _ = self.node.hub.broker.run(|batch| batch.publish(&self.attachment, &message));
        }
    }

    fn server_info(&self) -> ServerInfo<'_> {
        let (hub, options) = (&self.node.hub, self.node.options());
        ServerInfo {
            name: &hub.node.name,
            host: options.host.clone(),
            id: &hub.node.id,
            cluster: hub.presence().cluster.clone(),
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

fn to_json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("replies and events are plain data")
}
