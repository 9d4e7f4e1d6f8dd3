//! `$SYS.REQ.CLAIMS.*`: tools push, list and delete account JWTs, and nodes exchange them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::client::{System, to_json};
use crate::broker::{Delivery, LocalClient};
use crate::config::FolderKind;
use crate::resolver::{Admin, Rejection};
use crate::snapshot::text;

const PACK: &str = "$SYS.REQ.CLAIMS.PACK";
const LIST: &str = "$SYS.REQ.CLAIMS.LIST";
const DELETE: &str = "$SYS.REQ.CLAIMS.DELETE";

/// The tokens of a pack that are in memory at once.
const PACK_STEP: usize = 64;

/// A new peer's interest arrives a little after its route.
const NEW_PEER_DELAY: Duration = Duration::from_millis(500);

/// One queue of requests. Each kind has its own, so that a lookup never waits behind a push.
struct Service {
    system: Arc<System>,
    admin: Admin,
    client: LocalClient,
}

/// Subscribes at once, and serves for as long as the current runtime runs.
pub(super) fn start(system: &Arc<System>, admin: &Admin) {
    let service = |subjects: &[&str], queue| {
        let client = system.new_client();
        subjects.iter().for_each(|subject| client.subscribe(subject, queue));
        Service { system: system.clone(), admin: admin.clone(), client }
    };
    let mut changes = vec!["$SYS.REQ.ACCOUNT.*.CLAIMS.UPDATE", "$SYS.ACCOUNT.*.CLAIMS.UPDATE"];
    if admin.folder_kind().is_some() {
        changes.extend(["$SYS.REQ.CLAIMS.UPDATE", DELETE]);
    }
    tokio::spawn(service(&changes, None).serve_changes());
    match admin.folder_kind() {
        Some(FolderKind::Full { interval, .. }) => {
            tokio::spawn(service(&[LIST, "$SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP"], None).serve_reads());
            tokio::spawn(service(&[PACK], Some("responder")).exchange_packs(interval));
        }
        Some(FolderKind::Cache { .. }) => drop(tokio::spawn(service(&[LIST], None).serve_reads())),
        None => {}
    }
}

impl Service {
    async fn serve_changes(self) {
        loop {
            for request in self.client.receive().await {
                let token = text(&request.payload).into();
                let (member, body) = match request.subject.as_bytes() == DELETE.as_bytes() {
                    true => self.delete(token).await,
                    false => self.push(token, account_in(&request)).await,
                };
                self.answer(&request, member, body).await;
            }
        }
    }

    async fn push(&self, token: String, addressee: Option<String>) -> (&'static str, Value) {
        match self.admin.push(token, addressee).await {
            Ok((key, is_kept)) => {
                let message = if is_kept { "jwt updated" } else { "jwt update skipped" };
                ("data", json!({"account": key.as_str(), "code": 200, "message": message}))
            }
            Err(Rejection { account, reason }) => {
                let account = account.map_or("n/a".into(), |key| key.to_string());
                let description = format!("the JWT is refused: {reason}");
                ("error", json!({"account": account, "code": 500, "description": description}))
            }
        }
    }

    async fn delete(&self, order: String) -> (&'static str, Value) {
        match self.admin.delete(order).await {
            Ok(count) => {
                ("data", json!({"code": 200, "message": format!("deleted {count} accounts")}))
            }
            Err(reason) => {
                let description = format!("the deletion is refused: {reason}");
                ("error", json!({"code": 500, "description": description}))
            }
        }
    }

    async fn serve_reads(self) {
        loop {
            for request in self.client.receive().await {
                match account_in(&request) {
                    None => {
                        let keys =
                            self.admin.keys().iter().map(|key| key.as_str()).collect::<Value>();
                        self.answer(&request, "data", keys).await;
                    }
                    // The node's own lookup counts the answers of the others.
                    Some(_) if request.is_from_node => {}
                    Some(name) => {
                        let token = match name.parse() {
                            Ok(key) => self.admin.token(key).await,
                            Err(_) => None,
                        };
                        self.client.reply(&request, token.unwrap_or_default().as_bytes()).await;
                    }
                }
            }
        }
    }

    /// Answers others' requests for a pack, and asks for one at each `interval` and each change of
    /// peers. One client does both, so the queue group never picks this node to answer itself.
    async fn exchange_packs(self, interval: Duration) {
        let cluster = self.system.node.cluster.as_ref();
        let mut peers = cluster.map_or_else(|| watch::channel(Vec::new()).1, |it| it.peers());
        let (inbox, mut due) =
            (self.client.new_inbox(), Instant::now() + interval.min(NEW_PEER_DELAY));
        loop {
            tokio::select! {
                // A pack that is still arriving comes before the request for another.
                biased;
                messages = self.client.receive() => for message in messages {
                    if message.subject.as_bytes() == PACK.as_bytes() {
                        self.send_pack(&message).await;
                    } else {
                        for line in text(&message.payload).lines() {
                            self.admin.unpack(line).await;
                        }
                    }
                },
                Ok(()) = peers.changed() => due = due.min(Instant::now() + NEW_PEER_DELAY),
                () = sleep_until(due) => {
                    self.client.request(PACK, &inbox, None, &self.admin.digest());
                    due = Instant::now() + interval;
                }
            }
        }
    }

    async fn send_pack(&self, request: &Delivery) {
        if request.payload[..] != self.admin.digest() {
            for keys in self.admin.keys().chunks(PACK_STEP) {
                for line in self.admin.pack(keys.into()).await {
                    self.client.reply(request, line.as_bytes()).await;
                }
            }
        }
        self.client.reply(request, b"").await;
    }

    async fn answer(&self, request: &Delivery, member: &str, body: Value) {
        let reply = to_json(&json!({"server": self.system.server_info(), member: body}));
        self.client.reply(request, &reply).await;
    }
}

/// The token after `ACCOUNT` in the subject, if it has one.
fn account_in(request: &Delivery) -> Option<String> {
    let mut tokens = request.subject.tokens().skip_while(|token| *token != b"ACCOUNT");
    tokens.nth(1).map(|token| text(token).into())
}
