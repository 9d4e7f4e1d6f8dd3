//! One random history of a tree of clusters that leaf links join.
//!
//! Every node of a leaf cluster links to one node of its hub, and redials that node. The faults,
//! the clients and their checks are those of a single cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::clients::{Clients, Interest};
use super::history::History;
use super::network::{Host, ROUTE_PORT, Socket, address_of};
use super::world::World;
use crate::broker::seed_queue_choice;
use crate::config::{Address, Cluster};
use crate::leaf::LeafNode;

const SECOND: Duration = Duration::from_secs(1);

/// Enough to drop a half-open link or route, and to wait out a back-off.
const SETTLE_WITHIN: u32 = 90;

type Weights = BTreeMap<Interest, u32>;

struct Tree {
    history: History,
    /// By host, the first host of its cluster.
    clusters: Vec<Host>,
    /// By host, the node that it links to.
    hubs: Vec<Option<Host>>,
    /// By host, its part in leaf links, and the id of the node that this was made for.
    nodes: BTreeMap<Host, (String, LeafNode)>,
    /// By host, its end of the latest link to its hub.
    uplinks: BTreeMap<Host, Socket>,
}

/// Returns the number of deliveries that were checked.
pub fn run(seed: u64) -> usize {
    seed_queue_choice(seed);
    let mut tree = Tree::new(SmallRng::seed_from_u64(seed));
    (0..tree.hubs.len()).for_each(|host| tree.history.start(host));
    let has_faults = tree.history.world.rng.random_ratio(5, 6);
    for _ in 0..tree.history.world.rng.random_range(5..20) {
        tree.tend_links();
        tree.history.take_a_turn(has_faults);
        let world = &mut tree.history.world;
        let socket = world.leaf_ends.keys().copied().choose(&mut world.rng);
        if let Some(socket) = socket.filter(|_| has_faults && world.rng.random_ratio(1, 4)) {
            world.reset(socket);
        }
    }
    tree.recover();
    tree.history.check_everyone_hears_everyone();
    tree.history.check_no_job_is_lost();
    tree.history.clients.check_arrivals()
}

impl Tree {
    fn new(mut rng: SmallRng) -> Self {
        let (mut clusters, mut hubs) = (Vec::new(), Vec::new());
        for _ in 0..rng.random_range(2..5) {
            let (first, parent) = (clusters.len(), clusters.choose(&mut rng).copied());
            for _ in 0..rng.random_range(1..4) {
                hubs.push((0..first).filter(|&it| Some(clusters[it]) == parent).choose(&mut rng));
                clusters.push(first);
            }
        }
        let config = |&first: &Host| Cluster {
            name: Some(format!("c{first}")),
            routes: vec![Address::new(address_of(first).ip().to_string(), ROUTE_PORT).into()],
            ..Cluster::default()
        };
        let (configs, max_delay) =
            (clusters.iter().map(config).collect(), *[1, 30].choose(&mut rng).unwrap());
        let world = World::new(hubs.len(), Duration::from_millis(max_delay), rng);
        let history =
            History { world, clients: Clients::default(), configs, hops: 2 * hubs.len() as u32 };
        Self { history, clusters, hubs, nodes: BTreeMap::new(), uplinks: BTreeMap::new() }
    }

    /// Does what the nodes' diallers and timers would.
    fn tend_links(&mut self) {
        let world = &mut self.history.world;
        world.wake_leaf_ends();
        self.nodes
            .retain(|&host, (id, _)| world.nodes[host].as_ref().is_some_and(|it| it.id == *id));
        for host in 0..self.hubs.len() {
            let Some(node) = &world.nodes[host] else { continue };
            // A lone node gives no cluster name, so routes call its zone `_`.
            let is_lone =
                self.clusters.iter().filter(|&&it| it == self.clusters[host]).count() == 1;
            let cluster = self.history.configs[host].name.as_deref().filter(|_| !is_lone);
            let (broker, seed) = (node.mesh.broker.clone(), world.rng.random());
            let fresh =
                || (node.id.clone(), LeafNode::new(broker, &format!("host{host}"), cluster, seed));
            self.nodes.entry(host).or_insert_with(fresh);
        }
        for (&host, (_, node)) in &self.nodes {
            let is_linked =
                self.uplinks.get(&host).is_some_and(|it| world.leaf_ends.contains_key(it));
            let hub =
                self.hubs[host].filter(|&hub| !is_linked && world.network.can_reach(host, hub));
            if let Some((&hub, (_, hub_node))) = hub.and_then(|hub| self.nodes.get_key_value(&hub))
            {
                self.uplinks.insert(host, world.link((host, node), (hub, hub_node)));
            }
        }
    }

