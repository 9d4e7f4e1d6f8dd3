//! Receives `$SYS.REQ` requests, and passes those that are for this node to their handlers.

mod account;
mod request;
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use self::request::{Failure, Request};
use crate::system::client::System;
use crate::system::inbox::Received;

/// Requests that may wait in one queue. Further ones are told that nobody responds.
const BACKLOG: usize = 1024;

/// A request that takes longer than this is followed by a rest, so that a stream of them can use
/// neither a whole core nor a route's whole bandwidth.
const COSTLY: Duration = Duration::from_millis(2);
const REST_FACTOR: u32 = 3;

/// The thread on which the requests of one queue are handled.
#[derive(Clone, Copy)]
enum Thread {
    Control,
    /// For listings, which can take seconds. The control thread must go on answering health checks.
    Background,
}

pub(super) fn start(system: &Arc<System>) {
    // Separate queues, since any client can fill the accounts' queue and listings are slow.
    let (listings, others) = server::subjects(&system.node.context.node.id);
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
            if let Err(error) = dispatch(&mut request) {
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

fn dispatch(request: &mut Request) -> Result<(), Failure> {
    let (realm, kind) = (request.token(2), request.token(4));
    match (realm.as_str(), kind.as_str()) {
        // These requests have no options, so their body is not parsed.
        ("USER", _) => account::user_info(request),
        ("SERVER", "IDZ") => server::identity(request),
        (realm, kind) => {
            request.body = parse_body(&request.message.payload)?;
            let kinds: &[_] = if realm == "SERVER" { &server::KINDS } else { &account::KINDS };
            // A bare `SERVER.PING` names no kind, and means the first.
            let (_, handler) = kinds.iter().find(|(name, _)| *name == kind).unwrap_or(&kinds[0]);
            match request.options::<Audience>()?.includes(&request.system) {
                true => handler(request),
                false => Ok(()),
            }
        }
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
        let (context, options) = (&system.node.context, system.node.options());
        let fits = |wanted: &str, actual: &str| match self.exact_match {
            true => wanted.is_empty() || actual == wanted,
            false => actual.contains(wanted),
        };
        fits(&self.server_name, &context.node.name)
            && fits(&self.cluster, context.presence().cluster.as_deref().unwrap_or_default())
            && fits(&self.host, &options.host)
            && self.tags.iter().all(|tag| options.tags.contains(&tag.to_lowercase()))
    }
}

/// Parses a body without its nulls. Go's tools write `null` for anything unset.
fn parse_body(payload: &[u8]) -> serde_json::Result<Value> {
    let json = if payload.trim_ascii().is_empty() { b"null" } else { payload };
    let mut fields = serde_json::from_slice::<Option<Map<_, _>>>(json)?.unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    Ok(fields.into())
}
