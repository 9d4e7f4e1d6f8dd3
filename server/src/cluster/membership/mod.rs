//! Who is in the cluster, and which connection is the route to each of them.
//!
//! A state machine without I/O: it is handed events and the time, and hands back work. Given the
//! same seed and events it does the same, so tests can replay any ordering. Interest and messages
//! never pass through here.

mod address_book;
mod event;
mod name;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use self::address_book::AddressBook;
pub use self::event::{Action, Dial, Event, GossipedPeer, LinkId, Source};
pub use self::name::ClusterName;
use super::hangup::Hangup;
use super::peer::{ListenerUrls, Peer, ServerId};
use crate::config::Address;

/// The longest that a starting node keeps its first clients waiting.
const STARTUP_HOLD: Duration = Duration::from_secs(1);

/// How often one peer, picked at random, is introduced to the others again. This closes any hole
/// in the mesh, however old, between two nodes that share a neighbour.
const REGOSSIP_INTERVAL: Duration = Duration::from_secs(5);

/// Members dial a newcomer, so the newcomer waits this long before it dials them itself.
const NEWCOMER_DIAL_DELAY: Duration = Duration::from_millis(250);

/// A route that ends sooner counts as a failed attempt, and the back-off keeps growing.
const MIN_STABLE_ROUTE: Duration = Duration::from_secs(2);

/// One node's view of the cluster.
pub struct Membership {
    id: ServerId,
    name: ClusterName,
    addresses: AddressBook,
    /// The admitted links: at most one per peer.
    routes: BTreeMap<LinkId, LinkRecord>,
    /// Links whose peer chooses which connection to keep, and has not chosen yet.
    offers: BTreeMap<LinkId, LinkRecord>,
    advertised: ListenerUrls,
    hold_clients_until: Option<Instant>,
    regossip_at: Instant,
    rng: SmallRng,
    /// The result of the step under way.
    actions: Vec<Action>,
}

struct LinkRecord {
    peer: Arc<Peer>,
    dial: Option<Dial>,
    since: Instant,
    is_synced: bool,
    is_silent: bool,
    is_leaving: bool,
}

impl Membership {
    /// A node that is alone so far. The first event should be [`Event::Configured`].
    pub fn new(now: Instant, id: ServerId, name: ClusterName, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        Self {
            id,
            name,
            addresses: AddressBook::new(SmallRng::from_rng(&mut rng)),
            routes: BTreeMap::new(),
            offers: BTreeMap::new(),
            advertised: ListenerUrls::default(),
            hold_clients_until: Some(now + STARTUP_HOLD),
            regossip_at: now + REGOSSIP_INTERVAL,
            rng,
            actions: Vec::new(),
        }
    }

    /// Applies one event. The caller owns the clock and the sockets.
    pub fn step(&mut self, now: Instant, event: Event) -> Vec<Action> {
        match event {
            Event::Configured(endpoints) => self.configure(now, &endpoints),
            Event::NameConfigured(name) => self.configure_name(name),
            Event::Tick => {}
            Event::Resolved { endpoint, addresses } => {
                let is_present = presence(&self.id, &self.routes);
                self.addresses.resolved(now, &endpoint, addresses, is_present, &mut self.actions);
            }
            Event::DialEnded { address, was_refused } => {
                self.addresses.dial_ended(now, address, was_refused);
            }
            Event::Named { link, name } => self.compare_names(now, link, name),
            Event::Greeted { link, peer, dial } => self.greeted(now, link, peer, dial),
            Event::Chosen(link) => {
                if let Some(offer) = self.offers.remove(&link) {
                    self.admit(now, link, offer);
                }
            }
            Event::Synced(link) => self.synced(link),
            Event::Gossip { link, peer } => self.handle_gossip(now, link, peer),
            Event::Leaving(link) => {
                self.update(link, |route| route.is_leaving = true);
                self.advertise();
            }
            Event::Silence { link, is_silent } => {
                self.update(link, |route| route.is_silent = is_silent);
                self.close_superseded(now);
            }
            Event::Closed(link) => self.remove(now, link),
        }
        self.addresses.poll(now, presence(&self.id, &self.routes), &mut self.actions);
        self.regossip(now);
        self.release_clients(now);
        std::mem::take(&mut self.actions)
    }

    /// When to send [`Event::Tick`], unless a step before then changes the answer.
    pub fn next_tick(&self) -> Instant {
        let deadlines = [self.addresses.next_round(), self.hold_clients_until];
        deadlines.into_iter().flatten().fold(self.regossip_at, Instant::min)
    }

