//! Which path gives which snapshot.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;

use super::query::{Listing, Query};
use super::reply::{JSON, Reply, Unread};
use super::{metrics, status_page};
use crate::snapshot::{BadOption, Observer};

type Answer = fn(&Observer, Query<'_>) -> Result<Reply, BadOption>;

const ENDPOINTS: [(&str, Answer); 13] = [
    ("/", |_, _| Ok(status_page::index())),
    ("/healthz", |node, _| Ok(health(node))),
    ("/metrics", |node, _| Ok(metrics::render(node))),
    ("/varz", |node, _| Ok(Reply::json(node.varz()))),
    ("/connz", |node, query| node.connz(query.connz()?).map(Reply::json)),
    ("/routez", |node, query| Ok(Reply::json(node.routez(query.listing()? != Listing::None)))),
    ("/subsz", |node, query| node.subsz(query.subsz()?).map(Reply::json)),
    ("/subscriptionsz", |node, query| node.subsz(query.subsz()?).map(Reply::json)),
    ("/accountz", |node, query| node.accountz(&query.text("acc")).map(Reply::json)),
    ("/accstatz", account_statistics),
    ("/jsz", |node, _| Ok(Reply::json(node.jsz()))),
    ("/leafz", |node, _| Ok(Reply::json(node.leafz()))),
    ("/gatewayz", |node, _| Ok(Reply::json(node.gatewayz()))),
];

pub(super) fn router(observer: Arc<Observer>) -> Router {
    let options = observer.options();
    let base = options.monitor.as_ref().map_or("", |monitor| &monitor.base_path);
    let route = |path| format!("{base}{path}");
    let (mut router, unread) = (Router::new().without_v07_checks(), Unread::new());
    for (path, answer) in ENDPOINTS {
        let (observer, unread) = (observer.clone(), unread.clone());
        let handler = async move |uri: Uri| {
            observer.note_http_request(path);
            match answer(&observer, Query(uri.query().unwrap_or_default())) {
                Ok(reply) => unread.admit(reply),
                Err(error) => Reply::error(StatusCode::BAD_REQUEST, error),
            }
        };
        router = router.route(&route(path), get(handler));
    }
    for (path, content_type, content) in status_page::FILES {
        router = router.route(&route(path), get(async move || Reply::new(content_type, content)));
    }
    if !base.is_empty() {
        // The page's links are relative, so its address must end in a slash.
        let index = format!("{base}/");
        router = router.route(&route(""), get(async move || Redirect::temporary(&index)));
    }
    router.fallback(async || Reply::error(StatusCode::NOT_FOUND, "no such endpoint"))
}

fn health(node: &Observer) -> Reply {
    let health = node.health();
    let status = StatusCode::from_u16(health.status_code()).expect("a standard code");
    // On one line, because probes look for `"status":"ok"`.
    Reply::new(JSON, serde_json::to_vec(&health).expect("plain data")).with_status(status)
}

fn account_statistics(node: &Observer, query: Query<'_>) -> Result<Reply, BadOption> {
    let includes_unused = query.flag("unused")?;
    Ok(Reply::json(node.accstatz(|account| includes_unused || account.conns > 0)))
}
