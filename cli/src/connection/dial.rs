//! From a URL to an authenticated byte stream: TCP, TLS, WebSocket, `INFO`, `CONNECT`, `PING`.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use midge_proto::{
    Connect, Control, Encode, Info, Limits, Parser, Printable, Server, ServerOp, Side,
};
use midge_tls::Connector;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::{ConnectError, Credentials, ServerUrl, TlsOptions, tls, trace, websocket};

/// Anything that carries the protocol's bytes.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + Any {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + Any> Transport for T {}

/// Plain TCP is the bare socket. TLS and WebSocket hold written bytes back until a `flush`.
pub type Stream = Box<dyn Transport>;

/// A connection that the server has accepted. Its owner must answer the server's `PING`s.
///
/// Headers and "no responders" statuses are on if the server has them.
pub struct Link {
    /// The byte stream.
    pub stream: Stream,
    /// What the server said about itself.
    pub info: Info,
    /// Bytes that arrived behind the handshake. They come before anything read from `stream`.
    pub leftover: BytesMut,
}

/// How to connect, whichever the server.
#[derive(Debug, Clone)]
pub struct ConnectOptions {
    /// The connection's name in the server's monitoring.
    pub name: String,
    /// Used where the URL has none of its own.
    pub credentials: Option<Credentials>,
    /// Certificates, and when to shake hands.
    pub tls: TlsOptions,
    /// The limit for one whole attempt.
    pub timeout: Duration,
    /// Copy the wire to stderr.
    pub trace: bool,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            name: "midge".to_owned(),
            credentials: None,
            tls: TlsOptions::default(),
            timeout: Duration::from_secs(5),
            trace: false,
        }
    }
}

/// Makes [`Link`]s. Clones share certificates, which are loaded when first needed.
#[derive(Clone, Default)]
pub struct Dialer {
    options: Arc<ConnectOptions>,
    connector: Arc<OnceCell<Connector>>,
}

impl Dialer {
    /// A dialer that applies `options` to every connection.
    pub fn new(options: ConnectOptions) -> Self {
        Self { options: Arc::new(options), connector: Arc::default() }
    }

    /// The options in force.
    pub fn options(&self) -> &ConnectOptions {
        &self.options
    }

    /// Connects and authenticates, within [`ConnectOptions::timeout`].
    pub async fn dial(&self, url: &ServerUrl) -> Result<Link, ConnectError> {
        let limit = self.options.timeout;
        let mut on_timeout = ConnectError::Timeout(limit);
        let attempt = tokio::time::timeout(limit, self.attempt(url, &mut on_timeout)).await;
        attempt.unwrap_or(Err(on_timeout))
    }

    /// Keeps `on_timeout` at the best explanation for running out of time.
    async fn attempt(
        &self,
        url: &ServerUrl,
        on_timeout: &mut ConnectError,
    ) -> Result<Link, ConnectError> {
        let ConnectOptions { tls, timeout, .. } = &*self.options;
        let wants_tls = url.tls || tls.is_set();
        let tls_first = tls.handshake_first || (wants_tls && url.is_websocket());

        let stream = self.open(&url.address, tls_first.then_some(&*url.tls_name)).await?;
        let stream = match &url.websocket_path {
            Some(path) => websocket::handshake(&format!("{url}{path}"), stream).await?,
            None => stream,
        };
        let mut link = Link { stream, info: Info::default(), leftover: BytesMut::new() };

        let may_upgrade = !tls_first && !url.is_websocket();
        if may_upgrade {
            *on_timeout = ConnectError::NoGreeting(*timeout);
        }
        let Answer::Info(info) = self.next_answer(&mut link).await? else {
            return Err(ConnectError::NotNats);
        };
        link.info = *info;
        *on_timeout = ConnectError::Timeout(*timeout);

        let upgrades = may_upgrade && (wants_tls || link.info.tls_required);
        if upgrades {
            link = self.upgrade(link, url).await?;
        }
        self.log_in(&mut link, url, tls_first || upgrades).await?;
        if self.options.trace {
            link.stream = trace::wrap(link.stream);
        }
        Ok(link)
    }

