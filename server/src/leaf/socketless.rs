//! Real leaf sessions without sockets or a clock, for the simulation and for fuzzing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures::executor::block_on;
use midge_proto::Info;
use tokio_util::sync::CancellationToken;

use super::context::{Context, Neighbourhood, Roster};
use super::handshake::Handshake;
use super::session::Session;
use super::settings::Settings;
use crate::auth::Identity;
use crate::broker::{Broker, Client};
use crate::config::{AccountLimits, Address, LeafRemote, Options};
use crate::link::feed;
use crate::transport::{CloseReason, Writer};

/// One node's part in leaf links, under the default options.
pub(crate) struct LeafNode(Arc<Context>);

/// One node's side of a link.
pub(crate) struct LeafEnd {
    session: Session,
    unread: Vec<u8>,
}

#[derive(Default)]
struct Numbering(AtomicU64);

impl Roster for Numbering {
    fn next_id(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    fn note(&self, _: &Arc<Client>, _: bool) {}
}

impl LeafNode {
    pub fn new(broker: Arc<Broker>, name: &str, cluster: Option<&str>, seed: u64) -> Self {
        let (server_id, server_name) = (format!("{seed:X}"), name.into());
        let node =
            Info { server_id, server_name, midge_version: Some("0".into()), ..Info::default() };
        let settings = Settings::new(Arc::new(Options::default())).expect("there is no TLS");
        let context = Context::new(broker, node, settings, Box::<Numbering>::default(), seed);
        let cluster = cluster.map(String::from);
        context
            .neighbourhood
            .store(Arc::new(Neighbourhood { cluster, ..Neighbourhood::default() }));
        Self(Arc::new(context))
    }

    /// Links this node to `hub`, in no time. The writers and the ends are the spoke's and the hub's.
    pub fn dial(
        &self,
        now: Instant,
        hub: &Self,
        [own, hubs]: [Box<dyn Writer>; 2],
    ) -> [LeafEnd; 2] {
        let (dialler, acceptor) = (self.handshake(own), hub.handshake(hubs));
        let (remote, info) = (LeafRemote::default(), acceptor.info());
        let connect =
            dialler.connect(&remote, &Address::default().into(), &info).expect("a leaf port");
        let accepted =
            acceptor.accept(now, &connect, &Identity::unrestricted(None), AccountLimits::default());
        let dialled = dialler.confirmed(now, &remote, CancellationToken::new(), &info);
        [dialled, accepted].map(|session| {
            let mut end =
                LeafEnd { session: session.expect("the links form a tree"), unread: Vec::new() };
            end.wake(now);
            end
        })
    }

    fn handshake(&self, writer: Box<dyn Writer>) -> Handshake {
        let client = self.0.new_client(SocketAddr::from(([127, 0, 0, 1], 7422)), false);
        client.outbox.attach(writer);
        Handshake::new(self.0.clone(), client)
    }
}

impl LeafEnd {
    pub fn feed(&mut self, now: Instant, bytes: &[u8]) {
        feed(&mut self.unread, bytes, |input| {
            let (consumed, unflushed, _) = self.session.read(now, input);
            unflushed.flush();
            consumed
        });
    }

    pub fn wake(&mut self, now: Instant) {
        self.session.wake(now);
    }

    #[cfg(test)]
    pub fn peer(&self) -> &super::LeafPeer {
        &self.session.peer
    }

    #[cfg(test)]
    pub fn is_hung_up(&self) -> bool {
        self.session.peer.is_hung_up()
    }

    pub fn end(self, now: Instant) {
        block_on(self.session.end(now, CloseReason::PeerClosed));
    }
}
