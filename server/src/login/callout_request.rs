//! What a callout service is told about a server and a connection.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::applicant::Applicant;
use crate::broker::Broker;
use crate::jwt::{Token, User};
use crate::transport::TlsDetails;

/// The `nats` member of a request, without the keys that are made for it. In operator mode,
/// `sentinel` is the user whose account asks.
pub(super) fn describe(
    applicant: &Applicant<'_>,
    sentinel: Option<&Token<User>>,
    broker: &Broker,
) -> Value {
    let (evidence, entrance) =
        (applicant.credentials.evidence(), applicant.authenticator.entrance());
    let (server, cluster) = broker.identity();
    let connect = applicant.connect.cloned().unwrap_or_default();
    let user = sentinel.map(|user| user.sub.as_str()).or(applicant.credentials.user_name());
    let is_signed = !evidence.signature.expose().is_empty();
    let jwt = match (evidence.jwt.expose(), &applicant.options.authorization.operator) {
        ("", Some(mode)) => mode.default_sentinel.as_ref().map_or("", |it| it.expose()),
        (presented, _) => presented,
    };
    let mut request = json!({
        "type": "authorization_request",
        "version": 2,
        "server_id": {
            "name": server.name,
            "host": server.host,
            "id": server.id,
            "version": server.version,
            "cluster": cluster,
            "tags": applicant.options.tags,
        },
        "client_info": {
            "host": applicant.address.ip().to_canonical(),
            "id": applicant.id,
            "user": user,
            "name": connect.name,
            "tags": sentinel.map(|user| &user.nats.tags),
            "name_tag": sentinel.map(|user| &user.name),
            "kind": if entrance.is_leaf() { "Leafnode" } else { "Client" },
            "type": if entrance.is_websocket() { "websocket" } else { "nats" },
            "nonce": is_signed.then_some(&evidence.nonce),
        },
        "connect_opts": {
            "jwt": jwt,
            "nkey": evidence.nkey,
            "sig": evidence.signature.expose(),
            "auth_token": evidence.token.expose(),
            "user": evidence.user,
            "pass": evidence.password.expose(),
            "name": connect.name,
            "lang": connect.lang,
            "version": connect.version,
            "protocol": connect.protocol.unwrap_or_default(),
        },
        "client_tls": applicant.tls.as_deref().map(describe_tls),
    });
    drop_unset(&mut request);
    request
}

/// The chain holds the client's certificate alone. The others that a client sends need not be the
/// ones that it was verified by, so a service must not see them as verified.
fn describe_tls(tls: &TlsDetails) -> Value {
    let chains = tls.certificate_der.as_ref().map(|der| {
        let lines: Vec<_> = der.chunks(48).map(|line| BASE64.encode(line)).collect();
        [[format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        )]]
    });
    json!({"version": tls.version, "cipher": tls.cipher_suite, "verified_chains": chains})
}

fn drop_unset(value: &mut Value) {
    if let Value::Object(members) = value {
        members.retain(|_, member| {
            drop_unset(member);
            !(member.is_null() || *member == "" || member.as_array().is_some_and(Vec::is_empty))
        });
    }
}
