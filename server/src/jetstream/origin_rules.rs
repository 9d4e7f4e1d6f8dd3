//! What a config's `mirror` and `sources` may say, alone and beside the account's other streams.

use std::collections::HashSet;

use midge_proto::Filter;

use super::error::ApiError;
use super::json::is_default;
use super::names;
use super::origin_config::{External, OriginConfig};
use super::overlap::OverlapIndex;
use super::stream_config::{MAX_SEQUENCE, StreamConfig};
use crate::config::Transform;

/// The same fault has one `err_code` in a mirror and another in a source.
struct Codes {
    role: &'static str,
    name: u16,
    both_filters: u16,
    filter: u16,
    destination: u16,
    overlap: u16,
    message_size: u16,
}

const MIRROR: Codes = Codes {
    role: "mirror",
    name: 10142,
    both_filters: 10150,
    filter: 10151,
    destination: 10154,
    overlap: 10152,
    message_size: 10030,
};
const SOURCE: Codes = Codes {
    role: "source",
    name: 10141,
    both_filters: 10144,
    filter: 10145,
    destination: 10146,
    overlap: 10147,
    message_size: 10046,
};

fn refuse_if(is_broken: bool, err_code: u16, description: &'static str) -> Result<(), ApiError> {
    if is_broken { Err(ApiError::fixed(400, err_code, description)) } else { Ok(()) }
}

fn codes_of(config: &StreamConfig) -> &'static Codes {
    if config.mirror.is_some() { &MIRROR } else { &SOURCE }
}

/// The rules that need no other stream. An empty `mirror` is unset.
pub(crate) fn complete(config: &mut StreamConfig) -> Result<(), ApiError> {
    config.mirror.take_if(|mirror| is_default(mirror));
    if config.mirror.is_some() {
        refuse_if(config.first_seq > 0, 10143, "stream mirrors can not have first_seq")?;
        refuse_if(!config.subjects.is_empty(), 10034, "stream mirrors can not contain subjects")?;
        let has_sources = !config.sources.is_empty();
        refuse_if(has_sources, 10031, "stream mirrors can not also contain other sources")?;
        if !config.subject_delete_marker_ttl.is_zero() {
            return Err(ApiError::invalid_config("subject delete markers forbidden on mirrors"));
        }
    }
    let mut keys = HashSet::new();
    for origin in config.origins() {
        check_origin(origin, codes_of(config))?;
        check_external(&origin.external, config)?;
        refuse_if(!keys.insert(origin.key()), 10140, "duplicate source configuration detected")?;
    }
    Ok(())
}

fn check_origin(origin: &OriginConfig, codes: &Codes) -> Result<(), ApiError> {
    let (role, name) = (codes.role, &origin.name);
    let refusal = |err_code, why: &str| {
        ApiError::new(400, err_code, format_args!("stream {role} {name:?} {why}"))
    };
    if !names::is_valid_name(name) || name.len() > names::MAX_NAME {
        return Err(refusal(codes.name, "is not a valid stream name"));
    } else if !origin.consumer.is_empty() {
        return Err(ApiError::unsupported("copying through a named consumer (`consumer`)"));
    } else if origin.opt_start_seq > MAX_SEQUENCE {
        return Err(ApiError::invalid_config("opt_start_seq can be at most 2^62"));
    } else if !origin.filter_subject.is_empty() && !origin.subject_transforms.is_empty() {
        return Err(refusal(codes.both_filters, "has both filter_subject and subject_transforms"));
    }
    let mut earlier = OverlapIndex::default();
    for (src, dest) in origin.selections() {
        let filter = Filter::parse(src)
            .map_err(|why| refusal(codes.filter, &format!("has the filter {src:?}: {why}")))?;
        if !dest.is_empty()
            && let Err(why) = Transform::new(src, dest)
        {
            return Err(refusal(codes.destination, &format!("has the dest {dest:?}: {why}")));
        } else if let Some(other) = earlier.overlapping(filter).next() {
            let why = format!("has filters that overlap: {src:?} and {other:?}");
            return Err(refusal(codes.overlap, &why));
        }
        earlier.insert(filter, src);
    }
    Ok(())
}

