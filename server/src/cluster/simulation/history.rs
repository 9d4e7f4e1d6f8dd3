//! One random history: its nodes, its faults, and what must hold once they stop.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::clients::{Clients, Interest, SUBJECTS};
use super::network::{Host, ROUTE_PORT, address_of};
use super::world::{EVERY_NODE, Node, World, client_url};
use crate::broker::seed_queue_choice;
use crate::cluster::peer::DialectKind;
use crate::config::{Address, Cluster, Dialect};

const SECOND: Duration = Duration::from_secs(1);

/// Enough to drop a half-open route, wait out a back-off, and hear several reminders.
const SETTLE_WITHIN: u32 = 90;

const STEPS_OF_CHURN: usize = 60;

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub nodes: usize,
    pub deliveries: usize,
    traffic: u64,
}

pub struct History {
    pub world: World,
    pub clients: Clients,
    pub configs: Vec<Cluster>,
    /// The most links that lie between two nodes.
    pub hops: u32,
}

pub fn run(seed: u64) -> Outcome {
    let mut rng = SmallRng::seed_from_u64(seed);
    seed_queue_choice(seed);
    // The cost grows with the cube of the size, so large clusters are rare.
    let hosts = match seed % 1000 {
        999 => 50,
        rest if rest % 250 == 249 => rng.random_range(15..40),
        rest if rest % 50 == 49 => rng.random_range(6..12),
        _ => rng.random_range(2..6),
    };
    let configs = configure(hosts, &mut rng);
    let max_delay = Duration::from_millis(*[1, 30, 400].choose(&mut rng).unwrap());
    let has_faults = rng.random_ratio(5, 6);
    let mut history = History {
        world: World::new(hosts, max_delay, rng),
        clients: Clients::default(),
        configs,
        hops: 1,
    };

    for host in 0..hosts {
        if history.world.rng.random() {
            history.start(host);
        }
    }
    for _ in 0..history.world.rng.random_range(5..25) {
        history.take_a_turn(has_faults);
    }
    history.recover();
    history.check_everyone_hears_everyone();
    history.check_no_job_is_lost();
    if !has_faults {
        assert_eq!(history.world.routes_lost, 0, "competing dials cost a working route");
    }
    Outcome {
        nodes: hosts,
        deliveries: history.clients.check_arrivals(),
        traffic: history.world.traffic.finish(),
    }
}

/// Picks one of the usual ways to write route lists, and the dialects and names.
fn configure(hosts: usize, rng: &mut SmallRng) -> Vec<Cluster> {
    let (layout, gnatsd_share) =
        (rng.random_range(0..4), *[0.0, 0.0, 0.3, 1.0].choose(rng).unwrap());
    let route_to = |host| Address::new(address_of(host).ip().to_string(), ROUTE_PORT).into();
    let config = |host: Host| Cluster {
        routes: match layout {
            0 => vec![route_to(0)],
            1 => (0..hosts.min(4)).map(route_to).collect(),
            2 => (0..host).choose(rng).map(route_to).into_iter().collect(),
            _ => vec![Address::new(EVERY_NODE, ROUTE_PORT).into()],
        },
        dialect: if rng.random_bool(gnatsd_share) { Dialect::Gnatsd } else { Dialect::Auto },
        name: rng.random_ratio(1, 4).then(|| "named".into()),
        ..Cluster::default()
    };
    (0..hosts).map(config).collect()
}

impl History {
    pub fn start(&mut self, host: Host) {
        if self.world.nodes[host].is_none() {
            self.world.start(host, &self.configs[host]);
            self.clients.connect(&self.world, host);
        }
    }

    fn any_host(&mut self) -> Host {
        self.world.rng.random_range(0..self.configs.len())
    }

    pub fn take_a_turn(&mut self, has_faults: bool) {
        if has_faults && self.world.rng.random() {
            self.strike();
        } else {
            (0..self.configs.len().div_ceil(5)).for_each(|_| {
                let host = self.any_host();
                self.start(host);
            });
        }
        for _ in 0..self.world.rng.random_range(0..12) {
            self.act_as_a_client();
            let pause = self.world.network.delay(&mut self.world.rng);
            self.world.run_for(pause / 2);
        }
        // Mostly a moment; rarely long enough for peers to be dropped.
        let longest = match self.world.rng.random_range(0..200) {
            0..5 => 20 * SECOND,
            5..25 => 4 * SECOND,
            _ => SECOND / 5,
        };
        let pause = longest.mul_f64(self.world.rng.random());
        self.world.run_for(pause);
    }

