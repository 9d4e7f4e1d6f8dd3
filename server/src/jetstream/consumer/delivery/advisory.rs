//! The advisories about a consumer.

use std::borrow::Cow;

use serde::Serialize;

use super::ack::AckedDelivery;
use crate::jetstream::context::Context;
use crate::jetstream::time::{Nanos, Timestamp};

/// Each variant holds the fields that follow `stream` and `consumer`.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Advisory<'a> {
    Action {
        action: &'static str,
    },
    MaxDeliveries {
        stream_seq: u64,
        deliveries: u64,
    },
    Naked(AckedDelivery),
    Terminated {
        #[serde(flatten)]
        delivery: AckedDelivery,
        #[serde(skip_serializing_if = "str::is_empty")]
        reason: Cow<'a, str>,
    },
    AckSample {
        #[serde(flatten)]
        delivery: AckedDelivery,
        ack_time: Nanos,
    },
    Pause {
        paused: bool,
        pause_until: Timestamp,
    },
    Pinned {
        account: &'a str,
        group: &'a str,
        pinned_id: &'a str,
    },
    Unpinned {
        account: &'a str,
        group: &'a str,
        reason: &'static str,
    },
}

impl Advisory<'_> {
    pub const CREATED: Self = Self::Action { action: "create" };
    pub const DELETED: Self = Self::Action { action: "delete" };

    /// Its subject after `$JS.EVENT.`, and its type after `io.nats.jetstream.`.
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Action { action: "create" } => {
                ("ADVISORY.CONSUMER.CREATED", "advisory.v1.consumer_action")
            }
            Self::Action { .. } => ("ADVISORY.CONSUMER.DELETED", "advisory.v1.consumer_action"),
            Self::MaxDeliveries { .. } => {
                ("ADVISORY.CONSUMER.MAX_DELIVERIES", "advisory.v1.max_deliver")
            }
            Self::Naked(_) => ("ADVISORY.CONSUMER.MSG_NAKED", "advisory.v1.nak"),
            Self::Terminated { .. } => {
                ("ADVISORY.CONSUMER.MSG_TERMINATED", "advisory.v1.terminated")
            }
            Self::AckSample { .. } => ("METRIC.CONSUMER.ACK", "metric.v1.consumer_ack"),
            Self::Pause { .. } => ("ADVISORY.CONSUMER.PAUSE", "advisory.v1.consumer_pause"),
            Self::Pinned { .. } => {
                ("ADVISORY.CONSUMER.PINNED", "advisory.v1.consumer_group_pinned")
            }
            Self::Unpinned { .. } => {
                ("ADVISORY.CONSUMER.UNPINNED", "advisory.v1.consumer_group_unpinned")
            }
        }
    }
}

/// Publishes an advisory about the consumer of this name, if anybody listens.
#[cold]
pub(crate) fn advise(cx: &mut Context<'_>, consumer: &str, advisory: Advisory<'_>) {
    #[derive(Serialize)]
    struct Body<'a> {
        stream: &'a str,
        consumer: &'a str,
        #[serde(flatten)]
        advisory: Advisory<'a>,
    }
    let (stream, (subject, kind)) = (&*cx.config.name, advisory.names());
    let body = || Body { stream, consumer, advisory };
    cx.advise(format_args!("{subject}.{stream}.{consumer}"), kind, body);
}
