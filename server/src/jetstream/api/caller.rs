//! Who made a call, as its audit advisory shows it.

use midge_proto::{Headers, Message};
use serde_json::{Value, json};

use crate::broker::{Profile, REQUEST_INFO};
use crate::client::ClientContext;

/// A caller from another account is described only as far as its import shares.
pub(super) fn describe(
    message: &Message<'_>,
    client: Option<u64>,
    clients: &ClientContext,
) -> Option<Value> {
    if let Some(info) = Headers::lenient(message.headers.unwrap_or_default()).get(REQUEST_INFO) {
        return serde_json::from_slice(info).ok();
    }
    let client = clients.registry.find(client?)?;
    let Profile { account, user, name, lang, version, .. } = client.profile.lock().clone();
    let mut fields = json!({
        "start": client.start,
        "host": client.address.ip(),
        "id": client.id,
        "acc": account,
        "user": user,
        "name": name,
        "lang": lang,
        "ver": version,
        "server": clients.node.name,
        "kind": "Client",
        "client_type": client.kind(),
    });
    fields.as_object_mut()?.retain(|_, value| !value.is_null());
    Some(fields)
}
