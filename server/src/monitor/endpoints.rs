//! Maps each path to its snapshot, and refuses requests that other sites' pages make.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get};

use super::background::JobQueue;
use super::query::{Listing, Query};
use super::reply::{JSON, Reply, Unread};
use super::{metrics, status_page};
use crate::config::is_local_request;
use crate::snapshot::{BadOption, Observer};

type Answer = fn(&Observer, Query<'_>) -> Result<Reply, BadOption>;

/// Replies that take no time and no contended lock. They are built on the control thread.
const IMMEDIATE: &[(&str, Answer)] =
    &[("/", |_, _| Ok(status_page::index())), ("/healthz", health)];

/// Replies whose size does not grow with the number of clients or subscriptions.
const SUMMARIES: &[(&str, Answer)] = &[
    ("/metrics", |node, _| Ok(metrics::render(node))),
    ("/varz", |node, _| Ok(Reply::json(node.varz()))),
    ("/accountz", |node, query| node.accountz(&query.text("acc")).map(Reply::json)),
    ("/accstatz", account_statistics),
    ("/gatewayz", |node, _| Ok(Reply::json(node.gatewayz()))),
];

/// Replies that can take seconds. They wait for each other, and nothing else waits for them.
const LISTINGS: &[(&str, Answer)] = &[
    ("/connz", |node, query| node.connz(query.connz()?).map(Reply::json)),
    ("/routez", |node, query| Ok(Reply::json(node.routez(query.listing()? != Listing::None)))),
    ("/jsz", |node, query| node.jsz(&query.jsz()?).map(Reply::json)),
    ("/raftz", |node, query| Ok(Reply::json(node.raftz(&query.raftz())))),
    ("/leafz", |node, query| Ok(Reply::json(node.leafz(&query.leafz()?)))),
    ("/subsz", |node, query| node.subsz(query.subsz()?).map(Reply::json)),
    ("/subscriptionsz", |node, query| node.subsz(query.subsz()?).map(Reply::json)),
];

pub(super) fn router(observer: Arc<Observer>) -> Router {
    let options = observer.options();
    let base = options.monitor.as_ref().map_or("", |monitor| &monitor.base_path);
    let route = |path| format!("{base}{path}");
    let (mut router, unread) = (Router::new().without_v07_checks(), Unread::new());
    for (endpoints, queue) in
        [(IMMEDIATE, None), (SUMMARIES, Some(JobQueue::new())), (LISTINGS, Some(JobQueue::new()))]
    {
        for &(path, answer) in endpoints {
            let (observer, unread, queue) = (observer.clone(), unread.clone(), queue.clone());
            let handler = async move |uri: Uri| {
                observer.note_http_request(path);
                let job = move || match answer(&observer, Query(uri.query().unwrap_or_default())) {
                    Ok(reply) => unread.admit(reply),
                    Err(error) => Reply::error(StatusCode::BAD_REQUEST, error),
                };
                let Some(queue) = queue else { return job() };
                let failure = |_| Reply::error(StatusCode::INTERNAL_SERVER_ERROR, "see the log");
                queue.run(job).await.unwrap_or_else(failure)
            };
            // Load balancers probe with HEAD and OPTIONS too, and no endpoint changes anything.
            router = router.route(&route(path), any(handler));
        }
    }
    for (path, content_type, content) in status_page::FILES {
        router = router.route(&route(path), get(async move || Reply::new(content_type, content)));
    }
    if !base.is_empty() {
        // The page's links are relative, so its address must end in a slash.
        let index = format!("{base}/");
        router = router.route(&route(""), get(async move || Redirect::temporary(&index)));
    }
    router
        .fallback(async || Reply::error(StatusCode::NOT_FOUND, "no such endpoint"))
        .layer(middleware::from_fn_with_state(observer, refuse_foreign_pages))
}

async fn refuse_foreign_pages(
    State(node): State<Arc<Observer>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let [hosts, origins] =
        [HOST, ORIGIN].map(|name| headers.get_all(name).into_iter().map(HeaderValue::as_bytes));
    if node.options().local_listeners().monitor && !is_local_request(hosts, origins) {
        let reason = "this listener has no configured host, so it serves localhost only";
        return Reply::error(StatusCode::FORBIDDEN, reason).into_response();
    }
    next.run(request).await
}

fn health(node: &Observer, query: Query<'_>) -> Result<Reply, BadOption> {
    let health = node.health(&query.health()?);
    let status = StatusCode::from_u16(health.status_code()).expect("a standard code");
    // The JSON is compact, because probes look for `"status":"ok"`.
    Ok(Reply::new(JSON, serde_json::to_vec(&health).expect("plain data")).with_status(status))
}

fn account_statistics(node: &Observer, query: Query<'_>) -> Result<Reply, BadOption> {
    let includes_unused = query.flag("unused")?;
    Ok(Reply::json(node.accstatz(|account| includes_unused || account.total_conns > 0)))
}
