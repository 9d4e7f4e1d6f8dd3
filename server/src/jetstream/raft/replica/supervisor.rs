//! Opens and closes a replica's openraft instance, and stands in for that instance's timers.
//!
//! openraft's own heartbeats and election timer are off. A follower campaigns, with a pre-vote,
//! when its leader's connection has ended or that leader has resigned. A leader resigns when it
//! has lost the connections to a majority. All of this affects only who leads and when, never
//! what commits.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{Config, LogIdOptionExt, ServerState, SnapshotPolicy};
use tokio::time::{Instant, sleep};
use tracing::{debug, error, warn};

use super::client::Clients;
use super::state::{Raft, Replica, backoff, wait};
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::net::{Condition, Notice};
use crate::jetstream::raft::storage::Adapter;
use crate::jetstream::raft::types::LogId;

/// Voters campaign this far apart, in an order that they agree on, so that votes are not split.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(60);
/// Lets the other followers notice the loss of their leader too.
const FIRST_CAMPAIGN: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// How long a node that had better not lead leaves the election to the others.
const RELUCTANCE: Duration = Duration::from_secs(1);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);
const PURGE_POLL: Duration = Duration::from_millis(5);
const REOPEN_PAUSE: Duration = Duration::from_millis(200);

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let config = Config {
        // With the timers off, these set only the lease within which a leader takes proposals.
        election_timeout_min: 1999,
        election_timeout_max: 2000,
        heartbeat_interval: 1000,
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        // A follower that has lost entries withholds its vote until it has them again.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 1024,
        api_channel_size: Some(64),
        notification_channel_size: Some(64),
        state_machine_channel_size: Some(16),
        broadcast_submitted_on_append: Some(true),
        ..Config::default()
    };
    Arc::new(config.validate().expect("the settings are constant"))
});

/// Returns when the owner has dropped the replica.
pub(super) async fn run(replica: &Arc<Replica>) {
    while !replica.state.lock().is_stopped {
        let running = replica.running.lock().await;
        let Some(adapter) = prepare(replica).await else {
            drop(running);
            replica.storage.changed.notified().await;
            continue;
        };
        let (node, clients) = (replica.node(), Clients(replica.clone()));
        let opening = Raft::new(node, CONFIG.clone(), clients, adapter.clone(), adapter);
        let outcome = match Box::pin(opening).await {
            Ok(raft) => Box::pin(Supervisor::new(replica, raft).run()).await,
            Err(error) => Err(error.to_string()),
        };
        drop(running);
        if let Err(error) = outcome
            && replica.state.lock().is_wanted()
        {
            warn!("The Raft group {} stopped: {error}", replica.id);
            sleep(REOPEN_PAUSE).await;
        }
    }
}

/// `None` while the replica may not or cannot run.
async fn prepare(replica: &Replica) -> Option<Adapter> {
    let storage = &replica.storage;
    let applied = storage.events.lock().queued.as_ref()?.log_id;
    if storage.log.lock().is_broken {
        error!("The log of the Raft group {} is damaged, and is refilled from peers", replica.id);
        storage.log.lock().cut_at_damage(applied).ok()?;
        replica.state.lock().admission = None;
        replica.recovery_changed.notify_one();
    }
    // An instance takes all that it finds in the log for durable.
    storage.sync().await.ok()?;
    let is_admitted = !replica.is_recovering() || replica.state.lock().admission.is_some();
    let adapter = Adapter::new(storage, replica.node());
    adapter.filter(|_| is_admitted && replica.state.lock().is_wanted())
}

/// On a leader: lets `peer` hear from it now.
pub(super) async fn greet(replica: &Replica, peer: NodeId) {
    if let Some(raft) = replica.raft().filter(Raft::is_leader) {
        _ = raft.trigger().reset_backoff([peer]).await;
        _ = raft.trigger().heartbeat().await;
    }
}

/// Lets the instance vote and campaign at once, though it heard its leader a moment ago. That is
/// safe because no read relies on a lease.
pub(super) async fn end_lease(replica: &Replica) {
    let vote = replica.storage.log.lock().header.vote;
    if let Some(raft) = replica.raft().filter(|_| vote.committed) {
        let transfer = TransferLeaderRequest::new(vote, NodeId::NOBODY, None);
        _ = raft.handle_transfer_leader(transfer).await;
    }
}

/// What the owner hears of when it changes.
type Summary = (Option<NodeId>, u64, Option<LogId>, bool, bool);

struct Supervisor<'a> {
    replica: &'a Replica,
    raft: Raft,
    role: Role,
    summary: Option<Summary>,
    purged: u64,
}