    fn recover(&mut self) {
        self.history.world.heal();
        (0..self.hubs.len()).for_each(|host| self.history.start(host));
        let (mut in_order_for, mut verdict) = (0, Ok(()));
        for _ in 0..SETTLE_WITHIN {
            self.tend_links();
            self.history.world.run_for(SECOND);
            verdict = self.inspect();
            in_order_for = if verdict.is_ok() { in_order_for + 1 } else { 0 };
            if in_order_for == 3 {
                return;
            }
        }
        panic!("the tree did not settle: {verdict:?}");
    }

    /// Full meshes, one link from each spoke, and exact interest at both of its ends.
    fn inspect(&self) -> Result<(), String> {
        let world = &self.history.world;
        for (host, node) in world.running() {
            let (routes, peers) = (node.mesh.routes(), self.members(host).count() - 1);
            let is_whole = |socket: &Socket| {
                world.nodes[world.network.host_of(socket ^ 1)]
                    .iter()
                    .any(|far| far.ends.contains_key(&(socket ^ 1)))
            };
            if routes.len() != peers
                || routes.iter().any(|it| it.is_silent)
                || !node.ends.keys().all(is_whole)
            {
                return Err(format!("host {host} lacks a route"));
            }
            let Some(hub) = self.hubs[host] else { continue };
            let socket = self.uplinks.get(&host).copied().ok_or("a spoke has never linked")?;
            for (socket, expected) in
                [(socket, self.told_by(hub, host)), (socket ^ 1, self.below(host))]
            {
                let peer = world.leaf_ends.get(&socket).ok_or("a link is half open")?.peer();
                let broker =
                    &world.nodes[world.network.host_of(socket)].as_ref().unwrap().mesh.broker;
                let interest = broker.inspect().interest_of(&peer.link).into_iter();
                let known = interest.map(|(_, filter, queue, weight)| {
                    ((filter.to_string(), queue.map(|it| it.to_string())), weight)
                });
                let known: Weights =
                    known.filter(|((filter, _), _)| !filter.starts_with("$LDS.")).collect();
                let once = |(it, weight): (Interest, u32)| {
                    (it.clone(), if it.1.is_some() { weight } else { 1 })
                };
                let expected: Weights = expected.into_iter().map(once).collect();
                if known != expected {
                    return Err(format!(
                        "socket {socket} of host {host}: {known:?}, not {expected:?}"
                    ));
                }
            }
        }
        let spokes = self.hubs.iter().flatten().count();
        (world.leaf_ends.len() == 2 * spokes).then_some(()).ok_or("a dead link lingers".into())
    }

    fn members(&self, host: Host) -> impl Iterator<Item = Host> {
        (0..self.hubs.len()).filter(move |&other| self.clusters[other] == self.clusters[host])
    }

    fn spokes(&self, hub: Host) -> impl Iterator<Item = Host> {
        (0..self.hubs.len()).filter(move |&host| self.hubs[host] == Some(hub))
    }

    /// What a spoke tells its hub: its own interest, and that of the leaves that link to it.
    fn below(&self, host: Host) -> Weights {
        sum(self
            .spokes(host)
            .map(|it| self.below(it))
            .chain([self.history.clients.interest_on(host)]))
    }

    /// What a hub tells a spoke: everything that it knows of, but for the spoke's own cluster.
    fn told_by(&self, hub: Host, spoke: Host) -> Weights {
        let own = self.members(hub).map(|it| self.history.clients.interest_on(it));
        let others = self.members(hub).flat_map(|it| self.spokes(it));
        let others = others.filter(|&it| self.clusters[it] != self.clusters[spoke]);
        sum(own
            .chain(others.map(|it| self.below(it)))
            .chain(self.hubs[hub].map(|it| self.told_by(it, hub))))
    }
}

fn sum(parts: impl Iterator<Item = Weights>) -> Weights {
    let mut total = Weights::new();
    parts.flatten().for_each(|(interest, weight)| *total.entry(interest).or_default() += weight);
    total
}
