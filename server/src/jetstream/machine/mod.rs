//! A stream and its consumers, as a deterministic function of one log of commands.
//!
//! The machine reads no clock, and does no I/O but through its message log. Two machines that have
//! applied the same commands are the same, which is what makes recovery and replication work.
//! Committing the commands is up to `replica`, and sending the replies up to `runtime`.

mod admission;
mod command;
mod contents;
mod copies;
mod dedupe;
mod directives;
mod expiry;
mod observer;
mod publisher;
mod ttl;

use std::sync::Arc;

use midge_proto::Filter;
use midge_store::{MessageLog, Selector};

pub(crate) use command::{
    Batch, Ceilings, Command, Copied, CopyBatch, MAX_BATCH, Published, Purge, needs_room,
};
pub(crate) use copies::{MIRROR_KEY, Position, Positions};
pub(crate) use observer::{Accepted, Observer, Stored};

use super::codec::{Malformed, Put, Reader};
use super::consumer::Consumers;
use super::context::Applying;
use super::error::ApiError;
use super::stream_config::{Discard, MAX_SEQUENCE, StreamConfig, limit};
use super::time::Timestamp;
use contents::Contents;
use dedupe::MessageIds;
use expiry::Expiry;
use publisher::Publisher;
use ttl::Deadlines;

/// The first byte of a checkpoint.
const CHECKPOINT_VERSION: u8 = 1;

/// Why a stream cannot apply any more commands.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Store(#[from] midge_store::Error),
}

/// What a command came to: how many messages a purge or a delete removed, or why it was refused.
pub(crate) type Outcome = Result<u64, ApiError>;

pub(crate) struct Machine {
    pub account: String,
    pub created: Timestamp,
    pub config: Arc<StreamConfig>,
    pub contents: Contents,
    pub positions: Positions,
    /// The time of the latest command. It never falls, whatever the clock does.
    time: Timestamp,
    ids: MessageIds,
    last_id: Vec<u8>,
    /// Entries lost to damage since the last publish. They may have used up sequences.
    lost_entries: u64,
    expiry: Expiry,
    /// Kept for its memory.
    removals: Vec<u64>,
}

impl Machine {
    /// The machine that a log's first entry describes.
    pub fn create(entry: &[u8], mut log: MessageLog) -> Result<Self, Malformed> {
        let (created, Command::Create { account, config }) = Command::decode(entry)? else {
            return Err(Malformed);
        };
        if config.first_seq > 1 {
            log.skip_to(config.first_seq - 1, 0);
        }
        Ok(Self::new(account, created, *config, log))
    }

    /// A machine that has applied nothing.
    pub fn new(account: &str, created: Timestamp, config: StreamConfig, log: MessageLog) -> Self {
        Self {
            account: account.into(),
            created,
            contents: Contents::new(log, config.storage),
            config: Arc::new(config),
            positions: Positions::default(),
            time: created,
            ids: MessageIds::default(),
            last_id: Vec::new(),
            lost_entries: 0,
            expiry: Expiry::default(),
            removals: Vec::new(),
        }
    }

    /// Puts the machine that `make` builds around the same messages in this one's place.
    pub fn replace(
        &mut self,
        make: impl FnOnce(MessageLog) -> Result<Self, Malformed>,
    ) -> Result<(), Malformed> {
        *self = make(std::mem::replace(&mut self.contents.log, MessageLog::in_memory()))?;
        Ok(())
    }

    /// Applies one committed entry. After a fault the machine may be half changed.
    pub fn apply(&mut self, entry: &[u8], observer: &mut impl Observer) -> Result<Outcome, Fault> {
        let (time, command) = Command::decode(entry)?;
        self.time = self.time.max(time);
        self.ids.forget_until(self.time - self.config.duplicate_window);
        match command {
            // `create` has read it.
            Command::Create { .. } => {}
            Command::Configure(config) => self.configure(*config)?,
            Command::Publish(batch) => self.publish(batch, observer)?,
            Command::Copy(copies) => return self.copy(copies, observer),
            Command::Delete { seq, erase } => return self.delete(seq, erase),
            Command::Purge(purge) => return self.purge(purge),
            Command::Expire => {
                let (mut publisher, expiry) = self.publisher(Ceilings::NONE);
                expiry.run(&mut publisher, observer)?;
            }
            Command::Consumers(command) => {
                self.with_consumers(|consumers, applying| consumers.apply(applying, command))?;
            }
        }
        Ok(Ok(0))
    }

