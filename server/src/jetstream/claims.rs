//! The checks of a stream against its account's limits and other streams. A single node makes them
//! in its catalog, and a cluster on its meta leader.

use super::error::ApiError;
use super::overlap::OverlapIndex;
use super::stream_config::{Storage, StreamConfig};
use crate::config::{AccountJetStream, Tiers};

pub(crate) fn check_unsealed(config: &StreamConfig) -> Result<(), ApiError> {
    if config.sealed {
        return Err(ApiError::invalid_config("stream configuration for create can not be sealed"));
    }
    Ok(())
}

pub(crate) fn check_tier(limits: &AccountJetStream, config: &StreamConfig) -> Result<(), ApiError> {
    match limits.tiers {
        Tiers::SingleReplica | Tiers::OnlyReplicated if config.num_replicas > 1 => {
            Err(ApiError::unsupported("replicated streams in an account with tiered limits"))
        }
        Tiers::OnlyReplicated => Err(ApiError::fixed(
            400,
            10120,
            "no JetStream default or applicable tiered limit present",
        )),
        Tiers::None | Tiers::SingleReplica => Ok(()),
    }
}

/// Refuses a new stream beside `count` others, if the account may have no more.
pub(crate) fn check_count(limits: &AccountJetStream, count: usize) -> Result<(), ApiError> {
    if limits.max_streams.is_some_and(|limit| count as u64 >= limit) {
        return Err(ApiError::fixed(400, 10027, "maximum number of streams reached"));
    }
    Ok(())
}

/// `owners` has the name of the stream that has each subject.
pub(crate) fn check_subjects<T: AsRef<str> + PartialEq>(
    owners: &OverlapIndex<T>,
    config: &StreamConfig,
) -> Result<(), ApiError> {
    let mut owners = config.filters().flat_map(|filter| owners.overlapping(filter));
    if owners.any(|owner| owner.as_ref() != config.name) {
        return Err(ApiError::fixed(400, 10065, "subjects overlap with an existing stream"));
    }
    Ok(())
}

pub(crate) fn check_size(limits: &AccountJetStream, config: &StreamConfig) -> Result<(), ApiError> {
    let size = config.reservation();
    if limits.max_bytes_required && size == 0 {
        let required = "account requires a stream config to have max bytes set";
        return Err(ApiError::fixed(400, 10113, required));
    }
    let largest = match config.storage {
        Storage::Memory => limits.memory_max_stream_bytes,
        Storage::File => limits.storage_max_stream_bytes,
    };
    if largest.is_some_and(|largest| size > largest) {
        let exceeds = "stream max bytes exceeds account limit max stream bytes";
        return Err(ApiError::fixed(400, 10122, exceeds));
    }
    Ok(())
}

pub(crate) fn no_room(config: &StreamConfig, left: u64) -> ApiError {
    let (err_code, kind) = match config.storage {
        Storage::Memory => (10028, "memory"),
        Storage::File => (10047, "storage"),
    };
    let why = match config.reservation() {
        0 => "the limit is 0".into(),
        wanted => format!("max_bytes reserves {wanted} bytes, and {left} are not yet reserved"),
    };
    ApiError::new(500, err_code, format_args!("insufficient {kind} resources available: {why}"))
}
