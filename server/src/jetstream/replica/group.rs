//! What a replica does only as a member of a Raft group.

use midge_store::MessageLog;

use super::Replica;
use crate::jetstream::commit::CommandLog;
use crate::jetstream::group_log::GroupLog;
use crate::jetstream::machine::{Fault, Machine};
use crate::jetstream::meta::Assignment;
use crate::jetstream::raft::{Consensus, Event, Group, GroupId, Replicated};
use crate::jetstream::stream_config::StreamConfig;

/// What the group copies to its other members.
struct Snapshot<'a> {
    machine: &'a mut Machine,
    is_created: bool,
}

impl Replicated for Snapshot<'_> {
    fn messages(&mut self) -> &mut MessageLog {
        &mut self.machine.contents.log
    }

    fn save(&mut self) -> Vec<u8> {
        if self.is_created { self.machine.save() } else { Vec::new() }
    }
}

impl Replica {
    /// A copy as of the checkpoint `state`, which is empty if the group has committed nothing yet.
    pub fn of_group(group: Group, messages: MessageLog, state: &[u8], stream: &Assignment) -> Self {
        let config = StreamConfig { assigned: Default::default(), ..(*stream.config).clone() };
        let machine = Machine::new(&stream.account, stream.created, config, messages);
        let log = CommandLog::Group(Box::new(GroupLog::new(group, false)));
        let mut replica = Self::new(machine, log, 0);
        replica.restore(state);
        replica
    }

    /// Makes an idle stream that commits by itself the only voter of a new group.
    pub fn replicate(&mut self, consensus: &Consensus, id: GroupId) {
        if !self.is_idle() || self.failure().is_some() {
            return;
        }
        let volatile = CommandLog::Volatile { last_index: self.applied };
        let log = match std::mem::replace(&mut self.log, volatile) {
            CommandLog::Journal { log, .. } => Some(log),
            CommandLog::Volatile { .. } | CommandLog::Group(_) => None,
        };
        let (state, messages) = (self.machine.save(), &mut self.machine.contents.log);
        match consensus.adopt(id, log, self.applied, messages, &state) {
            Ok(group) => self.log = CommandLog::Group(Box::new(GroupLog::new(group, true))),
            Err(error) => self.fail(error.into()),
        }
    }

    /// The group's next event. The machine must have followed it before the next call.
    pub fn poll_group(&mut self) -> Option<Event> {
        let CommandLog::Group(log) = &mut self.log else { return None };
        if self.fault.is_some() && !std::mem::replace(&mut log.knows_fault, true) {
            log.group.report_damage();
        }
        let mut snapshot = Snapshot { machine: &mut self.machine, is_created: log.is_created };
        let event = log.group.poll(&mut snapshot)?;
        if matches!(event, Event::Entry(_)) {
            log.note_commit();
        }
        Some(event)
    }

    /// Applies a committed entry that nobody on this node waits for.
    pub fn follow(&mut self, entry: &[u8]) {
        let Some(log) = self.log.group_mut().filter(|_| self.fault.is_none()) else { return };
        self.applied = log.committed();
        let result = if log.is_created {
            self.machine.apply(entry, &mut ()).map(drop)
        } else {
            log.is_created = true;
            self.machine.replace(|messages| Machine::create(entry, messages)).map_err(Fault::from)
        };
        self.machine.contents.consumers.clear_events();
        result.unwrap_or_else(|fault| self.fail(fault));
    }

    /// Takes the state that belongs to the messages, which the group has just rewritten.
    pub fn restore(&mut self, state: &[u8]) {
        let Some(log) = self.log.group_mut() else { return };
        (log.is_created, log.knows_fault, self.fault) = (!state.is_empty(), false, None);
        if log.is_created
            && let Err(malformed) = self.machine.replace(|messages| Machine::load(state, messages))
        {
            self.fail(malformed.into());
        }
    }

    /// Goes on without the damaged messages, since no other copy has them.
    pub fn accept_damage(&mut self) {
        if let Err(error) = self.machine.contents.repair() {
            self.fail(error.into());
        }
    }
}
