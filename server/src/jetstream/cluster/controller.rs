//! The actor that runs this node's replica of the meta group, and acts on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use midge_store::MessageLog;
use parking_lot::RwLock;
use tracing::{error, info, warn};

use super::copies::{Copies, Stored};
use super::leader::Leader;
use super::presence::Presence;
use super::rescue;
use super::survey::reply;
use crate::jetstream::account::{Accounts, NodeContext};
use crate::jetstream::error::ApiError;
use crate::jetstream::group_view::Order;
use crate::jetstream::json;
use crate::jetstream::membership::{Membership, MetaCall, Task};
use crate::jetstream::meta::{Change, Message, MetaState, Occasion};
use crate::jetstream::raft::{
    Consensus, Event, Founding, Group, GroupId, NodeId, Replicated, Spec,
};
use crate::jetstream::scheduler::{Actor, Next};

const TICK: Duration = Duration::from_secs(1);
/// How long a peer's message waits for this node to be able to act on it.
const MESSAGE_LIFE: Duration = Duration::from_secs(5);

/// What a node's options say of its cluster. No reload changes these.
pub(crate) struct Settings {
    pub cluster: String,
    /// How many members a new cluster is expected to have.
    pub expected: usize,
    pub unique_tag: Option<String>,
}

/// Starts the controller, which then starts the copies.
pub(crate) fn start(
    context: &Arc<NodeContext>,
    accounts: &Arc<Accounts>,
    consensus: Consensus,
    mut stored: Vec<Stored>,
    settings: Settings,
) -> Arc<Membership> {
    let founding = Founding::Cluster { expected: settings.expected };
    let spec = Spec { id: GroupId::META, is_durable: true, founding };
    let is_meta =
        |it: &mut Stored| matches!(it, Stored::Group(group) if group.id() == GroupId::META);
    let found = stored.extract_if(.., is_meta).next();
    let (mut group, messages, saved) = match found {
        Some(Stored::Group(found)) => consensus.open(spec, *found),
        _ => {
            let (group, messages) = consensus.create(spec);
            (group, messages, None)
        }
    };
    let state = load(&saved.unwrap_or_default(), &mut group);
    context.scheduler.spawn(|waker| {
        group.set_waker(waker);
        consensus.set_waker(waker.clone());
        let node = Arc::new(Membership {
            name: context.clients.node.name.clone(),
            cluster: settings.cluster,
            consensus,
            meta: group.handle(),
            state: RwLock::new(state),
            profile: Default::default(),
            is_caught_up: Default::default(),
            has_all_copies: Default::default(),
            is_leader: Default::default(),
            reports_outage: Default::default(),
            is_outsider: Default::default(),
            is_leaving: Default::default(),
            tasks: Default::default(),
            waker: waker.clone(),
        });
        let mut controller = Controller {
            copies: Copies::new(node.clone(), context.clone(), accounts.clone(), stored),
            leader: Leader::new(node.clone(), accounts.clone(), settings.unique_tag),
            presence: Presence::new(node.clone(), context.clone(), accounts.clone()),
            machine: MetaMachine { node: node.clone(), messages },
            node: node.clone(),
            context: context.clone(),
            accounts: accounts.clone(),
            group,
            held: Vec::new(),
            inbox: Vec::new(),
            is_reading: false,
            tick: Instant::now(),
            version_at_tick: 0,
        };
        controller.follow_members();
        (controller, node)
    })
}

fn load(saved: &[u8], group: &mut Group) -> MetaState {
    if saved.is_empty() {
        return MetaState::default();
    }
    MetaState::load(saved).unwrap_or_else(|why| {
        error!("The cluster's stored state cannot be read: {why}");
        group.report_damage();
        MetaState::default()
    })
}

struct MetaMachine {
    node: Arc<Membership>,
    /// Always empty.
    messages: MessageLog,
}

impl Replicated for MetaMachine {
    fn messages(&mut self) -> &mut MessageLog {
        &mut self.messages
    }

    fn save(&mut self) -> Vec<u8> {
        json::to_vec(&*self.node.state.read())
    }
}

struct Controller {
    node: Arc<Membership>,
    context: Arc<NodeContext>,
    accounts: Arc<Accounts>,
    group: Group,
    machine: MetaMachine,
    copies: Copies,
    leader: Leader,
    presence: Presence,
    /// Calls that wait for an election.
    held: Vec<Task>,
    /// Messages that wait for the meta state or for a copy, each with its time and sender.
    inbox: Vec<(Instant, NodeId, Message)>,
    /// Whether the read that shows the node to have caught up is under way.
    is_reading: bool,
    tick: Instant,
    version_at_tick: u64,
}

impl Actor for Controller {
    fn turn(&mut self, _: &Waker) -> Next {
        if self.context.is_stopping.load(Relaxed) {
            self.checkpoint();
            self.node.tasks.lock().clear();
            return Next::Done;
        }
        let now = Instant::now();
        while let Some(event) = self.group.poll(&mut self.machine) {
            self.handle(event, now);
        }
        let is_tick = now >= self.tick;
        if is_tick {
            self.tick = now + TICK;
            self.copies.review_ended();
            let version = self.node.state.read().version;
            let is_idle = std::mem::replace(&mut self.version_at_tick, version) == version;
            if self.group.is_checkpoint_due(&self.machine.messages, is_idle) {
                self.checkpoint();
            }
        }
        self.node.is_leader.store(self.group.is_leading(), Relaxed);
        self.leader.needs_review |= self.presence.update(now, is_tick) || is_tick;
        let is_caught_up = self.node.is_caught_up.load(Relaxed);
        if !is_caught_up && !self.is_reading && self.presence.leader.is_some() {
            self.group.read();
            self.is_reading = true;
            self.node.waker.wake_by_ref();
        }
        self.copies.settle();
        self.node.has_all_copies.store(is_caught_up, Relaxed);
        self.take_messages(now);
        self.take_tasks();
        let due = self.leader.work(&mut self.group, &self.presence.greeting, now);
        Next::At(due.map_or(self.tick, |due| due.min(self.tick)))
    }
}

