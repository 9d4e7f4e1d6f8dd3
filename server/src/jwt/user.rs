//! The claims of a user token, which a scoped signing key's template has too.

use ipnet::IpNet;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, de};

use super::key::{AccountKey, UserKey};
use super::token::{Claims, optional};

#[derive(Deserialize)]
pub(crate) struct User {
    /// The account, if a signing key has issued the token.
    #[serde(default, deserialize_with = "optional")]
    pub issuer_account: Option<AccountKey>,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub rights: Rights,
}

impl Claims for User {
    const TYPE: &str = "user";
    type Issuer = AccountKey;
    type Subject = UserKey;
}

/// What a user may do, and from where and when.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Rights {
    #[serde(flatten)]
    pub permissions: Permissions,
    /// A negative limit is none. An absent one is 0 in a token, and none in a template.
    pub subs: Option<i64>,
    pub payload: Option<i64>,
    data: Option<i64>,
    #[serde(deserialize_with = "networks")]
    pub src: Vec<IpNet>,
    pub times: Vec<TimeRange>,
    /// `None` is the server's own zone.
    #[serde(deserialize_with = "zone")]
    pub times_location: Option<TimeZone>,
    pub allowed_connection_types: Vec<String>,
    pub bearer_token: bool,
    pub proxy_required: bool,
}

impl Rights {
    /// Whether they claim nothing, as the token of a scoped user must.
    pub fn are_empty(&self) -> bool {
        let [subs, payload, data] =
            [self.subs, self.payload, self.data].map(|limit| limit.filter(|&it| it != 0));
        Self { subs, payload, data, ..self.clone() } == Self::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Permissions {
    #[serde(rename = "pub")]
    pub publish: SubjectLists,
    #[serde(rename = "sub")]
    pub subscribe: SubjectLists,
    pub resp: Option<Responses>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SubjectLists {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

/// 0 asks for the default, and a negative number for no limit. `ttl` is in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Responses {
    pub max: i64,
    pub ttl: i64,
}

/// A start after the end spans midnight.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct TimeRange {
    pub start: Time,
    pub end: Time,
}

fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        List(Vec<String>),
        WithCommas(String),
    }
    let entries = match Written::deserialize(deserializer)? {
        Written::List(entries) => entries,
        Written::WithCommas(text) => text.split_terminator(',').map(String::from).collect(),
    };
    let not_a_network =
        |text| de::Error::custom(format_args!("{text:?} in `src` is no CIDR block"));
    entries.into_iter().map(|text| text.trim().parse().map_err(|_| not_a_network(text))).collect()
}

fn zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TimeZone>, D::Error> {
    match &*String::deserialize(deserializer)? {
        "" | "Local" => Ok(None),
        name => TimeZone::get(name).map(Some).map_err(de::Error::custom),
    }
}
