//! Makes keys and JWTs, with none of the server's code.

use std::net::SocketAddr;

use data_encoding::BASE64URL_NOPAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::fixture::{Wire, connect_line};

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// `changes` laid over `base`, object by object.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let (Value::Object(members), true) = (&changes, base.is_object()) else { return changes };
    for (name, value) in members {
        base[name] = merged(base[name].take(), value.clone());
    }
    base
}

pub fn encode(part: &Value) -> String {
    BASE64URL_NOPAD.encode(part.to_string().as_bytes())
}

pub fn signature(key: &KeyPair, text: &str) -> String {
    BASE64URL_NOPAD.encode(&key.sign(text.as_bytes()).unwrap())
}

/// The registered claims among `fields` go to the top level, and the rest under `nats`.
pub fn mint(issuer: &KeyPair, subject: &str, kind: &str, fields: Value) -> String {
    let mut nats = merged(json!({"type": kind, "version": 2}), fields);
    let mut body = json!({"iss": issuer.public_key(), "sub": subject, "iat": now()});
    for name in ["name", "iat", "exp", "nbf", "aud"] {
        nats.as_object_mut().unwrap().remove(name).into_iter().for_each(|value| body[name] = value);
    }
    body["nats"] = nats;
    let signed =
        format!("{}.{}", encode(&json!({"typ": "JWT", "alg": "ed25519-nkey"})), encode(&body));
    format!("{signed}.{}", signature(issuer, &signed))
}

pub fn body_of(token: &str) -> Value {
    let body = BASE64URL_NOPAD.decode(token.split('.').nth(1).unwrap().as_bytes());
    serde_json::from_slice(&body.unwrap()).unwrap()
}

/// A user token without limits, unless `claims` set some.
pub fn user_token(issuer: &KeyPair, subject: &str, claims: Value) -> String {
    mint(issuer, subject, "user", merged(json!({"subs": -1, "payload": -1}), claims))
}

pub struct Operator {
    pub key: KeyPair,
    pub system: Account,
}

impl Operator {
    pub fn new() -> Self {
        let key = KeyPair::new_operator();
        Self { system: Account::signed_by(&key), key }
    }

    pub fn account(&self) -> Account {
        Account::signed_by(&self.key)
    }

    pub fn jwt(&self, claims: Value) -> String {
        let claims = merged(json!({"system_account": self.system.id}), claims);
        mint(&self.key, &self.key.public_key(), "operator", claims)
    }

    /// Preloads the system account and `tokens`.
    pub fn config(&self, resolver: &str, tokens: &[String]) -> String {
        let system = self.system.jwt(json!({}));
        let entry = |token: &String| format!("{}: {token}\n", body_of(token)["sub"]);
        let preload: String = tokens.iter().chain([&system]).map(entry).collect();
        let operator = self.jwt(json!({}));
        format!("operator: {operator}\nresolver: {resolver}\nresolver_preload {{\n{preload}}}\n")
    }
}

pub struct Account {
    pub key: KeyPair,
    pub id: String,
    issuer: KeyPair,
}

impl Account {
    pub fn signed_by(issuer: &KeyPair) -> Self {
        let key = KeyPair::new_account();
        Self { id: key.public_key(), key, issuer: issuer.clone() }
    }

    /// A token without limits, unless `claims` set some.
    pub fn jwt(&self, claims: Value) -> String {
        let limits = json!({"conn": -1, "leaf": -1, "subs": -1, "payload": -1, "imports": -1, "exports": -1});
        mint(&self.issuer, &self.id, "account", merged(json!({"limits": limits}), claims))
    }

    pub fn user(&self, claims: Value) -> Creds {
        let key = KeyPair::new_user();
        Creds { jwt: user_token(&self.key, &key.public_key(), claims), key }
    }

    /// A user of a signing key. It has no claims but these, as a scoped user must.
    pub fn user_of(&self, signer: &KeyPair, claims: Value) -> Creds {
        let (key, claims) =
            (KeyPair::new_user(), merged(json!({"issuer_account": self.id}), claims));
        Creds { jwt: mint(signer, &key.public_key(), "user", claims), key }
    }
}

pub struct Creds {
    pub key: KeyPair,
    pub jwt: String,
}

impl Creds {
    /// Sends CONNECT and a PING, and waits for nothing.
    pub fn knock(&self, address: SocketAddr) -> Wire {
        let mut wire = Wire::open(address);
        let proof = signature(&self.key, wire.infos[0].nonce.as_ref().unwrap());
        let fields = format!(r#""jwt": "{}", "sig": "{proof}", "no_responders": true"#, self.jwt);
        wire.send(connect_line(&fields) + "PING\r\n");
        wire
    }

    /// The connection, or the line that it was refused with.
    pub fn try_login(&self, address: SocketAddr) -> Result<Wire, String> {
        let mut wire = self.knock(address);
        match wire.receive().unwrap() {
            line if line == "PONG" => Ok(wire),
            line => Err(line),
        }
    }
}
