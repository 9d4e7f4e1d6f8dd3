//! Who leads a clustered stream: handing over the lead, and the advisories about it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::jetstream::account::StreamAccount;
use crate::jetstream::error::ApiError;
use crate::jetstream::group_view::{GroupView, PeerInfo};
use crate::jetstream::membership::ELECTION_PATIENCE;
use crate::jetstream::raft::NodeId;
use crate::jetstream::replica::Replica;
use crate::jetstream::request::Request;
use crate::jetstream::responder::SUCCESS;
use crate::jetstream::runtime::stream::{State, Stream};
use crate::jetstream::runtime::turn::Turn;
use crate::jetstream::time::Nanos;

/// How long a leader waits for its heir to take over, before it serves again.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);
const OUTAGE_REMINDER: Duration = Duration::from_secs(15);

pub(super) struct Leadership {
    view: Arc<GroupView>,
    handover: Option<Handover>,
    leader: Option<NodeId>,
    leaderless_since: Instant,
    /// When the lack of a quorum is next announced.
    reminder: Option<Instant>,
    has_changed: bool,
    last_report: Option<Instant>,
}

/// The session ends first, so that every publish that it took is acknowledged.
struct Handover {
    heir: NodeId,
    /// Answered once another node leads, so that the caller's next request finds a leader.
    request: Option<Request>,
    /// Set when the group has been told to transfer.
    deadline: Option<Instant>,
}

/// Whose job it is to answer a call that has reached a copy which is not serving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    /// Another node leads, or reports that none does.
    Elsewhere,
    /// This node leads, and is about to serve.
    Soon,
    /// An election is under way.
    Undecided,
    /// This node sees no leader though a majority is live. It says so late, in case there is one.
    Doubt,
    /// There is no leader, and this node says so.
    Outage,
}

impl Leadership {
    pub fn new(view: Arc<GroupView>) -> Self {
        let now = Instant::now();
        let (handover, leader, last_report) = (None, None, None);
        let reminder = Some(now + ELECTION_PATIENCE);
        Self {
            view,
            handover,
            leader,
            leaderless_since: now,
            reminder,
            has_changed: true,
            last_report,
        }
    }

    pub fn note_change(&mut self) {
        (self.has_changed, self.last_report) = (true, None);
    }

    pub fn is_yielding(&self) -> bool {
        self.handover.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.reminder
    }

    /// True once after each change in the group, and otherwise once in each `interval`.
    pub fn may_report(&mut self, interval: Duration) -> bool {
        let may = self.last_report.is_none_or(|last| last.elapsed() >= interval);
        if may {
            self.last_report = Some(Instant::now());
        }
        may
    }

    fn refresh(&mut self, now: Instant) {
        let own = self.view.node.consensus.id();
        let leader = self.view.status().map_or(Some(own), |status| status.leader);
        match (std::mem::replace(&mut self.leader, leader), leader) {
            (_, Some(_)) => self.reminder = None,
            (Some(_), None) => {
                (self.leaderless_since, self.reminder) = (now, Some(now + ELECTION_PATIENCE));
            }
            (None, None) => {}
        }
    }

    pub fn duty(&mut self, now: Instant) -> Duty {
        self.refresh(now);
        let node = &self.view.node;
        match self.leader {
            Some(leader) if leader == node.consensus.id() => Duty::Soon,
            Some(_) => Duty::Elsewhere,
            None if now < self.leaderless_since + ELECTION_PATIENCE => Duty::Undecided,
            None => {
                let (live, stream) = (node.live_nodes(), self.view.assignment.load());
                let first = stream.hosts().find(|name| live.contains(&NodeId::of(name)));
                let speaks = first == Some(&node.name) && !node.is_outsider.load(Relaxed);
                match self.view.status().is_some_and(|status| status.has_quorum) {
                    _ if !speaks => Duty::Elsewhere,
                    true => Duty::Doubt,
                    false => Duty::Outage,
                }
            }
        }
    }

    /// Begins the hand-over that `request` asks for, or gives it back with its answer.
    pub fn step_down(&mut self, request: Request) -> Option<(Request, Result<(), ApiError>)> {
        let Some(status) = self.view.status() else { return Some((request, Ok(()))) };
        match self.view.node.choose_heir(&status, &request) {
            Ok(Some(heir)) => {
                self.handover = Some(Handover { heir, request: Some(request), deadline: None });
                None
            }
            result => Some((request, result.map(drop))),
        }
    }

