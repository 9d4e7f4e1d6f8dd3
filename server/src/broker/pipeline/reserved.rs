//! The subjects that belong to servers.

use midge_proto::Subject;

use crate::broker::shared::IMPORTED_REPLY;

/// Subjects that nats-server uses between servers. A client must not reach them through a route.
#[inline(always)]
pub(super) fn is_closed_to_clients(subject: Subject<&[u8]>) -> bool {
    matches!(subject.as_bytes(), [b'$', b'N', b'R', b'G', b'.', ..]) || is_gateway_reply(subject)
}

/// Reply subjects that only a server may give a message.
#[inline]
pub(super) fn is_server_reply(reply: Subject<&[u8]>) -> bool {
    reply.as_bytes().starts_with(IMPORTED_REPLY.as_bytes())
        || matches!(reply.as_bytes(), [b'$', b'J', b'S', b'.', _, ..])
        || is_gateway_reply(reply)
}

/// Subjects that the node's own messages never reach. Clients choose where replies, deliveries
/// and trace reports go, and must not be able to make the node call JetStream for them.
#[inline(always)]
pub(super) fn is_closed_to_node(subject: Subject<&[u8]>) -> bool {
    subject.as_bytes().strip_prefix(b"$JS.").is_some_and(|rest| !rest.starts_with(b"EVENT."))
}

/// Whether a response on this reply subject would be a request to JetStream.
#[inline]
pub(super) fn is_api_call(reply: Subject<&[u8]>) -> bool {
    let mut tokens = reply.tokens();
    tokens.next() == Some(b"$JS")
        && match tokens.next() {
            Some(b"ACK" | b"FC") => false,
            second => second == Some(b"API") || tokens.next() == Some(b"API"),
        }
}

#[inline(always)]
fn is_gateway_reply(subject: Subject<&[u8]>) -> bool {
    matches!(
        subject.as_bytes(),
        [b'$', b'G', b'R', b'.', _, ..] | [b'_', b'G', b'R', b'_', b'.', _, ..]
    )
}
