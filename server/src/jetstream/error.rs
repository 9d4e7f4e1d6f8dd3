//! The errors of the JetStream API, as replies and publish acks carry them.
//!
//! Clients branch on `err_code`, and applications match some of the texts, so both are fixed.

use std::borrow::Cow;
use std::fmt::Display;

use serde::Serialize;

/// The `error` object of a reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{description} ({err_code})")]
pub(crate) struct ApiError {
    /// Like an HTTP status. The Python client picks its exception class by it.
    pub code: u16,
    pub err_code: u16,
    pub description: Cow<'static, str>,
}

impl ApiError {
    pub const ACCOUNT_FULL: Self = Self::fixed(400, 10002, "resource limits exceeded for account");
    pub const BAD_REQUEST: Self = Self::fixed(400, 10003, "bad request");
    pub const UNAVAILABLE: Self =
        Self::fixed(503, 10008, "JetStream system temporarily unavailable");
    pub const LEADER_CHANGED: Self = Self::fixed(
        503,
        10008,
        "JetStream system temporarily unavailable: the stream lost its leader, so the write may or may not take effect",
    );
    pub const NO_CLUSTER: Self = Self::fixed(503, 10010, "JetStream clustering support required");
    pub const SERVER_FULL: Self = Self::fixed(503, 10023, "insufficient resources");
    pub const NO_MESSAGE: Self = Self::fixed(404, 10037, "no message found");
    pub const NOT_EMPTY: Self = Self::fixed(400, 10038, "expected an empty request payload");
    pub const NOT_ENABLED_FOR_ACCOUNT: Self =
        Self::fixed(503, 10039, "JetStream not enabled for account");
    pub const NAME_MISMATCH: Self =
        Self::fixed(400, 10056, "stream name in subject does not match request");
    pub const NAME_IN_USE: Self =
        Self::fixed(400, 10058, "stream name already in use with a different configuration");
    pub const STREAM_NOT_FOUND: Self = Self::fixed(404, 10059, "stream not found");
    pub const REPLICAS_NEED_CLUSTER: Self =
        Self::fixed(500, 10074, "replicas > 1 not supported in non-clustered mode");
    pub const SEALED: Self = Self::fixed(400, 10109, "invalid operation on sealed stream");
    pub const OFFLINE: Self = Self::fixed(500, 10118, "stream is offline");
    pub const NEGATIVE_REPLICAS: Self =
        Self::fixed(400, 10133, "replicas count cannot be negative");
    pub const API_LEVEL: Self = Self::fixed(412, 10185, "JetStream minimum api level required");

    pub const fn fixed(code: u16, err_code: u16, description: &'static str) -> Self {
        Self { code, err_code, description: Cow::Borrowed(description) }
    }

    pub fn new(code: u16, err_code: u16, description: impl Display) -> Self {
        Self { code, err_code, description: description.to_string().into() }
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self::new(400, 10003, format_args!("bad request: {why}"))
    }

    pub fn invalid_json(cause: impl Display) -> Self {
        Self::new(400, 10025, format_args!("invalid JSON: {cause}"))
    }

    pub fn invalid_config(why: impl Display) -> Self {
        Self::new(500, 10052, why)
    }

    /// Refuses a feature of nats-server that midge lacks.
    pub fn unsupported(feature: impl Display) -> Self {
        Self::invalid_config(format_args!("midge does not support {feature}"))
    }

    /// A write that the stream's limits or the disk do not allow.
    pub fn store_failed(why: impl Display) -> Self {
        Self::new(503, 10077, why)
    }

    /// An adjustment that `"pedantic": true` forbids.
    pub fn pedantic(why: impl Display) -> Self {
        Self::new(400, 10157, format_args!("pedantic mode: {why}"))
    }
}
