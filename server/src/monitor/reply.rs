//! An HTTP reply, and the headers that go with it.

use std::fmt::Display;
use std::sync::Arc;

use axum::http::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) const JSON: &str = "application/json";

/// The status page shows text that clients chose. This policy disarms any that becomes markup.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The total size of the replies of 1 MiB or more that may wait for their readers.
const MAX_UNREAD_MIB: usize = 128;

pub(super) struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

impl Reply {
    pub(super) fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: StatusCode::OK, content_type, body: body.into() }
    }

    /// Writes one field on each line, as scripts that grep nats-server's replies expect.
    pub(super) fn json(snapshot: impl Serialize) -> Self {
        let mut body = Vec::with_capacity(4096);
        serde_json::to_writer_pretty(&mut body, &snapshot).expect("snapshots are plain data");
        body.push(b'\n');
        Self::new(JSON, body)
    }

    pub(super) fn error(status: StatusCode, message: impl Display) -> Self {
        Self::new("text/plain; charset=utf-8", format!("{message}\n")).with_status(status)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let access = match self.content_type.starts_with("text/html") {
            true => (CONTENT_SECURITY_POLICY, PAGE_POLICY),
            false => (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        };
        let headers =
            [(CONTENT_TYPE, self.content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), access];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        (self.status, headers, self.body).into_response()
    }
}

/// Bounds the memory that slow readers of large replies can hold.
#[derive(Clone)]
pub(super) struct Unread(Arc<Semaphore>);

impl Unread {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNREAD_MIB)))
    }

    /// Counts the body until it is sent. A body over the whole bound is admitted only alone.
    pub(super) fn admit(self, reply: Reply) -> Reply {
        let size = (reply.body.len() >> 20).min(MAX_UNREAD_MIB);
        match self.0.try_acquire_many_owned(size as u32) {
            Ok(_permit) => {
                Reply { body: Bytes::from_owner(Counted { body: reply.body, _permit }), ..reply }
            }
            Err(_) => {
                Reply::error(StatusCode::SERVICE_UNAVAILABLE, "too many large replies are unread")
            }
        }
    }
}

struct Counted {
    body: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_replies_wait_their_turn_and_small_ones_never_do() {
        let unread = Unread::new();
        let admit = |size| unread.clone().admit(Reply::new(JSON, vec![0; size]));
        let huge = admit((MAX_UNREAD_MIB + 1) << 20);
        assert_eq!(huge.status, StatusCode::OK);
        assert_eq!(admit(1 << 20).status, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(admit(1000).status, StatusCode::OK);
        drop(huge);
        assert_eq!(admit(1 << 20).status, StatusCode::OK);
    }
}
