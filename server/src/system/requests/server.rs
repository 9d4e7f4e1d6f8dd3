//! `$SYS.REQ.SERVER.*`: requests about a whole node, which only the system account can make.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use super::request::{Failure, Handler, Request};
use crate::broker::Client;
use crate::snapshot::Health;
use crate::transport::CloseReason;

pub(super) const KINDS: [(&str, Handler); 15] = [
    ("STATSZ", statistics),
    ("IDZ", identity),
    ("VARZ", |it| it.answer(it.system.node.varz())),
    ("CONNZ", |it| it.answer(it.system.node.connz(it.options()?)?)),
    ("SUBSZ", |it| it.answer(it.system.node.subsz(it.options()?)?)),
    ("ROUTEZ", routes),
    ("ACCOUNTZ", accounts),
    ("HEALTHZ", health),
    // With `leader_only`, the other nodes stay silent.
    ("JSZ", |it| it.system.node.jsz(&it.options()?).map_or(Ok(()), |jsz| it.answer(jsz))),
    ("RAFTZ", |it| it.answer(it.system.node.raftz(&it.options()?))),
    ("LEAFZ", |it| it.answer(it.system.node.leafz(&it.options()?))),
    ("GATEWAYZ", |it| it.answer(it.system.node.gatewayz())),
    ("RELOAD", reload),
    ("KICK", kick),
    ("LDM", ask_to_leave),
];

/// The requests that change something. They must name one node.
const COMMANDS: [&str; 3] = ["RELOAD", "KICK", "LDM"];

/// The requests whose replies grow with the number of clients or subscriptions.
const LISTINGS: [&str; 6] = [".CONNZ", ".LEAFZ", ".SUBSZ", ".ROUTEZ", ".JSZ", ".RAFTZ"];

/// The subjects of listings, and those of all other requests.
pub(super) fn subjects(id: &str) -> (Vec<String>, Vec<String>) {
    let kinds = KINDS.map(|(kind, _)| kind);
    let own = kinds.map(|kind| format!("$SYS.REQ.SERVER.{id}.{kind}"));
    let questions = kinds.into_iter().filter(|kind| !COMMANDS.contains(kind));
    let shared = questions.map(|kind| format!("$SYS.REQ.SERVER.PING.{kind}"));
    let all = own.into_iter().chain(shared).chain(["$SYS.REQ.SERVER.PING".into()]);
    all.partition(|subject| LISTINGS.iter().any(|kind| subject.ends_with(kind)))
}

fn statistics(request: &Request) -> Result<(), Failure> {
    request.send(&request.system.report());
    Ok(())
}

pub(super) fn identity(request: &Request) -> Result<(), Failure> {
    let (node, options) = (&request.system.node.context.node, request.system.node.options());
    request.send(&json!({"name": node.name, "host": options.host, "id": node.id}));
    Ok(())
}

fn routes(request: &Request) -> Result<(), Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Options {
        subscriptions: bool,
        subscriptions_detail: bool,
    }
    let Options { subscriptions, subscriptions_detail } = request.options()?;
    request.answer(request.system.node.routez(subscriptions || subscriptions_detail))
}

fn accounts(request: &Request) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Options {
        #[serde(default)]
        account: String,
    }
    request.answer(request.system.node.accountz(&request.options::<Options>()?.account)?)
}

fn health(request: &Request) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Answer {
        status_code: u16,
        #[serde(flatten)]
        health: Health,
    }
    let health = request.system.node.health(&request.options()?);
    request.answer(Answer { status_code: health.status_code(), health })
}

/// Answers from another task, since a reload waits for clients and other requests should not.
fn reload(request: &Request) -> Result<(), Failure> {
    let (sender, outcome) = oneshot::channel();
    let queued = request.system.reloads.try_send(sender);
    queued.map_err(|_| Failure::refused("too many reloads are waiting"))?;
    let request = request.clone();
    tokio::spawn(async move {
        if let Ok(outcome) = outcome.await {
            request.conclude(outcome.err().map(Failure::refused));
        }
    });
    Ok(())
}

fn kick(request: &Request) -> Result<(), Failure> {
    named_client(request)?.outbox.close(CloseReason::Kicked);
    request.conclude(None);
    Ok(())
}

fn ask_to_leave(request: &Request) -> Result<(), Failure> {
    request.system.node.context.ask_to_leave(&*named_client(request)?);
    request.conclude(None);
    Ok(())
}

fn named_client(request: &Request) -> Result<Arc<Client>, Failure> {
    #[derive(Deserialize)]
    struct Options {
        cid: u64,
    }
    let Options { cid } = request.options()?;
    let client = request.system.node.context.registry.find(cid);
    let mut leaves = request.system.node.leaves.links().into_iter().map(|it| it.client.clone());
    let client = client.or_else(|| leaves.find(|it| it.id == cid));
    client.ok_or_else(|| Failure::refused(format!("no client has the id {cid}")))
}
