//! What a stream's config may say, and what an update may change.
//!
//! Rules that involve other streams or the account's limits belong to `catalog`.

use midge_proto::Filter;

use super::error::ApiError;
use super::json::is_default;
use super::names;
use super::origin_rules;
use super::overlap::OverlapIndex;
use super::stream_config::{Discard, MAX_SEQUENCE, PersistMode, Retention, StreamConfig};
use super::time::Nanos;
use crate::config::{Transform, TransformError};

const DEFAULT_WINDOW: Nanos = Nanos::from_secs(120);
const MIN_DURATION: Nanos = Nanos::from_millis(100);
const MAX_REPLICAS: i64 = 5;
/// A stream that acknowledged these would answer requests that are meant for the server.
const RESERVED: [&str; 4] = ["$JS.>", "$JSC.>", "$NRG.>", "$SYS.>"];
const EVENTS: [&str; 2] = ["$JS.EVENT.>", "$SYS.ACCOUNT.>"];

fn require(holds: bool, otherwise: &'static str) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(ApiError::fixed(500, 10052, otherwise)) }
}

/// Fills in the defaults of a requested config and checks it. `max_window` is the server's limit.
pub(crate) fn complete(
    mut config: StreamConfig,
    max_window: Option<Nanos>,
) -> Result<StreamConfig, ApiError> {
    let adjuster = Adjuster { is_pedantic: std::mem::take(&mut config.pedantic) };
    names::strip_reserved(&mut config.metadata);
    config.assigned = Default::default();
    check_texts(&config)?;
    refuse_missing_features(&config)?;
    origin_rules::complete(&mut config)?;
    if config.sealed {
        (config.max_age, config.discard) = (Nanos::ZERO, Discard::New);
        (config.deny_delete, config.deny_purge, config.allow_rollup_hdrs) = (true, true, false);
        config.subject_delete_marker_ttl = Nanos::ZERO;
    }
    complete_limits(&mut config, adjuster)?;
    complete_window(&mut config, max_window, adjuster)?;
    complete_flags(&mut config, adjuster)?;
    if config.subjects.is_empty() && config.origins().next().is_none() {
        config.subjects.push(config.name.clone());
    }
    if config.republish.src.is_empty() && !is_default(&config.republish) {
        adjuster.set(&mut config.republish.src, ">".into(), "republish source can not be empty")?;
    }
    check_subjects(&config)?;
    subject_transform(&config)?;
    check_republish(&config)?;
    Ok(config)
}

/// Makes the silent changes that a request allows, unless it is pedantic.
#[derive(Clone, Copy)]
struct Adjuster {
    is_pedantic: bool,
}

impl Adjuster {
    fn set<T: PartialEq>(self, field: &mut T, value: T, why: &str) -> Result<(), ApiError> {
        if self.is_pedantic && *field != value {
            return Err(ApiError::pedantic(why));
        }
        *field = value;
        Ok(())
    }

    fn limit<T: Copy + Ord + From<i8>>(self, field: &mut T, name: &str) -> Result<(), ApiError> {
        let (none, unset) = (T::from(-1), T::from(0));
        if *field == unset {
            *field = none;
        }
        self.set(field, none.max(*field), &format!("{name} must be set to -1"))
    }
}

fn check_texts(config: &StreamConfig) -> Result<(), ApiError> {
    if names::has_path_separator(&config.name) {
        return Err(ApiError::fixed(400, 10128, "Stream name can not contain path separators"));
    }
    require(
        names::is_valid_name(&config.name),
        "stream name is required and can not contain '.', '*', '>' or white space",
    )?;
    require(
        config.name.len() <= names::MAX_NAME,
        "stream name is too long, maximum allowed is 255",
    )?;
    require(
        config.description.len() <= names::MAX_DESCRIPTION,
        "stream description is too long, maximum allowed is 4096",
    )?;
    require(
        names::metadata_size(&config.metadata) <= names::MAX_METADATA,
        "stream metadata exceeds maximum size of 128KB",
    )?;
    require(config.placement.preferred.is_empty(), "preferred server not permitted in placement")
}

