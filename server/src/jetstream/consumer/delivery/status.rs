//! The status messages that go to a pull's inbox or a push consumer's subscribers.
//!
//! Clients match on these texts.

use std::borrow::Cow;
use std::fmt::Display;

use midge_proto::{HeadersBuf, Message, Subject};

use crate::jetstream::consumer::state::Position;
use crate::jetstream::output::Output;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Status {
    code: u16,
    text: Cow<'static, str>,
}

impl Status {
    pub const FLOW_CONTROL: Self = Self::fixed(100, "FlowControl Request");
    pub const NO_MESSAGES: Self = Self::fixed(404, "No Messages");
    pub const TIMEOUT: Self = Self::fixed(408, "Request Timeout");
    pub const REQUESTS_PENDING: Self = Self::fixed(408, "Requests Pending");
    pub const INTEREST_EXPIRED: Self = Self::fixed(408, "Interest Expired");
    pub const MESSAGE_TOO_LARGE: Self = Self::fixed(409, "Message Size Exceeds MaxBytes");
    pub const BATCH_COMPLETED: Self = Self::fixed(409, "Batch Completed");
    pub const MAX_WAITING: Self = Self::fixed(409, "Exceeded MaxWaiting");
    pub const DELETED: Self = Self::fixed(409, "Consumer Deleted");
    pub const SHUTDOWN: Self = Self::fixed(409, "Server Shutdown");
    pub const LEADER_CHANGE: Self = Self::fixed(409, "Leadership Change");
    pub const PUSH_BASED: Self = Self::fixed(409, "Consumer is push based");
    pub const API_LEVEL: Self = Self::fixed(412, "Required Api Level");
    pub const PIN_MISMATCH: Self = Self::fixed(423, "Nats-Pin-Id mismatch");
    pub const WRONG_PIN: Self = Self::fixed(423, "Nats-Wrong-Pin-Id");

    const fn fixed(code: u16, text: &'static str) -> Self {
        Self { code, text: Cow::Borrowed(text) }
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self { code: 400, text: format!("Bad Request - {why}").into() }
    }

    /// A pull asks for more than the consumer's `limit` of this name.
    pub fn exceeded(name: &str, limit: impl Display) -> Self {
        Self { code: 409, text: format!("Exceeded {name} of {limit}").into() }
    }

    pub fn headers(&self) -> HeadersBuf {
        HeadersBuf::with_description(self.code, &self.text)
    }

    pub fn send(&self, to: Subject<&[u8]>, output: &mut Output) {
        output.publish(&message(to, &self.headers()));
    }

    /// Ends a pull with what it did not get, which clients subtract from what they count on.
    pub fn send_unserved(&self, to: Subject<&[u8]>, left: (u64, u64), output: &mut Output) {
        let mut headers = self.headers();
        _ = headers.push_number("Nats-Pending-Messages", left.0);
        _ = headers.push_number("Nats-Pending-Bytes", left.1);
        output.publish(&message(to, &headers));
    }
}

/// An idle heartbeat's headers, by which a client notices that it has missed a delivery.
pub(super) fn heartbeat(delivered: Position) -> HeadersBuf {
    let mut headers = HeadersBuf::with_description(100, "Idle Heartbeat");
    _ = headers.push_number("Nats-Last-Consumer", delivered.consumer_seq);
    _ = headers.push_number("Nats-Last-Stream", delivered.stream_seq);
    headers
}

pub(super) fn message<'a>(to: Subject<&'a [u8]>, headers: &'a HeadersBuf) -> Message<'a> {
    Message { headers: Some(headers.as_bytes()), ..Message::new(to, b"") }
}
