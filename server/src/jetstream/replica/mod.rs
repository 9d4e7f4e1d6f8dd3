//! One copy of a stream: its state machine, its command log, and the commands between the two.
//!
//! A replica has no thread and no clock, so a test can drive it on a simulated disk.

mod group;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use midge_store::{Error, MessageLog, Recovered, Store};

use super::codec::Malformed;
use super::commit::CommandLog;
use super::error::ApiError;
use super::machine::{Command, Fault, Machine, Observer, Outcome};
use super::stream_config::{Storage, StreamConfig};
use super::time::Timestamp;

/// How many entries are assumed lost when damage hides where a log ended.
const LOST_TAIL: u64 = 256;

pub(crate) struct Replica {
    pub machine: Machine,
    pub log: CommandLog,
    /// Proposed and not yet applied, oldest first.
    pending: VecDeque<Pending>,
    applied: u64,
    checkpointed: u64,
    /// Once this is set nothing more is applied or saved, so a restart finds the stream whole.
    fault: Option<Fault>,
}

struct Pending {
    entry: Vec<u8>,
    /// The entry's index, or why the log did not take it.
    index: Result<u64, Error>,
}

/// A proposal that has been applied, or never will be.
pub(crate) struct Settled {
    pub outcome: Outcome,
    /// Whether the machine saw the command. If not, `outcome` says why.
    pub is_applied: bool,
    /// The proposal's buffer, for reuse.
    pub entry: Vec<u8>,
}

impl Replica {
    /// A new stream. Its first proposal, which makes it exist, is pending.
    pub fn create(store: &Store, account: &str, config: StreamConfig, now: Timestamp) -> Self {
        let (log, messages) = match config.storage {
            Storage::Memory => (CommandLog::Volatile { last_index: 0 }, MessageLog::in_memory()),
            Storage::File => {
                let (log, messages) = store.create_log();
                (log.into(), messages)
            }
        };
        let mut entry = Vec::new();
        Command::Create { account, config: config.into() }.encode(now, &mut entry);
        let machine = Machine::create(&entry, messages).expect("the entry was just encoded");
        let mut replica = Self::new(machine, log, 0);
        replica.propose(entry);
        replica
    }

    fn new(machine: Machine, log: CommandLog, applied: u64) -> Self {
        Self { machine, log, pending: VecDeque::new(), applied, checkpointed: applied, fault: None }
    }

    /// Loads a stream's checkpoint and applies the entries after it.
    pub fn recover(stored: Recovered) -> Result<Self, Fault> {
        let Recovered { log, messages, applied, state, damaged, .. } = stored;
        let mut machine = match applied {
            0 => Machine::create(&log.read(1)?.data, messages)?,
            _ => Machine::load(&state, messages)?,
        };
        let last_index = log.last_index().max(applied);
        for index in applied + 1..=last_index {
            match log.read(index) {
                Ok(entry) => drop(machine.apply(&entry.data, &mut ())?),
                Err(Error::Damaged { .. }) => {
                    let Machine { account, config, .. } = &machine;
                    let name = &config.name;
                    tracing::error!(
                        "Stream {name:?} of {account:?} lost its command {index} to damage"
                    );
                    machine.skip_lost_entries(1);
                }
                Err(error) => return Err(error.into()),
            }
            machine.contents.consumers.clear_events();
        }
        if damaged {
            machine.skip_lost_entries(LOST_TAIL);
        }
        let replica = Self::new(machine, log.into(), applied);
        Ok(Self { applied: last_index, ..replica })
    }

    /// Appends an encoded [`Command`]. Every proposal is settled, in order, whatever happens.
    pub fn propose(&mut self, entry: Vec<u8>) {
        let index = match &self.fault {
            None => self.log.append(&entry),
            Some(fault) => Err(Error::Failed(fault.to_string().into())),
        };
        self.pending.push_back(Pending { entry, index });
    }

    /// The index of the last entry applied.
    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether [`Self::settle_next`] has something to do.
    pub fn can_settle(&self) -> bool {
        self.pending.front().is_some_and(|oldest| {
            let is_waiting =
                |index: &u64| *index > self.log.committed() && self.failure().is_none();
            !oldest.index.as_ref().is_ok_and(is_waiting)
        })
    }

    /// Applies the oldest proposal if it is committed, or gives it up if it cannot be.
    pub fn settle_next(&mut self, observer: &mut impl Observer) -> Option<Settled> {
        if !self.can_settle() {
            return None;
        }
        let Pending { entry, index } = self.pending.pop_front()?;
        let applied =
            index.map_err(Fault::from).and_then(|index| self.apply(index, &entry, observer));
        let is_applied = applied.is_ok();
        let outcome = applied.unwrap_or_else(|fault| match (self.log.group(), fault) {
            (Some(_), Fault::Store(Error::Failed(_))) => Err(ApiError::LEADER_CHANGED),
            (_, fault) => Err(ApiError::store_failed(fault)),
        });
        Some(Settled { outcome, is_applied, entry })
    }

    fn apply(
        &mut self,
        index: u64,
        entry: &[u8],
        observer: &mut impl Observer,
    ) -> Result<Outcome, Fault> {
        if self.fault.is_some() || index > self.log.committed() {
            return Err(self.failure().unwrap_or(Malformed.into()));
        }
        self.applied = index;
        self.machine.apply(entry, observer).inspect_err(|fault| self.fail(fault.clone()))
    }

    /// Stops the stream's writes until the node restarts.
    pub fn fail(&mut self, fault: Fault) {
        if self.fault.is_none() {
            let Machine { account, config, .. } = &self.machine;
            tracing::error!(
                "Stream {:?} of {account:?} takes no more writes: {fault}",
                config.name
            );
            self.fault = Some(fault);
        }
    }

    /// Why nothing more can be written.
    pub fn failure(&self) -> Option<Fault> {
        self.fault.clone().or_else(|| self.log.failure().map(Fault::from))
    }

    /// Whether entries have been applied since the last checkpoint.
    pub fn is_ahead_of_checkpoint(&self) -> bool {
        self.applied > self.checkpointed && !matches!(self.log, CommandLog::Volatile { .. })
    }

    /// Queues a checkpoint if the store wants one. `is_idle` says that no command came lately.
    pub fn checkpoint_if_due(&mut self, is_idle: bool) {
        if self.log.is_checkpoint_due(&self.machine.contents.log, is_idle) {
            self.checkpoint();
        }
    }

    /// Queues a checkpoint. If the store cannot take it now, it will ask again.
    pub fn checkpoint(&mut self) {
        if self.fault.is_none() && (self.applied > 0 || self.log.group().is_some()) {
            let state = self.machine.save();
            if self.log.checkpoint(&mut self.machine.contents.log, self.applied, &state).is_ok() {
                self.checkpointed = self.applied;
            }
        }
    }
}
