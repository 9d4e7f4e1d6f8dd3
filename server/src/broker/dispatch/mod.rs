//! The way of one message to its receivers within one account, under that account's lock.

mod counts;
mod dispatcher;
mod forward;
mod leaves;
mod listed;
mod local;
mod lookup;
mod queue;
mod state;
mod trace;

pub(super) use dispatcher::{ACK_PREFIX, Dispatcher, Envelope, Offer};
pub(super) use forward::forward;
pub(super) use leaves::offer_with_leaves;
pub(super) use listed::offer_from_link;
pub(super) use local::{offer_to_member, offer_to_plain, report_no_responders};
pub(super) use lookup::{Lookup, Scope};
pub(super) use queue::offer_to_groups;
pub(super) use state::{DispatchState, VISIT_COST};
pub(super) use trace::{TimedEvent, Trace, TraceEvent, TracedPeer, header, text};
