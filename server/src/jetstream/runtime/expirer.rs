//! Decides when to propose that a stream remove what has expired.

use super::turn::{Turn, Waiter};
use crate::jetstream::machine::Command;
use crate::jetstream::time::{Nanos, Timestamp};

/// Messages that expire one after another are removed together, at most this late.
const GAP: Nanos = Nanos::from_millis(50);
const RETRY_GAP: Nanos = Nanos::SECOND;

#[derive(Default)]
pub(super) struct Expirer {
    is_waiting: bool,
    /// The time of the last proposal.
    last: Timestamp,
    has_failed: bool,
}

impl Expirer {
    /// Proposes a removal if one is due. Otherwise returns when one will be.
    pub fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Timestamp> {
        if self.is_waiting || turn.replica.failure().is_some() {
            return None;
        }
        let machine = &mut turn.replica.machine;
        let ids = machine.ids_expiry();
        let messages = machine.next_expiry().unwrap_or_else(|fault| {
            turn.replica.fail(fault);
            None
        });
        let due = match messages.into_iter().chain(ids).min()? {
            due if self.has_failed => due.max(self.last + RETRY_GAP),
            // The last command had more than it could remove.
            due if due <= self.last => due,
            due => due.max(self.last + GAP),
        };
        if due > turn.now {
            return Some(due);
        }
        (self.is_waiting, self.last) = (true, turn.now);
        turn.propose(&Command::Expire, Waiter::Expiry);
        None
    }

    pub fn settled(&mut self, is_applied: bool) {
        (self.is_waiting, self.has_failed) = (false, !is_applied);
    }
}
