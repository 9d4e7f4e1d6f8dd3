//! `/routez`: one row for each peer.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::format::{Clock, RoundTrip, Uptime, text};
use super::{Observer, Stamp};
use crate::cluster::RouteView;

#[derive(Serialize)]
struct Routez<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    server_name: &'a str,
    num_routes: usize,
    routes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    rid: u64,
    remote_id: Arc<str>,
    remote_name: String,
    did_solicit: bool,
    is_configured: bool,
    /// Whether the peer has been quiet for so long that it gets no queue work.
    is_silent: bool,
    dialect: String,
    ip: IpAddr,
    port: u16,
    start: Timestamp,
    last_activity: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    rtt: Option<RoundTrip>,
    uptime: Uptime,
    idle: Uptime,
    pending_size: usize,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<String>,
    compression: &'static str,
}

impl Observer {
    pub(crate) fn routez(&self, lists_subscriptions: bool) -> impl Serialize {
        let (routes, clock) = (self.routes(), Clock::read());
        let row = |route| self.route_row(route, clock, lists_subscriptions);
        Routez {
            stamp: self.stamp(),
            server_name: &self.context.node.name,
            num_routes: routes.len(),
            routes: routes.into_iter().map(row).collect(),
        }
    }

    fn route_row(&self, route: RouteView, clock: Clock, lists_subscriptions: bool) -> Row {
        let (broker, last_activity) =
            (&self.context.broker, clock.date(route.last_activity, route.start));
        let interest = if lists_subscriptions {
            broker.inspect().interest_of(&route.link)
        } else {
            Vec::new()
        };
        let subjects = interest.into_iter().map(|(_, filter, ..)| text(filter.as_bytes()).into());
        Row {
            rid: route.rid,
            remote_id: route.remote_id,
            remote_name: route.remote_name,
            did_solicit: route.did_solicit,
            is_configured: route.is_configured,
            is_silent: route.is_silent,
            dialect: route.dialect.to_string(),
            ip: route.address.ip(),
            port: route.address.port(),
            start: route.start,
            last_activity,
            rtt: route.rtt.map(RoundTrip),
            uptime: Uptime::between(route.start, clock.now),
            idle: Uptime::between(last_activity, clock.now),
            pending_size: route.pending,
            in_msgs: route.received.msgs,
            out_msgs: route.sent.msgs,
            in_bytes: route.received.bytes,
            out_bytes: route.sent.bytes,
            subscriptions: route.subscriptions,
            subscriptions_list: subjects.collect(),
            compression: "off",
        }
    }
}
