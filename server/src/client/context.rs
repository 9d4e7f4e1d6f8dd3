//! What all client sessions of a node share, and how the node reaches them.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use midge_proto::Info;
use nkeys::KeyPair;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::registry::Registry;
use super::settings::Settings;
use crate::broker::{Broker, Client};
use crate::logging::Throttle;
use crate::login::Logins;
use crate::transport::{CloseReason, Established, Offload};

/// The nats-server release whose core protocol midge speaks. INFO gives it as `version`.
pub const PROTOCOL_VERSION: &str = "2.15.0";
/// The highest level of the JetStream API that is complete.
pub(crate) const API_LEVEL: u8 = 1;

/// The longest that a reload waits for sessions to apply it. One that is still in a handshake
/// applies it before its first operation.
const RELOAD_PATIENCE: Duration = Duration::from_secs(2);

/// What stays the same for the life of a node.
#[derive(Debug, Clone)]
pub(crate) struct NodeIdentity {
    pub id: String,
    pub name: String,
    pub client_port: u16,
    pub websocket_port: u16,
}

impl NodeIdentity {
    /// The fields of INFO that clients and peers are told alike.
    pub(crate) fn info(&self) -> Info {
        Info {
            server_id: self.id.clone(),
            server_name: self.name.clone(),
            version: PROTOCOL_VERSION.into(),
            midge_version: Some(env!("CARGO_PKG_VERSION").into()),
            go: "rust".into(),
            ..Info::default()
        }
    }
}

/// What clients are told about where they could connect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Presence {
    pub cluster: Option<String>,
    pub connect_urls: Vec<String>,
    pub ws_connect_urls: Vec<String>,
    pub is_lame_duck: bool,
}

/// What the client port asks of those who connect.
pub(crate) struct Requirements {
    pub auth_required: bool,
    pub tls_required: bool,
    pub tls_verify: bool,
}

type ServeLeaf = Box<dyn Fn(Established, SocketAddr) + Send + Sync>;

pub(crate) struct ClientContext {
    pub node: NodeIdentity,
    pub broker: Arc<Broker>,
    pub registry: Registry,
    pub logins: Logins,
    /// Sessions read nothing until this is cancelled: a starting node first learns its peers' interest.
    pub opened: CancellationToken,
    pub(super) offload: Offload,
    pub(super) settings: ArcSwap<Settings>,
    pub(super) presence: ArcSwap<Presence>,
    pub(super) closing: CancellationToken,
    pub(super) sessions: TaskTracker,
    /// For the failures of connections that never said who they are.
    pub(super) strangers: Throttle,
    pub(super) serve_leaf: OnceLock<ServeLeaf>,
}

impl ClientContext {
    pub(crate) fn new(
        node: NodeIdentity,
        broker: Arc<Broker>,
        settings: Settings,
        offload: Offload,
        server_key: KeyPair,
    ) -> Self {
        let (registry, opened, presence, closing, sessions, strangers) = Default::default();
        let settings = ArcSwap::from_pointee(settings);
        Self {
            node,
            logins: Logins::new(server_key, broker.clone(), offload.clone()),
            broker,
            registry,
            opened,
            offload,
            settings,
            presence,
            closing,
            sessions,
            strangers,
            serve_leaf: OnceLock::new(),
        }
    }

    /// Sets who takes over the WebSocket connections that ask for `/leafnode`.
    pub(crate) fn divert_leaves(
        &self,
        to: impl Fn(Established, SocketAddr) + Send + Sync + 'static,
    ) {
        self.serve_leaf.get_or_init(|| Box::new(to));
    }

    pub(crate) fn presence(&self) -> Arc<Presence> {
        self.presence.load_full()
    }

    pub(crate) fn requirements(&self) -> Requirements {
        let settings = self.settings.load();
        let port = settings.port(false);
        Requirements {
            auth_required: port.authenticator.is_required(),
            tls_required: port.endpoint.tls_required(),
            tls_verify: port.endpoint.tls_verify(),
        }
    }

    /// Sends a new INFO to the clients that take them, if `change` changes anything.
    pub(crate) fn update_presence(&self, change: impl Fn(&mut Presence)) {
        let changed = |old: &Presence| {
            let mut new = old.clone();
            change(&mut new);
            new
        };
        let old = self.presence.rcu(|old| changed(old));
        let new = self.presence.load();
        if old != *new {
            self.broker.set_cluster_name(new.cluster.clone());
            self.notify_all();
        }
    }

    /// Switches to new settings, and returns once live clients have been judged by them.
    pub(crate) async fn reconfigure(&self, settings: Settings) {
        let max_connections = settings.options.max_connections;
        let retired = self.settings.swap(Arc::new(settings)).retired.clone();
        for newest in self.registry.open().iter().skip(max_connections) {
            newest.outbox.send(&midge_proto::ProtocolError::TooManyConnections);
            newest.outbox.close(CloseReason::MaxConnections);
        }
        self.notify_all();
        _ = timeout(RELOAD_PATIENCE, retired.cancelled()).await;
    }

    /// Closes every client, and returns once each has been sent what was queued for it.
    pub(crate) async fn close_all(&self) {
        self.closing.cancel();
        self.registry.open().iter().for_each(|client| client.outbox.close(CloseReason::Shutdown));
        self.sessions.close();
        self.sessions.wait().await;
    }

    /// Asks one client to move to another node, as lame duck mode asks all.
    pub(crate) fn ask_to_leave(&self, client: &Client) {
        client.is_asked_to_leave.store(true, Relaxed);
        client.outbox.notify();
    }

    fn notify_all(&self) {
        self.registry.open().iter().for_each(|client| client.outbox.notify());
    }

    pub(super) fn info(&self, settings: &Settings, presence: &Presence, client: &Client) -> Info {
        let port = settings.port(client.is_websocket);
        let (bound_port, connect_urls) = match client.is_websocket {
            true => (self.node.websocket_port, &presence.ws_connect_urls),
            false => (self.node.client_port, &presence.connect_urls),
        };
        let jetstream = settings.options.jetstream.as_ref();
        Info {
            proto: 1,
            host: port.address.host.clone(),
            port: port.address.port_or(bound_port),
            headers: settings.options.headers,
            max_payload: settings.options.max_payload,
            client_id: Some(client.id),
            client_ip: Some(client.address.ip().to_string()),
            auth_required: port.authenticator.is_required(),
            tls_required: port.endpoint.tls_required(),
            tls_verify: port.endpoint.tls_verify(),
            tls_available: port.endpoint.tls_available(),
            jetstream: jetstream.is_some(),
            api_lvl: jetstream.map(|_| API_LEVEL.into()),
            domain: jetstream.and_then(|jetstream| jetstream.domain.clone()),
            cluster: presence.cluster.clone(),
            connect_urls: connect_urls.clone(),
            ldm: presence.is_lame_duck,
            ..self.node.info()
        }
    }
}
