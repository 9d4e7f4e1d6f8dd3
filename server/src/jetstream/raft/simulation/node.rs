//! One node's process: its store, its consensus, and the owner of its replica.

use std::collections::VecDeque;
use std::sync::Arc;

use midge_store::{Error, MessageLog, Options, SimDisk, Store};
use tokio::runtime::Handle;

use super::checker::{Checker, Operation, Sabotage};
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Accepted, Ceilings, Command, Machine, Observer, Published};
use crate::jetstream::raft::{
    Consensus, Event, Group, ReadTicket, Replicated, RunId, Spec, StoredGroup,
};
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;

/// So small that a replica which is away for a while needs a copy of the state.
const JOURNAL_BYTES: u64 = 16 << 10;

pub struct Process {
    pub store: Store,
    pub consensus: Consensus,
    pub stored: Option<StoredGroup>,
    pub owner: Option<Owner>,
}

impl Process {
    pub fn start(name: &str, run: RunId, disk: &SimDisk) -> Result<Self, Error> {
        let options = Options { journal_bytes: JOURNAL_BYTES, cache_bytes: 0, sync_interval: None };
        let (store, logs) = Store::open_on(disk.clone(), options)?;
        let mut stored = None;
        for log in logs {
            match StoredGroup::sort(log) {
                Ok(group) => stored.replace(group).map_or(Ok(()), StoredGroup::delete)?,
                Err(mut unknown) => unknown.log.delete()?,
            }
        }
        let consensus = Consensus::on(Handle::current(), name, run, store.clone(), Arc::new(|| ()));
        Ok(Self { store, consensus, stored, owner: None })
    }

    pub fn host(&mut self, spec: Spec) {
        let (group, messages, state) = match self.stored.take() {
            Some(stored) => self.consensus.open(spec, stored),
            None => {
                let (group, messages) = self.consensus.create(spec);
                (group, messages, None)
            }
        };
        let stream = Stream::load(&state.unwrap_or_default(), messages);
        self.owner = Some(Owner { group, stream, writes: VecDeque::new(), reads: VecDeque::new() });
    }
}

pub struct Stream(Machine);

impl Stream {
    /// Every replica begins with the same empty stream.
    fn load(state: &[u8], messages: MessageLog) -> Self {
        if !state.is_empty() {
            return Self(Machine::load(state, messages).unwrap());
        }
        let config = StreamConfig {
            name: "S".into(),
            max_msgs: -1,
            max_bytes: -1,
            max_msg_size: -1,
            max_msgs_per_subject: 2,
            ..StreamConfig::default()
        };
        let mut entry = Vec::new();
        Command::Create { account: "A", config: config.into() }.encode(Timestamp(1), &mut entry);
        Self(Machine::create(&entry, messages).unwrap())
    }

    fn last_seq_of(&self, subject: &str) -> u64 {
        self.0.contents.log.subject(subject.as_bytes()).map_or(0, |subject| subject.last)
    }
}

impl Replicated for Stream {
    fn messages(&mut self) -> &mut MessageLog {
        &mut self.0.contents.log
    }

    fn save(&mut self) -> Vec<u8> {
        self.0.save()
    }
}

struct Ack(Option<u64>);

impl Observer for Ack {
    fn published(&mut self, result: Result<Accepted, ApiError>) {
        self.0 = Some(result.unwrap().seq);
    }
}

pub struct Owner {
    pub group: Group,
    pub stream: Stream,
    writes: VecDeque<(Operation, Vec<u8>)>,
    reads: VecDeque<(Operation, ReadTicket)>,
}

impl Owner {
    pub fn write(
        &mut self,
        subject: String,
        payload: &[u8],
        now: Timestamp,
        checker: &mut Checker,
    ) {
        let mut entry = Vec::new();
        Command::Publish(self.stream.0.new_batch(0, Ceilings::NONE)).encode(now, &mut entry);
        Published { subject: subject.as_bytes(), headers: &[], payload }.encode(&mut entry);
        if self.group.health().is_ok() && self.group.propose(entry.clone()) {
            if checker.sabotage == Some(Sabotage::EarlyAck) {
                checker.acknowledge(&subject);
            }
            self.writes.push_back((checker.begin(subject), entry));
            self.group.submit();
        }
    }

    pub fn read(&mut self, subject: String, checker: &mut Checker) {
        let read = checker.begin(subject);
        if checker.sabotage == Some(Sabotage::StaleRead) {
            checker.read(&read, self.stream.last_seq_of(&read.subject));
        } else if self.reads.len() < 64 {
            self.reads.push_back((read, self.group.read()));
        }
    }

    pub fn turn(&mut self, checker: &mut Checker) {
        while let Some(event) = self.group.poll(&mut self.stream) {
            match event {
                Event::Entry(entry) => self.apply(&entry, checker),
                Event::Following => self.writes.clear(),
                Event::Readable(ticket) | Event::Unreadable(ticket) => {
                    while let Some((read, _)) = self.reads.pop_front_if(|it| it.1 <= ticket) {
                        if event == Event::Readable(ticket) {
                            checker.read(&read, self.stream.last_seq_of(&read.subject));
                        }
                    }
                }
                Event::Restored(state) => {
                    let messages =
                        std::mem::replace(self.stream.messages(), MessageLog::in_memory());
                    self.stream = Stream::load(&state, messages);
                    self.note_state(checker);
                }
                Event::Unrepairable => panic!("a majority is whole, yet no copy was found"),
                Event::Leading | Event::Restoring | Event::Changed => {}
            }
        }
        if self.group.is_checkpoint_due(self.stream.messages(), false) {
            self.checkpoint();
        }
    }

    fn apply(&mut self, entry: &bytes::Bytes, checker: &mut Checker) {
        checker.committed(self.group.applied(), entry);
        let (mut ack, lost) = (Ack(None), self.stream.messages().lost().messages);
        let is_applied = self.stream.0.apply(entry, &mut ack).is_ok();
        if self.group.is_leading() {
            let (write, proposed) = self.writes.pop_front().expect("a leader applies its own");
            assert_eq!(proposed, *entry, "a leader's proposals commit in order");
            ack.0.inspect(|&seq| checker.wrote(&write, seq));
        }
        if !is_applied {
            self.group.report_damage();
        } else if self.stream.messages().lost().messages == lost {
            self.note_state(checker);
        }
    }

    fn note_state(&mut self, checker: &mut Checker) {
        let saved = crate::jetstream::raft::ids::hash(&self.stream.save());
        checker.reached(self.group.applied(), (self.stream.messages().state(), saved));
    }

    pub fn checkpoint(&mut self) {
        let state = self.stream.save();
        // The store asks again for one that it could not take.
        _ = self.group.checkpoint(self.stream.messages(), &state);
    }
}
