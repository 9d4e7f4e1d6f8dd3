//! What nodes tell each other beside their logs. It travels as JSON, and may be lost.

use std::collections::BTreeMap;

use midge_proto::Subject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::Member;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::StreamConfig;

/// What a node says of itself when it meets a peer, and whenever that changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Greeting {
    pub member: Member,
    pub cluster_id: Option<u64>,
    pub knows_leader: bool,
    pub is_leaving: bool,
    /// The bytes in memory and in files that the node holds for each account that has a limit.
    pub usage: BTreeMap<String, (u64, u64)>,
}

/// `after` is the version of the meta state that the receiver must reach before it acts.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    /// From a stream's leader to the meta leader: an update that the stream's consumers allow.
    Update {
        account: String,
        group: u64,
        config: Box<StreamConfig>,
        request: Forwarded,
    },
    /// From a stream's leader to the meta leader: the voters are those of this revision.
    Settled {
        group: u64,
        revision: u64,
    },
    /// From the meta leader to a stream's nodes. The stream's leader replies, so the reply reaches
    /// the client's node behind the stream's subscriptions.
    Reply {
        after: u64,
        group: u64,
        occasion: Occasion,
        request: Forwarded,
    },
    Ask {
        after: u64,
        id: u64,
        question: Question,
    },
    Tell {
        id: u64,
        report: Report,
    },
}

/// What a request has come to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Occasion {
    Created,
    CreatedBefore,
    Updated,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Question {
    /// What an account uses on the node.
    Usage(String),
    /// The infos of those of these groups that the node serves.
    Infos(Vec<u64>),
    /// Answered once the node has no copy of this group.
    Gone(u64),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub memory: u64,
    pub storage: u64,
    pub consumers: u64,
    pub infos: BTreeMap<u64, Value>,
}

/// A create or update request that another node will answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Forwarded {
    subject: String,
    reply: Option<Vec<u8>>,
    body: String,
    client: Option<Value>,
}

impl From<Request> for Forwarded {
    fn from(Request { subject, reply, body, client, .. }: Request) -> Self {
        let reply = reply.map(|reply| reply.as_bytes().into());
        Self { subject, reply, body: String::from_utf8_lossy(&body).into(), client }
    }
}

impl Forwarded {
    pub fn into_request(self, occasion: Occasion) -> Request {
        let Self { subject, reply, body, client } = self;
        let kind = if occasion == Occasion::Updated { "stream_update" } else { "stream_create" };
        let reply = reply.and_then(|reply| Subject::new(reply.into_boxed_slice()).ok());
        Request { subject, reply, body: body.into(), kind, client, ..Request::default() }
    }
}
