//! What applying a command tells the stream's runtime.

use super::command::Published;
use crate::jetstream::error::ApiError;
use crate::jetstream::time::Timestamp;

/// The sequence that a publish is acknowledged with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Accepted {
    pub seq: u64,
    /// An earlier message had the same id, and `seq` is that one's.
    pub is_duplicate: bool,
}

/// A message that has just been stored.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub message: &'a Published<'a>,
    pub seq: u64,
    pub time: Timestamp,
    /// The sequence of the subject's message before it, or 0.
    pub previous: u64,
}

/// Hears of each message as it is applied. `()` ignores them all, as a replay does.
pub(crate) trait Observer {
    /// Called once for each message of a batch, in order.
    fn published(&mut self, _result: Result<Accepted, ApiError>) {}

    /// Also called for the messages that the stream makes itself.
    fn stored(&mut self, _stored: &Stored<'_>) {}
}

impl Observer for () {}
