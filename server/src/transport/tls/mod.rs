//! TLS handshakes for every kind of listener and for dialled routes.
//!
//! Handshakes run on [`Offload`]'s threads and are bounded in time; rustls bounds their size.
//! `midge-tls` decides which certificates are valid.
//! `endpoint` and the cluster decide at which point of a connection the handshake runs.

mod certificate;
mod configs;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use midge_tls::{Connector, Purpose, Refusal, TrustStore, Verifier};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CommonState, HandshakeKind, ProtocolVersion};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub(crate) use self::certificate::CertificateNames;
pub use self::configs::TlsError;
use super::buffered::{BufferedSocket, Gather};
use super::handshake_error::HandshakeError;
use super::stream::{Reader, Stream, Writer};
use super::threads::offload::Offload;
use crate::config::{self, Tls};

/// Encrypted bytes that may wait for the socket, and so the size of a system call.
pub(super) const WRITE_BUFFER: usize = 128 * 1024;

/// A connection whose handshake is done.
pub(crate) type TlsStream = tokio_rustls::TlsStream<BufferedSocket>;

/// The outcome of a handshake.
pub(crate) type Secured = (TlsStream, TlsDetails);

/// The negotiated parameters of a connection, and the peer's certificate.
#[derive(Debug, Clone)]
pub(crate) struct TlsDetails {
    /// `1.2` or `1.3`.
    pub version: &'static str,
    /// The IANA name, such as `TLS_AES_128_GCM_SHA256`.
    pub cipher_suite: String,
    /// The peer's certificate, if it showed one.
    pub certificate: Option<Arc<CertificateNames>>,
    /// That certificate whole, for a callout service.
    pub certificate_der: Option<CertificateDer<'static>>,
}

/// The accepting side of TLS.
pub(crate) struct Acceptor {
    acceptor: TlsAcceptor,
    checks: HandshakeChecks,
    /// `None` if peers are not asked for a certificate.
    trusted: Option<Arc<TrustStore>>,
    requires_certificate: bool,
    rate_limit: Option<RateLimit>,
}

impl Acceptor {
    /// For clients, who show a certificate if the options ask for one.
    pub fn for_clients(options: &Tls) -> Result<Self, TlsError> {
        let asks = options.requires_certificate() || options.verify_optional;
        let trusted = asks.then(|| configs::trust_store(options)).transpose()?;
        Self::new(options, trusted, options.requires_certificate())
    }

    /// For HTTPS monitoring, which borrows the clients' certificate and none of their checks.
    pub fn for_monitoring(options: &Tls) -> Result<Self, TlsError> {
        let options =
            Tls { pinned_certs: Vec::new(), connection_rate_limit: None, ..options.clone() };
        Self::new(&options, None, false)
    }

    fn new(
        options: &Tls,
        trusted: Option<Arc<TrustStore>>,
        requires_certificate: bool,
    ) -> Result<Self, TlsError> {
        let verifier = (trusted.clone()).map(|trusted| {
            Verifier::new(trusted).allowing_anonymous_clients(!requires_certificate)
        });
        Ok(Self {
            acceptor: configs::server(options, verifier)?.into(),
            checks: HandshakeChecks::new(options),
            trusted,
            requires_certificate,
            rate_limit: options.connection_rate_limit.map(RateLimit::new),
        })
    }

    /// Whether peers must show a certificate.
    pub fn verifies(&self) -> bool {
        self.requires_certificate
    }

    /// How long a peer has for its handshake.
    pub fn timeout(&self) -> Duration {
        self.checks.timeout
    }

