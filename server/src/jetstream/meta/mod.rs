//! What a cluster's nodes agree on: who the members are, which streams exist, and where.
//!
//! Nothing here does I/O or reads a clock. The meta leader turns requests into [`Change`]s with
//! a [`Planner`], the meta group commits them, and every node applies them to its [`MetaState`].

mod assignment;
mod message;
mod placement;
mod planner;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use assignment::Assignment;
pub(crate) use message::{Greeting, Message, Occasion, Question, Report};
pub(crate) use placement::{has_tags, no_peers};
pub(crate) use planner::Planner;
pub(crate) use state::{Change, Member, MetaState};