enum Role {
    Following,
    /// There is no leader. The next campaign is set only while this node could win one.
    Seeking {
        attempts: u32,
        term: u64,
        campaign_at: Option<Instant>,
    },
    /// `greeted` has the connection over which each peer has heard from this leader.
    Leading {
        term: u64,
        greeted: BTreeMap<NodeId, u64>,
        transfer_deadline: Option<Instant>,
    },
}

/// What to do after a look at the replica.
enum Next {
    Wait(Option<Instant>),
    Close,
}

impl<'a> Supervisor<'a> {
    fn new(replica: &'a Replica, raft: Raft) -> Self {
        Self { replica, raft, role: Role::Following, summary: None, purged: 0 }
    }

    async fn run(mut self) -> Result<(), String> {
        let replica = self.replica;
        // The instance reports its members once it has started.
        _ = self.raft.with_raft_state(|_| ()).await;
        replica.state.lock().raft = Some(self.raft.clone());
        replica.notify_peers(Notice::Ready);
        let mut metrics = self.raft.server_metrics();
        let outcome = loop {
            let seen = {
                let seen = metrics.borrow_watched();
                (seen.state, seen.vote, *seen.membership_config.log_id())
            };
            if let Err(fatal) = &self.raft.metrics().borrow_watched().running_state {
                break Err(fatal.to_string());
            }
            let Next::Wait(deadline) = self.step().await else { break Ok(()) };
            let limit = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let instance_changed = async {
                while metrics.changed().await.is_ok() {
                    let now = metrics.borrow_watched();
                    if seen != (now.state, now.vote, *now.membership_config.log_id()) {
                        return now.state != ServerState::Shutdown;
                    }
                }
                false
            };
            tokio::select! {
                biased;
                () = wait(&replica.storage.changed, limit) => {}
                is_running = instance_changed => if !is_running {
                    let state = self.raft.with_raft_state(|_| ()).await;
                    break state.map_err(|fatal| fatal.to_string());
                },
            }
        };
        self.close().await;
        outcome
    }

    async fn close(self) {
        let (replica, membership) = (self.replica, self.replica.membership());
        let vote = replica.storage.log.lock().header.vote;
        if vote.committed && vote.leader_id.voted_for == replica.node() {
            replica.notify_peers(Notice::Resigned(vote.leader_id.term));
        }
        {
            let mut state = replica.state.lock();
            (state.raft, state.membership, state.successor) = (None, membership, None);
            state.complete.clear();
        }
        replica.storage.close_instance();
        replica.storage.tell_owner(|events| events.has_changed = true);
        _ = self.raft.shutdown().await;
    }

    async fn step(&mut self) -> Next {
        let replica = self.replica;
        let (term, gone, is_usable) = {
            let log = replica.storage.log.lock();
            (log.term(), log.gone, !log.is_broken && log.failure().is_none())
        };
        let is_wanted = {
            let state = replica.state.lock();
            state.is_wanted() && !state.wants_pause
        };
        if !is_usable || !is_wanted {
            return Next::Close;
        }
        self.regain_vote();
        let leader = replica.leader();
        self.change_role(leader, term);
        self.announce(leader, term);
        let next = match self.role {
            Role::Following => Next::Wait(None),
            Role::Seeking { .. } => Next::Wait(self.campaign(term).await),
            Role::Leading { .. } => self.lead().await,
        };
        match next {
            Next::Wait(_) if gone > self.purged && !self.purge(gone).await => {
                Next::Wait(Some(Instant::now() + PURGE_POLL))
            }
            next => next,
        }
    }

    /// Ends a recovery once the log has all that the replica can have acknowledged before.
    fn regain_vote(&self) {
        let Some(admission) = self.replica.state.lock().admission else { return };
        let mut log = self.replica.storage.log.lock();
        // The record follows those entries in the journal, so it is never durable without them.
        if log.header.is_recovering && log.last >= admission.required {
            _ = log.edit_header(|header| header.is_recovering = false);
            drop(log);
            self.replica.storage.start_flush();
            self.replica.notify_peers(Notice::Ready);
            self.replica.state.lock().contacts.clear();
        }
    }

    fn change_role(&mut self, leader: Option<NodeId>, term: u64) {
        let replica = self.replica;
        let leads = leader == Some(replica.node());
        let role = match (&self.role, leader) {
            (Role::Leading { term: led, .. }, _) if leads && *led == term => return,
            (Role::Seeking { .. }, None) => return,
            _ if leads => {
                let serial = |peer| Some((peer, replica.network.serial(peer)?));
                let greeted = replica.peers().into_iter().filter_map(serial).collect();
                Role::Leading { term, greeted, transfer_deadline: None }
            }
            (_, Some(_)) => Role::Following,
            (_, None) => Role::Seeking { attempts: 0, term, campaign_at: None },
        };
        if let Role::Leading { term: led, .. } = std::mem::replace(&mut self.role, role) {
            replica.state.lock().successor = None;
            if !leads {
                replica.storage.tell_owner(|events| events.stop_leading());
                replica.state.lock().complete.clear();
                replica.notify_peers(Notice::Resigned(led));
            }
        }
    }

