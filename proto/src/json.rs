//! The JSON documents of `INFO` and `CONNECT`, for client ports and routes.
//!
//! Reading is as lenient as nats-server's: keys match in any case, the last of a repeated key
//! counts, null counts as absent, and text that is not Unicode gets replacement characters.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Buffer, Control, Encode};

/// A password or token. `Debug` hides it, and it has no `Display`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The text, for the code that has to check or send it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[REDACTED]")
    }
}

/// The JSON of an `INFO` or `CONNECT` is malformed, or a field has the wrong type.
///
/// It gives the position only, since the text may hold a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("invalid JSON at byte {column}")]
pub struct JsonError {
    column: usize,
}

/// Declares a document. Fields at their default are not written, unless marked `always`.
macro_rules! document {
    (
        $(#[$doc:meta])* $name:ident as $verb:ident {
            always { $($(#[$always_doc:meta])* $always:ident: $always_type:ty,)* }
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$doc])*
        ///
        /// Fields are added as the protocol grows, so end a literal with `..Default::default()`.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
        pub struct $name {
            $(
                $(#[$always_doc])*
                pub $always: $always_type,
            )*
            $(
                $(#[$field_doc])*
                #[serde(skip_serializing_if = "is_default")]
                pub $field: $type,
            )*
        }

        impl $name {
            /// Reads the JSON of the operation. Unknown fields are ignored.
            pub fn parse(json: &[u8]) -> Result<Self, JsonError> {
                let text = replace_lone_surrogates(String::from_utf8_lossy(json));
                serde_json::from_str::<Option<Self>>(&text)
                    .map(Option::unwrap_or_default)
                    .map_err(|error| JsonError { column: error.column() })
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Fields;

                impl<'de> Visitor<'de> for Fields {
                    type Value = $name;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str("an object")
                    }

                    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<$name, M::Error> {
                        let names = KeyAmong(&[$(stringify!($always),)* $(stringify!($field),)*]);
                        let mut document = $name::default();
                        while let Some(name) = map.next_key_seed(names)? {
                            match name {
                                $(Some(stringify!($always)) => read(&mut map, &mut document.$always)?,)*
                                $(Some(stringify!($field)) => read(&mut map, &mut document.$field)?,)*
                                _ => _ = map.next_value::<IgnoredAny>()?,
                            }
                        }
                        Ok(document)
                    }
                }

                deserializer.deserialize_map(Fields)
            }
        }

        impl Encode for $name {
            fn encode_head(&self, out: &mut impl Buffer) -> Option<&[u8]> {
                let mut json = Vec::with_capacity(512);
                serde_json::to_writer(&mut json, self).expect("plain fields always serialise");
                Control::$verb(&json).encode(out);
                None
            }
        }
    };
}

document! {
    /// What a server says about itself, to a client or to a peer.
    Info as Info {
        always {
            /// New at every start.
            server_id: String,
            /// The configured name, else the id.
            server_name: String,
            /// The nats-server release whose protocol is spoken, as `x.y.z`.
            version: String,
            /// To clients, 1 if no-echo works. On routes, 2 or more for the 2.x dialect.
            proto: i32,
            /// The runtime's version. Some clients insist on the field.
            go: String,
            /// The listener's host, as configured or advertised.
            host: String,
            /// The listener's port.
            port: u16,
            /// Whether messages may have headers.
            headers: bool,
            /// The largest message accepted, headers included.
            max_payload: usize,
        }
        /// midge's own version.
        midge_version: Option<String>,
        /// The server's number for this connection.
        client_id: Option<u64>,
        /// The client's address as the server sees it.
        client_ip: Option<String>,
        /// CONNECT must carry credentials.
        auth_required: bool,
        /// The text that an NKey must sign.
        nonce: Option<String>,
        /// The connection must use TLS.
        tls_required: bool,
        /// The TLS handshake needs a client certificate.
        tls_verify: bool,
        /// The connection may use TLS.
        tls_available: bool,
        /// The server has JetStream.
        jetstream: bool,
        /// The highest level of the JetStream API that it has.
        api_lvl: Option<u32>,
        /// Its JetStream domain.
        domain: Option<String>,
        /// The cluster's name.
        cluster: Option<String>,
        /// The name was made up, and yields to a configured one.
        cluster_dynamic: bool,
        /// `host:port` of client listeners: to a client the cluster's, to a peer the sender's.
        connect_urls: Vec<String>,
        /// Like `connect_urls`, for WebSocket listeners.
        ws_connect_urls: Vec<String>,
        /// The server is in lame duck mode and will close this connection.
        ldm: bool,
        /// This INFO follows the first PONG and describes the authenticated connection.
        connect_info: bool,
        /// The account that the connection is in.
        remote_account: Option<String>,
        /// The connection's account is the system account.
        acc_is_sys: bool,
        /// Routes: the URL at which to dial the node.
        ip: Option<String>,
        /// Routes: the interest that the node announces. Leaf links: what the dialler may receive.
        import: Option<SubjectRules>,
        /// Routes: the interest that the node accepts. Leaf links: what the dialler may send.
        export: Option<SubjectRules>,
        /// Routes: the connection is meant for this account alone.
        route_account: Option<String>,
        /// Routes: the node reads `LS+`, `LS-` and `LMSG`, which name a leaf node's cluster.
        lnoc: bool,
        /// Routes: its `LS-` names that cluster too.
        lnocu: bool,
        /// Routes: it takes `LS+` for a leaf node that is in no cluster.
        ln: bool,
        /// Routes: where other clusters dial the node, if it has gateways.
        gateway_url: Option<String>,
        /// Routes: the dialects that a midge node speaks; 1 is gnatsd's and 2 is nats-server's.
        route_dialects: Vec<u8>,
        /// `host:port` of leaf listeners: to a leaf the cluster's, to a peer the sender's.
        leafnode_urls: Vec<String>,
        /// Leaf links: a second INFO, with `connect_info`, confirms the login.
        info_on_connect: bool,
        /// Leaf links: the sender's setting for compression, such as `s2_auto`.
        compression: Option<String>,
    }
}

document! {
    /// How a client or a dialling peer opens a connection.
    ///
    /// An absent `verbose`, `pedantic` or `echo` means **true**.
    Connect as Connect {
        always {}
        /// Acknowledge each accepted operation with `+OK`.
        verbose: Option<bool>,
        /// Report publishes on subjects that are not literal.
        pedantic: Option<bool>,
        /// Deliver this connection's publishes to its own subscriptions.
        echo: Option<bool>,
        /// The sender understands headers.
        headers: Option<bool>,
        /// Answer a request that nobody hears with status 503.
        no_responders: Option<bool>,
        /// 1 accepts further INFOs.
        protocol: Option<i64>,
        /// The sender insists on TLS.
        tls_required: bool,
        /// A client's name for monitoring; a peer's server id.
        name: Option<String>,
        /// The client library's language. Peers leave it out.
        lang: Option<String>,
        /// The client library's version.
        version: Option<String>,
        /// The token.
        auth_token: Option<Secret>,
        /// The user name.
        user: Option<String>,
        /// The password.
        pass: Option<Secret>,
        /// The public NKey.
        nkey: Option<String>,
        /// The signature of INFO's nonce, in base64.
        sig: Option<Secret>,
        /// The user JWT of a credentials file.
        jwt: Option<Secret>,
        /// Obsolete: servers refuse a connection that names its own account.
        account: Option<String>,
        /// Obsolete, like `account`.
        new_account: bool,
        /// Routes: the dialler's cluster name.
        cluster: Option<String>,
        /// Routes: that name was made up.
        cluster_dynamic: bool,
        /// Routes: as in [`Info`].
        lnoc: bool,
        /// Leaf links: the dialler's id.
        server_id: Option<String>,
        /// Leaf links: its own name for the account that the link carries.
        remote_account: Option<String>,
        /// Leaf links: subjects that it does not want to be sent.
        deny_pub: Vec<String>,
        /// Leaf links: it is the hub, although it dials.
        is_hub: bool,
        /// Leaf links: it wants to know nothing of the acceptor's other links.
        isolate: bool,
        /// Leaf links: it has JetStream.
        jetstream: bool,
        /// Leaf links: its JetStream domain.
        domain: Option<String>,
        /// Leaf links: its own version, if it is a midge node.
        midge_version: Option<String>,
        /// Leaf links: the largest message that a midge node accepts.
        max_payload: Option<usize>,
    }
}

/// Subjects allowed and denied, as a route's INFO lists them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubjectRules {
    /// If not empty, only these filters are allowed.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// These filters are denied, whatever `allow` says.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
}

/// Reads a key, and finds it among these names in any case.
#[derive(Clone, Copy)]
struct KeyAmong(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for KeyAmong {
    type Value = Option<&'static str>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for KeyAmong {
    type Value = Option<&'static str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().copied().find(|name| name.eq_ignore_ascii_case(key)))
    }
}

/// Overwrites `field` with the map's next value, unless that is null.
fn read<'de, M: MapAccess<'de>, T: Deserialize<'de>>(
    map: &mut M,
    field: &mut T,
) -> Result<(), M::Error> {
    if let Some(value) = map.next_value()? {
        *field = value;
    }
    Ok(())
}

/// JavaScript writes half of a surrogate pair as an escape, for a name that was cut inside an
/// emoji. serde_json refuses that, so such escapes become `\ufffd`.
fn replace_lone_surrogates(mut text: Cow<'_, str>) -> Cow<'_, str> {
    const ESCAPE_LEN: usize = r"\ufffd".len();
    let code_at = |text: &str, at: usize| {
        u16::from_str_radix(text.get(at..at + ESCAPE_LEN)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut next = 0;
    while let Some(offset) =
        text.as_bytes().get(next..).and_then(|rest| memchr::memchr(b'\\', rest))
    {
        let at = next + offset;
        next = at + 2;
        match (code_at(&text, at), code_at(&text, at + ESCAPE_LEN)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => next = at + 2 * ESCAPE_LEN,
            (Some(0xD800..0xE000), _) => {
                text.to_mut().replace_range(at..at + ESCAPE_LEN, r"\ufffd");
            }
            _ => {}
        }
    }
    text
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
