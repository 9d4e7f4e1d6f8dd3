//! The header that tells a service who is calling. Services trust it, so only a server sets it.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use midge_proto::HeadersBuf;
use serde::Serialize;

use crate::broker::endpoint::Client;
use crate::broker::shared::Shared;

pub(crate) const REQUEST_INFO: &str = "Nats-Request-Info";

pub(super) struct Caller<'a> {
    pub account: &'a str,
    pub client: Option<&'a Client>,
    /// The node, if the client's details may be shared with the service.
    pub shared_by: Option<&'a Shared>,
}

#[derive(Serialize)]
struct RequestInfo<'a> {
    acc: &'a str,
    rtt: u64,
    #[serde(flatten)]
    details: Option<Details<'a>>,
}

#[derive(Serialize)]
struct Details<'a> {
    start: Timestamp,
    host: IpAddr,
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lang: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ver: Option<&'a str>,
    server: &'a str,
    /// A nats-server places a new stream in its caller's cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Arc<String>>,
    kind: &'a str,
    client_type: &'a str,
}

impl Caller<'_> {
    /// Appends the header. `scratch` is overwritten.
    pub(super) fn describe(&self, headers: &mut HeadersBuf, scratch: &mut Vec<u8>) {
        let profile = self.client.map(|client| (client, client.profile.lock()));
        let details =
            profile.as_ref().zip(self.shared_by).map(|((client, profile), node)| Details {
                start: client.start,
                host: client.address.ip(),
                id: client.id,
                user: profile.user.as_deref(),
                name: profile.name.as_deref(),
                lang: profile.lang.as_deref(),
                ver: profile.version.as_deref(),
                server: &node.identity.name,
                cluster: node.cluster_name.load_full(),
                kind: client.role(),
                client_type: client.kind(),
            });
        let rtt = profile.as_ref().and_then(|(_, profile)| profile.rtt).unwrap_or_default();
        let info = RequestInfo { acc: self.account, rtt: rtt.as_nanos() as u64, details };
        scratch.clear();
        serde_json::to_writer(&mut *scratch, &info).expect("plain fields always serialise");
        headers.push(REQUEST_INFO, scratch).expect("JSON escapes line breaks");
    }
}
