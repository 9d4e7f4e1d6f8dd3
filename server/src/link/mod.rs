//! What routes and leaf links have in common, above the broker and below their sessions.

mod feed;
mod line_limit;
mod liveness;
mod marks;
mod reading;
mod totals;
mod upkeep;

pub(crate) use feed::feed;
pub(crate) use line_limit::{LineLimit, MAX_WEIGHT, address_len, word_len};
pub(crate) use liveness::Health;
pub(crate) use marks::{Marks, frame_with_groups};
pub(crate) use reading::{Reading, Stop};
pub(crate) use totals::LinkTotals;
pub(crate) use upkeep::Upkeep;

/// The `proto` of a node that reports on traced messages.
pub(crate) const TRACING_PROTO: i32 = 3;
