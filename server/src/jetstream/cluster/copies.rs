//! This node's copies of streams, kept in line with the meta state.
//!
//! A copy is deleted only on a committed change that the node has seen after catching up. Stored
//! streams that the cluster never made are left on disk, and not served.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{error, warn};

use crate::jetstream::account::{Accounts, NodeContext, StreamAccount};
use crate::jetstream::group_view::{GroupView, Order};
use crate::jetstream::handle::StreamHandle;
use crate::jetstream::info::StreamInfo;
use crate::jetstream::membership::Membership;
use crate::jetstream::meta::{Assignment, Question, Report};
use crate::jetstream::raft::{Founding, GroupId, NodeId, Spec, StoredGroup};
use crate::jetstream::replica::Replica;
use crate::jetstream::runtime;
use crate::jetstream::scope::Scope;
use crate::jetstream::stream_config::Storage;

/// A copy that the store had at the start.
pub(crate) enum Stored {
    Solitary(Box<Replica>),
    Group(Box<StoredGroup>),
}

impl Stored {
    /// 0 for a stream that was made without a cluster.
    fn group(&self) -> u64 {
        match self {
            Self::Solitary(replica) => replica.machine.config.assigned.group,
            Self::Group(stored) => stored.id().0,
        }
    }
}

struct Running {
    account: Arc<StreamAccount>,
    handle: Arc<StreamHandle>,
    view: Arc<GroupView>,
    is_deleted: bool,
}

pub(super) struct Copies {
    node: Arc<Membership>,
    context: Arc<NodeContext>,
    accounts: Arc<Accounts>,
    stored: BTreeMap<u64, Stored>,
    running: BTreeMap<u64, Running>,
    /// The groups whose copy may not be as the meta state has it.
    unsettled: BTreeSet<u64>,
}

impl Copies {
    pub fn new(
        node: Arc<Membership>,
        context: Arc<NodeContext>,
        accounts: Arc<Accounts>,
        stored: Vec<Stored>,
    ) -> Self {
        let (own, foreign): (Vec<_>, Vec<_>) = stored.into_iter().partition(|it| it.group() != 0);
        if !foreign.is_empty() {
            let count = foreign.len();
            warn!("{count} streams that were made without a cluster are kept, but not served");
        }
        let stored = own.into_iter().map(|stored| (stored.group(), stored)).collect();
        let (running, unsettled) = Default::default();
        let mut copies = Self { node, context, accounts, stored, running, unsettled };
        copies.review_all();
        copies
    }

    pub fn review(&mut self, group: u64) {
        self.unsettled.insert(group);
    }

    pub fn review_all(&mut self) {
        self.unsettled.extend(self.node.state.read().streams().map(|it| it.group()));
        self.unsettled.extend(self.stored.keys().chain(self.running.keys()));
    }

    /// Finds the copies that have ended by themselves, so that they are made again.
    pub fn review_ended(&mut self) {
        let ended = self.running.iter().filter(|(_, copy)| copy.view.has_ended.load(Relaxed));
        self.unsettled.extend(ended.map(|(group, _)| *group));
    }

    pub fn is_settled(&self, group: u64) -> bool {
        !self.unsettled.contains(&group)
    }

    pub fn settle(&mut self) {
        // Deletions come first, since a later group may be waiting for the name.
        let mut groups = std::mem::take(&mut self.unsettled);
        groups.retain(|group| !self.settle_one(*group));
        self.unsettled = groups;
    }

    /// Says whether the copy now is as it should be.
    fn settle_one(&mut self, group: u64) -> bool {
        let (assignment, is_ours) = {
            let state = self.node.state.read();
            (state.group(group).cloned(), state.has_made(group))
        };
        let is_caught_up = self.node.is_caught_up.load(Relaxed);
        let exists = assignment.is_some();
        let wanted = assignment.filter(|it| it.is_hosted_by(&self.node.name));
        if self.running.get(&group).is_some_and(|copy| copy.view.has_ended.load(Relaxed)) {
            self.running.remove(&group);
        }
        match (self.running.get_mut(&group), wanted) {
            (Some(Running { is_deleted: true, .. }), _) => false,
            (Some(copy), Some(assignment)) => {
                copy.account.catalog.lock().revert(&assignment.config);
                copy.view.assignment.store(assignment);
                copy.handle.waker.wake_by_ref();
                true
            }
            // Everything is reviewed once the node has caught up.
            (_, None) if !is_caught_up => true,
            (None, Some(_)) if !is_caught_up && !self.stored.contains_key(&group) => true,
            (None, Some(assignment)) => self.start(assignment),
            (Some(_), None) if !is_ours => true,
            (Some(copy), None) => {
                copy.is_deleted = true;
                copy.view.orders.lock().push(Order::Delete(!exists));
                copy.handle.waker.wake_by_ref();
                false
            }
            (None, None) => {
                match self.stored.remove(&group) {
                    None => {}
                    Some(_) if !is_ours => {
                        warn!("The stored stream {group:x} is another cluster's. It is kept");
                    }
                    Some(Stored::Solitary(mut replica)) => drop(replica.log.poll_delete()),
                    Some(Stored::Group(stored)) => drop(stored.delete()),
                }
                true
            }
        }
    }

