//! The simulated driver: it runs commands and feeds sessions, in simulated time.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use midge_proto::Info;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::sync::mpsc::UnboundedReceiver;

use super::network::{Host, Network, ROUTE_PORT, Segment, Socket, Tap, address_of, host_at};
use crate::broker::{Broker, Endpoint, MailboxOwner, Principal, ServerIdentity, SubSpec};
use crate::cluster::link::Link;
use crate::cluster::membership::{Dial, Event};
use crate::cluster::mesh::{DriverCommand, Mesh};
use crate::cluster::peer::ListenerUrls;
use crate::cluster::profile::{Profile, Settings};
use crate::cluster::session::Session;
use crate::config::{self, Address, Options};
use crate::leaf::{LeafEnd, LeafNode};
use crate::link::feed;
use crate::transport::{Budget, CloseReason, Consumed};

/// The name that resolves to every running node.
pub const EVERY_NODE: &str = "nodes.test";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct World {
    pub now: Instant,
    pub rng: SmallRng,
    pub network: Network,
    /// By host; `None` while its node is down.
    pub nodes: Vec<Option<Node>>,
    /// Both ends of every leaf link. [`World::wake_leaf_ends`] stands in for their timers.
    pub leaf_ends: BTreeMap<Socket, LeafEnd>,
    /// How many admitted links have ended.
    pub routes_lost: usize,
    /// A digest of every byte that crossed the network.
    pub traffic: DefaultHasher,
    agenda: BTreeMap<(Instant, u64), SimEvent>,
    serial: u64,
    written: Tap,
}

pub struct Node {
    pub id: String,
    pub mesh: Arc<Mesh>,
    pub ends: BTreeMap<Socket, End>,
    commands: UnboundedReceiver<DriverCommand>,
    profile: Arc<Profile>,
}

/// One node's side of a connection.
pub struct End {
    pub link: Arc<Link>,
    session: Session,
    unread: Vec<u8>,
    wake_at: Option<Instant>,
}

enum SimEvent {
    /// An answer for the node with this id, which may have gone meanwhile.
    Report(Host, String, Event),
    Connect(Host, String, Dial),
    Arrival(Socket),
    Wake(Socket),
}

