//! The meta leader's work. It decides one call at a time, so each sees all that came before it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;

use super::decisions::{Decider, Decision, Sequel};
use super::survey::{Surveys, reply};
use crate::jetstream::account::Accounts;
use crate::jetstream::error::ApiError;
use crate::jetstream::json;
use crate::jetstream::membership::{self, Membership, Task};
use crate::jetstream::meta::{Assignment, Change, Greeting, Message, MetaState, Planner};
use crate::jetstream::raft::{Group, NodeId};
use crate::jetstream::time::Timestamp;

/// How long the reply to a step-down waits for the next leader.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Leader {
    node: Arc<Membership>,
    accounts: Arc<Accounts>,
    unique_tag: Option<String>,
    pub queue: VecDeque<Task>,
    /// Set while an entry is on its way, with the call that made it if there was one.
    proposal: Option<Option<(Task, Sequel)>>,
    /// The revision that each stream has reported as carried out.
    pub settled: BTreeMap<u64, u64>,
    /// Whether to look for nodes to admit and streams to replenish.
    pub needs_review: bool,
    pub surveys: Surveys,
    step_down: Option<(Task, Instant)>,
}

impl Leader {
    pub fn new(node: Arc<Membership>, accounts: Arc<Accounts>, unique_tag: Option<String>) -> Self {
        let (queue, proposal, settled, surveys, step_down) = Default::default();
        let needs_review = true;
        Self {
            node,
            accounts,
            unique_tag,
            queue,
            proposal,
            settled,
            needs_review,
            surveys,
            step_down,
        }
    }

    /// Goes on with the call whose entry has just been applied.
    pub fn committed(&mut self, now: Instant) {
        if let Some((task, sequel)) = self.proposal.take().flatten() {
            self.follow_up(task, sequel, now);
        }
    }

    /// Refuses the calls that were waiting. The one that was proposed may yet take effect.
    pub fn resign(&mut self) {
        let proposed = self.proposal.take().flatten().map(|(task, _)| task);
        for task in proposed.into_iter().chain(self.queue.drain(..)) {
            reply(&self.accounts, task, |_| Err(ApiError::UNAVAILABLE));
        }
        self.settled.clear();
        self.needs_review = true;
    }

    /// Returns when it has more to do, unless a commit or a message comes first.
    pub fn work(&mut self, group: &mut Group, own: &Greeting, now: Instant) -> Option<Instant> {
        while group.is_leading() && self.proposal.is_none() && self.step_down.is_none() {
            let chores = self.chores(own);
            let (changes, call) = if chores.is_empty() {
                let Some(task) = self.queue.pop_front() else { break };
                match self.decide(&task) {
                    Ok((changes, sequel)) => (changes, Some((task, sequel))),
                    Err(error) => {
                        reply(&self.accounts, task, |_| Err(error));
                        continue;
                    }
                }
            } else {
                (chores, None)
            };
            self.proposal = Some(call);
            if changes.is_empty() {
                self.committed(now);
            } else if group.propose(json::to_vec(&changes)) {
                group.submit();
            } else {
                self.resign();
                break;
            }
        }
        let handover = self.watch_step_down(now);
        self.surveys.conclude(&self.node, &self.accounts, now).into_iter().chain(handover).min()
    }

    fn watch_step_down(&mut self, now: Instant) -> Option<Instant> {
        let deadline = self.step_down.as_ref()?.1;
        let is_done =
            self.node.meta.status().leader.is_some_and(|it| it != self.node.consensus.id());
        if !is_done && now < deadline {
            return Some(deadline);
        }
        let result =
            if is_done { Ok(json!({"success": true})) } else { Err(ApiError::UNAVAILABLE) };
        reply(&self.accounts, self.step_down.take()?.0, |_| result);
        Some(now)
    }

