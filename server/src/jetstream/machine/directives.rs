//! The headers by which a publisher tells a stream how to treat a message.

use midge_proto::Headers;

use crate::jetstream::error::ApiError;
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Nanos;

pub(super) const TTL: &str = "Nats-TTL";

/// Each holds the header's first value. Names match exactly, case included.
#[derive(Default)]
pub(super) struct Directives<'a> {
    pub id: Option<&'a [u8]>,
    pub expected_stream: Option<&'a [u8]>,
    pub expected_last_seq: Option<&'a [u8]>,
    pub expected_subject_seq: Option<&'a [u8]>,
    /// The filter that `expected_subject_seq` is about, in place of the message's own subject.
    pub expected_subject: Option<&'a [u8]>,
    pub expected_last_id: Option<&'a [u8]>,
    rollup: Option<&'a [u8]>,
    ttl: Option<&'a [u8]>,
    marker_reason: Option<&'a [u8]>,
    kv_operation: Option<&'a [u8]>,
    /// A header asks for a feature that midge lacks, or that only a server may use.
    pub refusal: Option<&'static ApiError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rollup {
    Subject,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ttl {
    Never,
    After(Nanos),
}

static NO_COUNTERS: ApiError =
    ApiError::fixed(400, 10168, "midge does not support message counters");
static NO_ATOMIC: ApiError = ApiError::fixed(400, 10174, "midge does not support atomic batches");
static NO_SCHEDULES: ApiError =
    ApiError::fixed(400, 10188, "midge does not support message schedules");
static NOT_A_SOURCE: ApiError =
    ApiError::fixed(400, 10227, "the header Nats-Stream-Source is reserved for servers");

impl<'a> Directives<'a> {
    pub fn read(block: &'a [u8]) -> Self {
        let mut found = Self::default();
        for (name, value) in Headers::lenient(block).iter().filter(|(_, value)| !value.is_empty()) {
            let slot = match name {
                b"Nats-Msg-Id" => &mut found.id,
                b"Nats-Expected-Stream" => &mut found.expected_stream,
                b"Nats-Expected-Last-Sequence" => &mut found.expected_last_seq,
                b"Nats-Expected-Last-Subject-Sequence" => &mut found.expected_subject_seq,
                b"Nats-Expected-Last-Subject-Sequence-Subject" => &mut found.expected_subject,
                b"Nats-Expected-Last-Msg-Id" => &mut found.expected_last_id,
                b"Nats-Rollup" => &mut found.rollup,
                b"Nats-TTL" => &mut found.ttl,
                b"Nats-Marker-Reason" => &mut found.marker_reason,
                b"KV-Operation" => &mut found.kv_operation,
                _ => {
                    found.refusal = found.refusal.or(refusal_of(name));
                    continue;
                }
            };
            slot.get_or_insert(value);
        }
        found
    }

    pub fn rollup(&self, config: &StreamConfig) -> Result<Option<Rollup>, ApiError> {
        let Some(value) = self.rollup else { return Ok(None) };
        if !config.allow_rollup_hdrs || config.deny_purge {
            Err(ApiError::fixed(500, 10111, "rollup not permitted"))
        } else if value.eq_ignore_ascii_case(b"sub") {
            Ok(Some(Rollup::Subject))
        } else if value.eq_ignore_ascii_case(b"all") {
            Ok(Some(Rollup::All))
        } else {
            let value = String::from_utf8_lossy(value);
            Err(ApiError::new(500, 10111, format_args!("rollup value invalid: {value:?}")))
        }
    }

    pub fn ttl(&self, config: &StreamConfig) -> Result<Option<Ttl>, ApiError> {
        let Some(value) = self.ttl else { return Ok(None) };
        if !config.allow_msg_ttl {
            return Err(ApiError::fixed(400, 10166, "per-message TTL is disabled"));
        }
        if value.eq_ignore_ascii_case(b"never") {
            return Ok(Some(Ttl::Never));
        }
        let text = str::from_utf8(value).unwrap_or_default();
        let ttl = text.parse().map(Nanos::from_secs).ok().or_else(|| Nanos::parse(text));
        match ttl.filter(|ttl| *ttl >= Nanos::SECOND) {
            Some(ttl) => Ok(Some(Ttl::After(ttl))),
            None => Err(ApiError::fixed(400, 10165, "invalid per-message TTL")),
        }
    }

    /// Whether the message deletes or purges a key of a bucket.
    pub fn deletes_key(&self) -> bool {
        matches!(self.kv_operation, Some(b"DEL" | b"PURGE"))
    }

    /// Whether the message already says that its subject is gone, so its expiry leaves no marker.
    pub fn is_marker(&self) -> bool {
        self.marker_reason.is_some() || self.kv_operation == Some(b"PURGE")
    }
}

fn refusal_of(name: &[u8]) -> Option<&'static ApiError> {
    match name {
        b"Nats-Incr" => Some(&NO_COUNTERS),
        b"Nats-Batch-Id" => Some(&NO_ATOMIC),
        b"Nats-Schedule" => Some(&NO_SCHEDULES),
        b"Nats-Stream-Source" => Some(&NOT_A_SOURCE),
        _ => None,
    }
}

/// An expected sequence. Text that is no number equals no sequence.
pub(super) fn sequence(value: &[u8]) -> Option<u64> {
    str::from_utf8(value).ok()?.parse().ok()
}
