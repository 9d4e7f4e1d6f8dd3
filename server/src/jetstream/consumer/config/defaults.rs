//! Fills in what a request leaves unset, from fixed defaults and from the limits that apply.

use super::fields::{AckPolicy, ConsumerConfig, DeliverPolicy, PriorityPolicy};
use crate::jetstream::error::ApiError;
use crate::jetstream::names;
use crate::jetstream::scope::ConsumerLimits;
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::{Nanos, Timestamp};

const ACK_WAIT: Nanos = Nanos::from_secs(30);
const MAX_ACK_PENDING: i64 = 1000;
const MAX_WAITING: i64 = 512;
const EPHEMERAL_INACTIVE_THRESHOLD: Nanos = Nanos::from_secs(5);
const PRIORITY_TIMEOUT: Nanos = Nanos::from_secs(120);

/// Makes the changes that a pedantic request forbids.
struct Adjuster {
    is_pedantic: bool,
}

impl Adjuster {
    fn set(&self, field: &mut i64, value: i64, name: &str, rule: &str) -> Result<(), ApiError> {
        if self.is_pedantic && *field != value {
            return Err(ApiError::pedantic(format_args!("{name} {rule}")));
        }
        *field = value;
        Ok(())
    }

    /// Gives an unset field the value of a limit, which is 0 if there is none.
    fn inherit(&self, field: &mut i64, limit: i64, name: &str) -> Result<(), ApiError> {
        let value = if *field == 0 { limit.max(0) } else { *field };
        self.set(field, value, name, "must be set, since a limit is configured for it")
    }
}

/// Applying this to its own result changes nothing, so an info's config can be sent back.
pub(crate) fn fill_defaults(
    config: &mut ConsumerConfig,
    stream: &StreamConfig,
    limits: &ConsumerLimits,
    is_pedantic: bool,
) -> Result<(), ApiError> {
    let adjuster = Adjuster { is_pedantic };
    replace_negatives(config, &adjuster)?;
    // A mirror or a source cannot know the limits that its origin has for clients.
    if !config.direct {
        inherit_limits(config, stream, limits, &adjuster)?;
    }
    if let Some(first) = config.backoff.first().filter(|first| first.0 >= 0) {
        let rule = "must equal the first backoff value";
        adjuster.set(&mut config.ack_wait.0, first.0, "ack_wait", rule)?;
    } else if config.ack_wait.is_zero() && config.ack_policy != AckPolicy::None {
        config.ack_wait = ACK_WAIT;
    }
    if config.max_deliver == 0 {
        config.max_deliver = -1;
    }
    if config.max_waiting == 0 && !config.is_push() {
        config.max_waiting = MAX_WAITING;
    }
    if config.inactive_threshold.is_zero() && !config.is_durable() {
        config.inactive_threshold = EPHEMERAL_INACTIVE_THRESHOLD;
    }
    if config.priority_timeout.is_zero() && config.priority_policy == PriorityPolicy::PinnedClient {
        config.priority_timeout = PRIORITY_TIMEOUT;
    }
    if config.deliver_policy != DeliverPolicy::ByStartTime {
        config.opt_start_time.take_if(|time| *time == Timestamp::UNSET);
    }
    names::strip_reserved(&mut config.metadata);
    Ok(())
}

fn replace_negatives(config: &mut ConsumerConfig, adjuster: &Adjuster) -> Result<(), ApiError> {
    for (field, name) in
        [(&mut config.max_deliver, "max_deliver"), (&mut config.max_ack_pending, "max_ack_pending")]
    {
        adjuster.set(field, (*field).max(-1), name, "must be set to -1")?;
    }
    for (field, name) in [
        (&mut config.max_waiting, "max_waiting"),
        (&mut config.max_batch, "max_batch"),
        (&mut config.max_expires.0, "max_expires"),
        (&mut config.max_bytes, "max_bytes"),
        (&mut config.idle_heartbeat.0, "idle_heartbeat"),
        (&mut config.inactive_threshold.0, "inactive_threshold"),
        (&mut config.priority_timeout.0, "priority_timeout"),
    ] {
        adjuster.set(field, (*field).max(0), name, "must not be negative")?;
    }
    Ok(())
}

/// Limits are both defaults and ceilings.
fn inherit_limits(
    config: &mut ConsumerConfig,
    stream: &StreamConfig,
    limits: &ConsumerLimits,
    adjuster: &Adjuster,
) -> Result<(), ApiError> {
    let threshold = stream.consumer_limits.inactive_threshold;
    adjuster.inherit(&mut config.inactive_threshold.0, threshold.0, "inactive_threshold")?;
    if threshold > Nanos::ZERO && config.inactive_threshold > threshold {
        let text = format_args!("consumer inactive threshold exceeds system limit of {threshold}");
        return Err(ApiError::new(400, 10153, text));
    }
    if let Some(limit) = limits.max_request_batch.filter(|_| !config.is_push()) {
        adjuster.inherit(&mut config.max_batch, limit as i64, "max_batch")?;
        if config.max_batch as u64 > limit {
            let text = format_args!("consumer max request batch exceeds server limit of {limit}");
            return Err(ApiError::new(400, 10125, text));
        }
    }
    // A push consumer without acks may not have the field, and every watcher is one.
    if config.is_push() && config.ack_policy == AckPolicy::None {
        return Ok(());
    }
    let of_stream = stream.consumer_limits.max_ack_pending;
    let of_server = limits.max_ack_pending.map_or(0, |limit| limit as i64);
    let ceiling = [of_stream, of_server].into_iter().filter(|&limit| limit > 0).min();
    let field = &mut config.max_ack_pending;
    match ceiling {
        Some(ceiling) if *field > ceiling => {
            let text = format_args!("consumer max ack pending exceeds system limit of {ceiling}");
            return Err(ApiError::new(400, 10121, text));
        }
        // "No limit" would defeat the ceiling.
        Some(ceiling) if *field < 0 => {
            adjuster.set(field, ceiling, "max_ack_pending", "must not exceed its limit")?;
        }
        Some(ceiling) if of_stream > 0 => adjuster.inherit(field, ceiling, "max_ack_pending")?,
        _ if *field == 0 && config.ack_policy != AckPolicy::None => {
            *field = ceiling.map_or(MAX_ACK_PENDING, |ceiling| ceiling.min(MAX_ACK_PENDING));
        }
        _ => {}
    }
    Ok(())
}
