//! Events about clients: who came, who left, and whose login failed.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use rand::distr::{Alphanumeric, SampleString};
use serde::Serialize;

use super::client::{ServerInfo, System};
use crate::broker::{Client, Profile};
use crate::client::ClientEvent;
use crate::config::GLOBAL_ACCOUNT;
use crate::snapshot::LoginRow;
use crate::transport::Traffic;

/// An event whose `type` tells tools how to show it.
#[derive(Serialize)]
pub(super) struct Advisory<'a, T> {
    r#type: String,
    id: String,
    timestamp: Timestamp,
    server: ServerInfo<'a>,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct Connected {
    client: ClientInfo,
}

/// Traffic is seen from the client: `sent` is what it published.
#[derive(Serialize)]
struct Disconnected {
    client: ClientInfo,
    sent: Traffic,
    received: Traffic,
    reason: String,
    /// Why the login was refused or has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<Arc<String>>,
}

#[derive(Serialize)]
struct ClientInfo {
    start: Timestamp,
    host: IpAddr,
    id: u64,
    acc: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lang: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ver: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rtt: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop: Option<Timestamp>,
    #[serde(flatten)]
    login: Option<LoginRow>,
    kind: &'static str,
    client_type: &'static str,
}

impl ClientInfo {
    fn new(client: &Client) -> Self {
        let Profile { account, user, name, lang, version, rtt, login, .. } =
            client.profile.lock().clone();
        Self {
            start: client.start,
            host: client.address.ip(),
            id: client.id,
            acc: account.unwrap_or_else(|| GLOBAL_ACCOUNT.into()),
            user,
            name,
            lang,
            ver: version,
            rtt: rtt.map(|rtt| rtt.as_nanos() as u64),
            stop: None,
            login: login.as_deref().map(LoginRow::new),
            kind: client.role(),
            client_type: client.kind(),
        }
    }
}

pub(super) fn start(system: &Arc<System>) {
    let (system, mut events) = (system.clone(), system.node.context.registry.events());
    tokio::spawn(async move {
        while let Some(event) = events.recv().await {
            match event {
                ClientEvent::Connected(client, account) => {
                    system.announce(&format!("$SYS.ACCOUNT.{account}.CONNECT"), || {
                        system.advisory(
                            "client_connect",
                            Connected { client: ClientInfo::new(&client) },
                        )
                    });
                    system.changes.note([account]);
                }
                ClientEvent::Disconnected(client, account) => {
                    system.announce_disconnect(
                        &format!("$SYS.ACCOUNT.{account}.DISCONNECT"),
                        &client,
                    );
                    system.changes.note([account]);
                }
                ClientEvent::AuthenticationFailed(client) => {
                    system.announce_disconnect(&system.own_subject("CLIENT.AUTH.ERR"), &client);
                }
            }
        }
    });
}

impl System {
    pub(super) fn advisory<T>(&self, kind: &str, body: T) -> Advisory<'_, T> {
        Advisory {
            r#type: format!("io.nats.server.advisory.v1.{kind}"),
            id: Alphanumeric.sample_string(&mut rand::rng(), 22),
            timestamp: Timestamp::now(),
            server: self.server_info(),
            body,
        }
    }

    fn announce_disconnect(&self, subject: &str, client: &Client) {
        let Some(closed) = client.profile.lock().closed else { return };
        self.announce(subject, || {
            let disconnect = Disconnected {
                client: ClientInfo { stop: Some(closed.stop), ..ClientInfo::new(client) },
                sent: client.received.read(),
                received: client.outbox.sent.read(),
                reason: closed.reason.to_string(),
                detail: client.profile.lock().refusal.clone(),
            };
            self.advisory("client_disconnect", disconnect)
        });
    }
}
