//! `USER.INFO`: tells a client its user, account and permissions.

use midge_proto::Headers;
use serde::{Deserialize, Serialize};

use super::inbox::Received;
use crate::broker::REQUEST_INFO;
use crate::config::{self, Options, Rule};
use crate::snapshot::text;

/// Who sent a request through an import, according to the caller's server.
#[derive(Deserialize)]
pub(super) struct Caller {
    pub acc: String,
    #[serde(default)]
    user: String,
}

impl Caller {
    pub(super) fn of(request: &Received) -> Option<Self> {
        let headers = Headers::parse(request.headers.as_ref()?).ok()?;
        serde_json::from_slice(headers.get(REQUEST_INFO)?).ok()
    }

    pub(super) fn describe(self, options: &Options) -> impl Serialize + use<> {
        let Self { acc, user } = self;
        let known =
            options.authorization.users.iter().find(|it| it.name == user && it.account == acc);
        let permissions = known.and_then(|it| it.permissions.as_ref()).map(Permissions::from);
        UserInfo { user, account_name: acc.clone(), account: acc, permissions }
    }
}

#[derive(Serialize)]
struct UserInfo {
    user: String,
    account: String,
    account_name: String,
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
