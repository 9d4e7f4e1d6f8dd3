//! The files of the status page, which are part of the binary.

use super::reply::Reply;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// What the page loads: path, content type and content.
pub(super) const FILES: [(&str, &str, &str); 8] = [
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/status.css", "text/css; charset=utf-8", include_str!("page/status.css")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/cluster.js", SCRIPT, include_str!("page/cluster.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/endpoints.js", SCRIPT, include_str!("page/endpoints.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
];

pub(super) fn index() -> Reply {
    Reply::new("text/html; charset=utf-8", include_str!("page/index.html"))
}
