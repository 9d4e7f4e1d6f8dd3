//! Stands in for a connection's read loop where a session has no socket.

use bytes::Bytes;

use crate::transport::Consumed;

/// Adds `bytes` to the `unread` input, and has `read` take all the whole frames of it.
pub(crate) fn feed(unread: &mut Vec<u8>, bytes: &[u8], mut read: impl FnMut(&Bytes) -> Consumed) {
    unread.extend_from_slice(bytes);
    while !unread.is_empty() {
        let consumed = read(&Bytes::copy_from_slice(unread));
        let (Consumed::All { used, .. } | Consumed::Part { used }) = consumed;
        unread.drain(..used);
        if matches!(consumed, Consumed::All { .. }) {
            break;
        }
    }
}
