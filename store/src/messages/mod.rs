//! A log of messages, indexed by sequence, time and subject, in memory or in a store's segments.

mod block_ref;
mod blocks;
mod compaction;
mod contents;
mod message_log;
mod order;
mod search;
mod segments;
mod selector;
mod sequences;
mod snapshot;
mod subjects;
mod types;

pub use message_log::MessageLog;
pub use selector::Selector;
pub use types::{Appended, Lost, Message, Meta, State, SubjectId, SubjectState};
