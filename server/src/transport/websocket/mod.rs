//! The WebSocket port: TLS if configured, the HTTP upgrade, and then frames as a byte stream.
//!
//! Compression is never agreed to, which every client accepts.

mod frames;
mod request;

use std::sync::Arc;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub(crate) use self::frames::Probation;
use self::frames::{Carrier, MessageLimits};
pub(crate) use self::request::{Cookies, Refusal};
use super::buffered::BufferedSocket;
use super::established::{Established, HandshakeError};
use super::offload::Offload;
use super::tls::{Acceptor, TlsDetails, TlsError};
use crate::config::{self, Options};

/// The size of an upgrade request, cookies and all.
const MAX_REQUEST: u64 = 32 * 1024;
/// Room in a message for the operations that a client sends along with its largest one.
const BATCH_ALLOWANCE: usize = 128 * 1024;

pub(super) struct WebSocketPort {
    options: config::WebSocket,
    is_local_only: bool,
    acceptor: Option<Acceptor>,
    limits: MessageLimits,
}

impl WebSocketPort {
    pub fn new(node: &Options, options: &config::WebSocket) -> Result<Self, TlsError> {
        let handshake = node.max_control_line.saturating_add(BATCH_ALLOWANCE);
        // After a reconnect, clients send all that they have buffered as one message.
        let authenticated = node.max_pending.max(node.max_payload.saturating_add(handshake));
        let is_open = !node.authorization.is_configured()
            && options.token.is_none()
            && options.user.is_none();
        let stranger = if is_open { node.max_payload.saturating_add(handshake) } else { handshake };
        Ok(Self {
            options: options.clone(),
            // A list of origins says who else is welcome.
            is_local_only: node.local_listeners().websocket && options.allowed_origins.is_empty(),
            acceptor: options.tls.as_ref().map(Acceptor::for_clients).transpose()?,
            limits: MessageLimits { stranger, authenticated },
        })
    }

    pub fn acceptor(&self) -> Option<&Acceptor> {
        self.acceptor.as_ref()
    }

    pub async fn upgrade(
        &self,
        socket: TcpStream,
        offload: &Offload,
    ) -> Result<Established, HandshakeError> {
        match &self.acceptor {
            None => self.answer(BufferedSocket::new(socket), None).await,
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
    ) -> Result<Established, HandshakeError> {
        let exchange = async {
            let head = read_head(&mut carrier).await?;
            let verdict = request::judge(&head, &self.options, self.is_local_only);
            let response = match &verdict {
                Ok(upgrade) => upgrade.response(&self.options),
                Err(refusal) => refusal.response(),
            };
            carrier.write_all(response.as_bytes()).await?;
            carrier.flush().await?;
            if verdict.is_err() {
                carrier.shutdown().await?;
            }
            Ok::<_, HandshakeError>(verdict?)
        };
        let upgrade = timeout(self.options.handshake_timeout, exchange)
            .await
            .map_err(|_| HandshakeError::UpgradeTimeout)??;
        let probation = Probation::default();
        Ok(Established {
            stream: frames::stream(carrier, self.limits, probation.clone()),
            probation: Some(probation),
            tls: tls.map(Arc::new),
            forwarded_for: upgrade.forwarded_for,
            cookies: (upgrade.cookies != Cookies::default()).then(|| Box::new(upgrade.cookies)),
        })
    }
}

/// Reads up to the empty line that ends a request, or up to the limit, and no further.
async fn read_head(carrier: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let (mut limited, mut head) = (carrier.take(MAX_REQUEST), Vec::new());
    while limited.read_until(b'\n', &mut head).await? > b"\r\n".len() {}
    if head.is_empty() { Err(std::io::ErrorKind::UnexpectedEof.into()) } else { Ok(head) }
}
