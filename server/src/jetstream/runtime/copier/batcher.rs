//! Gathers one origin's copies into commands, and proposes them.

use crate::jetstream::machine::{Command, Copied, CopyBatch, MAX_BATCH};
use crate::jetstream::runtime::intake::BATCH_BYTES;
use crate::jetstream::runtime::turn::{Copies, Turn, Waiter};
use crate::jetstream::time::Timestamp;

pub(super) struct Batcher {
    /// Names the origin's position.
    pub key: String,
    /// The position's count once all that has been added is applied.
    pub count: u64,
    /// The commands that are proposed and not yet settled.
    pub unsettled: usize,
    open: Option<(Vec<u8>, Copies)>,
}

impl Batcher {
    pub fn new(key: &str) -> Self {
        Self { key: key.into(), count: 0, unsettled: 0, open: None }
    }

    /// `ack` is the subject to acknowledge on once the copy is stored, or empty.
    #[inline]
    pub fn add(
        &mut self,
        copy: &Copied<'_>,
        (ack, origin_created): (&[u8], Timestamp),
        incoming: &mut u64,
        turn: &mut Turn<'_>,
    ) {
        let (entry, copies) = self.open.get_or_insert_with(|| {
            let batch = turn.replica.machine.new_batch(
                *incoming,
                turn.status.ceilings(turn.replica.machine.config.num_replicas),
            );
            let (key, follows) = (self.key.as_str(), self.count);
            let command = Command::Copy(CopyBatch { key, follows, origin_created, batch });
            (turn.encode(&command), Copies { key: key.into(), ..Copies::default() })
        });
        copy.encode(entry);
        self.count += 1;
        *incoming += 1;
        copies.messages += 1;
        copies.bytes += turn.replica.machine.contents.size_of(&copy.message);
        copies.count = self.count;
        ack.clone_into(&mut copies.ack);
        if copies.messages == MAX_BATCH || entry.len() >= BATCH_BYTES {
            self.propose(turn);
        }
    }

    /// Proposes what has been added.
    pub fn propose(&mut self, turn: &mut Turn<'_>) {
        if let Some((entry, copies)) = self.open.take() {
            self.unsettled += 1;
            turn.status.incoming += copies.bytes;
            turn.propose_entry(entry, Waiter::Copies(copies));
        }
    }
}
