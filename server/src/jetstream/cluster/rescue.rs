//! `META.RESCUE`: an operator's last resort when most of a cluster's nodes are gone for good.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::jetstream::account::NodeContext;
use crate::jetstream::error::ApiError;
use crate::jetstream::membership::Membership;
use crate::jetstream::request::Request;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RescueRequest {
    quorum_needed: usize,
}

/// Lets the survivors elect a meta leader among themselves.
pub(super) fn rescue(
    node: &Membership,
    context: &NodeContext,
    request: &Request,
) -> Result<Value, ApiError> {
    let RescueRequest { quorum_needed } = request.parse()?;
    let status = node.meta.status();
    let refuse = |why: &str| Err(ApiError::new(400, 10224, format_args!("rescue refused: {why}")));
    if status.leader.is_some() {
        return refuse("the meta group has a leader");
    } else if !(1..status.quorum_needed).contains(&quorum_needed) {
        return refuse("quorum_needed must be at least 1, and below the present quorum");
    }
    tracing::warn!("An operator has lowered the JetStream meta quorum to {quorum_needed}");
    node.meta.rescue(quorum_needed);
    Ok(json!({
        "server": node.name,
        "server_id": context.clients.node.id,
        "prev_quorum": status.quorum_needed,
        "new_quorum": quorum_needed,
    }))
}