impl Controller {
    fn checkpoint(&mut self) {
        if self.group.is_whole() && self.group.applied() > 0 {
            let state = self.machine.save();
            // The store asks again if it cannot take it now.
            _ = self.group.checkpoint(&mut self.machine.messages, &state);
        }
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Entry(entry) => match serde_json::from_slice(&entry) {
                Ok(changes) => {
                    self.apply(changes);
                    self.leader.committed(now);
                }
                Err(why) => {
                    error!("An entry of the cluster's log cannot be read: {why}");
                    self.group.report_damage();
                }
            },
            Event::Leading => {
                info!("This node is the JetStream meta leader");
                self.presence.announce_election();
            }
            Event::Following | Event::Restoring => self.leader.resign(),
            Event::Readable(_) => {
                self.node.is_caught_up.store(true, Relaxed);
                self.copies.review_all();
            }
            Event::Unreadable(_) => self.is_reading = false,
            Event::Restored(saved) => {
                *self.node.state.write() = load(&saved, &mut self.group);
                self.follow_members();
                self.copies.review_all();
            }
            Event::Unrepairable | Event::Changed => {}
        }
    }

    fn apply(&mut self, changes: Vec<Change>) {
        let mut changes_members = false;
        for change in &changes {
            match change {
                Change::Assign(stream) => self.copies.review(stream.group()),
                Change::Unassign { group } => self.copies.review(*group),
                Change::Remove { name, .. } if *name == self.node.name => {
                    warn!("This node has been removed from its JetStream cluster");
                    changes_members = true;
                }
                _ => changes_members = true,
            }
        }
        self.node.state.write().apply(changes);
        if changes_members {
            self.follow_members();
        }
    }

    fn follow_members(&mut self) {
        let state = self.node.state.read();
        if !state.members.is_empty() {
            let members = state.members.keys().map(|name| NodeId::of(name));
            self.node.meta.set_members(state.members_version, members.collect());
        }
    }

    fn take_messages(&mut self, now: Instant) {
        while let Some((from, sent)) = self.node.consensus.receive() {
            match serde_json::from_slice(&sent) {
                Ok(message) => self.inbox.push((now, from, message)),
                Err(why) => warn!("Ignored a message from the JetStream peer {from}: {why}"),
            }
        }
        for (since, from, message) in std::mem::take(&mut self.inbox) {
            if let Some(message) = self.act_on(from, message).filter(|_| now < since + MESSAGE_LIFE)
            {
                self.inbox.push((since, from, message));
            }
        }
    }

    /// Gives the message back if it has to wait.
    fn act_on(&mut self, from: NodeId, message: Message) -> Option<Message> {
        let (version, is_caught_up) =
            (self.node.state.read().version, self.node.is_caught_up.load(Relaxed));
        match message {
            Message::Reply { after, group, .. }
                if version < after || !is_caught_up || !self.copies.is_settled(group) =>
            {
                return Some(message);
            }
            Message::Reply { group, occasion, request, .. } => {
                self.copies.order(group, Order::Reply(occasion, request.into_request(occasion)));
            }
            Message::Ask { after, id, ref question } => {
                let report = (version >= after).then(|| self.copies.answer(question)).flatten();
                let Some(report) = report else { return Some(message) };
                self.node.send(from, &Message::Tell { id, report });
            }
            Message::Tell { id, report } => self.leader.surveys.receive(from, id, report),
            Message::Settled { group, revision } => {
                if self.group.is_leading() {
                    self.leader.settled.insert(group, revision);
                }
            }
            Message::Update { account, group, config, request } => {
                let link = self.accounts.lock().get(&account)?.link.load_full()?;
                let leader = self.node.names().into_iter().find(|name| NodeId::of(name) == from)?;
                let call = MetaCall::Update { group, config, leader };
                let request = request.into_request(Occasion::Updated);
                let task = Task { call, request, account, link };
                if self.group.is_leading() {
                    self.leader.queue.push_back(task);
                } else {
                    reply(&self.accounts, task, |_| Err(ApiError::UNAVAILABLE));
                }
            }
        }
        None
    }

    /// Every node has each call. The leader takes it, and during an election every node keeps
    /// those that do no harm if two leaders carry them out.
    fn take_tasks(&mut self) {
        let new = std::mem::take(&mut *self.node.tasks.lock());
        let is_elected = self.presence.leader == Some(self.node.consensus.id());
        for task in std::mem::take(&mut self.held).into_iter().chain(new) {
            let is_repeatable = matches!(
                task.call,
                MetaCall::AccountInfo | MetaCall::Names | MetaCall::List | MetaCall::Create(_)
            );
            if matches!(task.call, MetaCall::Rescue) {
                let result = rescue::rescue(&self.node, &self.context, &task.request);
                reply(&self.accounts, task, |_| result);
            } else if self.group.is_leading() {
                self.leader.queue.push_back(task);
            } else if self.node.reports_outage.load(Relaxed) {
                reply(&self.accounts, task, |_| Err(ApiError::UNAVAILABLE));
            } else if is_repeatable && (is_elected || self.presence.is_electing) {
                self.held.push(task);
            }
        }
    }
}
