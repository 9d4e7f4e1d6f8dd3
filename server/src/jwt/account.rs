//! The claims of an account token, and of the activation tokens in its imports.
//!
//! Writers leave out zeros, so an absent limit is 0. A negative one is no limit.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::key::{AccountKey, CurveKey, UserKey};
use super::token::{Claims, optional};
use super::user::{Permissions, Rights};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    pub limits: Limits,
    /// Each key, with the template for its users if it is scoped.
    #[serde(deserialize_with = "signing_keys")]
    pub signing_keys: HashMap<AccountKey, Option<Box<Rights>>>,
    pub revocations: Revocations,
    pub default_permissions: Permissions,
    pub mappings: BTreeMap<String, Vec<MappedSubject>>,
    pub exports: Vec<Export>,
    pub imports: Vec<Import>,
    pub authorization: Authorization,
    pub trace: Option<Trace>,
    pub tags: Vec<String>,
}

impl Claims for Account {
    const TYPE: &str = "account";
    /// Any key, so that an account that has signed itself is refused as untrusted.
    type Issuer = String;
    type Subject = AccountKey;
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Limits {
    pub conn: i64,
    pub leaf: i64,
    pub subs: i64,
    pub payload: i64,
    pub imports: i64,
    pub exports: i64,
    pub wildcards: bool,
    pub disallow_bearer: bool,
    #[serde(flatten)]
    pub storage: StorageLimits,
    /// By `R1`, `R3` and so on: the number of a stream's replicas.
    pub tiered_limits: BTreeMap<String, StorageLimits>,
}

/// The limits on JetStream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct StorageLimits {
    pub mem_storage: i64,
    pub disk_storage: i64,
    pub streams: i64,
    pub consumer: i64,
    pub max_ack_pending: i64,
    pub mem_max_stream_bytes: i64,
    pub disk_max_stream_bytes: i64,
    pub max_bytes_required: bool,
}

/// By public key, or `*` for all: the latest time of issue that is revoked.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Revocations(pub BTreeMap<String, i64>);

impl Revocations {
    pub fn include(&self, key: &str, issued_at: i64) -> bool {
        [key, "*"].into_iter().filter_map(|key| self.0.get(key)).any(|&until| issued_at <= until)
    }
}

#[derive(Deserialize)]
pub(crate) struct MappedSubject {
    pub subject: String,
    /// 0 stands for 100.
    #[serde(default)]
    pub weight: u8,
    #[serde(default, deserialize_with = "optional")]
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Stream,
    Service,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) enum ResponseType {
    #[serde(alias = "")]
    Singleton,
    Stream,
    Chunked,
}

#[derive(Deserialize)]
pub(crate) struct Export {
    pub subject: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default)]
    pub token_req: bool,
    /// Counted from 1; 0 is none.
    #[serde(default)]
    pub account_token_position: usize,
    #[serde(default)]
    pub revocations: Revocations,
    pub response_type: Option<ResponseType>,
    /// In nanoseconds; 0 asks for the default.
    #[serde(default)]
    pub response_threshold: u64,
    pub service_latency: Option<de::IgnoredAny>,
    #[serde(default)]
    pub allow_trace: bool,
}

#[derive(Deserialize)]
pub(crate) struct Import {
    pub account: AccountKey,
    pub subject: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default, deserialize_with = "optional")]
    pub local_subject: Option<String>,
    /// For a stream, a prefix. For a service, the exporter's subject; `subject` is then the local one.
    #[serde(default, deserialize_with = "optional")]
    pub to: Option<String>,
    /// An [`Activation`].
    #[serde(default, deserialize_with = "optional")]
    pub token: Option<String>,
    #[serde(default)]
    pub share: bool,
    #[serde(default)]
    pub allow_trace: bool,
}

/// Auth callout, which is on if there are `auth_users`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Authorization {
    pub auth_users: Vec<UserKey>,
    /// Account keys, or `*` for any.
    pub allowed_accounts: Vec<String>,
    #[serde(deserialize_with = "optional")]
    pub xkey: Option<CurveKey>,
}

#[derive(Deserialize)]
pub(crate) struct Trace {
    pub dest: String,
    /// 0 stands for 100.
    #[serde(default)]
    pub sampling: u8,
}

/// An exporter's permission for one account to import a subject.
#[derive(Deserialize)]
pub(crate) struct Activation {
    pub subject: String,
    pub kind: Kind,
    /// The exporter, if a signing key has issued the token.
    #[serde(default, deserialize_with = "optional")]
    pub issuer_account: Option<AccountKey>,
}

impl Claims for Activation {
    const TYPE: &str = "activation";
    type Issuer = AccountKey;
    type Subject = AccountKey;
}

fn signing_keys<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<HashMap<AccountKey, Option<Box<Rights>>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Scope {
        UserScope {
            key: AccountKey,
            #[serde(default)]
            template: Box<Rights>,
        },
    }
    let read = |entry: Value| match entry {
        Value::String(_) => AccountKey::deserialize(entry).map(|key| (key, None)),
        _ => Scope::deserialize(entry)
            .map(|Scope::UserScope { key, template }| (key, Some(template))),
    };
    let entries = Vec::<Value>::deserialize(deserializer)?.into_iter().map(read);
    let keys: Result<_, _> = entries.collect();
    keys.map_err(|error| de::Error::custom(format_args!("in `signing_keys`: {error}")))
}
