//! One `$SYS.REQ` request, and the ways to answer it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::snapshot::{BadOption, text};
use crate::system::client::{ServerInfo, System, to_json};
use crate::system::inbox::Received;

pub(super) type Handler = fn(&Request) -> Result<(), Failure>;

/// Data of this size is always sent, however low `max_pending` is.
const SMALL_REPLY: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Request {
    pub(super) system: Arc<System>,
    pub(super) message: Received,
    pub(super) body: Value,
}

#[derive(Serialize)]
struct Reply<'a, T> {
    server: ServerInfo<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

#[derive(Serialize)]
pub(super) struct Failure {
    code: u16,
    description: String,
}

impl Failure {
    pub(super) fn refused(why: impl ToString) -> Self {
        Self { code: 500, description: why.to_string() }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self { code: 400, description: error.to_string() }
    }
}

impl From<BadOption> for Failure {
    fn from(error: BadOption) -> Self {
        Self::refused(error)
    }
}

impl Request {
    /// A token of the subject, counted from 0. It is empty if there is no such token.
    pub(super) fn token(&self, index: usize) -> String {
        text(self.message.subject.tokens().nth(index).unwrap_or_default()).into()
    }

    pub(super) fn options<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(T::deserialize(&self.body)?)
    }

    /// Replies with `body` as it is.
    pub(super) fn send(&self, body: &impl Serialize) {
        self.send_json(&to_json(body));
    }

    fn send_json(&self, json: &[u8]) {
        if let Some(reply) = &self.message.reply {
            self.system.publish(reply.borrowed(), json);
        }
    }

    /// Replies with `data`, unless that is so large that a route could be cut as a slow consumer.
    pub(super) fn answer(&self, data: impl Serialize) -> Result<(), Failure> {
        let json =
            to_json(&Reply { server: self.system.server_info(), data: Some(data), error: None });
        if json.len() > SMALL_REPLY.max(self.system.node.options().max_pending / 2) {
            return Err(Failure::refused(
                "the reply would exceed half of max_pending: ask for less",
            ));
        }
        self.send_json(&json);
        Ok(())
    }

    /// Replies to a command, which has no data.
    pub(super) fn conclude(&self, error: Option<Failure>) {
        self.send(&Reply::<()> { server: self.system.server_info(), data: None, error });
    }
}
