//! The files of the status page, which are part of the binary.

use axum::http::HeaderName;
use axum::http::header::CONTENT_SECURITY_POLICY;

use super::endpoints::Reply;

pub(super) struct File {
    pub content_type: &'static str,
    text: &'static str,
}

pub(super) const HTML: File =
    File { content_type: "text/html; charset=utf-8", text: include_str!("page/index.html") };
pub(super) const STYLE: File =
    File { content_type: "text/css; charset=utf-8", text: include_str!("page/status.css") };
pub(super) const SCRIPT: File =
    File { content_type: "text/javascript; charset=utf-8", text: include_str!("page/status.js") };

/// The page shows text that clients chose. Should any ever become markup, it could do nothing.
pub(super) const POLICY: (HeaderName, &str) = (
    CONTENT_SECURITY_POLICY,
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
     base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
);

impl File {
    pub(super) fn reply(&self) -> Reply {
        Reply::new(self.content_type, self.text)
    }
}