    /// Whether one of the configured routes leads to `peer`, whoever dialled.
    pub fn is_configured(&self, peer: &ServerId) -> bool {
        self.addresses.is_configured(peer)
    }

    fn configure(&mut self, now: Instant, endpoints: &[Address]) {
        self.addresses.configure(now, endpoints);
        let is_unconfigured = |link: &LinkRecord| {
            link.dial.as_ref().is_some_and(|d| self.addresses.was_unconfigured(d))
        };
        let links =
            self.routes.iter().chain(&self.offers).filter(|(_, link)| is_unconfigured(link));
        let unconfigured: Vec<_> = links.map(|(&id, link)| (id, link.peer.id.clone())).collect();
        for (link, peer) in unconfigured {
            self.close(now, link, Hangup::Unconfigured);
            self.addresses.forget(&peer);
        }
    }

    /// Peers are sent the new name, and adopt it or hang up. A name that is no longer configured
    /// stays in use, so that removing it costs no route.
    fn configure_name(&mut self, configured: Option<String>) {
        self.name.is_dynamic = configured.is_none();
        if let Some(text) = configured {
            self.name.text = text;
        }
        self.actions.push(Action::Rename(self.name.clone()));
    }

    fn compare_names(&mut self, now: Instant, link: LinkId, theirs: ClusterName) {
        match self.name.yields_to(&theirs) {
            Ok(false) => {}
            Ok(true) => {
                self.name = theirs.clone();
                self.actions.push(Action::Rename(theirs));
            }
            Err(mismatch) => self.close(now, link, mismatch.into()),
        }
    }

    /// Decides whether a new connection becomes the route to its peer.
    ///
    /// If both ends simply kept their first, two nodes that dial each other could each close the
    /// one that the other kept. So of two midge nodes only the one with the lesser id chooses,
    /// and the other sends nothing until it sees which connection is used.
    fn greeted(&mut self, now: Instant, id: LinkId, peer: Arc<Peer>, dial: Option<Dial>) {
        if let Some(dial) = &dial {
            self.addresses.answered(dial, &peer.id);
        }
        let link = LinkRecord::new(now, peer, dial);
        if link.peer.id == self.id {
            self.close(now, id, Hangup::Myself);
        } else if link.dial.as_ref().is_some_and(|dial| self.addresses.was_unconfigured(dial)) {
            self.close(now, id, Hangup::Unconfigured);
        } else if link.peer.is_midge && link.peer.id < self.id {
            self.offers.insert(id, link);
        } else if self.route_to(&link.peer.id).is_some_and(|(_, first)| !first.is_silent) {
            self.close(now, id, Hangup::Duplicate);
        } else {
            self.admit(now, id, link);
        }
    }

    fn admit(&mut self, now: Instant, id: LinkId, link: LinkRecord) {
        let peer = link.peer.clone();
        if let Some((stale, _)) = self.route_to(&peer.id) {
            self.close(now, stale, Hangup::Replaced);
        }
        self.actions.push(Action::Admit(id));
        if !link.awaits_our_login() {
            self.actions.extend(introductions(&self.routes, &peer));
        }
        // A newcomer that knows whom to expect can hold its clients until all have connected.
        if peer.is_midge && link.dial.is_none() && self.hold_clients_until.is_none() {
            let members = compatible(&self.routes, &peer).filter(|(_, member)| member.is_staying());
            self.actions.extend(
                members
                    .map(|(_, member)| Action::Introduce { link: id, peer: member.peer.clone() }),
            );
        }
        self.routes.insert(id, link);
        self.addresses.arrived(&peer.id);
        self.close_superseded(now);
        self.advertise();
    }

    fn synced(&mut self, link: LinkId) {
        let overdue = self.routes.get(&link).filter(|route| route.awaits_our_login());
        let overdue = overdue.map(|route| route.peer.clone());
        self.update(link, |route| route.is_synced = true);
        if let Some(peer) = overdue {
            self.actions.extend(introductions(&self.routes, &peer));
            self.advertise();
        }
    }

    fn handle_gossip(&mut self, now: Instant, link: LinkId, peer: GossipedPeer) {
        let Some(sender) = self.routes.get(&link) else { return };
        if peer.id != self.id {
            let is_welcome_list = sender.peer.is_midge && !sender.is_synced;
            let due = if is_welcome_list { now + NEWCOMER_DIAL_DELAY } else { now };
            let is_connected = self.route_to(&peer.id).is_some();
            self.addresses.discover(now, if is_connected { now } else { due }, peer);
        }
    }