fn check_external(
    External { api, deliver }: &External,
    config: &StreamConfig,
) -> Result<(), ApiError> {
    let is_prefix =
        |text: &str| text.is_empty() || Filter::parse(text).is_ok_and(|it| it.is_literal());
    let why = "stream external delivery prefix must be a subject without wildcards";
    refuse_if(!is_prefix(deliver), 10024, why)?;
    if !is_prefix(api) {
        let why = "stream external api prefix must be a subject without wildcards";
        return Err(ApiError::invalid_config(why));
    }
    let is_own_api = format!("{api}.").starts_with("$JS.API.");
    refuse_if(is_own_api, 10021, "stream external api prefix must not overlap with $JS.API")?;
    let deliveries = format!("{deliver}.*.*");
    let is_stored = Filter::parse(&deliveries)
        .is_ok_and(|it| config.filters().any(|own| own.intersection(it).is_some()));
    refuse_if(is_stored, 10022, "stream external delivery prefix overlaps with a stream subject")
}

/// A mirror may be given up, which makes an ordinary stream of it, but not changed or added.
pub(crate) fn check_update(old: &StreamConfig, new: &StreamConfig) -> Result<(), ApiError> {
    let is_changed = new.mirror.is_some() && new.mirror != old.mirror;
    refuse_if(is_changed, 10055, "stream mirror configuration can not be updated")
}

/// The mirror of a local stream answers direct gets if that stream does.
pub(crate) fn inherit_direct<'a>(
    config: &mut StreamConfig,
    find: impl Fn(&str) -> Option<&'a StreamConfig>,
) {
    let local = config.mirror.as_ref().filter(|mirror| mirror.is_local());
    if let Some(origin) = local.and_then(|mirror| find(&mirror.name)) {
        config.mirror_direct = origin.allow_direct;
    }
}

/// The rules that involve the account's other streams, whose configs `find` gives.
pub(crate) fn check_among<'a>(
    config: &'a StreamConfig,
    find: impl Fn(&str) -> Option<&'a StreamConfig>,
) -> Result<(), ApiError> {
    let local = config.origins().filter(|origin| origin.is_local());
    let mut sizes = local.filter_map(|origin| find(&origin.name)).map(|it| it.max_msg_size);
    refuse_if(
        config.max_msg_size > 0 && sizes.any(|size| size > config.max_msg_size),
        codes_of(config).message_size,
        "stream max_msg_size must not be below that of a stream that it copies",
    )?;
    if has_cycle(config, find) {
        return Err(ApiError::invalid_config("detected cycle: the stream would copy from itself"));
    }
    Ok(())
}

/// Follows origins back from `start`, with the subjects that could come each way. Two streams
/// may copy from each other, as long as no message can go round.
fn has_cycle<'a>(start: &'a StreamConfig, find: impl Fn(&str) -> Option<&'a StreamConfig>) -> bool {
    let all: Filter = ">".parse().expect("a valid filter");
    let (mut open, mut seen) = (vec![(start, all.clone())], HashSet::new());
    while let Some((stream, stored)) = open.pop() {
        let arriving = if stream.subject_transform.dest.is_empty() { &stored } else { &all };
        for origin in stream.origins().filter(|origin| origin.is_local()) {
            let selections = origin.selections().into_iter();
            for filter in selections.filter_map(|it| subjects_at_origin(it, arriving)) {
                if origin.name == start.name {
                    return true;
                } else if seen.insert((&origin.name, filter.as_bytes().to_vec())) {
                    open.extend(find(&origin.name).map(|config| (config, filter)));
                }
            }
        }
    }
    false
}

/// The origin's subjects that a selection may turn into one of `arriving`.
fn subjects_at_origin((src, dest): (&str, &str), arriving: &Filter) -> Option<Filter> {
    if dest.is_empty() {
        return arriving.intersection(Filter::parse(src).ok()?);
    }
    let transform = Transform::new(src, dest).ok()?;
    transform.target().intersection(arriving.borrowed()).map(|_| transform.source().clone())
}
