//! What waits for a replica's owner: committed entries, changes of role, reads and jobs.

use std::collections::VecDeque;
use std::task::Waker;

use tokio::sync::oneshot;

use crate::jetstream::raft::net::{Chunk, Condition, Cursor, Tail};
use crate::jetstream::raft::types::{Entry, Payload, Position, size_of_entry};

/// With this much waiting for the owner, openraft is held up.
const MAX_QUEUED: usize = 16 << 20;

/// One step of the log's story. The owner sees them in order.
pub(in crate::jetstream::raft) enum Item {
    Entry(Entry),
    Leading(u64),
    Following,
}

/// Work on the messages, which only the owner's thread may touch. A job that cannot be done is
/// dropped.
pub(in crate::jetstream::raft) enum Job {
    /// Reads a chunk for a peer.
    Export(Cursor, oneshot::Sender<Chunk>),
    /// Stores a peer's chunk, if there is one, and says where the copy goes on.
    Import(Option<Chunk>, oneshot::Sender<Cursor>),
    /// Ends a copy. No openraft instance may be open.
    Install(Tail, oneshot::Sender<()>),
    /// Goes on with the damaged state. No openraft instance may be open.
    KeepDamaged(oneshot::Sender<()>),
}

pub(in crate::jetstream::raft) struct Events {
    pub condition: Condition,
    /// The last entry that the owner has taken, or `None` without a state.
    pub applied: Option<Position>,
    /// The last entry in the queue. It is what openraft takes for applied.
    pub queued: Option<Position>,
    /// The term in which this node leads, as of the end of the queue.
    pub leading: Option<u64>,
    /// Each read's ticket, and the index that it waits for or `None` if it has failed.
    pub reads: VecDeque<(u64, Option<u64>)>,
    pub jobs: VecDeque<Job>,
    pub has_changed: bool,
    /// Whether the owner waits for the store, and so wants to hear whatever the store says.
    pub awaits_store: bool,
    pub waker: Waker,
    items: VecDeque<Item>,
    bytes: usize,
}

impl Events {
    pub fn new(position: Option<Position>) -> Self {
        Self {
            condition: if position.is_some() { Condition::Whole } else { Condition::Empty },
            applied: position.clone(),
            queued: position,
            leading: None,
            reads: VecDeque::new(),
            jobs: VecDeque::new(),
            has_changed: false,
            awaits_store: false,
            waker: Waker::noop().clone(),
            items: VecDeque::new(),
            bytes: 0,
        }
    }

    pub fn applied_index(&self) -> u64 {
        self.applied.as_ref().map_or(0, Position::index)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_QUEUED
    }

    /// Queues a committed entry. While the state is not whole it is dropped, and comes again from
    /// the instance that is opened after the repair.
    pub(super) fn push(&mut self, entry: Entry, led_term: Option<u64>) {
        let Some(queued) = self.queued.as_mut().filter(|it| it.index() + 1 == entry.log_id.index)
        else {
            return;
        };
        if self.condition != Condition::Whole {
            return;
        }
        queued.advance(&entry);
        // A leader's first entry is blank, so all that precedes its proposals is queued now.
        let begun = led_term.filter(|&term| {
            matches!(entry.payload, Payload::Blank) && entry.log_id.leader_id.term == term
        });
        self.bytes += size_of_entry(&entry);
        self.items.push_back(Item::Entry(entry));
        if let Some(term) = begun {
            self.leading = Some(term);
            self.items.push_back(Item::Leading(term));
        }
    }

    pub fn pop(&mut self) -> Option<Item> {
        let Some(item) = self.items.pop_front() else {
            self.items.shrink_to(8);
            return None;
        };
        if let (Item::Entry(entry), Some(applied)) = (&item, &mut self.applied) {
            self.bytes -= size_of_entry(entry);
            self.has_changed |= matches!(entry.payload, Payload::Membership(_));
            applied.advance(entry);
        }
        Some(item)
    }

    pub fn stop_leading(&mut self) {
        if self.leading.take().is_some() {
            self.items.push_back(Item::Following);
        }
    }

    /// Drops all that is queued, and goes on from `position`.
    pub fn restart_at(&mut self, position: Option<Position>, condition: Condition) {
        (self.items, self.bytes, self.leading) = Default::default();
        (self.applied, self.queued) = (position.clone(), position);
        self.condition = condition;
    }
}
