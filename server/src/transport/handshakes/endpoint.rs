//! From an accepted socket to a client's byte stream, with INFO sent at the right point.
//!
//! Whatever comes first on a port (TLS, an HTTP upgrade, both or neither) happens here, within
//! limits of time and size. The session that follows cannot tell the difference.

use std::io;
use std::sync::Arc;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::charging::charge_handshake;
use super::established::Established;
use super::failure_log::FailureLog;
use crate::config::{self, HandshakeFirst, Options};
use crate::transport::handshake_error::HandshakeError;
use crate::transport::output::budget::Budget;
use crate::transport::threads::offload::Offload;
use crate::transport::tls::{Acceptor, TlsError};
use crate::transport::websocket::WebSocketPort;

/// The first byte of every TLS handshake.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// How connections to one client-facing port begin.
pub(crate) struct Endpoint {
    kind: Kind,
    /// Where the caller of [`Endpoint::establish`] records its errors.
    pub failures: FailureLog,
}

enum Kind {
    Plain,
    Tls(TlsPort),
    WebSocket(Box<WebSocketPort>),
}

impl Endpoint {
    fn new(kind: Kind) -> Self {
        Self { kind, failures: FailureLog::default() }
    }

    /// For the client port.
    pub fn client(options: &Options) -> Result<Self, TlsError> {
        Self::with_tls(options.tls.as_ref(), options.allow_non_tls)
    }

    /// For a port that greets with INFO, and then starts TLS if it has any.
    pub fn with_tls(tls: Option<&config::Tls>, allows_plain: bool) -> Result<Self, TlsError> {
        let Some(tls) = tls else { return Ok(Self::new(Kind::Plain)) };
        Ok(Self::new(Kind::Tls(TlsPort {
            acceptor: Acceptor::for_clients(tls)?,
            handshake_first: tls.handshake_first,
            allows_plain: allows_plain && tls.handshake_first != HandshakeFirst::Always,
        })))
    }

    /// For the WebSocket port.
    pub fn websocket(options: &Options, websocket: &config::WebSocket) -> Result<Self, TlsError> {
        WebSocketPort::new(options, websocket)
            .map(|port| Self::new(Kind::WebSocket(Box::new(port))))
    }

    /// INFO's `tls_required`.
    pub fn tls_required(&self) -> bool {
        self.acceptor().is_some() && !self.tls_available()
    }

    /// INFO's `tls_available`: TLS is offered, but optional.
    pub fn tls_available(&self) -> bool {
        matches!(&self.kind, Kind::Tls(port) if port.allows_plain)
    }

    /// INFO's `tls_verify`.
    pub fn tls_verify(&self) -> bool {
        self.acceptor().is_some_and(Acceptor::verifies)
    }

    fn acceptor(&self) -> Option<&Acceptor> {
        match &self.kind {
            Kind::Plain => None,
            Kind::Tls(port) => Some(&port.acceptor),
            Kind::WebSocket(port) => port.acceptor(),
        }
    }

    /// Runs the port's handshakes and sends `greeting`, the INFO line. A leaf that comes through
    /// the WebSocket port is not greeted.
    pub async fn establish(
        &self,
        mut socket: TcpStream,
        greeting: &[u8],
        offload: &Offload,
        budget: &Arc<Budget>,
    ) -> Result<Established, HandshakeError> {
        // Boxed, so that a plain connection's task need not have room for their state.
        match &self.kind {
            Kind::Plain => {
                greet_plainly(&mut socket, greeting).await?;
                Ok(Established::plain(socket))
            }
            Kind::Tls(port) => Box::pin(port.establish(socket, greeting, offload, budget)).await,
            Kind::WebSocket(port) => {
                Box::pin(async {
                    let upgrade = |socket| port.upgrade(socket, offload);
                    let upgraded = charge_handshake(budget, socket, upgrade).await?;
                    match Established::websocket(upgraded) {
                        leaf if leaf.is_leaf => Ok(leaf),
                        client => client.greet(greeting).await,
                    }
                })
                .await
            }
        }
    }
}

struct TlsPort {
    acceptor: Acceptor,
    handshake_first: HandshakeFirst,
    allows_plain: bool,
}

impl TlsPort {
    async fn establish(
        &self,
        mut socket: TcpStream,
        greeting: &[u8],
        offload: &Offload,
        budget: &Arc<Budget>,
    ) -> Result<Established, HandshakeError> {
        let handshake_is_first = match self.handshake_first {
            HandshakeFirst::No => false,
            HandshakeFirst::Always => true,
            HandshakeFirst::Fallback(delay) => {
                timeout(delay, starts_tls(&socket)).await.unwrap_or(Ok(false))?
            }
        };
        if !handshake_is_first {
            greet_plainly(&mut socket, greeting).await?;
            // A silent client counts as plain, and so meets the session's own timeouts.
            if self.allows_plain
                && !timeout(self.acceptor.timeout(), starts_tls(&socket))
                    .await
                    .unwrap_or(Ok(false))?
            {
                return Ok(Established::plain(socket));
            }
        }
        let accept = |socket| self.acceptor.accept(socket, offload);
        let established = Established::tls(charge_handshake(budget, socket, accept).await?);
        if handshake_is_first { established.greet(greeting).await } else { Ok(established) }
    }
}

/// Waits for the client's first byte, and leaves it unread.
async fn starts_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(first == [TLS_HANDSHAKE_RECORD])
}

async fn greet_plainly(socket: &mut TcpStream, greeting: &[u8]) -> io::Result<()> {
    // A new socket has room, but tokio would first wait a turn to be told so.
    let sent = SockRef::from(&*socket).send(greeting).unwrap_or(0);
    socket.write_all(&greeting[sent..]).await
}