fn refuse_missing_features(config: &StreamConfig) -> Result<(), ApiError> {
    let features = [
        (!config.template_owner.is_empty(), "stream templates (`template_owner`)"),
        (config.allow_msg_counter, "message counters (`allow_msg_counter`)"),
        (config.allow_atomic, "atomic batches (`allow_atomic`)"),
        (config.allow_batched, "fast batches (`allow_batched`)"),
        (config.allow_msg_schedules, "message schedules (`allow_msg_schedules`)"),
        (config.persist_mode == PersistMode::Async, "`persist_mode: async`"),
    ];
    match features.into_iter().find(|(is_asked_for, _)| *is_asked_for) {
        Some((_, feature)) => Err(ApiError::unsupported(feature)),
        None => Ok(()),
    }
}

fn complete_limits(config: &mut StreamConfig, adjuster: Adjuster) -> Result<(), ApiError> {
    adjuster.limit(&mut config.max_msgs, "max_msgs")?;
    adjuster.limit(&mut config.max_bytes, "max_bytes")?;
    adjuster.limit(&mut config.max_msgs_per_subject, "max_msgs_per_subject")?;
    adjuster.limit(&mut config.max_msg_size, "max_msg_size")?;
    adjuster.limit(&mut config.max_consumers, "max_consumers")?;
    match config.num_replicas {
        ..0 => return Err(ApiError::NEGATIVE_REPLICAS),
        0 | 1 => config.num_replicas = 1,
        2..=MAX_REPLICAS => {}
        _ => return Err(ApiError::invalid_config("maximum replicas is 5")),
    }
    require(config.first_seq <= MAX_SEQUENCE, "first_seq can be at most 2^62")?;
    require(config.max_age >= Nanos::ZERO, "max age can not be negative")?;
    require(
        config.max_age.is_zero() || config.max_age >= MIN_DURATION,
        "max age needs to be >= 100ms",
    )
}

fn complete_window(
    config: &mut StreamConfig,
    max_window: Option<Nanos>,
    adjuster: Adjuster,
) -> Result<(), ApiError> {
    if config.duplicate_window.is_zero() && config.origins().next().is_some() {
        return Ok(());
    }
    let max_age = Some(config.max_age).filter(|age| !age.is_zero());
    let window = &mut config.duplicate_window;
    if window.is_zero() {
        *window = DEFAULT_WINDOW;
        let lowest = max_age.into_iter().chain(max_window).fold(DEFAULT_WINDOW, Nanos::min);
        adjuster.set(
            window,
            lowest,
            "the default duplicate window is above max_age or the limit",
        )?;
    }
    require(*window >= MIN_DURATION, "duplicates window needs to be >= 100ms")?;
    require(
        max_age.is_none_or(|age| *window <= age),
        "duplicates window can not be larger then max age",
    )?;
    match max_window.filter(|limit| *window > *limit) {
        Some(limit) => Err(ApiError::invalid_config(format_args!(
            "duplicates window can not be larger then server limit of {limit}"
        ))),
        None => Ok(()),
    }
}

fn complete_flags(config: &mut StreamConfig, adjuster: Adjuster) -> Result<(), ApiError> {
    if !config.subject_delete_marker_ttl.is_zero() {
        require(
            config.subject_delete_marker_ttl >= Nanos::SECOND,
            "subject delete marker TTL must be at least 1 second",
        )?;
        let why = "subject delete markers need message TTLs, roll-ups and purges";
        adjuster.set(&mut config.allow_msg_ttl, true, why)?;
        adjuster.set(&mut config.allow_rollup_hdrs, true, why)?;
    }
    require(
        !(config.deny_purge && config.allow_rollup_hdrs),
        "roll-ups require the purge permission",
    )?;
    require(
        config.mirror.is_some() || !config.mirror_direct,
        "stream has no mirror but does have mirror direct",
    )?;
    require(
        !config.discard_new_per_subject || config.discard == Discard::New,
        "discard new per subject requires discard new policy to be set",
    )?;
    require(
        !config.discard_new_per_subject || config.max_msgs_per_subject > 0,
        "discard new per subject requires max msgs per subject > 0",
    )
}

