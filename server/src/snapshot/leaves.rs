//! `/leafz`: one row for each leaf link. Also the `leaf` block of `/varz`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::format::{RoundTrip, is_default, text};
use super::{Observer, Stamp};
use crate::config::{LeafListener, LeafNodes, LeafRemote, Tls};
use crate::leaf::LeafPeer;

/// Named as in a system request.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct LeafzOptions {
    pub subscriptions: bool,
    /// Keeps the links of this account.
    pub account: String,
}

#[derive(Serialize)]
struct Leafz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    leafnodes: usize,
    leafs: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    id: u64,
    name: String,
    is_spoke: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_isolated: bool,
    account: String,
    ip: IpAddr,
    port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    rtt: Option<RoundTrip>,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    pending_size: usize,
    /// Messages that were left out because the peer takes none so large.
    oversized_msgs: u64,
    subscriptions: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<String>,
    compression: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    websocket: bool,
}

#[derive(Serialize)]
pub(super) struct LeafBlock {
    #[serde(flatten)]
    listener: Option<ListenerBlock>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remotes: Vec<RemoteBlock>,
}

#[derive(Serialize)]
struct ListenerBlock {
    host: String,
    port: u16,
    auth_timeout: f64,
    tls_timeout: f64,
    #[serde(skip_serializing_if = "is_default")]
    tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    tls_verify: bool,
}

#[derive(Serialize)]
struct RemoteBlock {
    local_account: String,
    urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    deny: DenyLists,
}

#[derive(Serialize, Default, PartialEq)]
struct DenyLists {
    #[serde(skip_serializing_if = "is_default")]
    exports: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    imports: Vec<String>,
}

impl Observer {
    pub(crate) fn leafz(&self, options: &LeafzOptions) -> impl Serialize + use<'_> {
        let links = self.leaves.links().into_iter();
        let chosen =
            links.filter(|it| options.account.is_empty() || it.account.name() == options.account);
        let leafs: Vec<_> =
            chosen.map(|peer| self.leaf_row(&peer, options.subscriptions)).collect();
        Leafz { stamp: self.stamp(), leafnodes: leafs.len(), leafs }
    }

    fn leaf_row(&self, peer: &LeafPeer, lists_subscriptions: bool) -> Row {
        let LeafPeer { client, link, account, .. } = peer;
        let (received, sent) = (client.received.read(), client.outbox.sent.read());
        let interest =
            lists_subscriptions.then(|| self.context.broker.inspect().interest_in(account, link));
        let subjects =
            interest.into_iter().flatten().map(|(_, filter, ..)| text(filter.as_bytes()).into());
        let rtt = client.profile.lock().rtt;
        Row {
            id: client.id,
            name: link.peer_name.clone(),
            is_spoke: peer.is_spoke(),
            is_isolated: peer.is_isolated(),
            account: account.name().into(),
            ip: client.address.ip(),
            port: client.address.port(),
            rtt: rtt.map(RoundTrip),
            in_msgs: received.msgs,
            out_msgs: sent.msgs,
            in_bytes: received.bytes,
            out_bytes: sent.bytes,
            pending_size: client.outbox.pending(),
            oversized_msgs: peer.oversized(),
            subscriptions: link.interest(),
            subscriptions_list: subjects.collect(),
            compression: peer.compression(),
            websocket: client.is_websocket,
        }
    }

    pub(super) fn leaf_block(&self, config: &LeafNodes) -> LeafBlock {
        let listener =
            |LeafListener { listen, auth_timeout, tls, .. }: &LeafListener| ListenerBlock {
                host: listen.host.clone(),
                port: self.leaves.port(),
                auth_timeout: auth_timeout.as_secs_f64(),
                tls_timeout: tls.as_ref().unwrap_or(&Tls::default()).timeout.as_secs_f64(),
                tls_required: tls.is_some(),
                tls_verify: tls.as_ref().is_some_and(Tls::requires_certificate),
            };
        let remote = |remote: &LeafRemote| RemoteBlock {
            local_account: remote.account.clone(),
            urls: remote.urls.iter().map(|url| url.address.to_string()).collect(),
            deny: DenyLists {
                exports: remote.deny_exports.clone(),
                imports: remote.deny_imports.clone(),
            },
        };
        LeafBlock {
            listener: config.listener.as_ref().map(listener),
            remotes: config.remotes.iter().map(remote).collect(),
        }
    }
}
