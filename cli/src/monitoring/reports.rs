//! The fields of the monitoring reports that we show. Old servers lack some, so most may be absent.

use serde::{Deserialize, Deserializer};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Varz {
    pub(crate) server_id: String,
    pub(crate) server_name: String,
    version: String,
    midge_version: Option<String>,
    pub(crate) uptime: String,
    pub(crate) cpu: f64,
    pub(crate) mem: u64,
    pub(crate) connections: u64,
    pub(crate) subscriptions: u64,
    pub(crate) slow_consumers: u64,
    pub(crate) remotes: u64,
    pub(crate) in_msgs: u64,
    pub(crate) out_msgs: u64,
    pub(crate) in_bytes: u64,
    pub(crate) out_bytes: u64,
}

impl Varz {
    pub(crate) fn name(&self) -> &str {
        if self.server_name.is_empty() { &self.server_id } else { &self.server_name }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.server_name == name || self.server_id == name
    }

    pub(crate) fn version(&self) -> String {
        self.midge_version
            .as_ref()
            .map_or(self.version.clone(), |version| format!("midge {version}"))
    }
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Connz {
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(crate) connections: Vec<Connection>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Connection {
    pub(crate) cid: u64,
    pub(crate) ip: String,
    pub(crate) port: u16,
    pub(crate) name: String,
    pub(crate) lang: String,
    pub(crate) rtt: String,
    pub(crate) uptime: String,
    pub(crate) subscriptions: u64,
    pub(crate) pending_bytes: u64,
    pub(crate) in_msgs: u64,
    pub(crate) out_msgs: u64,
    pub(crate) in_bytes: u64,
    pub(crate) out_bytes: u64,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Routez {
    pub(super) server_id: String,
    /// A peer may have several, since nats-server pools them.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(crate) routes: Vec<Route>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Route {
    pub(crate) remote_id: String,
    pub(crate) remote_name: String,
    pub(crate) rtt: String,
}

/// Go writes an empty list as `null`.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    json: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}