    fn strike(&mut self) {
        let (host, other) = (self.any_host(), self.any_host());
        match self.world.rng.random_range(0..7) {
            kind @ 0..2 => {
                let closes_sockets = self.world.rng.random();
                self.world.crash(host, closes_sockets);
                self.clients.lose(host);
                if kind == 0 {
                    self.start(host);
                }
            }
            2 => {
                self.world.network.part(host, other);
                // Now and then for so long that the two forget each other.
                if self.configs.len() < 6 && self.world.rng.random_ratio(1, 12) {
                    self.world.network.refuses = true;
                    self.world.run_for(90 * SECOND);
                }
            }
            3 => {
                let (near, far): (Vec<Host>, _) =
                    (0..self.configs.len()).partition(|_| self.world.rng.random());
                near.iter().for_each(|&one| {
                    far.iter().for_each(|&other| self.world.network.part(one, other));
                });
            }
            4 => self.world.heal(),
            _ => {
                let sockets =
                    self.world.nodes[host].iter().flat_map(|node| node.ends.keys().copied());
                if let Some(socket) = sockets.choose(&mut self.world.rng) {
                    self.world.reset(socket);
                }
            }
        }
    }

    fn act_as_a_client(&mut self) {
        let host = self.any_host();
        let subject = *SUBJECTS.choose(&mut self.world.rng).unwrap();
        match self.world.rng.random_range(0..7) {
            _ if self.world.nodes[host].is_none() => {}
            0..2 => self.clients.subscribe(&mut self.world, host),
            2 => self.clients.unsubscribe(&mut self.world, host),
            _ => _ = self.clients.publish(&mut self.world, host, subject),
        }
    }

    /// Ends the faults, and waits for the cluster to be in order twice running. A node that is in
    /// nobody's route list may stay down for good.
    fn recover(&mut self) {
        self.world.heal();
        for host in 0..self.configs.len() {
            let ip = address_of(host).ip().to_string();
            let is_seed =
                self.configs.iter().flat_map(|it| &it.routes).any(|it| it.address.host == ip);
            if is_seed || self.world.rng.random_ratio(9, 10) {
                self.start(host);
            }
        }
        let (mut was_in_order, mut verdict) = (false, Ok(()));
        for _ in 0..SETTLE_WITHIN {
            self.world.run_for(SECOND);
            verdict = self.world.running().try_for_each(|(host, node)| self.inspect(host, node));
            if std::mem::replace(&mut was_in_order, verdict.is_ok()) && was_in_order {
                return;
            }
        }
        panic!("the cluster did not settle: {verdict:?}");
    }

    /// One route to each other node, the same connection at both ends, and exact interest.
    fn inspect(&self, host: Host, node: &Node) -> Result<(), String> {
        let require = |holds: bool, what: &str| {
            holds.then_some(()).ok_or_else(|| format!("host {host}: {what}"))
        };
        let mut urls = Vec::new();
        for (&socket, end) in &node.ends {
            let Some(admission) = end.link.admission.get() else { continue };
            let far_host = self.world.network.host_of(socket ^ 1);
            let far_end =
                self.world.nodes[far_host].as_ref().and_then(|far| far.ends.get(&(socket ^ 1)));
            require(
                far_end.is_some_and(|far| far.link.admission.get().is_some()),
                "a route is half open",
            )?;

            let mut known = BTreeMap::<Interest, u32>::new();
            for (_, filter, queue, weight) in
                node.mesh.broker.inspect().interest_of(&admission.route)
            {
                *known.entry((filter.to_string(), queue.map(|it| it.to_string()))).or_default() +=
                    weight;
            }
            let mut actual = self.clients.interest_on(far_host);
            if admission.dialect == DialectKind::Nats {
                actual
                    .iter_mut()
                    .filter(|((_, queue), _)| queue.is_none())
                    .for_each(|(_, count)| *count = 1);
            }
            require(known == actual, "its view of a peer's interest is wrong")?;
            urls.push(client_url(far_host));
        }
        let others = self.world.running().filter(|&(other, _)| other != host);
        let mut expected: Vec<_> = others.map(|(other, _)| client_url(other)).collect();
        urls.sort();
        expected.sort();
        require(urls == expected, "there is not one route to each peer")?;

        let (routes, broker, view) =
            (node.mesh.routes(), &node.mesh.broker, node.mesh.view.borrow().clone());
        let remote: usize = routes.iter().map(|route| route.subscriptions).sum();
        let local: u32 = self.clients.interest_on(host).values().sum();
        require(
            broker.inspect().subscriptions() == remote + local as usize,
            "interest outlived its route",
        )?;
        require(routes.iter().all(|route| !route.is_silent), "a peer is taken for silent")?;
        require(
            view.is_ready && view.peer_urls.tcp == expected,
            "clients are not told of every peer",
        )?;

        let has_name = |host: Host| self.configs[host].dialect == Dialect::Auto;
        let mut named =
            self.world.running().filter(|&(other, _)| has_name(host) && has_name(other));
        require(named.all(|(_, other)| other.mesh.view.borrow().name == view.name), "names differ")
    }

