//! When a consumer has to run again, if nothing arrives for it first.

use crate::jetstream::time::Timestamp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Wake {
    /// A time that has come already means that there is more to do now.
    pub at: Timestamp,
    /// It waits for a receiver to catch up or for a command to commit, which have no known time.
    pub is_blocked: bool,
}

impl Wake {
    pub const NEVER: Self = Self { at: Timestamp::MAX, is_blocked: false };

    #[inline]
    pub fn no_later_than(&mut self, time: Timestamp) {
        self.at = self.at.min(time);
    }
}