impl World {
    pub fn new(hosts: usize, max_delay: Duration, rng: SmallRng) -> Self {
        Self {
            now: Instant::now(),
            rng,
            network: Network::new(max_delay),
            nodes: (0..hosts).map(|_| None).collect(),
            leaf_ends: BTreeMap::new(),
            routes_lost: 0,
            traffic: DefaultHasher::new(),
            agenda: BTreeMap::new(),
            serial: 0,
            written: Tap::default(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = (Host, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(host, node)| Some((host, node.as_ref()?)))
    }

    pub fn start(&mut self, host: Host, cluster: &config::Cluster) {
        let id = format!("N{:016X}", self.rng.random::<u64>());
        let info = Info {
            midge_version: Some("0".into()),
            server_id: id.clone(),
            server_name: format!("host{host}"),
            ..Info::default()
        };
        let urls = ListenerUrls { tcp: vec![client_url(host)], ..ListenerUrls::default() };
        let settings =
            Settings::new(&Options::default(), cluster, &info, ROUTE_PORT, urls).unwrap();
        let broker = Arc::new(Broker::new(ServerIdentity::default(), Budget::new(usize::MAX)));
        let (mesh, commands) = Mesh::new(self.now, broker, settings, self.rng.random());
        self.nodes[host] =
            Some(Node { id, profile: mesh.profile(), mesh, ends: BTreeMap::new(), commands });
        self.settle(host);
    }

    /// A killed process has its sockets closed for it; a host that loses power says nothing.
    pub fn crash(&mut self, host: Host, closes_sockets: bool) {
        let sockets = self.nodes[host].take().into_iter().flat_map(|node| node.ends.into_keys());
        let leaves =
            self.leaf_ends.extract_if(.., |&socket, _| self.network.host_of(socket) == host);
        let sockets: Vec<_> = sockets.chain(leaves.map(|(socket, _)| socket)).collect();
        sockets
            .into_iter()
            .filter(|_| closes_sockets)
            .for_each(|socket| self.send(socket, Segment::Close));
    }

    /// Ends a connection at one end only, which leaves the other half open.
    pub fn reset(&mut self, socket: Socket) {
        self.end(socket, CloseReason::ReadError);
        self.settle(self.network.host_of(socket));
    }

    /// Opens a leaf link, and returns the spoke's socket.
    pub fn link(&mut self, spoke: (Host, &LeafNode), hub: (Host, &LeafNode)) -> Socket {
        let socket = self.network.connect(spoke.0, hub.0);
        let sockets = [socket, socket ^ 1];
        let ends = spoke.1.dial(self.now, hub.1, sockets.map(|it| self.written.writer(it)));
        self.leaf_ends.extend(sockets.into_iter().zip(ends));
        self.wake_leaf_ends();
        socket
    }

    pub fn wake_leaf_ends(&mut self) {
        self.leaf_ends.values_mut().for_each(|end| end.wake(self.now));
        let hung_up = self.leaf_ends.iter().filter(|(_, end)| end.is_hung_up());
        for socket in hung_up.map(|(&socket, _)| socket).collect::<Vec<_>>() {
            self.end(socket, CloseReason::PeerClosed);
            self.transmit();
            self.send(socket, Segment::Close);
        }
        self.transmit();
    }

    pub fn heal(&mut self) {
        for socket in self.network.heal() {
            self.schedule(self.now, SimEvent::Arrival(socket));
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            let host = match next.remove() {
                SimEvent::Report(host, id, event) => {
                    self.node(host, &id).map(|node| node.mesh.report(self.now, event));
                    host
                }
                SimEvent::Connect(host, id, dial) => self.connect(host, id, dial),
                SimEvent::Arrival(socket) => self.arrive(socket),
                SimEvent::Wake(socket) => {
                    self.with_end(socket, |now, end| {
                        if end.wake_at.take_if(|at| *at == now).is_some() {
                            end.session.wake(now);
                        }
                    });
                    self.network.host_of(socket)
                }
            };
            self.settle(host);
        }
        self.now = end;
    }

    /// Carries out all that the node on `host` has just set in motion.
    pub fn settle(&mut self, host: Host) {
        let Some(node) = &mut self.nodes[host] else { return };
        let profile = node.mesh.profile();
        if !Arc::ptr_eq(&std::mem::replace(&mut node.profile, profile), &node.profile) {
            node.ends.values_mut().for_each(|end| end.session.wake(self.now));
        }
        let hung_up = node.ends.iter().filter(|(_, end)| end.link.is_hung_up());
        let hung_up: Vec<_> = hung_up.map(|(&socket, _)| socket).collect();
        self.transmit();
        for socket in hung_up {
            self.end(socket, CloseReason::PeerClosed);
            self.send(socket, Segment::Close);
        }
        self.transmit();
        while let Some(node) = &mut self.nodes[host]
            && let Ok(command) = node.commands.try_recv()
        {
            let (id, soon) = (node.id.clone(), self.now + self.network.delay(&mut self.rng));
            match command {
                DriverCommand::TickAt(at) => {
                    self.schedule(at, SimEvent::Report(host, id, Event::Tick));
                }
                DriverCommand::Dial(dial) => self.schedule(soon, SimEvent::Connect(host, id, dial)),
                DriverCommand::Resolve(endpoint) => {
                    let event = Event::Resolved { addresses: self.resolve(&endpoint), endpoint };
                    self.schedule(soon, SimEvent::Report(host, id, event));
                }
            }
        }
    }

    fn resolve(&self, endpoint: &Address) -> Vec<SocketAddr> {
        match endpoint.host.as_str() {
            EVERY_NODE => self.running().map(|(host, _)| address_of(host)).collect(),
            _ => vec![endpoint.to_string().parse().unwrap()],
        }
    }

    fn connect(&mut self, host: Host, id: String, dial: Dial) -> Host {
        let (address, target) = (dial.address, host_at(dial.address));
        let is_reachable = self.network.can_reach(host, target);
        if self.node(host, &id).is_some() && is_reachable && self.nodes[target].is_some() {
            let socket = self.network.connect(host, target);
            self.open(socket, Some(dial));
            self.open(socket ^ 1, None);
        } else {
            let was_refused = is_reachable || self.network.refuses;
            let at = if was_refused { self.now } else { self.now + CONNECT_TIMEOUT };
            self.schedule(
                at,
                SimEvent::Report(host, id, Event::DialEnded { address, was_refused }),
            );
        }
        host
    }

    fn open(&mut self, socket: Socket, dial: Option<Dial>) {
        let node = self.nodes[self.network.host_of(socket)].as_mut().unwrap();
        let link =
            node.mesh.open_link(self.now, address_of(self.network.host_of(socket ^ 1)), dial);
        link.outbox.attach(self.written.writer(socket));
        let session = Session::start(self.now, node.mesh.clone(), link.clone());
        node.ends.insert(socket, End { link, session, unread: Vec::new(), wake_at: None });
        self.with_end(socket, |_, _| {});
    }

    fn arrive(&mut self, socket: Socket) -> Host {
        while let Some(segment) = self.network.receive(self.now, socket) {
            match segment {
                Segment::Close => self.end(socket, CloseReason::PeerClosed),
                Segment::Data(bytes) if self.leaf_ends.contains_key(&socket) => {
                    self.leaf_ends.get_mut(&socket).unwrap().feed(self.now, &bytes);
                }
                Segment::Data(bytes) => {
                    let was_open = self.with_end(socket, |now, end| end.feed(now, &bytes));
                    // A firewall may swallow the reset.
                    if !was_open && self.rng.random_ratio(1, 4) {
                        self.send(socket, Segment::Close);
                    }
                }
            }
        }
        self.network.host_of(socket)
    }

    /// Returns whether the socket is still open.
    fn with_end(&mut self, socket: Socket, act: impl FnOnce(Instant, &mut End)) -> bool {
        let node = self.nodes[self.network.host_of(socket)].as_mut();
        let Some(end) = node.and_then(|node| node.ends.get_mut(&socket)) else { return false };
        let was_route = end.link.admission.get().is_some();
        act(self.now, end);
        let is_new_route = !was_route && end.link.admission.get().is_some();
        let deadline = end.session.deadline().max(self.now);
        if end.wake_at.replace(deadline) != Some(deadline) {
            self.schedule(deadline, SimEvent::Wake(socket));
        }
        if is_new_route {
            self.nodes[self.network.host_of(socket)]
                .iter()
                .for_each(Node::check_routes_are_distinct);
        }
        true
    }

    fn end(&mut self, socket: Socket, reason: CloseReason) {
        self.leaf_ends.remove(&socket).into_iter().for_each(|end| end.end(self.now));
        let Some(node) = &mut self.nodes[self.network.host_of(socket)] else { return };
        let Some(End { link, session, .. }) = node.ends.remove(&socket) else { return };
        self.routes_lost += usize::from(link.admission.get().is_some());
        if let Some(Dial { address, .. }) = link.dial {
            node.mesh.report(self.now, Event::DialEnded { address, was_refused: false });
        }
        futures::executor::block_on(session.end(self.now, reason));
    }

    /// Puts what has been written on the network, now and then split in mid-frame.
    fn transmit(&mut self) {
        for (socket, mut bytes) in self.written.take() {
            self.traffic.write(&bytes);
            let rest = self
                .rng
                .random_ratio(1, 8)
                .then(|| bytes.split_off(self.rng.random_range(0..=bytes.len())));
            [Some(bytes), rest]
                .into_iter()
                .flatten()
                .for_each(|piece| self.send(socket, Segment::Data(piece)));
        }
    }

    fn send(&mut self, socket: Socket, segment: Segment) {
        let at = self.network.send(self.now, socket, segment, &mut self.rng);
        self.schedule(at, SimEvent::Arrival(socket ^ 1));
    }

    fn node(&self, host: Host, id: &str) -> Option<&Node> {
        self.nodes[host].as_ref().filter(|node| node.id == id)
    }

    fn schedule(&mut self, at: Instant, sim_event: SimEvent) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), sim_event);
    }
}

