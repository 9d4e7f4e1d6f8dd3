//! A real route session without a socket or a clock, for fuzzing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use futures::executor::block_on;
use midge_proto::Info;

use super::mesh::Mesh;
use super::peer::ListenerUrls;
use super::profile::Settings;
use super::session::Session;
use crate::broker::Broker;
use crate::config::{self, Options};
use crate::link::feed;
use crate::transport::{CloseReason, Writer};

/// A node's side of a route that a peer has dialled. The peer has yet to send its CONNECT.
pub(crate) struct RouteEnd {
    session: Session,
    unread: Vec<u8>,
}

impl RouteEnd {
    pub fn accept(now: Instant, broker: Arc<Broker>, writer: Box<dyn Writer>) -> Self {
        let node =
            Info { server_id: "SELF".into(), midge_version: Some("0".into()), ..Info::default() };
        let (options, cluster) = (Options::default(), config::Cluster::default());
        let settings = Settings::new(&options, &cluster, &node, 6222, ListenerUrls::default());
        let (mesh, _) = Mesh::new(now, broker, settings.expect("there is no TLS"), 0);
        let link = mesh.open_link(now, SocketAddr::from(([127, 0, 0, 1], 6222)), None);
        link.outbox.attach(writer);
        Self { session: Session::start(now, mesh, link), unread: Vec::new() }
    }

    pub fn feed(&mut self, now: Instant, bytes: &[u8]) {
        feed(&mut self.unread, bytes, |input| {
            let (consumed, unflushed) = self.session.read(now, input);
            unflushed.flush();
            if self.session.unchecked_login().is_some() {
                self.session.login_checked(now, true);
            }
            consumed
        });
        self.session.wake(now);
    }

    pub fn end(self, now: Instant) {
        block_on(self.session.end(now, CloseReason::PeerClosed));
    }
}