    pub fn step(&mut self, stream: &mut Stream, now: Instant) {
        let is_serving = matches!(stream.state, State::Connected(_));
        if std::mem::take(&mut self.has_changed) || self.handover.is_some() {
            self.refresh(now);
        }
        if is_serving && self.handover.is_none() && self.view.node.is_leaving.load(Relaxed) {
            let node = &self.view.node;
            let heir = self.view.status().map(|it| node.choose_heir(&it, &Request::default()));
            if let Some(Ok(Some(heir))) = heir {
                self.handover = Some(Handover { heir, request: None, deadline: None });
            }
        } else if !is_serving {
            self.hand_over(&stream.status.account, now);
        }
        if self.reminder.is_some_and(|due| due <= now) {
            self.reminder = Some(now + OUTAGE_REMINDER);
            if matches!(self.duty(now), Duty::Doubt | Duty::Outage) {
                self.advise(&stream.status.account, &stream.replica, "QUORUM_LOST");
            }
        }
    }

    /// Lets the remaining voters go on by themselves, if an operator has removed so many nodes that
    /// the group can never have its quorum again.
    pub fn outlive_removals(&self) {
        let Some(group) = self.view.group.load_full().filter(|_| self.leader.is_none()) else {
            return;
        };
        let (status, state) = (group.status(), self.view.node.state.read());
        let is_removed = |id: NodeId| state.removed.keys().any(|name| NodeId::of(name) == id);
        let voters = status.members.iter().filter(|member| member.is_voter);
        let remaining = voters.filter(|it| it.is_live || !is_removed(it.id)).count();
        if (1..status.quorum_needed).contains(&remaining) {
            group.rescue(remaining);
        }
    }

    fn hand_over(&mut self, account: &StreamAccount, now: Instant) {
        let Some(handover) = &mut self.handover else { return };
        let deadline = *handover.deadline.get_or_insert_with(|| {
            let group = self.view.group.load();
            let is_begun = group.as_ref().is_some_and(|it| it.transfer(Some(handover.heir)));
            if is_begun { now + HANDOVER_PATIENCE } else { now }
        });
        let is_done = self.leader.is_some_and(|leader| leader != self.view.node.consensus.id());
        if (is_done || now >= deadline)
            && let Some(Handover { request: Some(request), .. }) = self.handover.take()
        {
            let result = if is_done { Ok(SUCCESS) } else { Err(ApiError::UNAVAILABLE) };
            account.with_responder(|responder| responder.respond(request, result));
        }
    }

    pub fn announce_election(&self, turn: &mut Turn<'_>) {
        if !self.view.assignment.load().is_solitary() {
            self.advise(&turn.status.account, turn.replica, "LEADER_ELECTED");
        }
    }

    /// Publishes an advisory about the stream and each consumer, in their account and the system's.
    fn advise(&self, account: &StreamAccount, replica: &Replica, event: &str) {
        let (mut info, machine) = (self.view.describe(), &replica.machine);
        let stream = &machine.config.name;
        let mut body = json!({"stream": stream});
        if !info.leader.is_empty() {
            body["leader"] = info.leader.as_str().into();
            info.replicas.push(PeerInfo {
                peer: NodeId::of(&info.leader).to_string(),
                name: info.leader,
                current: true,
                offline: false,
                active: Nanos::ZERO,
                lag: 0,
                pending: false,
            });
        }
        body["replicas"] = json!(info.replicas);
        let kind = event.to_lowercase();
        let system = account.node.system.load_full();
        for link in [account.link.load_full(), system] {
            if let Some(link) = link {
                account.respond_in(link, |responder| {
                    let subject = format_args!("ADVISORY.STREAM.{event}.{stream}");
                    responder.advise(subject, &format!("advisory.v1.stream_{kind}"), || &body);
                    for consumer in machine.contents.consumers.stored_names() {
                        let subject = format_args!("ADVISORY.CONSUMER.{event}.{stream}.{consumer}");
                        responder.advise(subject, &format!("advisory.v1.consumer_{kind}"), || {
                            let mut body = body.clone();
                            body["consumer"] = consumer.into();
                            body
                        });
                    }
                });
            }
            body["account"] = machine.account.as_str().into();
        }
    }
}
