//! TLS settings. They hold the contents of files, so a renewed certificate is a changed setting.

use std::sync::Arc;
use std::time::Duration;

use midge_tls::IdentityError;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{CipherSuite, NamedGroup};

/// TLS for one listener and, in a cluster, for the routes that it dials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    /// At least one. The first serves unless the name that the peer asks for fits another.
    pub identities: Vec<Identity>,
    /// The trusted certificates; empty means the system's authorities.
    pub ca: Vec<CertificateDer<'static>>,
    /// Whether whoever connects must show a certificate. Routes always must.
    pub verify: bool,
    /// Whether clients that need not show a certificate are asked for one, which must be valid.
    pub verify_optional: bool,
    /// Whether the certificate also picks the user. It implies `verify`.
    pub verify_and_map: bool,
    /// Routes: an accepted peer's certificate must name a host of the configured routes.
    pub check_known_urls: bool,
    /// Routes: do not check the certificate of a dialled peer.
    pub insecure: bool,
    /// If not empty, the SHA-256 hashes of the only SubjectPublicKeyInfos that peers may have.
    pub pinned_certs: Vec<[u8; 32]>,
    /// How long the handshake may take.
    pub timeout: Duration,
    /// Whether the handshake precedes INFO on the client port.
    pub handshake_first: HandshakeFirst,
    /// The oldest protocol version to accept.
    pub min_version: TlsVersion,
    /// If not empty, the only TLS 1.2 suites to use. TLS 1.3 suites are always all on.
    pub cipher_suites: Vec<CipherSuite>,
    /// If not empty, the only key exchange groups to use.
    pub curves: Vec<NamedGroup>,
    /// Handshakes begun in one second; further connections are closed.
    pub connection_rate_limit: Option<u32>,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            identities: Vec::new(),
            ca: Vec::new(),
            verify: false,
            verify_optional: false,
            verify_and_map: false,
            check_known_urls: false,
            insecure: false,
            pinned_certs: Vec::new(),
            timeout: Duration::from_secs(2),
            handshake_first: HandshakeFirst::No,
            min_version: TlsVersion::V1_2,
            cipher_suites: Vec::new(),
            curves: Vec::new(),
            connection_rate_limit: None,
        }
    }
}

impl Tls {
    /// Whether a client has to show a certificate.
    pub(crate) fn requires_certificate(&self) -> bool {
        self.verify || self.verify_and_map || !self.pinned_certs.is_empty()
    }
}

/// A certificate and its private key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// The certificate, then any intermediates.
    pub chain: Vec<CertificateDer<'static>>,
    /// The key, which `Debug` leaves out.
    pub key: Arc<PrivateKeyDer<'static>>,
}

impl Identity {
    /// The pair as rustls signs with it.
    pub(crate) fn certified_key(&self) -> Result<CertifiedKey, IdentityError> {
        midge_tls::certified_key(&self.chain, &self.key)
    }
}

/// Whether a client's TLS handshake comes before the server's INFO.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HandshakeFirst {
    /// INFO goes out in plain text, then the client starts the handshake.
    No,
    /// Nothing is sent before the handshake.
    Always,
    /// As `Always` for a client that speaks within this time, else as `No`.
    Fallback(Duration),
}

/// A version of TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TlsVersion {
    /// TLS 1.2.
    V1_2,
    /// TLS 1.3.
    V1_3,
}
