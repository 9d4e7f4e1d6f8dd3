//! What all leaf links of a node share, and the list of those that are open.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use midge_proto::{Info, ProtocolError};
use parking_lot::Mutex;

use super::hangup::Hangup;
use super::peer::LeafPeer;
use super::settings::Settings;
use crate::auth::LOOP_PROBE_PREFIX;
use crate::broker::{Broker, Client, Closed, FIRST_LEAF_ID};
use crate::link::LinkTotals;
use crate::logging::Throttle;
use crate::login::Logins;
use crate::transport::{CloseReason, Offload, Outbox};

/// The node's list of connections, which numbers links along with clients and raises their events.
pub(crate) trait Roster: Send + Sync {
    fn next_id(&self) -> u64;

    /// Called when a link opens, and when it has closed.
    fn note(&self, link: &Arc<Client>, is_open: bool);
}

/// The node's means of judging a login, which leaves share with clients.
pub(crate) trait Gate: Send + Sync {
    fn logins(&self) -> &Logins;

    fn offload(&self) -> &Offload;
}

/// What leaves are told of this node's cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Neighbourhood {
    pub cluster: Option<String>,
    /// The `host:port` of the leaf listeners of this node and its peers.
    pub leaf_urls: Vec<String>,
    /// The same for WebSocket listeners.
    pub websocket_urls: Vec<String>,
}

pub(super) struct Context {
    pub broker: Arc<Broker>,
    /// The fields of INFO that every peer is told, and the port of the leaf listener.
    pub node: Info,
    pub settings: ArcSwap<Settings>,
    pub neighbourhood: ArcSwap<Neighbourhood>,
    pub complaints: Throttle,
    roster: Box<dyn Roster>,
    /// Makes this node's link ids differ from every other's.
    seed: u64,
    probe_prefix: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By account and id.
    open: BTreeMap<Box<str>, BTreeMap<u64, Arc<LeafPeer>>>,
    /// By account, how many links the other nodes of the cluster have.
    remote_counts: HashMap<String, usize>,
    /// What the links that have ended carried.
    past: LinkTotals,
    is_stopped: bool,
}

impl Context {
    pub fn new(
        broker: Arc<Broker>,
        node: Info,
        settings: Settings,
        roster: Box<dyn Roster>,
        seed: u64,
    ) -> Self {
        let (neighbourhood, complaints, state) = Default::default();
        let settings = ArcSwap::from_pointee(settings);
        let probe_prefix = format!("{LOOP_PROBE_PREFIX}{seed:016X}");
        Self {
            broker,
            node,
            settings,
            neighbourhood,
            complaints,
            roster,
            seed,
            probe_prefix,
            state,
        }
    }

    /// The record of a new connection.
    pub fn new_client(&self, address: SocketAddr, is_websocket: bool) -> Arc<Client> {
        let outbox =
            Outbox::new(self.broker.budget().clone(), self.settings.load().output_limits());
        let client = Client::new(self.roster.next_id(), outbox, address, is_websocket);
        Arc::new(Client { is_leaf: true, ..client })
    }

    /// The broker's id for the link on this connection.
    pub fn link_id(&self, client: &Client) -> u64 {
        FIRST_LEAF_ID + self.seed.wrapping_add(client.id) % FIRST_LEAF_ID
    }

    /// The subject that this node announces on a link, to see whether it comes back.
    pub fn loop_probe(&self, peer: &LeafPeer) -> String {
        format!("{}{}", self.probe_prefix, peer.client.id)
    }

    /// Whether `subject` is the probe of an open link of `account`, so that the links form a ring.
    /// That of an ended link proves nothing: a hub passes it on until it notices the end.
    pub fn is_own_probe(&self, account: &str, subject: &[u8]) -> bool {
        let digits = subject.strip_prefix(self.probe_prefix.as_bytes());
        let Some(id) = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok()) else {
            return false;
        };
        let state = self.state.lock();
        state.open.get(account).and_then(|links| links.get(&id)).is_some_and(|it| !it.is_hung_up())
    }

    /// Lists a link, unless it may not be. Returns the link that it replaces, which is hung up.
    pub fn add(
        &self,
        peer: &Arc<LeafPeer>,
        limit: Option<usize>,
    ) -> Result<Option<Arc<LeafPeer>>, Hangup> {
        let (state, account) = (&mut *self.state.lock(), peer.account.name());
        if state.is_stopped {
            return Err(Hangup::Transport(CloseReason::Shutdown));
        }
        let listed = state.open.get(account).into_iter().flat_map(BTreeMap::values);
        let live = listed.filter(|other| !other.is_hung_up());
        if live.clone().any(|other| peer.doubles(other)) {
            return Err(Hangup::Loop(account.into()));
        }
        let replaced = live.clone().find(|other| peer.replaces(other)).cloned();
        let elsewhere = state.remote_counts.get(account).copied().unwrap_or(0);
        if replaced.is_none() && limit.is_some_and(|limit| live.count() + elsewhere >= limit) {
            return Err(ProtocolError::TooManyAccountConnections.into());
        }
        if let Some(replaced) = &replaced {
            replaced.hang_up(Hangup::Replaced);
        }
        state.open.entry(account.into()).or_default().insert(peer.client.id, peer.clone());
        self.roster.note(&peer.client, true);
        Ok(replaced)
    }

    pub fn remove(&self, peer: &LeafPeer, closed: Closed) {
        let (client, state, account) = (&peer.client, &mut *self.state.lock(), peer.account.name());
        client.profile.lock().closed = Some(closed);
        if let Some(links) = state.open.get_mut(account) {
            links.remove(&client.id);
            if links.is_empty() {
                state.open.remove(account);
            }
        }
        state.past.add_ended(&client.received, &client.outbox, closed.reason);
        self.roster.note(client, false);
    }

    /// The open links, oldest first.
    pub fn links(&self) -> Vec<Arc<LeafPeer>> {
        let state = self.state.lock();
        let all = state.open.values().flat_map(BTreeMap::values);
        let mut links: Vec<_> = all.filter(|peer| !peer.is_hung_up()).cloned().collect();
        drop(state);
        links.sort_unstable_by_key(|peer| peer.client.id);
        links
    }

    pub fn count_in(&self, account: &str) -> usize {
        self.state.lock().open.get(account).map_or(0, BTreeMap::len)
    }

    pub fn set_remote_count(&self, account: &str, count: usize) {
        self.state.lock().remote_counts.insert(account.into(), count);
    }

    pub fn totals(&self) -> LinkTotals {
        let state = self.state.lock();
        let mut totals = state.past;
        for peer in state.open.values().flat_map(BTreeMap::values) {
            totals.add_traffic(&peer.client.received, &peer.client.outbox);
        }
        totals
    }

    /// Has every session look at the settings and the neighbourhood again.
    pub fn notify_all(&self) {
        self.links().iter().for_each(|peer| peer.client.outbox.notify());
    }

    /// Ends every link, and admits no more.
    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.links()
            .iter()
            .for_each(|peer| _ = peer.hang_up(Hangup::Transport(CloseReason::Shutdown)));
    }
}