    /// Runs the handshake, which must start with the next byte.
    pub async fn accept(
        &self,
        socket: impl Into<BufferedSocket>,
        offload: &Offload,
    ) -> Result<(TlsStream, TlsDetails), HandshakeError> {
        if self.rate_limit.as_ref().is_some_and(|limit| !limit.admits(Instant::now())) {
            return Err(HandshakeError::RateLimited);
        }
        let (accepting, trusted) = (self.acceptor.accept(socket.into()), self.trusted.clone());
        let handshake = async move {
            let stream = Refusal::capture(accepting).await.map_err(HandshakeError::from_tls)?;
            if let Some(trusted) = trusted {
                verify_if_resumed(stream.get_ref().1, &trusted)?;
            }
            Ok(stream)
        };
        self.checks.complete(handshake, offload).await
    }
}

/// rustls does not validate the chain of a resumed session, which may have expired since.
fn verify_if_resumed(connection: &CommonState, trusted: &TrustStore) -> Result<(), Refusal> {
    match (connection.handshake_kind(), connection.peer_certificates()) {
        (Some(HandshakeKind::Resumed), Some([leaf, intermediates @ ..])) => {
            trusted.verify(leaf, intermediates, Purpose::Client, UnixTime::now())
        }
        _ => Ok(()),
    }
}

/// For dialling a server that need not ask for a certificate.
pub(crate) fn connector(options: &Tls) -> Result<Connector, TlsError> {
    configs::connector(options, configs::trust_store(options)?)
}

/// Mutual TLS for routes, from the first byte.
pub(crate) struct RouteTls {
    acceptor: Acceptor,
    pub dialler: TlsDialler,
    /// If set, an accepted peer's certificate must be for one of these.
    known_hosts: Option<Vec<ServerName<'static>>>,
}

impl RouteTls {
    /// `None` if the cluster's routes are plain.
    pub fn new(cluster: &config::Cluster) -> Result<Option<Self>, TlsError> {
        let Some(options) = &cluster.tls else { return Ok(None) };
        let hosts =
            cluster.routes.iter().filter_map(|route| route.address.host.clone().try_into().ok());
        let trusted = configs::trust_store(options)?;
        Ok(Some(Self {
            acceptor: Acceptor::new(options, Some(trusted.clone()), true)?,
            dialler: TlsDialler::trusting(options, trusted)?,
            known_hosts: options.check_known_urls.then(|| hosts.collect()),
        }))
    }

    /// Runs the handshake with a peer that dialled this node.
    pub async fn accept(
        &self,
        socket: impl Into<BufferedSocket>,
        offload: &Offload,
    ) -> Result<(TlsStream, TlsDetails), HandshakeError> {
        let (stream, details) = self.acceptor.accept(socket, offload).await?;
        if let Some(hosts) = &self.known_hosts {
            require(&stream, "it names no host of the configured routes", |shown| {
                hosts.iter().any(|host| midge_tls::has_name(shown, host))
            })?;
        }
        Ok((stream, details))
    }
}

/// The dialling side of TLS.
pub(crate) struct TlsDialler {
    connector: Connector,
    checks: HandshakeChecks,
}

impl TlsDialler {
    pub fn new(options: &Tls) -> Result<Self, TlsError> {
        Self::trusting(options, configs::trust_store(options)?)
    }

    fn trusting(options: &Tls, trusted: Arc<TrustStore>) -> Result<Self, TlsError> {
        Ok(Self {
            connector: configs::connector(options, trusted)?,
            checks: HandshakeChecks::new(options),
        })
    }

    /// Runs the handshake with a dialled peer, whose certificate must be for `host` or an alias.
    pub async fn connect(
        &self,
        socket: TcpStream,
        host: &str,
        mut aliases: Vec<String>,
        offload: &Offload,
    ) -> Result<(TlsStream, TlsDetails), HandshakeError> {
        // The first entry goes out as SNI, by which a peer with several certificates picks one.
        // So a name comes before the bare address.
        aliases.push(host.to_owned());
        let connector = self.connector.clone();
        // Making the first flight generates keys, so that belongs on the other thread too.
        let handshake = async move {
            let socket = BufferedSocket::from(socket);
            let connecting = connector.connect(&aliases[0], &aliases[1..], socket);
            connecting.await.map_err(HandshakeError::from_tls)
        };
        self.checks.complete(handshake, offload).await
    }
}

