//! What the rest of the node knows of a stream: its summary, and its share of the quotas.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::jetstream::account::StreamAccount;
use crate::jetstream::group_log::Tenure;
use crate::jetstream::handle::{Job, StreamHandle};
use crate::jetstream::info::{Lost, StreamState, Summary};
use crate::jetstream::machine::Ceilings;
use crate::jetstream::origin_config::OriginInfos;
use crate::jetstream::replica::Replica;
use crate::jetstream::scope::Scope;
use crate::jetstream::stream_config::Storage;
use crate::jetstream::time::Timestamp;

/// The most sequences that a state lists as deleted or lost, which bounds the reply.
pub(super) const MAX_LISTED: usize = 1_000_000;

pub(super) struct Status {
    pub account: Arc<StreamAccount>,
    pub handle: Arc<StreamHandle>,
    /// On a clustered node, the jobs that are this copy's to do. Otherwise all are.
    pub admitted: Option<Vec<Job>>,
    /// The account's scope, and the copy of it that names a clustered stream's group.
    scopes: Option<(Arc<Scope>, Arc<Scope>)>,
    storage: Storage,
    /// The bytes of publishes that are proposed and not yet applied.
    pub incoming: u64,
    pub origins: OriginInfos,
    charged_bytes: u64,
    charged_consumers: u64,
    /// The first stored message's sequence and time, since finding the time may read the disk.
    first: (u64, Timestamp),
    lost_messages: u64,
    lost: Option<Arc<Lost>>,
}

impl Status {
    pub fn new(account: Arc<StreamAccount>, handle: Arc<StreamHandle>, storage: Storage) -> Self {
        Self {
            account,
            handle,
            admitted: None,
            scopes: None,
            storage,
            incoming: 0,
            origins: OriginInfos::default(),
            charged_bytes: 0,
            charged_consumers: 0,
            first: Default::default(),
            lost_messages: 0,
            lost: None,
        }
    }

    pub fn take_jobs(&mut self) -> Vec<Job> {
        self.admitted.as_mut().map_or_else(|| self.handle.take_jobs(), std::mem::take)
    }

    pub fn scope(&mut self) -> Arc<Scope> {
        let shared = self.account.scope.load_full();
        let Some(group) = &self.handle.group else { return shared };
        self.scopes.take_if(|(known, _)| !Arc::ptr_eq(known, &shared));
        let own = || Arc::new(Scope { group: Some(group.clone()), ..(*shared).clone() });
        self.scopes.get_or_insert_with(|| (shared.clone(), own())).1.clone()
    }

    /// Each of a stream's `replicas` counts against its account's limit.
    pub fn ceilings(&self, replicas: i64) -> Ceilings {
        let account = &self.account.quotas[self.storage];
        let share = account.limit().map_or(u64::MAX, |limit| limit / replicas.max(1) as u64);
        Ceilings {
            account: account.ceiling(self.charged_bytes).min(share),
            server: self.account.node.quotas[self.storage].ceiling(self.charged_bytes),
        }
    }

    /// Must come before replies go out, so that nobody who has one sees an older state.
    pub fn publish(&mut self, replica: &Replica) {
        let summary = self.summary(replica);
        self.charge(summary.state.bytes + self.incoming, summary.state.consumer_count);
        *self.handle.summary.lock() = summary;
    }

    pub fn summary(&mut self, replica: &Replica) -> Summary {
        let machine = &replica.machine;
        let (log, state) = (&machine.contents.log, machine.contents.log.state());
        if state.messages == 0 {
            self.first = Default::default();
        } else if self.first.0 != state.first_seq
            && let Ok(Some(first)) = log.meta(state.first_seq)
        {
            self.first = (first.seq, Timestamp(first.time as i64));
        }
        self.note_losses(replica);
        let span = if state.messages == 0 { 0 } else { state.last_seq - state.first_seq + 1 };
        let consumers = &machine.contents.consumers;
        let is_follower = replica.log.group().is_some_and(|log| log.tenure != Tenure::Serving);
        let consumer_count =
            if is_follower { consumers.stored_names().count() } else { consumers.len() };
        let state = StreamState {
            messages: state.messages,
            bytes: machine.contents.bytes(),
            first_seq: state.first_seq,
            first_ts: self.first.1,
            last_seq: state.last_seq,
            last_ts: Timestamp(state.last_time as i64),
            num_subjects: state.subjects,
            num_deleted: span - state.messages,
            lost: self.lost.clone(),
            consumer_count: consumer_count as u64,
            ..StreamState::default()
        };
        let fault = replica.failure().map(|fault| fault.to_string());
        let origins = self.origins.clone();
        Summary { config: machine.config.clone(), created: machine.created, state, origins, fault }
    }

    fn note_losses(&mut self, replica: &Replica) {
        let (machine, lost) = (&replica.machine, replica.machine.contents.log.lost());
        if lost.messages != self.lost_messages {
            let (name, account, count) = (&machine.config.name, &machine.account, lost.messages);
            tracing::error!("Stream {name:?} of {account:?} has lost {count} damaged messages");
            let msgs = lost.ranges.iter().cloned().flatten().take(MAX_LISTED).collect();
            self.lost = Some(Arc::new(Lost { msgs, bytes: lost.bytes }));
            self.lost_messages = count;
        }
    }

    fn charge(&mut self, bytes: u64, consumers: u64) {
        let old = std::mem::replace(&mut self.charged_bytes, bytes);
        if old != bytes {
            self.account.quotas[self.storage].change_use(old, bytes);
            self.account.node.quotas[self.storage].change_use(old, bytes);
        }
        let old = std::mem::replace(&mut self.charged_consumers, consumers);
        if old != consumers {
            self.account.consumers.fetch_add(consumers.wrapping_sub(old), Relaxed);
        }
    }

    /// Takes the stream out of its account, after a deletion or a creation that failed.
    pub fn withdraw(&mut self, name: &str) {
        self.charge(0, 0);
        self.account.catalog.lock().remove(name);
    }
}

/// A stream that ends in a panic stays in its account, and shows why it is silent.
impl Drop for Status {
    fn drop(&mut self) {
        self.handle.close();
        self.handle.summary.lock().fault.get_or_insert_with(|| "the stream has stopped".into());
    }
}
