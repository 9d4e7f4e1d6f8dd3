//! What a copier and its origin say to each other. Every nats-server since 2.9 understands it.

use rand::distr::{Alphanumeric, SampleString};
use serde::Deserialize;
use serde_json::json;

use crate::jetstream::error::ApiError;
use crate::jetstream::json;
use crate::jetstream::origin_config::OriginConfig;
use crate::jetstream::stream_config::MAX_SEQUENCE;
use crate::jetstream::time::{Nanos, Timestamp};

/// How long an origin keeps a consumer that nobody reads.
const INACTIVE_THRESHOLD: Nanos = Nanos::from_secs(10);
/// A lost delivery is made good by a new consumer, never by a redelivery.
const ACK_WAIT: Nanos = Nanos::from_secs(22 * 3600);

#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    First,
    Sequence(u64),
    Time(Timestamp),
}

/// The names that belong to one consumer of an origin.
pub(super) struct Names {
    pub consumer: String,
    pub deliver: String,
    pub inbox: String,
}

impl Names {
    pub fn random(origin: &OriginConfig, is_mirror: bool) -> Self {
        let id = || Alphanumeric.sample_string(&mut rand::rng(), 16);
        let (role, letter) = if is_mirror { ("MIRROR", 'M') } else { ("SRC", 'S') };
        let prefix = Some(origin.external.deliver.as_str()).filter(|it| !it.is_empty());
        Self {
            consumer: format!("JS_{role}_{}", id()),
            deliver: format!("{}.{letter}.{}", prefix.unwrap_or("$JS"), id()),
            inbox: format!("_INBOX.{}", id()),
        }
    }
}

fn call_subject(origin: &OriginConfig, verb: &str) -> String {
    let api = if origin.is_local() { "$JS.API" } else { &origin.external.api };
    format!("{api}.CONSUMER.{verb}.{}", origin.name)
}

pub(super) fn delete_subject(origin: &OriginConfig, consumer: &str) -> String {
    format!("{}.{consumer}", call_subject(origin, "DELETE"))
}

/// The subject and the body of the request for a consumer.
pub(super) fn create_request(
    origin: &OriginConfig,
    names: &Names,
    start: Start,
    is_acked: bool,
) -> (String, Vec<u8>) {
    let mut subject = call_subject(origin, "CREATE");
    let mut config = json!({
        "name": names.consumer, "deliver_subject": names.deliver, "direct": true,
        "deliver_policy": "all", "ack_policy": "none", "max_deliver": 1, "ack_wait": ACK_WAIT,
        "flow_control": true, "idle_heartbeat": Nanos::SECOND,
        "inactive_threshold": INACTIVE_THRESHOLD,
    });
    if is_acked {
        (config["ack_policy"], config["max_ack_pending"]) = (json!("all"), json!(-1));
    }
    match start {
        Start::First => {}
        Start::Sequence(seq) => {
            config["deliver_policy"] = json!("by_start_sequence");
            config["opt_start_seq"] = json!(seq);
        }
        Start::Time(time) => {
            config["deliver_policy"] = json!("by_start_time");
            config["opt_start_time"] = json!(time);
        }
    }
    let filters: Vec<&str> = origin.selections().into_iter().map(|(src, _)| src).collect();
    match filters[..] {
        [">"] => {}
        // In the subject too, where an export or a permission can restrict it.
        [filter] => {
            subject = format!("{subject}.{}.{filter}", names.consumer);
            config["filter_subject"] = json!(filter);
        }
        _ => config["filter_subjects"] = json!(filters),
    }
    (subject, json::to_vec(&json!({"stream_name": origin.name, "config": config})))
}

/// What matters of the reply to [`create_request`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Created {
    error: Option<Refusal>,
    pub name: String,
    pub delivered: Delivered,
    pub num_pending: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Delivered {
    /// The sequence before the consumer's start, which is never past the origin's last.
    pub stream_seq: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    code: u16,
    err_code: u16,
    description: String,
}

impl Created {
    /// `None` if the payload is no such reply.
    pub fn parse(payload: &[u8]) -> Option<Result<Self, ApiError>> {
        match serde_json::from_slice(payload).ok()? {
            Self { error: Some(it), .. } => {
                Some(Err(ApiError::new(it.code, it.err_code, it.description)))
            }
            created => (!created.name.is_empty()).then_some(Ok(created)),
        }
    }
}

/// The numbers in a delivery's reply subject.
#[derive(Debug, PartialEq)]
pub(super) struct Delivery {
    pub seq: u64,
    pub consumer_seq: u64,
    pub time: Timestamp,
    pub pending: u64,
}

impl Delivery {
    /// Reads the short form of an ack subject, and the long one with a domain and an account.
    #[inline]
    pub fn parse(reply: &[u8]) -> Option<Self> {
        let rest = reply.strip_prefix(b"$JS.ACK.")?;
        let names = if memchr::memchr_iter(b'.', rest).count() == 6 { 2 } else { 4 };
        let mut numbers = rest.split(|&byte| byte == b'.').skip(names + 1);
        let mut next = || number(numbers.next()?);
        let (seq, consumer_seq) = (next()?, next()?);
        let (time, pending) = (Timestamp(next()?.try_into().ok()?), next()?);
        (1..=MAX_SEQUENCE).contains(&seq).then_some(Self { seq, consumer_seq, time, pending })
    }
}

#[inline]
pub(super) fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_an_ack_subject_are_read() {
        let expected = Some(Delivery { seq: 7, consumer_seq: 3, time: Timestamp(99), pending: 2 });
        for form in ["S.C.1.7.3.99.2", "hub.HASH.S.C.1.7.3.99.2", "_.HASH.S.C.1.7.3.99.2.x"] {
            assert_eq!(Delivery::parse(format!("$JS.ACK.{form}").as_bytes()), expected);
        }
        for malformed in ["$JS.ACK.S.C.1.0.3.99.2", "$JS.ACK.S.C.1.7.3", "$JS.FC.S.C.1.7.3.99.2"] {
            assert_eq!(Delivery::parse(malformed.as_bytes()), None);
        }
    }
}
