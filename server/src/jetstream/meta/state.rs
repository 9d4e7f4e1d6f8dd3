//! The meta group's state machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assignment::Assignment;
use crate::jetstream::overlap::OverlapIndex;
use crate::jetstream::raft::RunId;
use crate::jetstream::stream_config::{Storage, StreamConfig};

/// What placement needs to know of a node, also while it is down.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub tags: Vec<String>,
    pub max_memory: u64,
    pub max_storage: u64,
    pub max_replicated: Option<u64>,
}

impl Member {
    pub fn capacity(&self, storage: Storage) -> u64 {
        match storage {
            Storage::Memory => self.max_memory,
            Storage::File => self.max_storage,
        }
    }
}

/// A log entry is a JSON array of these. The leader has checked them, so none can be refused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    /// Group ids count up from this random number, so no two clusters share any.
    Found {
        group_base: u64,
    },
    Admit {
        name: String,
        member: Member,
    },
    /// `run` names the process that is turned away. After a restart the node may join again.
    Remove {
        name: String,
        run: Option<RunId>,
    },
    Assign(Arc<Assignment>),
    Unassign {
        group: u64,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MetaState {
    pub group_base: Option<u64>,
    /// How many entries have been applied.
    pub version: u64,
    pub members: BTreeMap<String, Member>,
    /// The version at which `members` last changed.
    pub members_version: u64,
    pub removed: BTreeMap<String, Option<RunId>>,
    groups_made: u64,
    streams: BTreeMap<u64, Arc<Assignment>>,
    #[serde(skip)]
    accounts: BTreeMap<String, AccountStreams>,
    #[serde(skip)]
    loads: BTreeMap<String, Load>,
}

#[derive(Default)]
pub(crate) struct AccountStreams {
    pub by_name: BTreeMap<String, Arc<Assignment>>,
    /// The name of the stream that has each subject.
    pub subjects: OverlapIndex<String>,
    pub load: Load,
}

/// The copies that are assigned to a node, or that an account has on all nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub streams: u64,
    pub replicated: u64,
    reserved_memory: u128,
    reserved_storage: u128,
}

impl Load {
    pub fn reserved(&self, storage: Storage) -> u64 {
        let bytes = match storage {
            Storage::Memory => self.reserved_memory,
            Storage::File => self.reserved_storage,
        };
        bytes.try_into().unwrap_or(u64::MAX)
    }

    /// Counts one copy more if `sign` is 1, and one less if it is -1.
    fn count(&mut self, stream: &Assignment, sign: i64) {
        self.streams = self.streams.wrapping_add_signed(sign);
        if stream.peers.len() > 1 {
            self.replicated = self.replicated.wrapping_add_signed(sign);
        }
        let reserved = match stream.config.storage {
            Storage::Memory => &mut self.reserved_memory,
            Storage::File => &mut self.reserved_storage,
        };
        let bytes = i128::from(stream.config.reservation()) * i128::from(sign);
        *reserved = reserved.wrapping_add_signed(bytes);
    }
}

impl MetaState {
    /// Reads a checkpoint, which is the state as JSON.
    pub fn load(saved: &[u8]) -> serde_json::Result<Self> {
        let mut state: Self = serde_json::from_slice(saved)?;
        std::mem::take(&mut state.streams).into_values().for_each(|it| state.assign(it));
        Ok(state)
    }

    pub fn apply(&mut self, changes: Vec<Change>) {
        self.version += 1;
        for change in changes {
            match change {
                Change::Found { group_base } => _ = self.group_base.get_or_insert(group_base),
                Change::Admit { name, member } => {
                    self.removed.remove(&name);
                    self.members.insert(name, member);
                    self.members_version = self.version;
                }
                Change::Remove { name, run } => {
                    self.members.remove(&name);
                    self.removed.insert(name, run);
                    self.members_version = self.version;
                }
                Change::Assign(stream) => self.assign(stream),
                Change::Unassign { group } => self.unassign(group),
            }
        }
    }

    fn assign(&mut self, stream: Arc<Assignment>) {
        self.unassign(stream.group());
        self.groups_made += u64::from(stream.group() == self.next_group());
        self.count(&stream, 1);
        let account = self.accounts.entry(stream.account.clone()).or_default();
        let name = &stream.config.name;
        stream.config.filters().for_each(|filter| account.subjects.insert(filter, name.clone()));
        account.by_name.insert(name.clone(), stream.clone());
        self.streams.insert(stream.group(), stream);
    }

    fn unassign(&mut self, group: u64) {
        let Some(stream) = self.streams.remove(&group) else { return };
        self.count(&stream, -1);
        let account = self.accounts.entry(stream.account.clone()).or_default();
        let name = &stream.config.name;
        stream.config.filters().for_each(|filter| account.subjects.remove(filter, name));
        account.by_name.remove(name);
    }

    fn count(&mut self, stream: &Assignment, sign: i64) {
        for peer in &stream.peers {
            self.loads.entry(peer.clone()).or_default().count(stream, sign);
            self.accounts.entry(stream.account.clone()).or_default().load.count(stream, sign);
        }
    }

    pub fn next_group(&self) -> u64 {
        self.group_base.unwrap_or_default() + self.groups_made + 1
    }

    /// Whether this cluster made that group. If it has no such stream now, that was deleted.
    pub fn has_made(&self, group: u64) -> bool {
        self.group_base.is_some_and(|id| (id + 1..self.next_group()).contains(&group))
    }

    pub fn streams(&self) -> impl Iterator<Item = &Arc<Assignment>> {
        self.streams.values()
    }

    pub fn group(&self, group: u64) -> Option<&Arc<Assignment>> {
        self.streams.get(&group)
    }

    pub fn account(&self, name: &str) -> Option<&AccountStreams> {
        self.accounts.get(name)
    }

    pub fn stream(&self, account: &str, name: &str) -> Option<&Arc<Assignment>> {
        self.account(account)?.by_name.get(name)
    }

    pub fn config(&self, account: &str, name: &str) -> Option<&StreamConfig> {
        self.stream(account, name).map(|stream| &*stream.config)
    }

    pub fn load_of(&self, node: &str) -> Load {
        self.loads.get(node).copied().unwrap_or_default()
    }
}