    /// Returns false while the copy of a deleted stream still has the name.
    fn start(&mut self, assignment: Arc<Assignment>) -> bool {
        let make = || Arc::new(StreamAccount::new(self.context.clone(), &assignment.account));
        let account =
            self.accounts.lock().entry(assignment.account.clone()).or_insert_with(make).clone();
        let mut catalog = account.catalog.lock();
        if let Some(holder) = catalog.get(&assignment.config.name) {
            // A copy that has ended in a panic keeps its place, and shows its fault.
            let holder = holder.group.as_ref().map(|it| it.assignment.load().group());
            return holder == Some(assignment.group());
        }
        let (group, config) = (assignment.group(), assignment.config.clone());
        let replica = self.open(&assignment);
        let view = Arc::new(GroupView::new(self.node.clone(), assignment));
        let handle = runtime::spawn_clustered(&account, view.clone(), replica);
        catalog.admit_stored(&config);
        catalog.insert(config, handle.clone());
        drop(catalog);
        self.running.insert(group, Running { account, handle, view, is_deleted: false });
        true
    }

    fn open(&mut self, assignment: &Assignment) -> Replica {
        let Assignment { account, config, created, founder, .. } = assignment;
        let members = assignment.hosts().map(|name| NodeId::of(name)).collect();
        let spec = Spec {
            id: GroupId(assignment.group()),
            is_durable: config.storage == Storage::File,
            founding: Founding::Members { members, founder: *founder },
        };
        let consensus = &self.node.consensus;
        let (group, messages, state) = match self.stored.remove(&assignment.group()) {
            Some(Stored::Solitary(replica)) => return *replica,
            Some(Stored::Group(stored)) => consensus.open(spec, *stored),
            None if assignment.is_solitary() => {
                if spec.is_durable && *founder != Some(consensus.run()) {
                    error!(
                        "Stream {:?} of {account:?} is not in the store. It starts empty",
                        config.name
                    );
                }
                return Replica::create(&self.context.store, account, (**config).clone(), *created);
            }
            None => {
                let (group, messages) = consensus.create(spec);
                (group, messages, None)
            }
        };
        Replica::of_group(group, messages, &state.unwrap_or_default(), assignment)
    }

    pub fn order(&self, group: u64, order: Order) {
        if let Some(copy) = self.running.get(&group) {
            copy.view.orders.lock().push(order);
            copy.handle.waker.wake_by_ref();
        }
    }

    /// `None` if the answer has to wait.
    pub fn answer(&self, question: &Question) -> Option<Report> {
        let mut report = Report::default();
        match question {
            Question::Gone(group) if self.running.contains_key(group) => return None,
            Question::Gone(_) => {}
            Question::Usage(name) => {
                let Some(account) = self.accounts.lock().get(name).cloned() else {
                    return Some(report);
                };
                (report.memory, report.storage) =
                    (account.quotas.memory.used(), account.quotas.file.used());
                for (_, stream) in account.catalog.lock().iter() {
                    if stream.group.as_ref().is_some_and(|view| view.is_serving.load(Relaxed)) {
                        report.consumers += stream.summary.lock().state.consumer_count;
                    }
                }
            }
            Question::Infos(groups) => {
                let copies = groups.iter().filter_map(|it| self.running.get_key_value(it));
                for (group, copy) in copies.filter(|(_, it)| it.view.is_serving.load(Relaxed)) {
                    let scope = copy.account.scope.load();
                    let scope = Scope { group: Some(copy.view.clone()), ..(**scope).clone() };
                    let info = StreamInfo::new(copy.handle.summary.lock().clone(), &scope);
                    report.infos.insert(*group, serde_json::json!(info));
                }
            }
        }
        Some(report)
    }
}