fn check_subjects(config: &StreamConfig) -> Result<(), ApiError> {
    let mut earlier = OverlapIndex::default();
    for subject in &config.subjects {
        let invalid =
            |why: &str| ApiError::invalid_config(format_args!("subject {subject:?} {why}"));
        let filter = Filter::parse(subject).map_err(|_| invalid("is invalid"))?;
        if let Some(other) = earlier.overlapping(filter).next() {
            return Err(invalid(&format!("overlaps with {other:?}")));
        }
        earlier.insert(filter, subject);
        let known = |subjects: &'static [&str]| subjects.iter().flat_map(Filter::parse);
        if !config.no_ack
            && known(&RESERVED).any(|reserved| reserved.intersection(filter).is_some())
            && !known(&EVENTS).any(|events| events.covers(filter))
        {
            return Err(invalid(
                "overlaps with the JetStream or system API, which requires no_ack",
            ));
        }
    }
    Ok(())
}

/// The rewrite of published subjects, if there is one.
pub(crate) fn subject_transform(config: &StreamConfig) -> Result<Option<Transform>, ApiError> {
    let (src, dest) = (&config.subject_transform.src, &config.subject_transform.dest);
    let src = if src.is_empty() { ">" } else { src };
    let invalid = |err_code, part, error: TransformError| {
        ApiError::new(400, err_code, format_args!("stream transform {part}: {error}"))
    };
    Filter::parse(src).map_err(|error| invalid(10155, "source", error.into()))?;
    let transform = (!dest.is_empty()).then(|| Transform::new(src, dest));
    transform.transpose().map_err(|error| invalid(10156, "destination", error))
}

/// The rewrite from stored subjects to those that they are republished on, if there is one.
pub(crate) fn republish_transform(config: &StreamConfig) -> Result<Option<Transform>, ApiError> {
    let (src, dest) = (&config.republish.src, &config.republish.dest);
    let transform = (!is_default(&config.republish)).then(|| Transform::new(src, dest));
    transform.transpose().map_err(|error| {
        ApiError::invalid_config(format_args!("stream configuration for republish: {error}"))
    })
}

fn check_republish(config: &StreamConfig) -> Result<(), ApiError> {
    let Some(transform) = republish_transform(config)? else { return Ok(()) };
    require(
        config.filters().all(|own| transform.target().intersection(own).is_none()),
        "stream configuration for republish destination forms a cycle",
    )
}

/// Checks that a stream may go from one complete config to another.
pub(crate) fn check_update(old: &StreamConfig, new: &StreamConfig) -> Result<(), ApiError> {
    origin_rules::check_update(old, new)?;
    let involves_queue = [old.retention, new.retention].contains(&Retention::WorkQueue);
    let forbidden = [
        (old.storage != new.storage, "change storage type"),
        (
            old.retention != new.retention && involves_queue,
            "change retention policy to/from workqueue",
        ),
        (old.sealed && !new.sealed, "unseal a sealed stream"),
        (old.deny_delete && !new.deny_delete, "cancel deny message deletes"),
        (old.deny_purge && !new.deny_purge, "cancel deny purge"),
        (old.allow_msg_ttl && !new.allow_msg_ttl, "disable message TTLs"),
    ];
    match forbidden.into_iter().find(|(is_attempted, _)| *is_attempted) {
        Some((_, change)) => Err(ApiError::invalid_config(format_args!(
            "stream configuration update can not {change}"
        ))),
        None => Ok(()),
    }
}
