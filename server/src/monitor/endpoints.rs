//! Which path gives which snapshot, and the headers that go with it.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::query::{Listing, Query};
use super::{metrics, status_page};
use crate::snapshot::{BadOption, Observer};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// Replies are counted against [`UNREAD_MIB`] from this size.
const MIB: usize = 1 << 20;

/// What large replies may hold together while they wait for their readers.
const UNREAD_MIB: usize = 128;

type Answer = fn(&Observer, Query<'_>) -> Result<Reply, BadOption>;

const ENDPOINTS: [(&str, Answer); 15] = [
    ("/", |_, _| Ok(status_page::HTML.reply())),
    ("/status.css", |_, _| Ok(status_page::STYLE.reply())),
    ("/status.js", |_, _| Ok(status_page::SCRIPT.reply())),
    ("/healthz", |node, _| Ok(health(node))),
    ("/metrics", |node, _| Ok(Reply::new(metrics::CONTENT_TYPE, metrics::render(node)))),
    ("/varz", |node, _| json(node.varz())),
    ("/connz", |node, query| json(node.connz(query.connz()?)?)),
    ("/routez", |node, query| json(node.routez(query.listing()? != Listing::None))),
    ("/subsz", |node, query| json(node.subsz(query.subsz()?)?)),
    ("/subscriptionsz", |node, query| json(node.subsz(query.subsz()?)?)),
    ("/accountz", |node, query| json(node.accountz(&query.text("acc"))?)),
    ("/accstatz", accstatz),
    ("/jsz", |node, _| json(node.jsz())),
    ("/leafz", |node, _| json(node.leafz())),
    ("/gatewayz", |node, _| json(node.gatewayz())),
];

pub(super) fn router(observer: Arc<Observer>) -> Router {
    let options = observer.options();
    let base = options.monitor.as_ref().map_or("", |monitor| &monitor.base_path);
    // To the router, braces would start a parameter.
    let route = |path| format!("{base}{path}").replace('{', "{{").replace('}', "}}");
    let unread = Arc::new(Semaphore::new(UNREAD_MIB));
    let mut router = Router::new().without_v07_checks();
    for (path, answer) in ENDPOINTS {
        let (observer, unread) = (observer.clone(), unread.clone());
        let handler = async move |uri: Uri| {
            observer.note_http_request(path);
            let reply = answer(&observer, Query(uri.query().unwrap_or_default()));
            reply
                .unwrap_or_else(|error| Reply::error(StatusCode::BAD_REQUEST, error))
                .within(unread)
        };
        router = router.route(&route(path), get(handler));
    }
    if !base.is_empty() {
        // The page's links are relative, so its address must end in a slash.
        let redirect = Redirect::temporary(&format!("{base}/"));
        router = router.route(&route(""), get(async move || redirect));
    }
    router.fallback(async || Reply::error(StatusCode::NOT_FOUND, "no such endpoint"))
}

fn health(node: &Observer) -> Reply {
    let health = node.health();
    let status = StatusCode::from_u16(health.status_code()).expect("a standard code");
    // On one line, because probes look for `"status":"ok"`.
    Reply { status, ..Reply::new(JSON, serde_json::to_vec(&health).expect("plain data")) }
}

fn accstatz(node: &Observer, query: Query<'_>) -> Result<Reply, BadOption> {
    let includes_unused = query.flag("unused")?;
    json(node.accstatz(|_, connections| includes_unused || connections > 0))
}

/// A field to a line, as scripts that grep nats-server's replies expect.
fn json(snapshot: impl Serialize) -> Result<Reply, BadOption> {
    let mut body = Vec::with_capacity(4096);
    serde_json::to_writer_pretty(&mut body, &snapshot).expect("snapshots are plain data");
    body.push(b'\n');
    Ok(Reply::new(JSON, body))
}

pub(super) struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

impl Reply {
    pub(super) fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: StatusCode::OK, content_type, body: body.into() }
    }

    fn error(status: StatusCode, message: impl std::fmt::Display) -> Self {
        Self { status, ..Self::new(TEXT, format!("{message}\n")) }
    }

    /// Charges a large body to `unread` until it is sent. One that exceeds it all goes alone.
    fn within(self, unread: Arc<Semaphore>) -> Self {
        match unread.try_acquire_many_owned((self.body.len() / MIB).min(UNREAD_MIB) as u32) {
            Ok(_permit) => {
                Self { body: Bytes::from_owner(Charged { body: self.body, _permit }), ..self }
            }
            Err(_) => {
                Self::error(StatusCode::SERVICE_UNAVAILABLE, "too many large replies are unread")
            }
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let headers = [
            (CONTENT_TYPE, self.content_type),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            match self.content_type == status_page::HTML.content_type {
                true => status_page::POLICY,
                false => (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            },
        ];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        (self.status, headers, self.body).into_response()
    }
}

struct Charged {
    body: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
