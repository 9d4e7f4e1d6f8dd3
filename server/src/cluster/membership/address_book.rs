//! The address addresses: where to dial, when to try again, and when to give up.
//!
//! Each endpoint is tried in rounds. A round resolves its name, then dials every address that is not
//! known to lead to a connected node. Configured endpoints are tried for ever, and discovered ones
//! for as long as their node may be alive.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::SmallRng;

use super::{Action, Dial, GossipedPeer, Source};
use crate::cluster::peer::ServerId;
use crate::config::Address;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const MAX_RETRY_CONFIGURED: Duration = Duration::from_secs(1);
const MAX_RETRY_DISCOVERED: Duration = Duration::from_secs(4);

/// How often a name is looked up when all is well, since it may gain addresses.
const RECHECK: Duration = Duration::from_secs(5);

/// A host that refuses connections is up, so the node on it has most likely gone.
pub const FORGET_REFUSING: Duration = Duration::from_secs(60);

/// A host that does not answer may be behind a partition.
pub const FORGET_UNREACHABLE: Duration = Duration::from_secs(60 * 60);

/// Gossip cannot grow the book beyond this.
const MAX_ENTRIES: usize = 1024;

/// Says whether a node needs no dial: it is connected, or it is this node.
pub trait IsPresent: Fn(&ServerId) -> bool {}
impl<F: Fn(&ServerId) -> bool> IsPresent for F {}

pub struct AddressBook {
    entries: BTreeMap<Address, Entry>,
    /// Shared by all entries, so that two names for one address lead to one dial.
    addresses: BTreeMap<SocketAddr, AddressRecord>,
    jitter: SmallRng,
}

struct Entry {
    /// Absent if the endpoint is configured.
    discovery: Option<Discovery>,
    /// The result of the latest look-up.
    addresses: Vec<SocketAddr>,
    round: Round,
    /// Rounds since the last lasting route.
    attempts: u32,
    was_resolved: bool,
}

struct Discovery {
    node: ServerId,
    wants_login: bool,
    /// When the node was last connected or named in gossip.
    alive_at: Instant,
    is_refusing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Due(Instant),
    Resolving,
    /// The discovered node is connected.
    Connected,
}

#[derive(Default)]
struct AddressRecord {
    /// A dial, or the connection that came of it, is under way.
    is_busy: bool,
    /// The node that answered the latest dial.
    occupant: Option<ServerId>,
}

impl AddressBook {
    pub fn new(jitter: SmallRng) -> Self {
        Self { entries: BTreeMap::new(), addresses: BTreeMap::new(), jitter }
    }

    /// Replaces the configured endpoints.
    pub fn configure(&mut self, now: Instant, endpoints: &[Address]) {
        self.entries
            .retain(|endpoint, entry| entry.discovery.is_some() || endpoints.contains(endpoint));
        for endpoint in endpoints {
            let entry = self.entries.entry(endpoint.clone()).or_insert_with(|| Entry::due(now));
            entry.discovery = None;
            entry.schedule_by(now);
        }
        self.drop_unlisted_addresses();
    }

    /// Notes that a node is alive, to be dialled at `due` unless it is connected by then.
    pub fn discover(&mut self, now: Instant, due: Instant, peer: GossipedPeer) {
        let GossipedPeer { id: node, endpoint, wants_login } = peer;
        let discovery = Some(Discovery { node, wants_login, alive_at: now, is_refusing: false });
        if let Some(entry) = self.entries.get_mut(&endpoint) {
            if entry.discovery.is_some() {
                entry.discovery = discovery;
            }
            entry.schedule_by(due);
        } else if self.entries.len() < MAX_ENTRIES {
            self.entries.insert(endpoint, Entry { discovery, ..Entry::due(due) });
        }
    }

    /// Starts the rounds that are due, and forgets the nodes that are gone for good.
    pub fn poll(&mut self, now: Instant, is_present: impl IsPresent, actions: &mut Vec<Action>) {
        let before = self.entries.len();
        self.entries.retain(|endpoint, entry| {
            if entry.due_at().is_none_or(|due| due > now) {
                return true;
            }
            match &entry.discovery {
                Some(discovery) if is_present(&discovery.node) => entry.round = Round::Connected,
                Some(discovery) if discovery.has_expired(now) => return false,
                _ => {
                    entry.round = Round::Resolving;
                    actions.push(Action::Resolve(endpoint.clone()));
                }
            }
            true
        });
        if self.entries.len() < before {
            self.drop_unlisted_addresses();
        }
    }

    /// Finishes a round.
    pub fn resolved(
        &mut self,
        now: Instant,
        endpoint: &Address,
        addresses: Vec<SocketAddr>,
        is_present: impl IsPresent,
        actions: &mut Vec<Action>,
    ) {
        let Some(entry) = self.entries.get_mut(endpoint) else { return };
        entry.round = Round::Due(now + RECHECK);
        entry.was_resolved = true;
        if addresses.is_empty() {
            // The name server may be what is down, so the previous addresses still stand.
            entry.attempts = entry.attempts.saturating_add(1);
            entry.retry(now, &mut self.jitter);
        } else {
            entry.addresses = addresses;
        }
        let before = actions.len();
        for &address in &entry.addresses {
            let state = self.addresses.entry(address).or_default();
            if !state.is_busy && !state.occupant.as_ref().is_some_and(&is_present) {
                *state = AddressRecord { is_busy: true, occupant: None };
                let (endpoint, source) = (endpoint.clone(), entry.source());
                actions.push(Action::Dial(Dial { endpoint, address, source }));
            }
        }
        entry.attempts = entry.attempts.saturating_add(u32::from(actions.len() > before));
        self.drop_unlisted_addresses();
    }

