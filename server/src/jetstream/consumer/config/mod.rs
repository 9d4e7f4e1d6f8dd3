//! A consumer's configuration: its fields, their defaults, and what a request may ask for.

mod defaults;
mod fields;
mod update;
mod validation;

pub(super) use defaults::fill_defaults;
pub(super) use fields::{AckPolicy, ConsumerConfig, DeliverPolicy, PriorityPolicy, ReplayPolicy};
pub(super) use update::check_update;
pub(super) use validation::{check_group_name, validate};
