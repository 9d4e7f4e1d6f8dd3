//! What nats-server answers when leaf nodes or gateways are off, as they are here.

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
    pub(crate) fn gatewayz(&self) -> impl Serialize {
        let fields = json!({"outbound_gateways": {}, "inbound_gateways": {}});
        Absent { stamp: self.stamp(), fields }
    }
}
