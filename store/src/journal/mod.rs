//! The journal: one sequence of files that holds the entries of every log.
//!
//! Appending copies a record to a queue. A flush writes the queue and syncs once for all of it.

mod files;
mod group_commit;
mod log_index;
mod queue;
mod recovery;
mod writer;

pub use group_commit::{Entry, Journal};
pub use log_index::{LogIndex, LogStatus};
pub use recovery::Scan;
