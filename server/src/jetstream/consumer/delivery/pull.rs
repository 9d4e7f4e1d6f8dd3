//! One pull request: what it asks for, and what is left of that.

use midge_proto::Subject;
use serde::Deserialize;

use super::status::Status;
use crate::jetstream::consumer::config::{ConsumerConfig, PriorityPolicy};
use crate::jetstream::output::Output;
use crate::jetstream::proposals::Ticket;
use crate::jetstream::time::{Nanos, Timestamp};

/// How long a `no_wait` pull without `expires` waits for `max_ack_pending` to let it go on. That is
/// enough for a reader that acknowledges as it reads, and less than any client's own timeout.
const NO_WAIT_PATIENCE: Nanos = Nanos::from_millis(500);

const LOWEST_PRIORITY: i64 = 9;

/// Clients send `null` for any of these.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Body {
    batch: Option<i64>,
    expires: Option<Nanos>,
    max_bytes: Option<i64>,
    no_wait: Option<bool>,
    idle_heartbeat: Option<Nanos>,
    group: Option<String>,
    min_pending: Option<u64>,
    min_ack_pending: Option<u64>,
    id: Option<String>,
    priority: Option<i64>,
}

/// What a pull says about priority groups. Zero and the empty string mean "unset".
#[derive(Debug, Default)]
pub(super) struct Claim {
    pub group: String,
    pub min_pending: u64,
    pub min_ack_pending: u64,
    pub pin_id: String,
}

#[derive(Debug)]
pub(super) struct Pull {
    pub reply: Subject,
    pub messages_left: u64,
    /// `None` without `max_bytes`.
    pub bytes_left: Option<u64>,
    /// Zero without heartbeats.
    pub heartbeat: Nanos,
    /// When it arrived, or last got a message or a heartbeat.
    pub last_sent: Timestamp,
    expires_at: Option<Timestamp>,
    pub is_no_wait: bool,
    pub has_delivered: bool,
    /// Lower ranks are served first.
    pub rank: u8,
    /// Only for a consumer with a priority policy.
    pub claim: Option<Box<Claim>>,
    /// The stream's newest command when the pull arrived.
    pub arrived_after: Ticket,
    /// The round of serving in which its inbox was last found to be there and to have room.
    pub checked_in: u64,
}

impl Pull {
    /// Reads a request, or gives the status that refuses it.
    pub fn parse(
        reply: Subject<&[u8]>,
        body: &[u8],
        config: &ConsumerConfig,
        arrived_after: Ticket,
        now: Timestamp,
    ) -> Result<Self, Status> {
        let text = body.trim_ascii();
        let body = if text.starts_with(b"{") {
            let body = serde_json::from_slice(text).map_err(Status::bad_request)?;
            check_priority(&body, config).map_err(Status::bad_request)?;
            body
        } else {
            let batch = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            Body { batch, ..Body::default() }
        };
        let batch = body.batch.unwrap_or(1).max(1);
        let expires = body.expires.unwrap_or_default();
        let max_bytes = body.max_bytes.unwrap_or(0).max(0);
        let heartbeat = body.idle_heartbeat.unwrap_or_default().max(Nanos::ZERO);
        if !heartbeat.is_zero() && heartbeat.0 > expires.0 / 2 {
            return Err(Status::bad_request("heartbeat value too large"));
        } else if config.max_batch > 0 && batch > config.max_batch {
            return Err(Status::exceeded("MaxRequestBatch", config.max_batch));
        } else if !config.max_expires.is_zero() && expires > config.max_expires {
            return Err(Status::exceeded("MaxRequestExpires", config.max_expires));
        } else if config.max_bytes > 0 && max_bytes > config.max_bytes {
            return Err(Status::exceeded("MaxRequestMaxBytes", config.max_bytes));
        }
        let claim = Claim {
            group: body.group.unwrap_or_default(),
            min_pending: body.min_pending.unwrap_or(0),
            min_ack_pending: body.min_ack_pending.unwrap_or(0),
            pin_id: body.id.unwrap_or_default(),
        };
        let rank = match config.priority_policy {
            PriorityPolicy::Prioritized => body.priority.unwrap_or(0) as u8,
            // Standbys queue behind the pinned reader, so that no delivery has to pass them.
            PriorityPolicy::PinnedClient => claim.pin_id.is_empty().into(),
            PriorityPolicy::None | PriorityPolicy::Overflow => 0,
        };
        Ok(Self {
            reply: reply.to_storage(),
            messages_left: batch as u64,
            bytes_left: (max_bytes > 0).then_some(max_bytes as u64),
            heartbeat,
            last_sent: now,
            expires_at: (!expires.is_zero()).then(|| now + expires),
            is_no_wait: body.no_wait.unwrap_or(false),
            has_delivered: false,
            rank,
            claim: (config.priority_policy != PriorityPolicy::None).then(|| Box::new(claim)),
            arrived_after,
            checked_in: 0,
        })
    }

    /// The pin that it claims to hold.
    pub fn pin_id(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| claim.pin_id.as_str()).filter(|id| !id.is_empty())
    }

    /// Whether it ends as soon as there is no message for it.
    pub fn ends_when_dry(&self) -> bool {
        self.is_no_wait && (self.has_delivered || self.expires_at.is_none())
    }

    pub fn deadline(&self) -> Timestamp {
        let unset =
            if self.is_no_wait { self.last_sent + NO_WAIT_PATIENCE } else { Timestamp::MAX };
        self.expires_at.unwrap_or(unset)
    }

    pub fn next_heartbeat(&self) -> Timestamp {
        if self.heartbeat.is_zero() { Timestamp::MAX } else { self.last_sent + self.heartbeat }
    }

    /// Counts a delivery, and returns whether the pull wants more.
    #[inline]
    pub fn delivered(&mut self, cost: u64, now: Timestamp) -> bool {
        self.messages_left -= 1;
        self.bytes_left = self.bytes_left.map(|left| left - cost);
        (self.has_delivered, self.last_sent) = (true, now);
        self.messages_left > 0 && self.bytes_left != Some(0)
    }

    /// Tells the reader that the deadline has passed.
    pub fn expire(&self, output: &mut Output) {
        match self.expires_at {
            Some(_) => self.end(&Status::TIMEOUT, output),
            None => Status::NO_MESSAGES.send(self.reply.borrowed(), output),
        }
    }

    /// Tells the reader why it gets no more, and how much that leaves unserved.
    pub fn end(&self, status: &Status, output: &mut Output) {
        let left = (self.messages_left, self.bytes_left.unwrap_or(0));
        status.send_unserved(self.reply.borrowed(), left, output);
    }
}

fn check_priority(body: &Body, config: &ConsumerConfig) -> Result<(), &'static str> {
    let policy = config.priority_policy;
    let has_minimum = body.min_pending > Some(0) || body.min_ack_pending > Some(0);
    let has_id = body.id.as_ref().is_some_and(|id| !id.is_empty());
    let is_in_group = body.group.as_ref().is_some_and(|it| config.priority_groups.contains(it));
    if has_minimum && policy != PriorityPolicy::Overflow {
        Err("min_pending and min_ack_pending need the priority policy overflow")
    } else if has_id && policy != PriorityPolicy::PinnedClient {
        Err("id needs the priority policy pinned_client")
    } else if !(0..=LOWEST_PRIORITY).contains(&body.priority.unwrap_or(0)) {
        Err("Priority must be between 0 and 9")
    } else if !is_in_group && policy != PriorityPolicy::None {
        Err("group must be one of the consumer's priority groups")
    } else {
        Ok(())
    }
}