impl Node {
    fn check_routes_are_distinct(&self) {
        let live = self.ends.values().filter(|end| !end.link.is_hung_up());
        let mut peers = BTreeSet::new();
        for route in live.filter_map(|end| end.link.admission.get()) {
            assert!(peers.insert(&route.peer.id), "two routes to one peer at once");
        }
    }
}

impl End {
    fn feed(&mut self, now: Instant, bytes: &[u8]) {
        feed(&mut self.unread, bytes, |input| {
            if self.link.is_hung_up() {
                return Consumed::All { used: input.len(), next_frame_len: None };
            }
            let (consumed, unflushed) = self.session.read(now, input);
            unflushed.flush();
            if self.session.unchecked_login().is_some() {
                self.session.login_checked(now, true);
            }
            consumed
        });
    }
}

pub fn client_url(host: Host) -> String {
    format!("host{host}:4222")
}

/// A node that wakes from a freeze finds old messages on a link that has been replaced meanwhile.
#[test]
fn a_link_that_was_hung_up_delivers_nothing_more() {
    let mut world = World::new(2, Duration::from_millis(1), rand::SeedableRng::seed_from_u64(1));
    let routes = vec![Address::new(EVERY_NODE, ROUTE_PORT).into()];
    let cluster = config::Cluster { routes, ..config::Cluster::default() };
    (0..2).for_each(|host| world.start(host, &cluster));
    world.run_for(Duration::from_secs(3));

    let (now, node) = (world.now, world.nodes[0].as_mut().unwrap());
    let (broker, word) = (&node.mesh.broker, midge_proto::Word::parse("a").unwrap());
    let mailbox = broker.mailbox(MailboxOwner::System, usize::MAX);
    let account = broker.account(config::GLOBAL_ACCOUNT).unwrap();
    let listener = broker.attach(&account, Endpoint::Internal(mailbox.clone()), Principal::node());
    let spec =
        SubSpec { subject: midge_proto::Subject::parse("a").unwrap(), queue: None, sid: word };
    broker.run(|batch| batch.subscribe(&listener, spec)).unwrap();
    let end = node.ends.values_mut().find(|end| end.link.admission.get().is_some()).unwrap();
    let arrives = |end: &mut End| {
        end.session.read(now, &Bytes::from_static(b"RMSG $G a 0\r\n\r\n")).1.flush();
        mailbox.take().now_or_never().is_some()
    };
    assert!(arrives(end));
    end.link.shut_down();
    assert!(!arrives(end));
}
