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
    subject
        .as_bytes()
        .strip_prefix(b"$JS.")
        .is_some_and(|rest| !rest.starts_with(b"EVENT.") && !is_copy_inbox(rest))
}

/// Whether what follows `$JS.` is where a mirror or a source takes deliveries: `M.<id>` or `S.<id>`.
#[inline]
fn is_copy_inbox(rest: &[u8]) -> bool {
    matches!(rest, [b'M' | b'S', b'.', id @ ..] if !id.contains(&b'.'))
}

/// Subjects that a mirror or a source may reach. A stream's config chooses their prefix, so of
/// JetStream's API only the creation and deletion of consumers is open.
pub(super) fn is_open_to_copier(subject: Subject<&[u8]>) -> bool {
    let mut call = subject.tokens().skip_while(|&token| token != b"API").skip(1);
    let is_consumer_call =
        matches!((call.next(), call.next()), (Some(b"CONSUMER"), Some(b"CREATE" | b"DELETE")));
    let is_answer =
        [&b"$JS.FC."[..], b"$JS.ACK."].iter().any(|it| subject.as_bytes().starts_with(it));
    !is_closed_to_clients(subject) && (is_consumer_call || is_answer || !is_closed_to_node(subject))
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
