//! The encoding that all tokens share: `header.body.signature`.

use std::fmt::Display;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use jiff::Timestamp;
use nkeys::KeyPair;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::error::{Invalid, invalid};
use super::key::is_signed_by;

pub(crate) const MAX_TOKEN_LEN: usize = 1 << 20;

const VERSION: i64 = 2;

/// What one kind of token holds under `nats`.
pub(crate) trait Claims: DeserializeOwned {
    /// The value of `nats.type`.
    const TYPE: &str;
    type Issuer: DeserializeOwned;
    type Subject: DeserializeOwned;
}

/// A token whose issuer has signed it. Times are Unix seconds, and 0 is none.
#[derive(Deserialize)]
#[serde(bound = "")]
pub(crate) struct Token<C: Claims> {
    pub iss: C::Issuer,
    pub sub: C::Subject,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub aud: String,
    #[serde(default)]
    pub iat: i64,
    #[serde(default)]
    exp: i64,
    #[serde(default)]
    nbf: i64,
    pub nats: C,
}

/// The present, as tokens count it.
pub(crate) fn now() -> i64 {
    Timestamp::now().as_second()
}

impl<C: Claims> Token<C> {
    /// Checks a signature, so keep it off the I/O threads.
    pub fn decode(text: &str) -> Result<Self, Invalid> {
        let [header, body, signature] = parts(text)?;
        check_header(header)?;
        let mut claims = parse_object(body)?;
        let is_version_1 = claims["type"].as_str().is_some_and(|kind| !kind.is_empty());
        let signed = if is_version_1 { body } else { &text[..header.len() + 1 + body.len()] };
        if !is_signed_by(claims["iss"].as_str().unwrap_or_default(), signed, signature) {
            return Err(invalid!("its signature is not its issuer's"));
        }
        if is_version_1 {
            upgrade(&mut claims);
        }
        let (kind, version) = (&claims["nats"]["type"], &claims["nats"]["version"]);
        if !version.is_null() && version.as_i64().is_none_or(|version| version > VERSION) {
            return Err(invalid!("its version, {version}, is not supported"));
        }
        if kind.as_str().unwrap_or_default() != C::TYPE {
            return Err(invalid!("its type is {kind}, not {:?}", C::TYPE));
        }
        serde_json::from_value(claims).map_err(Invalid::new)
    }

    /// The first second in which the token has expired.
    pub fn end(&self) -> Option<i64> {
        (self.exp > 0).then(|| self.exp.saturating_add(1))
    }

    pub fn has_expired(&self, now: i64) -> bool {
        self.end().is_some_and(|end| now >= end)
    }

    pub fn is_in_date(&self, now: i64) -> bool {
        now >= self.nbf && !self.has_expired(now)
    }

    /// The next second after `now` in which the token becomes valid or expires.
    pub fn next_change(&self, now: i64) -> Option<i64> {
        [Some(self.nbf), self.end()].into_iter().flatten().find(|&moment| moment > now)
    }

    /// The error completes a sentence about the token.
    pub fn check_dates(&self, now: i64) -> Result<(), Invalid> {
        let date = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        match self.is_in_date(now) {
            true => Ok(()),
            false if now < self.nbf => Err(invalid!("is not valid before {}", date(self.nbf))),
            false => Err(invalid!("expired at {}", date(self.exp))),
        }
    }
}

/// A token's body as JSON, without a look at its signature.
pub(crate) fn body_of(text: &str) -> Result<Value, Invalid> {
    parse_object(parts(text)?[1])
}

/// Signs `claims`, a JSON object, and fills in its `iss`, `iat` and `jti`.
pub(crate) fn encode(mut claims: Value, issuer: &KeyPair) -> String {
    claims["iss"] = issuer.public_key().into();
    claims["iat"] = now().into();
    let hash = digest(&SHA256, claims.to_string().as_bytes());
    claims["jti"] = BASE32_NOPAD.encode(hash.as_ref()).into();
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    let signature = issuer.sign(signed.as_bytes()).expect("the issuer has its seed");
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature))
}

/// Deserialises a text that writers may leave empty in place of leaving it out.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?;
    (!text.is_empty()).then(|| text.parse().map_err(de::Error::custom)).transpose()
}

fn parts(text: &str) -> Result<[&str; 3], Invalid> {
    if text.len() > MAX_TOKEN_LEN {
        return Err(invalid!("it is longer than {MAX_TOKEN_LEN} bytes"));
    }
    let parts: Vec<_> = text.splitn(4, '.').collect();
    parts.try_into().map_err(|_| invalid!("it is not a JWT, which has three parts"))
}

fn check_header(encoded: &str) -> Result<(), Invalid> {
    let header = parse_object(encoded)?;
    let says = |field, text| header[field].as_str().is_some_and(|it| it.eq_ignore_ascii_case(text));
    if says("typ", "JWT") && (says("alg", "ed25519-nkey") || says("alg", "ed25519")) {
        Ok(())
    } else {
        Err(invalid!("its header does not say JWT and ed25519-nkey"))
    }
}

fn parse_object(encoded: &str) -> Result<Value, Invalid> {
    let json = BASE64URL_NOPAD.decode(encoded.as_bytes()).map_err(|_| invalid!("bad base64url"))?;
    let object = serde_json::from_slice(&json).map_err(|_| invalid!("a part is no JSON object"))?;
    let mut value = Value::Object(object);
    drop_nulls(&mut value);
    Ok(value)
}

/// Go writes `null` for a member that is unset. serde_json bounds the depth.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Rewrites the body of a version 1 token as version 2 has it.
fn upgrade(claims: &mut Value) {
    let mut nats = claims["nats"].as_object().cloned().unwrap_or_default();
    // An activation's `nats.type` was its kind of import.
    if let Some(kind) = nats.remove("type") {
        nats.insert("kind".into(), kind);
    }
    for moved in ["type", "tags", "issuer_account"] {
        nats.extend(claims.get(moved).map(|value| (moved.into(), value.clone())));
    }
    if claims["type"] == "user" {
        for limit in ["subs", "payload", "data"] {
            nats.entry(limit).or_insert((-1).into());
        }
    }
    claims["nats"] = nats.into();
}
