//! Fetches account JWTs from the HTTP server of a `URL` resolver.

use std::io;

use axum::body::{Body, to_bytes};
use data_encoding::BASE64;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use midge_tls::Connector;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use crate::config::{LOOKUP_TIMEOUT, Tls};
use crate::jwt::MAX_TOKEN_LEN;
use crate::transport;

/// Strangers can cause lookups, and must not use up the node's sockets with them.
const MAX_OPEN_REQUESTS: usize = 64;

pub(super) struct AccountServer {
    base: Url,
    /// For `https`.
    connector: Option<Connector>,
    open_requests: Semaphore,
}

impl AccountServer {
    pub fn new(base: &str, tls: Option<&Tls>) -> io::Result<Self> {
        let base = Url::parse(base).map_err(io::Error::other)?;
        let connector = (base.scheme() == "https")
            .then(|| transport::connector(&tls.cloned().unwrap_or_default()))
            .transpose()
            .map_err(io::Error::other)?;
        Ok(Self { base, connector, open_requests: Semaphore::new(MAX_OPEN_REQUESTS) })
    }

    /// The body of the page `name` under the base URL. Any status but 200 is an error.
    pub async fn get(&self, name: &str) -> io::Result<String> {
        let outcome = timeout(LOOKUP_TIMEOUT, self.connect_and_get(name)).await;
        outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            // The origin leaves out any password.
            io::Error::other(format!("{}: {error}", self.base.origin().ascii_serialization()))
        })
    }

    async fn connect_and_get(&self, name: &str) -> io::Result<String> {
        let _permit = self.open_requests.acquire().await;
        let host = self.base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.base.port_or_known_default().unwrap_or_default();
        let (socket, request) = (TcpStream::connect((host, port)).await?, self.request(name)?);
        match &self.connector {
            Some(connector) => exchange(connector.connect(host, &[], socket).await?, request).await,
            None => exchange(socket, request).await,
        }
    }

    fn request(&self, name: &str) -> io::Result<Request<Body>> {
        let (base, path) = (&self.base, self.base.path().trim_end_matches('/'));
        let query = &base[Position::AfterPath..Position::AfterQuery];
        let mut request = Request::get(format!("{path}/{name}{query}"))
            .header(HOST, &base[Position::BeforeHost..Position::AfterPort]);
        if !base.username().is_empty() {
            let login = format!("{}:{}", base.username(), base.password().unwrap_or_default());
            let login: Vec<u8> = percent_decode_str(&login).collect();
            request = request.header(AUTHORIZATION, format!("Basic {}", BASE64.encode(&login)));
        }
        request.body(Body::empty()).map_err(io::Error::other)
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> io::Result<String> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(io::Error::other)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if response.status() != StatusCode::OK {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    let body = to_bytes(Body::new(response.into_body()), MAX_TOKEN_LEN).await;
    Ok(String::from_utf8_lossy(&body.map_err(io::Error::other)?).trim().into())
}
