//! The WebSocket port: TLS if configured, the HTTP upgrade, and then frames as a byte stream.
//!
//! Compression is never agreed to, which every client accepts.

mod frames;
mod request;

use std::net::IpAddr;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

pub(crate) use self::frames::PreAuthLimit;
pub(super) use self::frames::dial;
use self::frames::{Carrier, MessageLimits};
pub(crate) use self::request::Cookies;
use super::buffered::BufferedSocket;
use super::handshake_error::HandshakeError;
use super::stream::Stream;
use super::threads::offload::Offload;
use super::tls::{self, Acceptor, TlsDetails, TlsError};
use crate::config::{self, Options};

/// The size of an upgrade request, cookies and all.
const MAX_REQUEST: u64 = 32 * 1024;
/// Room in a message for the operations that a client sends along with its largest one.
const BATCH_ALLOWANCE: usize = 128 * 1024;

/// A connection whose upgrade has been accepted.
pub(super) struct Upgraded {
    pub stream: Stream,
    pub tls: Option<TlsDetails>,
    pub cookies: Cookies,
    pub forwarded_for: Option<IpAddr>,
    pub pre_auth_limit: PreAuthLimit,
    pub is_leaf: bool,
}

pub(super) struct WebSocketPort {
    options: config::WebSocket,
    is_local_only: bool,
    accepts_leaves: bool,
    acceptor: Option<Acceptor>,
    limits: MessageLimits,
}

impl WebSocketPort {
    pub fn new(node: &Options, options: &config::WebSocket) -> Result<Self, TlsError> {
        let handshake = node.max_control_line.saturating_add(BATCH_ALLOWANCE);
        // After a reconnect, clients send all that they have buffered as one message.
        let after_login = node.max_pending.max(node.max_payload.saturating_add(handshake));
        let is_open = !node.authorization.is_configured()
            && options.token.is_none()
            && options.user.is_none();
        let before_login =
            if is_open { node.max_payload.saturating_add(handshake) } else { handshake };
        Ok(Self {
            options: options.clone(),
            // A list of origins says who else is welcome.
            is_local_only: node.local_listeners().websocket && options.allowed_origins.is_empty(),
            accepts_leaves: node.leafnodes.listener.is_some(),
            acceptor: options.tls.as_ref().map(Acceptor::for_clients).transpose()?,
            limits: MessageLimits { before_login, after_login },
        })
    }

    pub fn acceptor(&self) -> Option<&Acceptor> {
        self.acceptor.as_ref()
    }

    pub async fn upgrade(
        &self,
        socket: BufferedSocket,
        offload: &Offload,
    ) -> Result<Upgraded, HandshakeError> {
        match &self.acceptor {
            None => self.answer(socket, None).await,
            Some(acceptor) => {
                let (stream, details) = acceptor.accept(socket, offload).await?;
                self.answer(stream, Some(details)).await
            }
        }
    }

    async fn answer(
        &self,
        mut carrier: impl Carrier + AsyncBufRead,
        tls: Option<TlsDetails>,
    ) -> Result<Upgraded, HandshakeError> {
        let exchange = async {
            let head = read_head(&mut carrier).await?;
            let verdict =
                request::judge(&head, &self.options, self.is_local_only, self.accepts_leaves);
            let response = match &verdict {
                Ok(upgrade) => upgrade.response(&self.options),
                Err(refusal) => refusal.response(),
            };
            carrier.write_all(response.as_bytes()).await?;
            carrier.flush().await?;
            if verdict.is_err() {
                carrier.shutdown().await?;
            }
            verdict.map_err(|refusal| HandshakeError::Refused(refusal.into()))
        };
        let upgrade = timeout(self.options.handshake_timeout, exchange)
            .await
            .map_err(|_| HandshakeError::UpgradeTimeout)??;
        let pre_auth_limit = PreAuthLimit::default();
        let carrier_buffer = if tls.is_some() { tls::WRITE_BUFFER } else { 0 };
        Ok(Upgraded {
            stream: frames::stream(carrier, carrier_buffer, self.limits, pre_auth_limit.clone()),
            tls,
            is_leaf: upgrade.is_leaf,
            cookies: upgrade.cookies,
            forwarded_for: upgrade.forwarded_for,
            pre_auth_limit,
        })
    }
}

/// Reads up to the empty line that ends a request, or up to the limit, and no further.
async fn read_head(carrier: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let (mut limited, mut head) = (carrier.take(MAX_REQUEST), Vec::new());
    while limited.read_until(b'\n', &mut head).await? > b"\r\n".len() {}
    if head.is_empty() { Err(std::io::ErrorKind::UnexpectedEof.into()) } else { Ok(head) }
}
