//! The checks of a create call that depend on the stream's other consumers, or on the one it updates.

use super::call::{Action, Creation};
use crate::jetstream::consumer::config::{ConsumerConfig, check_update, fill_defaults, validate};
use crate::jetstream::consumer::delivery::ActiveConsumer;
use crate::jetstream::context::Context;
use crate::jetstream::error::ApiError;

/// The config that the consumer will have, if the call may create it or update `existing`.
pub(super) fn settle_config(
    cx: &Context<'_>,
    creation: Creation,
    existing: Option<&ActiveConsumer>,
) -> Result<ConsumerConfig, ApiError> {
    let Creation { mut config, action, pedantic, .. } = creation;
    if let Some(old) = existing.map(ActiveConsumer::config) {
        config.pause_until = old.pause_until;
        // Leaving the field out must not make a durable consumer expire.
        if old.is_durable() && action != Action::Create {
            config.durable_name.clone_from(&old.durable_name);
        }
    }
    fill_defaults(&mut config, cx.config, &cx.scope.limits, pedantic)?;
    validate(&config, cx.config)?;
    let Some(existing) = existing else {
        let missing = ApiError::fixed(400, 10149, "consumer does not exist");
        return if action == Action::Update { Err(missing) } else { Ok(config) };
    };
    let old = existing.config();
    if action == Action::Create && config != *old {
        return Err(ApiError::fixed(400, 10148, "consumer already exists"));
    }
    check_update(old, &config)?;
    if config.deliver_subject != old.deliver_subject && existing.has_readers() {
        return Err(ApiError::fixed(400, 10013, "consumer name already in use"));
    }
    Ok(config)
}

/// Refuses a new consumer beside `count` others, if a limit forbids it.
pub(super) fn check_count(cx: &Context<'_>, count: usize) -> Result<(), ApiError> {
    let limits = &cx.scope.limits;
    let of_stream = u64::try_from(cx.config.max_consumers).ok().filter(|&limit| limit > 0);
    let limit = of_stream.into_iter().chain(limits.max_consumers).min();
    if limit.or(limits.default_max_consumers).is_some_and(|limit| count as u64 >= limit) {
        return Err(ApiError::fixed(400, 10026, "maximum consumers limit reached"));
    }
    Ok(())
}

/// On a work queue, no message may go to two consumers.
pub(super) fn check_disjoint(
    config: &ConsumerConfig,
    other: &ConsumerConfig,
) -> Result<(), ApiError> {
    let overlaps =
        || config.filters().any(|ours| other.filters().any(|it| ours.intersection(it).is_some()));
    if other.name == config.name || other.direct || config.direct {
        Ok(())
    } else if config.filter_texts().is_empty() {
        let text = "multiple non-filtered consumers not allowed on workqueue stream";
        Err(ApiError::fixed(400, 10099, text))
    } else if other.filter_texts().is_empty() || overlaps() {
        Err(ApiError::fixed(400, 10100, "filtered consumer not unique on workqueue stream"))
    } else {
        Ok(())
    }
}
