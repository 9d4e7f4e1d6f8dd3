//! What snapshots show of the JWTs of users, accounts and operators.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::format::is_default;
use crate::auth::LoginDetails;
use crate::config::OperatorMode;
use crate::jwt;
use crate::resolver::AccountJwt;

#[derive(Serialize)]
pub(crate) struct LoginRow {
    #[serde(skip_serializing_if = "is_default")]
    jwt: Option<Box<str>>,
    issuer_key: Box<str>,
    #[serde(skip_serializing_if = "is_default")]
    name_tag: Box<str>,
    #[serde(skip_serializing_if = "is_default")]
    tags: Vec<String>,
}

impl LoginRow {
    pub fn new(login: &LoginDetails) -> Self {
        Self {
            jwt: login.jwt.clone(),
            issuer_key: login.issuer_key.clone(),
            name_tag: login.account_name.clone(),
            tags: login.tags.clone(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct AccountToken {
    jwt: Box<str>,
    decoded_jwt: Value,
    issuer_key: String,
    #[serde(skip_serializing_if = "is_default")]
    name_tag: String,
    #[serde(skip_serializing_if = "is_default")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    revoked_user: BTreeMap<String, Timestamp>,
}

impl AccountToken {
    pub fn new(AccountJwt { text, token, .. }: &AccountJwt) -> Self {
        let revocations = token.nats.revocations.0.iter();
        let dated = revocations
            .filter_map(|(key, &at)| Some((key.clone(), Timestamp::from_second(at).ok()?)));
        Self {
            jwt: text.clone(),
            decoded_jwt: jwt::body_of(text).unwrap_or_default(),
            issuer_key: token.iss.clone(),
            name_tag: token.name.clone(),
            tags: token.nats.tags.clone(),
            revoked_user: dated.collect(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct TrustedOperators {
    trusted_operators_jwt: Vec<String>,
    trusted_operators_claim: Vec<Value>,
}

impl TrustedOperators {
    pub fn new(OperatorMode { operators, .. }: &OperatorMode) -> Self {
        Self {
            trusted_operators_jwt: operators.clone(),
            trusted_operators_claim: operators.iter().flat_map(|it| jwt::body_of(it)).collect(),
        }
    }
}
