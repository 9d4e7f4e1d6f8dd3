//! Reads a `$SYS.REQ` request, decides whether it is for this node, and wraps the answer.

mod account;
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{ServerInfo, System, to_json};
use crate::snapshot::{BadOption, text};
use crate::system::inbox::Received;

type Handler = fn(&Request) -> Result<(), Failure>;

/// Requests that may wait in one queue. Further ones are told that nobody responds.
const BACKLOG: usize = 1024;

/// A request that takes longer than this is followed by a rest, so that a stream of them can use
/// neither a whole core nor a route's whole bandwidth.
const COSTLY: Duration = Duration::from_millis(2);
const REST_FACTOR: u32 = 3;

/// Data of this size is always sent, however low `max_pending` is.
const SMALL_REPLY: usize = 64 << 10;

/// The thread on which the requests of one queue are handled.
#[derive(Clone, Copy)]
enum Thread {
    Control,
    /// For listings, which can take seconds. The control thread must go on answering health checks.
    Background,
}

pub(super) fn start(system: &Arc<System>) {
    // Separate queues, since any client can fill the accounts' queue and listings are slow.
    let (listings, others) = server::subjects(&system.node.hub.node.id);
    for (subjects, thread) in [
        (others, Thread::Control),
        (listings, Thread::Background),
        (account::subjects(), Thread::Background),
        (vec!["$SYS.REQ.USER.*.INFO".into()], Thread::Control),
    ] {
        tokio::spawn(serve(system.clone(), system.listen(subjects, BACKLOG), thread));
    }
}

async fn serve(system: Arc<System>, mut queue: mpsc::Receiver<Received>, thread: Thread) {
    while let Some(message) = queue.recv().await {
        let mut request = Request { system: system.clone(), message, body: Value::Null };
        let mut handle = move || {
            let start = Instant::now();
            if let Err(error) = request.handle() {
                request.conclude(Some(error));
            }
            start.elapsed()
        };
        let spent = match thread {
            Thread::Control => handle(),
            Thread::Background => tokio::task::spawn_blocking(handle).await.unwrap_or_default(),
        };
        if spent > COSTLY {
            tokio::time::sleep(spent * REST_FACTOR).await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}

#[derive(Clone)]
struct Request {
    system: Arc<System>,
    message: Received,
    body: Value,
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
struct Failure {
    code: u16,
    description: String,
}

impl Failure {
    fn refused(why: impl ToString) -> Self {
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

/// Which servers are to answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Audience {
    server_name: String,
    cluster: String,
    host: String,
    exact_match: bool,
    tags: Vec<String>,
}

impl Audience {
    fn includes(&self, system: &System) -> bool {
        let (hub, options) = (&system.node.hub, system.node.options());
        let fits = |wanted: &str, actual: &str| match self.exact_match {
            true => wanted.is_empty() || actual == wanted,
            false => actual.contains(wanted),
        };
        fits(&self.server_name, &hub.node.name)
            && fits(&self.cluster, hub.presence().cluster.as_deref().unwrap_or_default())
            && fits(&self.host, &options.host)
            && self.tags.iter().all(|tag| options.tags.contains(&tag.to_lowercase()))
    }
}

impl Request {
    fn handle(&mut self) -> Result<(), Failure> {
        let (realm, kind) = (self.token(2), self.token(4));
        match (realm.as_str(), kind.as_str()) {
            // These two take no options, so no body can spoil them.
            ("USER", _) => account::user_info(self),
            ("SERVER", "IDZ") => server::identity(self),
            (realm, kind) => {
                self.body = parse_body(&self.message.payload)?;
                let kinds: &[_] = if realm == "SERVER" { &server::KINDS } else { &account::KINDS };
                // A bare `SERVER.PING` names no kind, and means the first.
                let (_, handler) =
                    kinds.iter().find(|(name, _)| *name == kind).unwrap_or(&kinds[0]);
                match self.options::<Audience>()?.includes(&self.system) {
                    true => handler(self),
                    false => Ok(()),
                }
            }
        }
    }

    /// A token of the subject, counted from 0, or nothing.
    fn token(&self, index: usize) -> String {
        text(self.message.subject.tokens().nth(index).unwrap_or_default()).into()
    }

    fn options<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(T::deserialize(&self.body)?)
    }

    /// Replies with `body` as it is.
    fn send(&self, body: &impl Serialize) {
        self.send_json(&to_json(body));
    }

    fn send_json(&self, json: &[u8]) {
        if let Some(reply) = &self.message.reply {
            self.system.publish(reply.borrowed(), json);
        }
    }

    /// Refuses a reply so large that it could get a route on its way cut as a slow consumer.
    fn answer(&self, data: impl Serialize) -> Result<(), Failure> {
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
    fn conclude(&self, error: Option<Failure>) {
        self.send(&Reply::<()> { server: self.system.server_info(), data: None, error });
    }
}

/// Go's tools write `null` for anything unset, the whole body included.
fn parse_body(payload: &[u8]) -> serde_json::Result<Value> {
    let json = if payload.trim_ascii().is_empty() { b"null" } else { payload };
    let mut fields = serde_json::from_slice::<Option<Map<_, _>>>(json)?.unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    Ok(fields.into())
}
