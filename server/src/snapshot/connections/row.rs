//! The rows of `/connz`, each written straight from its client as the reply is serialised.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use super::options::ConnzOptions;
use crate::broker::{Broker, Client, Profile};
use crate::config::GLOBAL_ACCOUNT;
use crate::snapshot::format::{Clock, RoundTrip, Uptime, text};
use crate::snapshot::subscriptions::SubscriptionRow;
use crate::snapshot::tokens::LoginRow;

pub(super) struct Rows<'a> {
    pub clients: Vec<Arc<Client>>,
    pub broker: &'a Broker,
    pub clock: Clock,
    pub options: ConnzOptions,
}

#[derive(Serialize)]
struct Row<'a> {
    cid: u64,
    kind: &'static str,
    r#type: &'static str,
    ip: IpAddr,
    port: u16,
    start: Timestamp,
    last_activity: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rtt: Option<RoundTrip>,
    uptime: Uptime,
    idle: Uptime,
    pending_bytes: usize,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lang: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_cipher_suite: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    authorized_user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<&'a str>,
    #[serde(flatten)]
    login: Option<LoginRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriptions_list: Option<Listing<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriptions_list_detail: Option<Listing<'a>>,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = serializer.serialize_seq(Some(self.clients.len()))?;
        for client in &self.clients {
            // A copy, as a listing takes an account's lock, under which others take this one.
            let profile = client.profile.lock().clone();
            rows.serialize_element(&self.row(client, &profile, subscription_count(client)))?;
        }
        rows.end()
    }
}

impl Rows<'_> {
    fn row<'a>(
        &'a self,
        client: &'a Client,
        profile: &'a Profile,
        subscriptions: usize,
    ) -> Row<'a> {
        let Self { broker, clock, options, .. } = self;
        let (received, sent) = (client.received.read(), client.outbox.sent.read());
        let last_activity = clock.date(profile.last_activity, client.start);
        let stop = profile.closed.map(|closed| closed.stop);
        let tls = profile.transport.as_ref().and_then(|it| it.tls.as_deref());
        let is_detailed = options.subscriptions_detail;
        let listing = (subscriptions > 0 && stop.is_none()).then_some(Listing {
            broker,
            client,
            is_detailed,
        });
        let shows_user = options.auth || !options.user.is_empty();
        // The name that a failed login tried may be a password typed in the wrong place.
        let is_authorized = profile.account.is_some();
        Row {
            cid: client.id,
            kind: client.role(),
            r#type: client.kind(),
            ip: client.address.ip(),
            port: client.address.port(),
            start: client.start,
            last_activity,
            stop,
            reason: profile.closed.map(|closed| closed.reason.to_string()),
            rtt: profile.rtt.map(RoundTrip),
            uptime: Uptime::between(client.start, stop.unwrap_or(clock.now)),
            idle: Uptime::between(last_activity, stop.unwrap_or(clock.now)),
            pending_bytes: client.outbox.pending(),
            in_msgs: received.msgs,
            out_msgs: sent.msgs,
            in_bytes: received.bytes,
            out_bytes: sent.bytes,
            subscriptions,
            name: profile.name.as_deref(),
            lang: profile.lang.as_deref(),
            version: profile.version.as_deref(),
            tls_version: tls.map(|tls| tls.version),
            tls_cipher_suite: tls.map(|tls| tls.cipher_suite.as_str()),
            authorized_user: profile.user.as_deref().filter(|_| shows_user && is_authorized),
            account: profile.account.as_deref().filter(|&it| shows_user && it != GLOBAL_ACCOUNT),
            login: profile.login.as_deref().filter(|_| options.auth).map(LoginRow::new),
            subscriptions_list: listing.filter(|_| options.subscriptions && !is_detailed),
            subscriptions_list_detail: listing.filter(|_| is_detailed),
        }
    }
}

/// For a closed client, how many it had at the end.
pub(super) fn subscription_count(client: &Client) -> usize {
    let closed = client.profile.lock().closed;
    closed.map_or_else(|| client.subscriptions.load(Relaxed), |closed| closed.subscriptions)
}

/// One client's subscriptions.
#[derive(Clone, Copy)]
struct Listing<'a> {
    broker: &'a Broker,
    client: &'a Client,
    is_detailed: bool,
}

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        self.broker.inspect().visit_subscriptions(self.client, |subscription| {
            match self.is_detailed {
                true => list.serialize_element(&SubscriptionRow::new(subscription)),
                false => list.serialize_element(&text(subscription.filter.as_bytes())),
            }
        })?;
        list.end()
    }
}
