//! What nats-server answers when JetStream, leaf nodes or gateways are off, as they are here.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Observer, Stamp};

/// `{}`.
#[derive(Serialize)]
pub(super) struct Empty {}

#[derive(Serialize)]
struct Absent<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    #[serde(flatten)]
    fields: Value,
}

impl Observer {
    pub(crate) fn jsz(&self) -> impl Serialize {
        let fields = json!({
            "disabled": true,
            "config": {"max_memory": 0, "max_storage": 0},
            "api": {"level": 0, "total": 0, "errors": 0},
            "memory": 0, "storage": 0, "reserved_memory": 0, "reserved_storage": 0,
            "accounts": 0, "ha_assets": 0, "streams": 0, "consumers": 0,
            "messages": 0, "bytes": 0, "total": 0,
        });
        Absent { stamp: self.stamp(), fields }
    }

    pub(crate) fn leafz(&self) -> impl Serialize {
        Absent { stamp: self.stamp(), fields: json!({"leafnodes": 0, "leafs": []}) }
    }

    pub(crate) fn gatewayz(&self) -> impl Serialize {
        let fields = json!({"outbound_gateways": {}, "inbound_gateways": {}});
        Absent { stamp: self.stamp(), fields }
    }
}
