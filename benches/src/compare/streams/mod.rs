//! JetStream loads. Each publish must be acknowledged once and then be stored, and each stored
//! message must be delivered once and unchanged.

mod api;
mod exactly_once;
mod messages;
mod publishers;
mod readers;
mod requester;
mod round;
mod scale;

pub(super) use round::measure;
pub(super) use scale::{Dimension, measure_scale};
