//! The nodes of one history, their clients, and the faults that befall them.

use std::collections::BTreeSet;
use std::time::Duration;

use midge_store::SimDisk;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::checker::{Checker, Contents, Sabotage, contents};
use super::network::Network;
use super::node::{Owner, Process};
use crate::jetstream::raft::{Founding, GroupId, NodeId, RunId, Spec, Status};
use crate::jetstream::time::Timestamp;

const TICK: Duration = Duration::from_millis(10);
const TICKS_WITH_FAULTS: u64 = 1500;
const TICKS_TO_HEAL: u64 = 6000;
const KEYS: u64 = 3;

struct Node {
    name: String,
    disk: SimDisk,
    process: Option<Process>,
    /// The tick until which it is down, or paused if it has a process.
    away_until: u64,
}

pub struct World {
    rng: SmallRng,
    tick: u64,
    nodes: Vec<Node>,
    network: Network,
    checker: Checker,
    is_durable: bool,
    /// The nodes below this number may lose data. They are a minority of any set of members.
    fragile: usize,
    /// What a meta group would hold: the wanted members, and all who may have a copy.
    wanted: (u64, Vec<usize>),
    hosts: BTreeSet<usize>,
    founder: Option<RunId>,
    /// What has happened, for the report of a failure.
    faults: Vec<String>,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let replicas = if rng.random_bool(0.25) { 5 } else { 3 };
        let node = |number| {
            let disk = SimDisk::new(rng.random());
            Node { name: format!("n{number}"), disk, process: None, away_until: 0 }
        };
        let nodes = (0..=replicas).map(node).collect();
        let mut checker = Checker::default();
        checker.sabotage = sabotage;
        let mut world = Self {
            is_durable: rng.random_bool(0.8),
            rng,
            tick: 0,
            nodes,
            network: Network::default(),
            checker,
            fragile: replicas / 2,
            wanted: (1, (0..replicas).collect()),
            hosts: (0..replicas).collect(),
            founder: None,
            faults: Vec::new(),
        };
        let founder = world.rng.random_range(0..replicas);
        world.start(founder);
        world.founder = world.nodes[founder].process.as_ref().map(|it| it.consensus.run());
        world
    }

    /// Gives a summary of the history, or the promise that it broke.
    pub async fn run(mut self) -> Result<String, String> {
        while self.tick < TICKS_WITH_FAULTS && self.checker.violation.is_none() {
            if self.rng.random_bool(0.012) {
                self.inject_fault();
            }
            self.call_clients();
            self.step().await;
        }
        let healed = self.heal().await;
        let statuses: Vec<_> = (0..self.nodes.len()).map(|node| self.status(node)).collect();
        (0..self.nodes.len()).for_each(|node| self.crash(node));
        let Self { checker, faults, is_durable, wanted, tick, .. } = self;
        let Checker { acks, reads, .. } = checker;
        let summary = format!("{} faults, {acks} acks, {reads} reads, {tick} ticks", faults.len());
        let violation = checker.violation.or(healed.is_none().then(|| {
            let lines = statuses.iter().map(|status| format!("\n  {status:?}"));
            format!("no healing on {wanted:?}{}", lines.collect::<String>())
        }));
        violation
            .map_or(Ok(summary), |why| Err(format!("{why}\n  durable: {is_durable}, {faults:?}")))
    }

    /// Ends the faults. Then writes and reads must succeed, and every member have the same copy.
    async fn heal(&mut self) -> Option<()> {
        self.network.blocked.clear();
        self.nodes.iter().for_each(|node| node.disk.set_capacity(None));
        let (acks, reads) = (self.checker.acks, self.checker.reads);
        for _ in 0..TICKS_TO_HEAL {
            if self.checker.acks < acks + 5 || self.checker.reads < reads + 5 {
                self.call_clients();
            } else if let Some(copies) = self.copies_at_rest() {
                self.checker.finish(&copies);
                return Some(());
            }
            self.checker.violation.is_none().then_some(())?;
            self.step().await;
        }
        None
    }

    fn copies_at_rest(&mut self) -> Option<Vec<Contents>> {
        let leader =
            self.settled_leader().filter(|it| it.members.iter().all(|it| it.is_current))?;
        let mut copies = Vec::new();
        for node in self.wanted.1.clone() {
            self.status(node).filter(|it| it.is_current && it.applied == leader.last_index)?;
            let stream = &mut self.owner(node)?.stream;
            copies.push(contents(crate::jetstream::raft::Replicated::messages(stream))?);
        }
        Some(copies)
    }

    fn id(&self, node: usize) -> NodeId {
        NodeId::of(&self.nodes[node].name)
    }

    fn ids<'a>(&self, nodes: impl IntoIterator<Item = &'a usize>) -> Vec<NodeId> {
        nodes.into_iter().map(|&node| self.id(node)).collect()
    }

    fn process(&mut self, node: usize) -> Option<&mut Process> {
        let Node { process, away_until, .. } = &mut self.nodes[node];
        process.as_mut().filter(|_| *away_until <= self.tick)
    }

    fn owner(&mut self, node: usize) -> Option<&mut Owner> {
        self.process(node)?.owner.as_mut()
    }

    fn status(&mut self, node: usize) -> Option<Status> {
        Some(self.owner(node)?.group.handle().status())
    }

    fn settled_leader(&mut self) -> Option<Status> {
        let leader = (0..self.nodes.len())
            .find(|&node| self.owner(node).is_some_and(|it| it.group.is_leading()))?;
        self.status(leader).filter(|status| status.is_settled_on(&self.ids(&self.wanted.1)))
    }

    async fn step(&mut self) {
        self.tick += 1;
        if self.hosts.len() > self.wanted.1.len() && self.settled_leader().is_some() {
            self.hosts = self.wanted.1.iter().copied().collect();
        }
        for node in 0..self.nodes.len() {
            if self.nodes[node].away_until <= self.tick {
                self.run_node(node);
            }
        }
        let nodes: Vec<_> =
            (0..self.nodes.len()).map(|node| Some(self.process(node)?.consensus.clone())).collect();
        self.network.step(&nodes, &mut self.rng);
        sleep(TICK).await;
    }

    fn run_node(&mut self, node: usize) {
        if self.nodes[node].process.is_none() {
            self.start(node);
        }
        let founding = Founding::Members { members: self.ids(&self.hosts), founder: self.founder };
        let spec = Spec { id: GroupId(7), is_durable: self.is_durable, founding };
        let wanted = self.ids(&self.wanted.1);
        let Some(process) = &mut self.nodes[node].process else { return };
        if !self.hosts.contains(&node) {
            _ = process.stored.take().map(|stored| stored.delete());
            _ = process.owner.take().map(|mut owner| owner.group.poll_delete());
        } else if process.owner.is_none() {
            process.host(spec);
        }
        if let Some(owner) = process.owner.as_mut().filter(|_| self.rng.random_bool(0.9)) {
            owner.group.handle().set_members(self.wanted.0, wanted);
            owner.turn(&mut self.checker);
        }
        // A failure shows in the store's health.
        if self.rng.random_bool(0.6) {
            _ = process.store.flush();
        }
        if self.rng.random_bool(0.1) {
            _ = process.store.write_behind();
        }
        let has_failed = matches!(process.store.health(), Err(midge_store::Error::Failed(_)));
        if has_failed && self.rng.random_bool(0.02) {
            self.crash(node);
        }
    }

    fn start(&mut self, number: usize) {
        let (node, run) = (&mut self.nodes[number], RunId(self.rng.random()));
        node.disk.set_capacity(None);
        match Process::start(&node.name, run, &node.disk) {
            Ok(process) => node.process = Some(process),
            Err(midge_store::Error::Failed(_) | midge_store::Error::Io(_)) => {
                node.disk.power_cycle();
            }
            Err(error) => {
                assert!(number < self.fragile, "an undamaged store does not open: {error}");
                node.disk = SimDisk::new(self.rng.random());
            }
        }
    }

    fn crash(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        if self.rng.random() {
            node.disk.power_cycle();
        } else {
            node.disk.kill();
        }
        if let Some(process) = node.process.take() {
            process.consensus.stop();
        }
        node.away_until = self.tick + self.rng.random_range(1..300);
        self.network.reset(number);
    }

    fn call_clients(&mut self) {
        for node in 0..self.nodes.len() {
            let Node { process, away_until, .. } = &mut self.nodes[node];
            let owner = process.as_mut().and_then(|process| process.owner.as_mut());
            let Some(owner) = owner.filter(|_| *away_until <= self.tick) else { continue };
            let key = format!("key.{}", self.rng.random_range(0..KEYS));
            let (now, payload) = (Timestamp(self.tick as i64), format!("{node:>60} {}", self.tick));
            match self.rng.random_range(0..40) {
                0..6 => owner.write(key, payload.as_bytes(), now, &mut self.checker),
                6..10 => {
                    let subject = format!("once.{node}.{}", self.tick);
                    owner.write(subject, payload.as_bytes(), now, &mut self.checker);
                }
                10..12 => owner.read(key, &mut self.checker),
                _ => {}
            }
        }
    }

    fn inject_fault(&mut self) {
        let count = self.nodes.len();
        let (node, other) = (self.rng.random_range(0..count), self.rng.random_range(0..count));
        let fragile = node % self.fragile;
        // A crash takes all that a memory stream has.
        let victim = if self.is_durable { node } else { fragile };
        let fault = match self.rng.random_range(0..16) {
            0 => {
                self.network.blocked.extend((0..count).flat_map(|it| [(node, it), (it, node)]));
                format!("isolate {node}")
            }
            1 => {
                self.network.blocked.insert((node, other));
                format!("block {node} to {other}")
            }
            2 => {
                self.network.reset(node);
                format!("reset {node}")
            }
            3 => {
                self.nodes[node].away_until = self.tick + self.rng.random_range(1..500);
                format!("pause {node}")
            }
            4 | 5 => {
                self.crash(victim);
                format!("crash {victim}")
            }
            6 if self.is_durable => {
                self.nodes.iter().for_each(|node| node.disk.power_cycle());
                (0..count).for_each(|node| self.crash(node));
                "power loss".into()
            }
            7 => {
                self.crash(fragile);
                self.nodes[fragile].disk = SimDisk::new(self.rng.random());
                format!("wipe {fragile}")
            }
            8 => self.damage(fragile),
            9 if self.hosts.len() == self.wanted.1.len() => {
                let mut members: Vec<_> = (0..count).collect();
                members.shuffle(&mut self.rng);
                members.pop();
                self.hosts.extend(&members);
                self.wanted = (self.wanted.0 + 1, members);
                format!("members {:?}", self.wanted.1)
            }
            10 => {
                for node in 0..count {
                    self.owner(node).map(|owner| owner.group.handle().transfer(None));
                }
                "step down".into()
            }
            11 if self.is_durable && self.rng.random() => {
                self.nodes[node].disk.fail_next_sync();
                format!("failed sync {node}")
            }
            11 => {
                self.nodes[node].disk.set_capacity(Some(0));
                format!("full disk {node}")
            }
            12 => {
                self.owner(node).into_iter().for_each(Owner::checkpoint);
                format!("checkpoint {node}")
            }
            _ => {
                self.network.blocked.clear();
                self.nodes.iter().for_each(|node| node.disk.set_capacity(None));
                "heal".into()
            }
        };
        self.faults.push(format!("{}: {fault}", self.tick));
    }

    fn damage(&mut self, node: usize) -> String {
        if self.rng.random() {
            self.crash(node);
        }
        let disk = &self.nodes[node].disk;
        let mut files = disk.files();
        files.retain(|(_, bytes)| !bytes.is_empty());
        files.shuffle(&mut self.rng);
        files.truncate(4);
        for (name, bytes) in &files {
            disk.flip_bit(name, self.rng.random_range(0..8 * bytes.len() as u64));
        }
        format!("damage {node} {:?}", files.iter().map(|(name, _)| name).collect::<Vec<_>>())
    }
}