    /// Notes who answered a dial. After a restart that is not the node we had heard of.
    pub fn answered(&mut self, dial: &Dial, node: &ServerId) {
        self.addresses.entry(dial.address).or_default().occupant = Some(node.clone());
        if let Some(Entry { discovery: Some(discovery), .. }) = self.entries.get_mut(&dial.endpoint)
        {
            discovery.node = node.clone();
        }
    }

    pub fn dial_ended(&mut self, now: Instant, address: SocketAddr, was_refused: bool) {
        self.addresses.entry(address).or_default().is_busy = false;
        for entry in self.entries.values_mut().filter(|entry| entry.addresses.contains(&address)) {
            if let Some(discovery) = &mut entry.discovery {
                discovery.is_refusing = was_refused;
            }
            entry.retry(now, &mut self.jitter);
        }
        self.drop_unlisted_addresses();
    }

    /// Schedules a redial of `node`. The back-off is reset only if the route was stable.
    pub fn lost(&mut self, now: Instant, node: &ServerId, has_lasted: bool) {
        for entry in self.entries.values_mut() {
            if entry.leads_to(node, &self.addresses) {
                if let Some(discovery) = &mut entry.discovery {
                    discovery.alive_at = now;
                }
                if has_lasted {
                    entry.attempts = 0;
                }
                entry.retry(now, &mut self.jitter);
            }
        }
    }

    /// Stops dialling `node`, unless at a configured endpoint.
    pub fn forget(&mut self, node: &ServerId) {
        self.entries.retain(|_, entry| entry.discovery.as_ref().is_none_or(|d| d.node != *node));
        self.drop_unlisted_addresses();
    }

    /// Whether `dial` was made for a configured route that a reload has since removed.
    pub fn was_unconfigured(&self, dial: &Dial) -> bool {
        dial.source == Source::Configured
            && !self.configured().any(|(endpoint, entry)| {
                *endpoint == dial.endpoint || entry.addresses.contains(&dial.address)
            })
    }

    /// Whether a configured endpoint is known to lead to `node`.
    pub fn is_configured(&self, node: &ServerId) -> bool {
        self.configured().any(|(_, entry)| entry.leads_to(node, &self.addresses))
    }

    /// Whether every endpoint has had a first try, and all nodes that answered are connected.
    pub fn has_reached_all(&self, is_present: impl IsPresent) -> bool {
        let is_settled =
            |state: &AddressRecord| state.occupant.as_ref().map_or(!state.is_busy, &is_present);
        self.entries.values().all(|entry| entry.was_resolved || entry.round == Round::Connected)
            && self.addresses.values().all(is_settled)
    }

    /// Marks the entries for `node` as connected, so that they are not dialled.
    pub fn arrived(&mut self, node: &ServerId) {
        for entry in self.entries.values_mut() {
            if entry.discovery.as_ref().is_some_and(|discovery| discovery.node == *node) {
                entry.round = Round::Connected;
            }
        }
    }

    pub fn next_round(&self) -> Option<Instant> {
        self.entries.values().filter_map(Entry::due_at).min()
    }

    fn configured(&self) -> impl Iterator<Item = (&Address, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.discovery.is_none())
    }

    fn drop_unlisted_addresses(&mut self) {
        self.addresses.retain(|address, state| {
            state.is_busy || self.entries.values().any(|entry| entry.addresses.contains(address))
        });
    }
}

impl Entry {
    fn due(at: Instant) -> Self {
        let round = Round::Due(at);
        Self { discovery: None, addresses: Vec::new(), round, attempts: 0, was_resolved: false }
    }

    fn source(&self) -> Source {
        match self.discovery {
            Some(Discovery { wants_login, .. }) => Source::Discovered { wants_login },
            None => Source::Configured,
        }
    }

    fn due_at(&self) -> Option<Instant> {
        match self.round {
            Round::Due(at) => Some(at),
            Round::Resolving | Round::Connected => None,
        }
    }

    fn leads_to(&self, node: &ServerId, addresses: &BTreeMap<SocketAddr, AddressRecord>) -> bool {
        let occupant = |address| addresses.get(address)?.occupant.as_ref();
        self.discovery.as_ref().is_some_and(|discovery| discovery.node == *node)
            || self.addresses.iter().any(|address| occupant(address) == Some(node))
    }

    /// Makes the next round start at `at` or sooner.
    fn schedule_by(&mut self, at: Instant) {
        self.round = match self.round {
            Round::Due(due) => Round::Due(due.min(at)),
            Round::Connected => Round::Due(at),
            Round::Resolving => Round::Resolving,
        };
    }

    /// Backs off. The jitter keeps two nodes from dialling each other in step.
    fn retry(&mut self, now: Instant, jitter: &mut SmallRng) {
        let cap = match self.source() {
            Source::Configured => MAX_RETRY_CONFIGURED,
            Source::Discovered { .. } => MAX_RETRY_DISCOVERED,
        };
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.attempts)).min(cap);
        self.schedule_by(now + delay.mul_f64(jitter.random_range(0.5..1.0)));
    }
}

impl Discovery {
    fn has_expired(&self, now: Instant) -> bool {
        let timeout = if self.is_refusing { FORGET_REFUSING } else { FORGET_UNREACHABLE };
        now >= self.alive_at + timeout
    }
}
