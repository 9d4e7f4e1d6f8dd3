//! Accepts HTTP and HTTPS connections, and bounds what each may hold and for how long.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::debug;

use super::endpoints;
use crate::config::Options;
use crate::snapshot::Observer;
use crate::transport::{Acceptor, Listener, Offload, TlsError};

/// Beyond this, the oldest connection is closed, so idle sockets cannot lock a health check out.
const MAX_CONNECTIONS: usize = 256;

const MAX_REQUEST_HEAD: usize = 32 << 10;

/// How long a request's head may take, counted from the connection's start or the previous reply.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection takes new requests for this long, and then has as long again to read its reply.
const LIFETIME: Duration = Duration::from_secs(30);

/// The certificate to show, if the port speaks HTTPS.
pub(crate) struct Security(Option<Acceptor>);

impl Security {
    pub(crate) fn new(options: &Options) -> Result<Self, TlsError> {
        let is_https = options.monitor.as_ref().is_some_and(|monitor| monitor.https);
        options
            .tls
            .as_ref()
            .filter(|_| is_https)
            .map(Acceptor::for_monitoring)
            .transpose()
            .map(Self)
    }
}

/// The monitoring port, which is served until its runtime stops.
pub(crate) struct Monitor {
    router: Router,
    security: ArcSwap<Security>,
    offload: Offload,
}

impl Monitor {
    pub(crate) fn start(
        listener: Listener,
        security: Security,
        observer: Arc<Observer>,
        offload: Offload,
        runtime: &Handle,
    ) -> Arc<Self> {
        let (router, security) = (endpoints::router(observer), ArcSwap::from_pointee(security));
        let monitor = Arc::new(Self { router, security, offload });
        runtime.spawn(monitor.clone().accept(listener));
        monitor
    }

    /// Switches to a new certificate for new connections.
    pub(crate) fn reload(&self, security: Security) {
        self.security.store(Arc::new(security));
    }

    async fn accept(self: Arc<Self>, mut listener: Listener) {
        let mut connections = VecDeque::<JoinHandle<()>>::new();
        loop {
            let (socket, _) = listener.accept().await;
            connections.retain(|connection| !connection.is_finished());
            if connections.len() == MAX_CONNECTIONS {
                connections.pop_front().inspect(JoinHandle::abort);
            }
            connections.push_back(tokio::spawn(self.clone().serve(socket)));
            // Let the new task run, or a burst of connections would evict each other unread.
            tokio::task::yield_now().await;
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) {
        match &self.security.load_full().0 {
            None => self.converse(socket).await,
            Some(acceptor) => match acceptor.accept(socket, &self.offload).await {
                Ok((stream, _)) => self.converse(stream).await,
                Err(error) => debug!("Monitoring TLS handshake failed: {error}"),
            },
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_REQUEST_HEAD)
            // `printf 'GET ...' | nc` shuts its side down before the reply comes.
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.router.clone()));
        let mut connection = pin!(connection);
        if timeout(LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            _ = timeout(LIFETIME, connection).await;
        }
    }
}
