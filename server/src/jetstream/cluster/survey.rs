//! The meta leader's replies that wait for reports from other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use midge_proto::Filter;
use serde_json::{Value, json};

use crate::jetstream::account::{Accounts, StreamAccount};
use crate::jetstream::api::lists::{self, ListRequest};
use crate::jetstream::error::ApiError;
use crate::jetstream::info::Paged;
use crate::jetstream::membership::{Membership, Task};
use crate::jetstream::meta::{Assignment, Message, MetaState, Question, Report};
use crate::jetstream::raft::NodeId;
use crate::jetstream::stream_config::Storage;

/// How long a reply waits for a node that seems to be live.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) type Page = Paged<Vec<Arc<Assignment>>>;

pub(super) enum Purpose {
    AccountInfo,
    List(Page),
    /// The reply waits until the stream no longer takes publishes or answers calls.
    Deletion(Arc<Assignment>),
}

struct Survey {
    task: Task,
    purpose: Purpose,
    awaited: Vec<NodeId>,
    sum: Report,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct Surveys {
    open: BTreeMap<u64, Survey>,
    last_id: u64,
}

impl Surveys {
    pub fn begin(&mut self, node: &Membership, task: Task, purpose: Purpose, now: Instant) {
        let mut awaited = node.live_nodes();
        let mut keep_hosts = |streams: &[Arc<Assignment>]| {
            awaited.retain(|id| {
                streams.iter().flat_map(|it| it.hosts()).any(|it| NodeId::of(it) == *id)
            });
        };
        let question = match &purpose {
            Purpose::AccountInfo => Question::Usage(task.account.clone()),
            Purpose::List(Paged { page, .. }) => {
                keep_hosts(page);
                Question::Infos(page.iter().map(|it| it.group()).collect())
            }
            Purpose::Deletion(stream) => {
                keep_hosts(std::slice::from_ref(stream));
                Question::Gone(stream.group())
            }
        };
        self.last_id += 1;
        let ask = Message::Ask { after: node.state.read().version, id: self.last_id, question };
        awaited.retain(|id| node.send(*id, &ask));
        let (sum, deadline) = (Report::default(), now + PATIENCE);
        self.open.insert(self.last_id, Survey { task, purpose, awaited, sum, deadline });
    }

    pub fn receive(&mut self, from: NodeId, id: u64, report: Report) {
        let Some(Survey { awaited, sum, .. }) = self.open.get_mut(&id) else { return };
        awaited.retain(|node| *node != from);
        sum.memory = sum.memory.saturating_add(report.memory);
        sum.storage = sum.storage.saturating_add(report.storage);
        sum.consumers = sum.consumers.saturating_add(report.consumers);
        sum.infos.extend(report.infos);
    }

    /// Sends the replies that are complete or overdue, and returns when the next will be overdue.
    pub fn conclude(
        &mut self,
        node: &Membership,
        accounts: &Accounts,
        now: Instant,
    ) -> Option<Instant> {
        let is_over = |_: &u64, it: &mut Survey| it.awaited.is_empty() || it.deadline <= now;
        for (_, Survey { task, purpose, sum, .. }) in self.open.extract_if(.., is_over) {
            reply(accounts, task, |account| {
                Ok(match purpose {
                    Purpose::AccountInfo => account_info(account, &node.state.read(), &sum),
                    Purpose::List(page) => list(page, sum),
                    Purpose::Deletion(_) => json!({"success": true}),
                })
            });
        }
        self.open.values().map(|survey| survey.deadline).min()
    }
}

/// Answers a task in the account that it came from.
pub(super) fn reply(
    accounts: &Accounts,
    task: Task,
    result: impl FnOnce(&StreamAccount) -> Result<Value, ApiError>,
) {
    let Some(account) = accounts.lock().get(&task.account).cloned() else { return };
    let result = result(&account);
    account.respond_in(task.link, |responder| responder.respond(task.request, result));
}

fn account_info(account: &StreamAccount, state: &MetaState, sum: &Report) -> Value {
    let mut info = json!(lists::account_info(account));
    let streams = state.account(&account.scope.load().account);
    let load = streams.map(|it| it.load).unwrap_or_default();
    for (field, value) in [
        ("memory", sum.memory),
        ("storage", sum.storage),
        ("reserved_memory", load.reserved(Storage::Memory)),
        ("reserved_storage", load.reserved(Storage::File)),
        ("streams", streams.map_or(0, |it| it.by_name.len() as u64)),
        ("consumers", sum.consumers),
    ] {
        info[field] = value.into();
    }
    info
}

/// A stream that no node serves is named under `missing`.
fn list(page: Page, mut sum: Report) -> Value {
    json!(page.map(|streams| {
        let (mut infos, mut missing) = (Vec::new(), Vec::new());
        for stream in streams {
            match sum.infos.remove(&stream.group()) {
                Some(info) => infos.push(info),
                None => missing.push(stream.config.name.clone()),
            }
        }
        let mut body = json!({"streams": infos});
        if !missing.is_empty() {
            body["missing"] = missing.into();
        }
        body
    }))
}

/// The streams that a request for names or infos asks for, `limit` at most.
pub(super) fn page(state: &MetaState, task: &Task, limit: usize) -> Result<Page, ApiError> {
    let ListRequest { offset, subject } = task.request.parse()?;
    let mut streams = Vec::new();
    if let Some(account) = state.account(&task.account) {
        if subject.is_empty() {
            streams.extend(account.by_name.values());
        } else if let Ok(filter) = Filter::parse(&subject) {
            let names: BTreeSet<_> = account.subjects.overlapping(filter).collect();
            streams.extend(names.into_iter().filter_map(|name| account.by_name.get(name)));
        }
    }
    let (total, offset) = (streams.len(), offset.try_into().unwrap_or(0));
    let page = streams.into_iter().skip(offset).take(limit).cloned().collect();
    Ok(Paged { total, offset: offset.min(total), limit, page })
}