    fn planner<'a>(&'a self, state: &'a MetaState) -> Planner<'a> {
        let (node, consensus) = (&self.node, &self.node.consensus);
        let peers = consensus.peers().into_iter().filter(|peer| {
            let is_leaving = membership::greeting(&peer.greeting).is_none_or(|it| it.is_leaving);
            peer.is_live && !peer.is_full && !is_leaving
        });
        let own = (!node.is_leaving.load(Relaxed)).then(|| (node.name.clone(), consensus.run()));
        Planner {
            state,
            cluster: &node.cluster,
            unique_tag: self.unique_tag.as_deref(),
            live: peers.map(|peer| (peer.name.to_string(), peer.run)).chain(own).collect(),
            now: Timestamp::now(),
        }
    }

    fn decide(&self, task: &Task) -> Decision {
        let account = self.accounts.lock().get(&task.account).cloned();
        let limits = account.map(|it| it.catalog.lock().limits).unwrap_or_default();
        let state = self.node.state.read();
        Decider { node: &self.node, planner: self.planner(&state), limits }.decide(task)
    }

    /// The changes that no call asks for.
    fn chores(&mut self, own: &Greeting) -> Vec<Change> {
        let node = self.node.clone();
        let state = node.state.read();
        let settled =
            std::mem::take(&mut self.settled).into_iter().filter_map(|(group, revision)| {
                let old = state.group(group)?;
                let is_due = old.revision() == revision && old.transition.is_some();
                is_due.then(|| {
                    Change::Assign(Arc::new(Assignment { transition: None, ..(**old).clone() }))
                })
            });
        let mut changes: Vec<_> = settled.collect();
        if changes.is_empty() && self.needs_review {
            changes = self.admissions(&state, own);
            if changes.is_empty() {
                changes = self.planner(&state).replenish();
                self.needs_review = false;
            }
        }
        changes
    }

    /// Admits the nodes that are new or have changed, unless they belong to another cluster.
    fn admissions(&self, state: &MetaState, own: &Greeting) -> Vec<Change> {
        let consensus = &self.node.consensus;
        let peers = consensus.peers().into_iter().filter(|peer| peer.is_live);
        let greeted = peers.filter_map(|peer| {
            Some((peer.name.to_string(), peer.run, membership::greeting(&peer.greeting)?))
        });
        let nodes = greeted.chain([(self.node.name.clone(), consensus.run(), own.clone())]);
        let admitted = nodes.filter(|(name, run, greeting)| {
            greeting.cluster_id.is_none_or(|id| Some(id) == own.cluster_id)
                && state.removed.get(name) != Some(&Some(*run))
                && state.members.get(name) != Some(&greeting.member)
        });
        let group_base = rand::random::<u64>() >> 2;
        let founding = state.group_base.is_none().then_some(Change::Found { group_base });
        let admit =
            |(name, _, greeting): (_, _, Greeting)| Change::Admit { name, member: greeting.member };
        founding.into_iter().chain(admitted.map(admit)).collect()
    }

    fn follow_up(&mut self, task: Task, sequel: Sequel, now: Instant) {
        match sequel {
            Sequel::Reply(body) => reply(&self.accounts, task, |_| Ok(body)),
            Sequel::Survey(purpose) => self.surveys.begin(&self.node, task, purpose, now),
            Sequel::StepDown(None) => reply(&self.accounts, task, |_| Ok(json!({"success": true}))),
            Sequel::StepDown(heir) => {
                let patience =
                    if self.node.meta.transfer(heir) { HANDOVER_PATIENCE } else { Duration::ZERO };
                self.step_down = Some((task, now + patience));
            }
            Sequel::Delegate(stream, occasion) => {
                let (hosts, live) =
                    (stream.hosts().map(|it| NodeId::of(it)), self.node.live_nodes());
                let hosts: Vec<_> = hosts.filter(|host| live.contains(host)).collect();
                if hosts.is_empty() {
                    return reply(&self.accounts, task, |_| Err(ApiError::OFFLINE));
                }
                let (after, group) = (self.node.state.read().version, stream.group());
                let message =
                    Message::Reply { after, group, occasion, request: task.request.into() };
                hosts.into_iter().for_each(|host| _ = self.node.send(host, &message));
            }
        }
    }
}
