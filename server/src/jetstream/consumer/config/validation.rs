//! The rules that one config must obey, once its defaults are filled in.

use midge_proto::{Filter, Subject};
use midge_sublist::Sublist;

use super::fields::{AckPolicy, ConsumerConfig, DeliverPolicy, PriorityPolicy};
use crate::jetstream::error::ApiError;
use crate::jetstream::names::{self, MAX_DESCRIPTION, MAX_METADATA, MAX_NAME};
use crate::jetstream::stream_config::{Retention, StreamConfig};
use crate::jetstream::time::Nanos;

type Checked = Result<(), ApiError>;

const MIN_HEARTBEAT: Nanos = Nanos::from_millis(100);
const MAX_GROUP_NAME: usize = 16;

fn refuse_if(is_broken: bool, err_code: u16, description: &'static str) -> Checked {
    if is_broken { Err(ApiError::fixed(400, err_code, description)) } else { Ok(()) }
}

pub(crate) fn validate(config: &ConsumerConfig, stream: &StreamConfig) -> Checked {
    check_supported(config)?;
    check_labels(config)?;
    check_replicas(config, stream)?;
    check_acks(config)?;
    if config.is_push() {
        check_push(config, stream)?;
    } else {
        check_pull(config)?;
    }
    check_filters(config)?;
    check_start(config)?;
    check_priority(config)?;
    if config.direct {
        refuse_if(!config.is_push(), 10090, "consumer direct requires a push based consumer")?;
        refuse_if(config.is_durable(), 10091, "consumer direct requires an ephemeral consumer")?;
    } else if stream.retention == Retention::WorkQueue {
        check_work_queue(config)?;
    }
    Ok(())
}

fn check_supported(config: &ConsumerConfig) -> Checked {
    if let Some(key) = config.metadata.keys().find(|key| key.starts_with("midge.")) {
        let text = format_args!("midge does not support the consumer option {key:?}");
        return Err(ApiError::new(500, 10012, text));
    }
    let features = [
        (config.ack_policy == AckPolicy::FlowControl, "the ack policy flow_control"),
        (config.sourcing, "sourcing consumers"),
    ];
    match features.iter().find(|(is_asked_for, _)| *is_asked_for) {
        Some((_, feature)) => Err(ApiError::unsupported(feature)),
        None => Ok(()),
    }
}

fn check_labels(config: &ConsumerConfig) -> Checked {
    let name = &config.name;
    let has_separator = names::has_path_separator(name);
    refuse_if(has_separator, 10127, "Consumer name can not contain path separators")?;
    if !names::is_valid_name(name) {
        let why = "consumer name can not contain whitespace, '.', '*' or '>'";
        return Err(ApiError::invalid_config(why));
    }
    refuse_if(name.len() > MAX_NAME, 10102, "consumer name is too long, maximum allowed is 255")?;
    let is_long = config.description.len() > MAX_DESCRIPTION;
    refuse_if(is_long, 10107, "consumer description is too long, maximum allowed is 4096")?;
    let is_large = names::metadata_size(&config.metadata) > MAX_METADATA;
    refuse_if(is_large, 10135, "consumer metadata exceeds maximum size of 128KB")
}

fn check_replicas(config: &ConsumerConfig, stream: &StreamConfig) -> Checked {
    match config.num_replicas {
        ..0 => Err(ApiError::NEGATIVE_REPLICAS),
        0 => Ok(()),
        2.. if stream.assigned.group == 0 => Err(ApiError::REPLICAS_NEED_CLUSTER),
        count if count > stream.num_replicas.max(1) => {
            Err(ApiError::fixed(400, 10126, "consumer config replica count exceeds parent stream"))
        }
        count => refuse_if(
            count < stream.num_replicas && stream.retention != Retention::Limits,
            10134,
            "consumer config replicas must match interest retention stream's replicas",
        ),
    }
}

fn check_acks(config: &ConsumerConfig) -> Checked {
    let has_negative_step = config.backoff.iter().any(|step| step.0 < 0);
    refuse_if(has_negative_step, 10184, "consumer backoff needs to be positive")?;
    refuse_if(config.ack_wait.0 < 0, 10183, "consumer ack wait needs to be positive")?;
    let has_spare_steps = (1..config.backoff.len() as i64).contains(&config.max_deliver);
    refuse_if(has_spare_steps, 10116, "max deliver is required to be > length of backoff values")?;
    let why = "failed to parse consumer sampling configuration: expected a whole percentage";
    refuse_if(config.sample_percent().is_none(), 10095, why)
}

fn check_pull(config: &ConsumerConfig) -> Checked {
    let has_rate = config.rate_limit_bps > 0;
    refuse_if(has_rate, 10086, "consumer in pull mode can not have rate limit set")?;
    let has_heartbeat = !config.idle_heartbeat.is_zero();
    refuse_if(has_heartbeat, 10088, "consumer idle heartbeat requires a push based consumer")?;
    refuse_if(config.flow_control, 10089, "consumer flow control requires a push based consumer")?;
    let is_brief = (1..Nanos::MILLISECOND.0).contains(&config.max_expires.0);
    refuse_if(is_brief, 10115, "consumer max request expires needs to be >= 1ms")
}