/// Splits a TLS connection into the halves that a session uses.
pub(super) fn split(stream: TlsStream) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Stream { reader: Box::new(Gather::new(reader)), writer: Box::new(writer) }
}

impl Reader for ReadHalf<TlsStream> {}

impl Writer for WriteHalf<TlsStream> {
    fn buffer_size(&self) -> usize {
        WRITE_BUFFER
    }
}

/// The time limit and the pins, which apply to accepted and dialled peers alike.
struct HandshakeChecks {
    timeout: Duration,
    pinned_keys: Vec<[u8; 32]>,
}

impl HandshakeChecks {
    fn new(options: &Tls) -> Self {
        Self { timeout: options.timeout, pinned_keys: options.pinned_certs.clone() }
    }

    async fn complete<S: Into<TlsStream>>(
        &self,
        handshake: impl Future<Output = Result<S, HandshakeError>> + Send + 'static,
        offload: &Offload,
    ) -> Result<(TlsStream, TlsDetails), HandshakeError> {
        let work = offload.handshake(async {
            let mut stream = handshake.await?.into();
            match &mut stream {
                TlsStream::Client(client) => {
                    client.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
                }
                TlsStream::Server(server) => {
                    server.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
                }
            }
            let details = describe(stream.get_ref().1);
            Ok::<_, HandshakeError>((stream, details))
        });
        let outcome = timeout(self.timeout, work).await.map_err(|_| HandshakeError::TlsTimeout)?;
        let (stream, details) = outcome??;
        if !self.pinned_keys.is_empty() {
            let digest = details.certificate.as_ref().map(|shown| shown.key_digest);
            require(&stream, "its key is not in pinned_certs", |_| {
                digest.is_some_and(|digest| self.pinned_keys.contains(&digest))
            })?;
        }
        Ok((stream, details))
    }
}

/// Refuses the peer, for `reason`, unless it has shown a certificate that passes `test`.
fn require(
    stream: &TlsStream,
    reason: &str,
    test: impl FnOnce(&CertificateDer<'_>) -> bool,
) -> Result<(), HandshakeError> {
    match peer_certificate(stream.get_ref().1) {
        Some(shown) if test(shown) => Ok(()),
        Some(shown) => Err(Refusal::new(shown, reason).into()),
        None => Err(HandshakeError::Tls(io::Error::other(rustls::Error::NoCertificatesPresented))),
    }
}

fn peer_certificate(connection: &CommonState) -> Option<&CertificateDer<'static>> {
    connection.peer_certificates()?.first()
}

fn describe(connection: &CommonState) -> TlsDetails {
    let suite = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
    TlsDetails {
        version: if connection.protocol_version() == Some(ProtocolVersion::TLSv1_2) {
            "1.2"
        } else {
            "1.3"
        },
        cipher_suite: suite.unwrap_or_default().replace("TLS13_", "TLS_"),
        certificate: peer_certificate(connection).and_then(CertificateNames::read).map(Arc::new),
        certificate_der: peer_certificate(connection).cloned(),
    }
}

/// Admits a number of handshakes in each second.
struct RateLimit {
    per_second: u32,
    /// When the present second began, and the handshakes since.
    window: Mutex<(Instant, u32)>,
}

impl RateLimit {
    fn new(per_second: u32) -> Self {
        Self { per_second, window: Mutex::new((Instant::now(), 0)) }
    }

    fn admits(&self, now: Instant) -> bool {
        let (start, count) = &mut *self.window.lock();
        if now.duration_since(*start) >= Duration::from_secs(1) {
            (*start, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= self.per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_limit_admits_its_quota_anew_each_second() {
        let limit = RateLimit::new(2);
        let start = limit.window.lock().0;
        let admitted = [0, 10, 999, 1000, 1001, 1002]
            .map(|ms| limit.admits(start + Duration::from_millis(ms)));
        assert_eq!(admitted, [true, true, false, true, true, false]);
    }
}
