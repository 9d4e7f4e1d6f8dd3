//! `USER.INFO`: tells a client its user, account and permissions.

use midge_proto::Headers;
use serde::{Deserialize, Serialize};

use super::inbox::Received;
use crate::broker::REQUEST_INFO;
use crate::config::{self, Rule};
use crate::jwt;
use crate::snapshot::{Observer, is_default, text};

/// Who sent a request through an import, according to the caller's server.
#[derive(Deserialize)]
pub(super) struct Caller {
    pub acc: String,
    #[serde(default)]
    user: String,
    #[serde(default)]
    id: u64,
}

impl Caller {
    pub(super) fn of(request: &Received) -> Option<Self> {
        let headers = Headers::parse(request.headers.as_ref()?).ok()?;
        serde_json::from_slice(headers.get(REQUEST_INFO)?).ok()
    }

    pub(super) fn describe(self, node: &Observer) -> impl Serialize + use<> {
        let (Self { acc, user, id }, options) = (self, node.options());
        let client = node.context.registry.find(id);
        let login = client.and_then(|client| client.profile.lock().login.clone());
        let listed =
            options.authorization.users.iter().find(|it| it.name == user && it.account == acc);
        let permissions =
            login.as_ref().map(|it| &it.permissions).or(listed.map(|it| &it.permissions));
        let nanoseconds_left =
            |end: i64| end.saturating_sub(jwt::now()).saturating_mul(1_000_000_000);
        UserInfo {
            permissions: permissions.and_then(Option::as_ref).map(Permissions::from),
            user,
            user_name: login.as_ref().map(|it| it.user_name.clone()).unwrap_or_default(),
            account_name: login.as_ref().map_or(&*acc, |it| &it.account_name).into(),
            account: acc,
            expires: login.as_ref().and_then(|it| it.expires).map(nanoseconds_left),
        }
    }
}

#[derive(Serialize)]
struct UserInfo {
    user: String,
    #[serde(skip_serializing_if = "is_default")]
    user_name: Box<str>,
    account: String,
    account_name: String,
    #[serde(skip_serializing_if = "is_default")]
    expires: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<Permissions>,
}

#[derive(Serialize)]
struct Permissions {
    publish: Option<Rules>,
    subscribe: Option<Rules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    responses: Option<Responses>,
}

#[derive(Serialize)]
struct Rules {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    allow: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deny: Vec<String>,
}

/// -1 stands for no limit, and `ttl` is in nanoseconds.
#[derive(Serialize)]
struct Responses {
    max: i64,
    ttl: i64,
}

impl From<&config::Permissions> for Permissions {
    fn from(permissions: &config::Permissions) -> Self {
        let responses = permissions.responses.map(|responses| Responses {
            max: responses.max.map_or(-1, i64::from),
            ttl: responses.expires.and_then(|ttl| ttl.as_nanos().try_into().ok()).unwrap_or(-1),
        });
        Self {
            publish: rules(&permissions.publish),
            subscribe: rules(&permissions.subscribe),
            responses,
        }
    }
}

fn rules(rules: &config::Rules) -> Option<Rules> {
    let entry = |Rule { subject, queue }: &Rule| match queue {
        Some(queue) => format!("{} {}", text(subject.as_bytes()), text(queue.as_bytes())),
        None => text(subject.as_bytes()).into(),
    };
    let list = |list: &[Rule]| list.iter().map(entry).collect();
    (*rules != config::Rules::default())
        .then(|| Rules { allow: list(&rules.allow), deny: list(&rules.deny) })
}