fn check_push(config: &ConsumerConfig, stream: &StreamConfig) -> Checked {
    let invalid = ApiError::fixed(400, 10112, "invalid push consumer deliver subject");
    let target = Filter::parse(&config.deliver_subject).map_err(|_| invalid.clone())?;
    refuse_if(!target.is_literal(), 10079, "consumer deliver subject has wildcards")?;
    if is_reserved(target.as_subject()) {
        return Err(invalid);
    }
    let mut own_subjects = stream.subjects.iter().filter_map(|text| Filter::parse(text).ok());
    let is_cycle = own_subjects.any(|own| own.matches(target.as_subject()));
    refuse_if(is_cycle, 10081, "consumer deliver subject forms a cycle")?;
    refuse_if(config.max_waiting > 0, 10080, "consumer in push mode can not set max waiting")?;
    let is_moot = config.max_ack_pending > 0 && config.ack_policy == AckPolicy::None;
    refuse_if(is_moot, 10082, "consumer requires ack policy for max ack pending")?;
    let is_brief = (1..MIN_HEARTBEAT.0).contains(&config.idle_heartbeat.0);
    refuse_if(is_brief, 10083, "consumer idle heartbeat needs to be >= 100ms")?;
    let lacks_heartbeat = config.flow_control && config.idle_heartbeat.is_zero();
    refuse_if(lacks_heartbeat, 10108, "consumer with flow control also needs heartbeats")
}

/// Whether a delivery to `subject` would make the server call itself.
fn is_reserved(subject: Subject<&[u8]>) -> bool {
    let tokens: Vec<&[u8]> = subject.tokens().take(3).collect();
    matches!(
        tokens[..],
        [b"_R_" | b"_GR_", _, ..]
            | [b"$JS", b"API" | b"ACK" | b"FC" | b"SNAPSHOT" | b"EVENT", ..]
            | [b"$JS", _, b"API"]
    )
}

fn check_filters(config: &ConsumerConfig) -> Checked {
    let has_both = !config.filter_subject.is_empty() && !config.filter_subjects.is_empty();
    let why = "consumer cannot have both FilterSubject and FilterSubjects specified";
    refuse_if(has_both, 10136, why)?;
    // Comparing every pair would let one large request occupy the stream for minutes.
    let mut all = Sublist::new();
    for text in config.filter_texts() {
        refuse_if(text.is_empty(), 10139, "consumer filter in FilterSubjects cannot be empty")?;
        let filter = Filter::parse(text).map_err(|why| {
            ApiError::invalid_config(format_args!("invalid subject {text:?}: {why}"))
        })?;
        all.insert(filter, None, filter);
    }
    let is_covered_by_another = |filter: Filter<&[u8]>| {
        all.matching(filter.as_subject()).filter(|wider| wider.covers(filter)).count() > 1
    };
    let overlap = config.filters().any(is_covered_by_another);
    refuse_if(overlap, 10138, "consumer subject filters cannot overlap")
}

fn check_start(config: &ConsumerConfig) -> Checked {
    let policy = config.deliver_policy;
    let by_sequence = policy == DeliverPolicy::ByStartSequence;
    let why = "consumer delivery policy by_start_sequence and opt_start_seq require each other";
    refuse_if(by_sequence != (config.opt_start_seq > 0), 10094, why)?;
    let by_time = policy == DeliverPolicy::ByStartTime;
    let why = "consumer delivery policy by_start_time and opt_start_time require each other";
    refuse_if(by_time != config.opt_start_time.is_some(), 10094, why)?;
    let lacks_filter = policy == DeliverPolicy::LastPerSubject && config.filter_texts().is_empty();
    refuse_if(lacks_filter, 10094, "consumer delivery policy last_per_subject requires a filter")
}

fn check_priority(config: &ConsumerConfig) -> Checked {
    let has_groups = !config.priority_groups.is_empty();
    if config.priority_policy == PriorityPolicy::None {
        refuse_if(has_groups, 10196, "consumer can not have priority groups when policy is none")?;
        let has_timeout = !config.priority_timeout.is_zero();
        return refuse_if(has_timeout, 10197, "priority_timeout requires a priority policy");
    }
    refuse_if(config.is_push(), 10178, "priority groups can not be used with push consumers")?;
    refuse_if(!has_groups, 10159, "a priority policy requires at least one priority group")?;
    config.priority_groups.iter().try_for_each(|group| check_group_name(group))
}

pub(crate) fn check_group_name(group: &str) -> Checked {
    refuse_if(group.is_empty(), 10161, "Group name cannot be an empty string")?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/_=-".contains(&byte);
    let is_valid = group.len() <= MAX_GROUP_NAME && group.bytes().all(is_allowed);
    refuse_if(!is_valid, 10162, "a priority group's name is 1 to 16 of A-Z, a-z, 0-9 and -_/=")
}

fn check_work_queue(config: &ConsumerConfig) -> Checked {
    let pulls_without_acks = !config.is_push() && config.ack_policy == AckPolicy::None;
    let why = "consumer in pull mode requires explicit ack policy on workqueue stream";
    refuse_if(pulls_without_acks, 10084, why)?;
    let is_explicit = config.ack_policy == AckPolicy::Explicit;
    refuse_if(!is_explicit, 10098, "workqueue stream requires explicit ack")?;
    let starts_later = config.deliver_policy != DeliverPolicy::All;
    refuse_if(starts_later, 10101, "consumer must be deliver all on workqueue stream")
}