    /// Opens a TCP connection, with TLS from its first byte if the certificate's name is given.
    pub(crate) async fn open(
        &self,
        address: &str,
        tls_name: Option<&str>,
    ) -> Result<Stream, ConnectError> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        match tls_name {
            Some(name) => self.secure(Box::new(socket), address, name).await,
            None => Ok(Box::new(socket)),
        }
    }

    async fn secure(
        &self,
        stream: Stream,
        address: &str,
        name: &str,
    ) -> Result<Stream, ConnectError> {
        let load = async || self.options.tls.connector();
        tls::handshake(self.connector.get_or_try_init(load).await?, address, name, stream).await
    }

    async fn upgrade(&self, link: Link, url: &ServerUrl) -> Result<Link, ConnectError> {
        let Link { stream, info, .. } = link;
        if !info.tls_required && !info.tls_available {
            return Err(ConnectError::TlsUnavailable);
        } else if info.tls_verify && self.options.tls.identity.is_none() {
            return Err(ConnectError::CertificateRequired);
        }
        // Plain text behind the INFO is dropped, or it would pass for something sent under TLS.
        let stream = self.secure(stream, &url.address, &url.tls_name).await?;
        Ok(Link { stream, info, leftover: BytesMut::new() })
    }

    async fn log_in(
        &self,
        link: &mut Link,
        url: &ServerUrl,
        tls: bool,
    ) -> Result<(), ConnectError> {
        let mut connect = Connect {
            verbose: Some(false),
            pedantic: Some(false),
            headers: Some(link.info.headers),
            no_responders: Some(link.info.headers),
            protocol: Some(1),
            tls_required: tls,
            name: Some(self.options.name.clone()),
            lang: Some("rust".to_owned()),
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            ..Connect::default()
        };
        let credentials = url.credentials.as_ref().or(self.options.credentials.as_ref());
        if let Some(credentials) = credentials {
            credentials.apply(&mut connect, link.info.nonce.as_deref());
        }
        let ping = Control::Ping.to_vec();
        link.stream.write_all(&[&connect.to_vec()[..], &ping].concat()).await?;
        link.stream.flush().await?;
        if self.options.trace {
            trace::sent_connect(connect);
            trace::sent(&ping);
        }

        loop {
            match self.next_answer(link).await? {
                Answer::Pong => return Ok(()),
                Answer::Info(info) => link.info = *info,
                Answer::Unauthorized if credentials.is_some() => {
                    return Err(ConnectError::BadCredentials);
                }
                Answer::Unauthorized => return Err(ConnectError::CredentialsRequired),
            }
        }
    }

    async fn next_answer(&self, link: &mut Link) -> Result<Answer, ConnectError> {
        let mut parser = Parser::<Server>::new(Limits { max_payload: 0, ..Server::LIMITS });
        loop {
            let parsed = parser.parse(&link.leftover).map_err(|_| ConnectError::NotNats)?;
            let Some((op, len)) = parsed else {
                link.leftover.reserve(1024);
                if link.stream.read_buf(&mut link.leftover).await? == 0 {
                    return Err(ConnectError::Closed);
                }
                continue;
            };
            if self.options.trace {
                trace::received(&link.leftover[..len]);
            }
            if op == ServerOp::Control(Control::Ping) {
                link.stream.write_all(&Control::Pong.to_vec()).await?;
                link.stream.flush().await?;
            }
            let answer = Answer::of(op)?;
            link.leftover.advance(len);
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }
}

/// An operation that moves the handshake on.
enum Answer {
    Info(Box<Info>),
    Pong,
    Unauthorized,
}

impl Answer {
    fn of(op: ServerOp<'_>) -> Result<Option<Self>, ConnectError> {
        match op {
            ServerOp::Control(Control::Info(json)) => {
                let info = Info::parse(json).map_err(|_| ConnectError::NotNats)?;
                Ok(Some(Self::Info(Box::new(info))))
            }
            ServerOp::Control(Control::Pong) => Ok(Some(Self::Pong)),
            ServerOp::Control(Control::Ping | Control::Ok) => Ok(None),
            ServerOp::Control(Control::Err(b"Authorization Violation")) => {
                Ok(Some(Self::Unauthorized))
            }
            ServerOp::Control(Control::Err(text)) => {
                Err(ConnectError::Refused(Printable::line(text).to_string()))
            }
            ServerOp::Control(Control::Connect(_)) | ServerOp::Msg { .. } => {
                Err(ConnectError::NotNats)
            }
        }
    }
}