    /// Closes the silent routes to nodes that have come back under a new id.
    fn close_superseded(&mut self, now: Instant) {
        let has_successor = |id: LinkId, old: &LinkRecord| {
            self.routes.range(id + 1..).any(|(_, new)| new.peer.succeeds(&old.peer))
        };
        let stale =
            self.routes.iter().filter(|&(&id, old)| old.is_silent && has_successor(id, old));
        for link in stale.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(now, link, Hangup::Replaced);
        }
    }

    fn close(&mut self, now: Instant, link: LinkId, why: Hangup) {
        self.actions.push(Action::Close { link, why });
        self.remove(now, link);
    }

    /// A replaced link may report its end late. The link is unknown by then, so its successor is unharmed.
    fn remove(&mut self, now: Instant, link: LinkId) {
        self.offers.remove(&link);
        let Some(route) = self.routes.remove(&link) else { return };
        if route.is_leaving {
            self.addresses.forget(&route.peer.id);
        }
        self.addresses.lost(now, &route.peer.id, now >= route.since + MIN_STABLE_ROUTE);
        self.advertise();
    }

    fn advertise(&mut self) {
        let mut urls = ListenerUrls::default();
        for route in
            self.routes.values().filter(|route| !route.is_leaving && !route.awaits_our_login())
        {
            urls.tcp.extend_from_slice(&route.peer.urls.tcp);
            urls.websocket.extend_from_slice(&route.peer.urls.websocket);
            urls.leaf.extend_from_slice(&route.peer.urls.leaf);
        }
        for list in [&mut urls.tcp, &mut urls.websocket, &mut urls.leaf] {
            list.sort_unstable();
            list.dedup();
        }
        if urls != self.advertised {
            self.advertised = urls.clone();
            self.actions.push(Action::Advertise(urls));
        }
    }

    fn regossip(&mut self, now: Instant) {
        if now >= self.regossip_at {
            self.regossip_at = now + REGOSSIP_INTERVAL;
            let staying = self.routes.values().filter(|route| route.is_staying());
            if let Some(route) = staying.choose(&mut self.rng) {
                self.actions.extend(introductions(&self.routes, &route.peer));
            }
        }
    }

    fn release_clients(&mut self, now: Instant) {
        let Some(deadline) = self.hold_clients_until else { return };
        let knows_all = self.addresses.has_reached_all(presence(&self.id, &self.routes))
            && self.offers.is_empty()
            && self.routes.values().all(|route| route.is_synced);
        if knows_all || now >= deadline {
            self.hold_clients_until = None;
            self.actions.push(Action::ReleaseClients);
        }
    }

    fn route_to(&self, peer: &ServerId) -> Option<(LinkId, &LinkRecord)> {
        self.routes.iter().find(|(_, route)| route.peer.id == *peer).map(|(&id, route)| (id, route))
    }

    fn update(&mut self, link: LinkId, change: impl FnOnce(&mut LinkRecord)) {
        self.routes.get_mut(&link).map(change);
    }
}

impl LinkRecord {
    fn new(since: Instant, peer: Arc<Peer>, dial: Option<Dial>) -> Self {
        Self { peer, dial, since, is_synced: false, is_silent: false, is_leaving: false }
    }

    /// A peer sends its INFO before it checks our password. Until it has shown that it accepts
    /// us, nobody is told of it.
    fn awaits_our_login(&self) -> bool {
        self.dial.is_some() && self.peer.wants_login && !self.is_synced
    }

    /// Whether the peer is healthy enough to be introduced to others.
    fn is_staying(&self) -> bool {
        !self.is_silent && !self.is_leaving && !self.awaits_our_login()
    }
}

fn presence(
    own_id: &ServerId,
    routes: &BTreeMap<LinkId, LinkRecord>,
) -> impl Fn(&ServerId) -> bool {
    move |id| id == own_id || routes.values().any(|route| route.peer.id == *id)
}

/// The routes to other nodes that can talk with `peer`. Told of a gnatsd, nats-server would dial
/// it thousands of times a second.
fn compatible<'a>(
    routes: &'a BTreeMap<LinkId, LinkRecord>,
    peer: &Peer,
) -> impl Iterator<Item = (&'a LinkId, &'a LinkRecord)> {
    routes.iter().filter(|(_, route)| {
        route.peer.id != peer.id && route.peer.dialects.shared_with(&peer.dialects).is_some()
    })
}

fn introductions(
    routes: &BTreeMap<LinkId, LinkRecord>,
    peer: &Arc<Peer>,
) -> impl Iterator<Item = Action> {
    compatible(routes, peer).map(|(&link, _)| Action::Introduce { link, peer: peer.clone() })
}
