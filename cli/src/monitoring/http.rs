//! Reports from a monitoring port.

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::{Position, Url};

use crate::connection::{ConnectError, Dialer};

const LONGEST_RESPONSE: u64 = 256 << 20;

pub(super) struct Endpoint {
    base: Url,
    dialer: Dialer,
}

impl Endpoint {
    pub(super) fn new(text: &str, dialer: &Dialer) -> anyhow::Result<Self> {
        ensure!(!text.contains('@'), "monitoring ports take no credentials");
        let scheme = if text.contains("://") { "" } else { "http://" };
        let base = Url::parse(&format!("{scheme}{}/", text.trim().trim_end_matches('/')))?;
        ensure!(matches!(base.scheme(), "http" | "https"), "the scheme must be http or https");
        Ok(Self { base, dialer: dialer.clone() })
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        report: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        let mut url = self.base.join(report)?;
        let failure = format!("cannot get {url}");
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let limit = self.dialer.options().timeout;
        let response = tokio::time::timeout(limit, self.fetch(&url)).await;
        let response = response.unwrap_or_else(|_| Err(ConnectError::Timeout(limit).into()));
        response.and_then(|response| parse(&response)).context(failure)
    }

    async fn fetch(&self, url: &Url) -> anyhow::Result<Vec<u8>> {
        let host = url.host_str().unwrap_or_default();
        let address = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let tls_name = (url.scheme() == "https").then(|| host.trim_matches(['[', ']']));
        let mut stream = self.dialer.open(&address, tls_name).await?;
        // In HTTP/1.0 the body is never chunked, and ends with the connection.
        let (authority, path) =
            (&url[Position::BeforeHost..Position::AfterPort], &url[Position::BeforePath..]);
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\nHost: {authority}\r\n\r\n").as_bytes())
            .await?;
        stream.flush().await?;
        let mut response = Vec::new();
        stream.take(LONGEST_RESPONSE).read_to_end(&mut response).await?;
        Ok(response)
    }
}

fn parse<T: DeserializeOwned>(response: &[u8]) -> anyhow::Result<T> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(body_start)) = head.parse(response) else {
        bail!("that is not a monitoring port");
    };
    let code = head.code.unwrap_or_default();
    ensure!(code == 200, "{code} {}", head.reason.unwrap_or_default());
    serde_json::from_slice(&response[body_start..]).context("that is not a monitoring report")
}