    /// Stands in for entries that damage has taken.
    pub fn skip_lost_entries(&mut self, count: u64) {
        self.lost_entries += count;
    }

    /// An empty batch, to be proposed after `incoming` messages that are not yet applied.
    pub fn new_batch(&self, incoming: u64, ceilings: Ceilings) -> Batch<'static> {
        let last_seq = self.contents.log.state().last_seq;
        let last_seq_bound = last_seq + self.lost_entries * MAX_BATCH + incoming;
        Batch { last_seq_bound, follows_loss: self.lost_entries > 0, ceilings, messages: &[] }
    }

    /// When the next message expires.
    pub fn next_expiry(&mut self) -> Result<Option<Timestamp>, Fault> {
        Ok(self.expiry.next(&mut self.contents, self.config.max_age)?.map(|(due, _)| due))
    }

    /// When the last remembered id leaves the duplicate window. Any command then frees them all.
    pub fn ids_expiry(&self) -> Option<Timestamp> {
        self.ids.newest().map(|newest| newest + self.config.duplicate_window)
    }

    fn publisher(&mut self, ceilings: Ceilings) -> (Publisher<'_>, &mut Expiry) {
        let Self { config, contents, ids, last_id, time, expiry, .. } = self;
        (
            Publisher { config, contents, ids, last_id, time: *time, ceilings, is_copy: false },
            expiry,
        )
    }

    /// Keeps the sequences that lost entries may have given out from being used again.
    fn pass_lost_sequences(&mut self, batch: &Batch<'_>) {
        let log = &mut self.contents.log;
        let follows_loss = std::mem::take(&mut self.lost_entries) > 0 || batch.follows_loss;
        if follows_loss && batch.last_seq_bound > log.state().last_seq {
            log.skip_to(batch.last_seq_bound, self.time.0 as u64);
        }
    }

    fn publish(&mut self, batch: Batch<'_>, observer: &mut impl Observer) -> Result<(), Fault> {
        self.pass_lost_sequences(&batch);
        let (mut publisher, _) = self.publisher(batch.ceilings);
        let mut messages = Reader::new(batch.messages);
        while !messages.is_empty() {
            let result = publisher.publish(&Published::decode(&mut messages)?, observer)?;
            observer.published(result);
        }
        Ok(())
    }

    /// Stores copies up to the first that is refused, and moves the origin's position past them.
    fn copy(
        &mut self,
        command: CopyBatch<'_>,
        observer: &mut impl Observer,
    ) -> Result<Outcome, Fault> {
        let CopyBatch { key, follows, origin_created, batch } = command;
        let (mut position, is_mirror) = (self.positions.get(key), self.config.mirror.is_some());
        if position.count != follows || is_mirror != (key == MIRROR_KEY) {
            return Ok(Ok(0));
        } else if !is_mirror {
            self.pass_lost_sequences(&batch);
        }
        let mut publisher = Publisher { is_copy: true, ..self.publisher(batch.ceilings).0 };
        let (mut records, mut result) = (Reader::new(batch.messages), Ok(()));
        while !records.is_empty() && result.is_ok() {
            let copy = Copied::decode(&mut records)?;
            result = copies::store(&mut publisher, &copy, observer)?;
            if result.is_ok() {
                let (count, Copied { seq, time, .. }) = (position.count + 1, copy);
                position = Position { count, seq, time, origin_created };
            }
        }
        self.positions.set(key, position);
        Ok(result.map(|()| 0))
    }

    /// Lets the consumers change, and removes the messages that they no longer need.
    fn with_consumers(
        &mut self,
        change: impl FnOnce(&mut Consumers, &mut Applying<'_>) -> Result<(), Malformed>,
    ) -> Result<(), Fault> {
        let Self { config, contents, removals, .. } = self;
        let mut applying = Applying { config, log: &contents.log, removals };
        change(&mut contents.consumers, &mut applying)?;
        for seq in removals.drain(..) {
            contents.remove(seq)?;
        }
        removals.shrink_to(MAX_BATCH as usize);
        Ok(())
    }

    fn configure(&mut self, config: StreamConfig) -> Result<(), Fault> {
        let old = std::mem::replace(&mut self.config, Arc::new(config));
        let Self { config, contents, .. } = self;
        let per_subject = limit(config.max_msgs_per_subject);
        if per_subject < limit(old.max_msgs_per_subject) {
            contents.trim_every_subject(per_subject)?;
        }
        if config.discard == Discard::Old {
            contents.trim(limit(config.max_msgs), limit(config.max_bytes))?;
        }
        self.with_consumers(|consumers, applying| {
            consumers.reconfigured(applying, &old);
            Ok(())
        })
    }

    fn delete(&mut self, seq: u64, erase: bool) -> Result<Outcome, Fault> {
        let state = self.contents.log.state();
        let remove = if erase { Contents::erase } else { Contents::remove };
        let refusal = if self.config.sealed {
            ApiError::SEALED
        } else if self.config.deny_delete {
            ApiError::fixed(500, 10057, "message delete not permitted")
        } else if seq < state.first_seq.max(1) || seq > state.last_seq {
            ApiError::fixed(500, 10057, "no message found")
        } else if remove(&mut self.contents, seq)? {
            return Ok(Ok(1));
        } else {
            ApiError::new(400, 10043, format_args!("sequence {seq} not found"))
        };
        Ok(Err(refusal))
    }

    fn purge(&mut self, Purge { filter, below, keep }: Purge<'_>) -> Result<Outcome, Fault> {
        if self.config.sealed {
            return Ok(Err(ApiError::SEALED));
        } else if self.config.deny_purge {
            return Ok(Err(ApiError::fixed(500, 10110, "stream purge not permitted")));
        }
        let filter = Filter::new(Box::from(filter)).ok().filter(|it| it.as_bytes() != b">");
        let (selector, before) = (Selector::new(filter), self.contents.log.state());
        self.contents.purge(&selector, if below == 0 { u64::MAX } else { below }, keep)?;
        let moves_on = selector.is_all() && (before.last_seq + 2..=MAX_SEQUENCE).contains(&below);
        if moves_on {
            self.contents.log.skip_to(below - 1, self.time.0 as u64);
        }
        let purged = before.messages - self.contents.log.state().messages;
        if purged > 0 || selector.is_all() {
            self.contents.finish_purge();
        }
        Ok(Ok(purged))
    }

    /// The state that a checkpoint keeps beside the messages.
    pub fn save(&self) -> Vec<u8> {
        let mut out = vec![CHECKPOINT_VERSION];
        out.put_bytes(self.account.as_bytes());
        out.put_signed(self.created.0);
        out.put_json(&self.config);
        out.put_signed(self.time.0);
        out.put_varint(self.lost_entries);
        out.put_bytes(&self.last_id);
        self.ids.save(&mut out);
        self.contents.deadlines.save(&mut out);
        let mut consumers = Vec::new();
        self.contents.consumers.save(&mut consumers);
        out.put_bytes(&consumers);
        self.positions.save(&mut out);
        out
    }

    /// Undoes [`Self::save`], given the messages of the same checkpoint.
    pub fn load(state: &[u8], log: MessageLog) -> Result<Self, Malformed> {
        let saved = &mut Reader::new(state);
        if saved.byte()? != CHECKPOINT_VERSION {
            return Err(Malformed);
        }
        let mut machine = Self::new(saved.text()?, Timestamp(saved.signed()?), saved.json()?, log);
        machine.time = Timestamp(saved.signed()?);
        machine.lost_entries = saved.varint()?;
        machine.last_id = saved.bytes()?.into();
        machine.ids = MessageIds::load(saved)?;
        let contents = &mut machine.contents;
        contents.deadlines = Deadlines::load(saved)?;
        contents.consumers = Consumers::load(&mut Reader::new(saved.bytes()?))?;
        machine.positions = Positions::load(saved)?;
        Ok(machine)
    }
}