    pub fn check_everyone_hears_everyone(&mut self) {
        let hosts: Vec<_> = self.world.running().map(|(host, _)| host).collect();
        let sends = hosts.into_iter().flat_map(|host| SUBJECTS.map(|subject| (host, subject)));
        let messages: Vec<_> = sends
            .map(|(host, subject)| self.clients.publish(&mut self.world, host, subject))
            .collect();
        self.world.run_for(2 * self.hops * self.world.network.max_delay);
        self.clients.check_arrivals();
        messages.into_iter().for_each(|message| self.clients.check_complete(message));
    }

    /// With every node up, one worker stays while others take a job or two each, or leave at once.
    /// Jobs then meet members that have left, and each must still be done exactly once.
    pub fn check_no_job_is_lost(&mut self) {
        const JOBS: &str = "jobs";
        const CREW: &str = "crew";
        let hosts: Vec<_> = self.world.running().map(|(host, _)| host).collect();
        let Some(&lasting) = hosts.choose(&mut self.world.rng) else { return };
        let max_delay = self.hops * self.world.network.max_delay;
        self.clients.subscribe_to(&mut self.world, lasting, JOBS, Some(CREW), None);
        self.world.run_for(2 * max_delay);

        let mut jobs = Vec::new();
        for _ in 0..STEPS_OF_CHURN {
            let (host, action) =
                (*hosts.choose(&mut self.world.rng).unwrap(), self.world.rng.random_range(0..8));
            match action {
                0..3 => self.clients.subscribe_to(
                    &mut self.world,
                    host,
                    JOBS,
                    Some(CREW),
                    Some(1 + action / 2),
                ),
                3 if host != lasting => self.clients.unsubscribe(&mut self.world, host),
                _ => jobs.push(self.clients.publish(&mut self.world, host, JOBS)),
            }
            let pause = self.world.network.delay(&mut self.world.rng);
            self.world.run_for(pause / 4);
        }
        // A job may visit each node, and come back from it.
        self.world.run_for(4 * max_delay * hosts.len().min(12) as u32);
        self.clients.check_arrivals();
        jobs.into_iter().for_each(|job| self.clients.check_done_by(CREW, job));
    }
}

/// Too rare among random histories to be left to them.
#[test]
fn two_nodes_that_are_long_apart_meet_again_through_their_neighbour() {
    let routes = vec![Address::new(address_of(0).ip().to_string(), ROUTE_PORT).into()];
    let configs = vec![Cluster { routes, ..Cluster::default() }; 3];
    let world = World::new(3, SECOND / 100, SmallRng::seed_from_u64(0));
    let mut history = History { world, clients: Clients::default(), configs, hops: 1 };
    (0..3).for_each(|host| history.start(host));
    history.recover();

    history.world.network.refuses = true;
    history.world.network.part(1, 2);
    history.world.run_for(300 * SECOND);
    assert_eq!(
        history.world.running().map(|(_, node)| node.ends.len()).collect::<Vec<_>>(),
        [2, 1, 1]
    );
    history.recover();
}
