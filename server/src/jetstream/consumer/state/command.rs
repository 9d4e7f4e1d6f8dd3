//! The consumers' command: a version byte, then entries that each start with a tag.
//!
//! The leader checks a request before it writes an entry, so applying one cannot be refused.

use super::consumer::Consumer;
use super::op::OpBuf;
use crate::jetstream::codec::Put;
use crate::jetstream::consumer::config::ConsumerConfig;

/// Of commands and checkpoints.
pub(super) const VERSION: u8 = 1;

pub(super) const CREATE: u8 = 1;
pub(super) const UPDATE: u8 = 2;
pub(super) const DELETE: u8 = 3;
pub(super) const PROGRESS: u8 = 4;
pub(super) const SWEEP: u8 = 5;

/// A command that is being put together.
#[derive(Debug)]
pub(crate) struct CommandBuf(Vec<u8>);

impl Default for CommandBuf {
    fn default() -> Self {
        Self(vec![VERSION])
    }
}

impl CommandBuf {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The length in bytes, for [`Self::truncate`].
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has_entries(&self) -> bool {
        self.0.len() > 1
    }

    /// Drops the entries that were added since the command had this length.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len.max(1));
    }

    /// Adds the entries of another command.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0[1..]);
    }

    pub fn create(&mut self, consumer: &Consumer) {
        self.0.push(CREATE);
        consumer.save(&mut self.0);
    }

    pub fn update(&mut self, id: u64, config: &ConsumerConfig) {
        self.start(UPDATE, id);
        self.0.put_json(config);
    }

    pub fn delete(&mut self, id: u64) {
        self.start(DELETE, id);
    }

    /// Takes the steps in `ops`, which follow delivery number `consumer_seq`.
    pub fn progress(&mut self, id: u64, consumer_seq: u64, ops: &mut OpBuf) {
        self.start(PROGRESS, id);
        self.0.put_varint(consumer_seq);
        ops.drain_into(&mut self.0);
    }

    /// Looks at up to `limit` more messages that may have lost their last interested consumer.
    pub fn sweep(&mut self, limit: u64) {
        self.start(SWEEP, limit);
    }

    fn start(&mut self, tag: u8, number: u64) {
        self.0.push(tag);
        self.0.put_varint(number);
    }
}
