//! An operator with many accounts, for the loads of operator mode. Keys follow from numbers, so
//! that every part of the harness can make the same ones.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use midge_cli::connection::{ConnectOptions, Credentials, Dialer};
use midge_cli::load::{Client, Endpoint};
use midge_proto::{ClientOp, Encode, Message, Subject};
use midge_server::testing::sign_token;
use nkeys::{KeyPair, KeyPairType};
use serde_json::{Value, json};

use crate::names::subscription;

/// Accounts are numbered from 0: the system account, that of the measured clients, and the others.
const SYSTEM: usize = 0;
pub(super) const MEASURED: usize = 1;
const ACCOUNTS: usize = 10_000;

const LOGINS_AT_ONCE: usize = 16;

fn key(kind: KeyPairType, number: usize) -> KeyPair {
    let mut seed = [kind.clone() as u8; 32];
    seed[..8].copy_from_slice(&(number as u64).to_le_bytes());
    KeyPair::new_from_raw(kind, seed).expect("any bytes are a seed")
}

fn token(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    sign_token(json!({"sub": subject.public_key(), "nats": claims}), issuer)
}

/// `revision` goes into a mapping, so that each push changes the account's rules.
fn account_token(operator: &KeyPair, account: &KeyPair, revision: usize) -> String {
    let limits = json!({"subs": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1});
    let mappings = json!({"current": [{"subject": format!("revision.{revision}")}]});
    token(operator, account, json!({"type": "account", "limits": limits, "mappings": mappings}))
}

/// Fills a `full` resolver's folder in `directory`, and returns the config for it.
pub(super) fn config(directory: &Path) -> Result<String> {
    let (operator, folder) = (key(KeyPairType::Operator, 0), directory.join("jwt"));
    fs::create_dir_all(&folder)?;
    for account in (0..ACCOUNTS).map(|number| key(KeyPairType::Account, number)) {
        let file = folder.join(account.public_key() + ".jwt");
        fs::write(file, account_token(&operator, &account, 0))?;
    }
    let system_account = key(KeyPairType::Account, SYSTEM).public_key();
    let claims = json!({"type": "operator", "system_account": system_account});
    Ok(format!(
        "operator: {}\nresolver {{ type: full, dir: {folder:?} }}\nauthorization {{ timeout: 60 }}",
        token(&operator, &operator, claims)
    ))
}

pub(super) fn user_of(account: usize) -> Credentials {
    let (issuer, user) = (key(KeyPairType::Account, account), key(KeyPairType::User, account));
    let jwt = token(&issuer, &user, json!({"type": "user", "subs": -1, "payload": -1}));
    Credentials::NKey { key: Arc::new(user), jwt: Some(jwt.into()) }
}

async fn log_in(endpoint: &Endpoint, account: usize) -> Result<Client> {
    let credentials = Some(user_of(account));
    let dialer = Dialer::new(ConnectOptions { credentials, ..endpoint.dialer.options().clone() });
    Ok(Client::open(&Endpoint { url: endpoint.url.clone(), dialer }).await?)
}

/// One client in each of the other accounts, so that the server has them all loaded.
pub(super) async fn occupy_accounts(endpoint: &Endpoint) -> Result<Vec<Client>> {
    let logins = stream::iter(MEASURED + 1..ACCOUNTS).map(|account| log_in(endpoint, account));
    logins.buffer_unordered(LOGINS_AT_ONCE).try_collect().await
}

/// Pushes a changed JWT for one of the other accounts after another.
pub(super) async fn push_for_ever(endpoint: &Endpoint) -> Result<Infallible> {
    let (operator, inbox) = (key(KeyPairType::Operator, 0), "_INBOX.pushes");
    let mut admin = log_in(endpoint, SYSTEM).await?.keeping_messages();
    admin.subscribe(&[subscription(inbox)]);
    let mut revision = 0;
    loop {
        revision += 1;
        let account = key(KeyPairType::Account, rand::random_range(MEASURED + 1..ACCOUNTS));
        let token = account_token(&operator, &account, revision);
        let push = Message::new(Subject::parse("$SYS.REQ.CLAIMS.UPDATE")?, token.as_bytes());
        ClientOp::Pub(Message { reply: Some(Subject::parse(inbox)?), ..push })
            .encode(admin.outbox());
        let mut reply = None;
        while reply.is_none() {
            let parse = |message: Message<'_>| serde_json::from_slice::<Value>(message.payload);
            admin.receive(|incoming, _| reply = incoming.message.map(parse)).await?;
        }
        let reply = reply.transpose()?.unwrap_or_default();
        ensure!(reply["data"]["code"] == 200, "a push was answered with {reply}");
    }
}