    fn announce(&mut self, leader: Option<NodeId>, term: u64) {
        let replica = self.replica;
        let members = replica.membership().and_then(|membership| *membership.log_id());
        let summary = (leader, term, members, replica.is_complete(), replica.has_live_quorum());
        let old = self.summary.replace(summary);
        if old == Some(summary) {
            return;
        }
        if let Some(leader) = leader.filter(|_| old.is_none_or(|it| (it.0, it.1) != (leader, term)))
        {
            debug!("The Raft group {} is led by {leader} in term {term}", replica.id);
            replica.state.lock().leader_since = Some(SystemTime::now());
        }
        replica.storage.tell_owner(|events| events.has_changed = true);
        replica.members_changed.notify_one();
        replica.recovery_changed.notify_one();
    }

    /// Campaigns if that is due, and returns the time of the next campaign.
    async fn campaign(&mut self, current_term: u64) -> Option<Instant> {
        let replica = self.replica;
        let Role::Seeking { attempts, term, campaign_at } = &mut self.role else { return None };
        let Some(head_start) = head_start_of_others(replica) else {
            (*attempts, *campaign_at) = (0, None);
            return None;
        };
        let now = Instant::now();
        let retry = |attempts| now + backoff(FIRST_RETRY, LONGEST_RETRY, attempts) + head_start;
        if std::mem::replace(term, current_term) != current_term {
            // An election is under way, and gets time to finish.
            *campaign_at = Some(retry(*attempts));
        }
        if *campaign_at.get_or_insert(now + head_start) <= now {
            *campaign_at = Some(retry(*attempts));
            *attempts += 1;
            end_lease(replica).await;
            _ = self.raft.trigger().elect(true).await;
        }
        *campaign_at
    }

    async fn lead(&mut self) -> Next {
        let replica = self.replica;
        let Role::Leading { greeted, transfer_deadline, .. } = &mut self.role else {
            return Next::Wait(None);
        };
        if !replica.has_live_quorum() || transfer_deadline.is_some_and(|it| it <= Instant::now()) {
            return Next::Close;
        }
        for peer in replica.peers() {
            let Some(serial) = replica.network.serial(peer) else { continue };
            if greeted.insert(peer, serial) != Some(serial) {
                greet(replica, peer).await;
            }
        }
        if transfer_deadline.is_none() {
            let is_whole = replica.condition() == Condition::Whole;
            let mut successor = replica.state.lock().successor.take();
            if successor.is_none() && !(is_whole && replica.is_fit_to_lead(replica.node())) {
                successor = replica
                    .successors()
                    .pop()
                    .filter(|&it| !is_whole || replica.is_fit_to_lead(it));
            }
            match successor {
                Some(successor) => {
                    *transfer_deadline = Some(Instant::now() + TRANSFER_TIMEOUT);
                    _ = self.raft.trigger().transfer_leader(successor).await;
                }
                None if !is_whole => return Next::Close,
                None => {}
            }
        }
        Next::Wait(*transfer_deadline)
    }

    /// Tells the instance that the entries up to `gone` are, and says whether it has taken that in.
    async fn purge(&mut self, gone: u64) -> bool {
        let snapshot = self.raft.metrics().borrow_watched().snapshot.index();
        if snapshot < Some(gone) {
            _ = self.raft.trigger().snapshot().await;
            return false;
        }
        _ = self.raft.trigger().purge_log(gone).await;
        self.purged = gone;
        true
    }
}

/// How long this node lets others campaign first, or `None` if it cannot win.
fn head_start_of_others(replica: &Replica) -> Option<Duration> {
    let (node, membership) = (replica.node(), replica.membership()?);
    let voters: Vec<_> = membership.voter_ids().filter(|&it| replica.network.is_live(it)).collect();
    if !replica.is_complete() || !voters.contains(&node) || !replica.has_live_quorum() {
        return None;
    }
    let is_new = !replica.storage.log.lock().has_history();
    if voters.len() == 1 || is_new && replica.state.lock().has_founded {
        return Some(Duration::ZERO);
    }
    let ahead = voters.iter().filter(|&&voter| replica.rank(voter) > replica.rank(node)).count();
    let is_reluctant = is_new || !replica.is_fit_to_lead(node);
    Some(if is_reluctant { RELUCTANCE } else { FIRST_CAMPAIGN } + CAMPAIGN_STAGGER * ahead as u32)
}
