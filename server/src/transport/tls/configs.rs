//! From a `tls` block to rustls's configurations.

use std::sync::Arc;

use midge_tls::{Connector, TrustStore, Verifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ResolvesServerCert, VerifierBuilderError};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, OtherError, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion, version,
};

use crate::config::{Tls, TlsVersion};

/// Why a `tls` block cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// There is nothing to present.
    #[error("TLS needs a certificate and its key")]
    NoCertificate,
    /// A certificate is malformed, or its key is another's or of an unsupported kind.
    #[error("the TLS certificate and key cannot be used: {0}")]
    Certificate(rustls::Error),
    /// No authority was given or found that peers could be verified against.
    #[error("no certificate authority to verify peers with; set `ca_file` ({0})")]
    NoAuthority(#[from] VerifierBuilderError),
    /// The versions, suites and curves leave nothing to negotiate.
    #[error("the TLS versions, cipher suites and curves cannot be used together: {0}")]
    Algorithms(rustls::Error),
}

/// For accepting connections. With a verifier, peers are asked for a certificate.
pub(super) fn server(
    options: &Tls,
    verifier: Option<Verifier>,
) -> Result<Arc<ServerConfig>, TlsError> {
    let builder = ServerConfig::builder_with_provider(provider(options))
        .with_protocol_versions(versions(options))
        .map_err(TlsError::Algorithms)?;
    let builder = match verifier {
        Some(verifier) => builder.with_client_cert_verifier(Arc::new(verifier)),
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(builder.with_cert_resolver(Arc::new(Identities::new(options)?))))
}

/// For dialling, as the first identity if there is one.
pub(super) fn connector(options: &Tls, trusted: Arc<TrustStore>) -> Result<Connector, TlsError> {
    let identities = (!options.identities.is_empty()).then(|| Identities::new(options));
    let identity = identities.transpose()?.map(|mut identities| identities.0.swap_remove(0));
    let builder = ClientConfig::builder_with_provider(provider(options))
        .with_protocol_versions(versions(options))
        .map_err(TlsError::Algorithms)?;
    let verifier = Verifier::new(trusted).accepting_any_server(options.insecure);
    Ok(Connector::new(builder, verifier, identity))
}

/// The certificates of `ca_file`, or else the system's.
pub(super) fn trust_store(options: &Tls) -> Result<Arc<TrustStore>, TlsError> {
    let store =
        if options.ca.is_empty() { TrustStore::system() } else { TrustStore::new(&options.ca) };
    if store.is_empty() {
        return Err(VerifierBuilderError::NoRootAnchors.into());
    }
    Ok(Arc::new(store))
}

fn provider(options: &Tls) -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    if !options.cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| {
            matches!(suite, SupportedCipherSuite::Tls13(_))
                || options.cipher_suites.contains(&suite.suite())
        });
    }
    if !options.curves.is_empty() {
        let group =
            |name| aws_lc_rs::ALL_KX_GROUPS.iter().copied().find(|group| group.name() == name);
        provider.kx_groups = options.curves.iter().copied().filter_map(group).collect();
    }
    Arc::new(provider)
}

fn versions(options: &Tls) -> &'static [&'static SupportedProtocolVersion] {
    static NEWEST_FIRST: [&SupportedProtocolVersion; 2] = [&version::TLS13, &version::TLS12];
    match options.min_version {
        TlsVersion::V1_2 => &NEWEST_FIRST,
        TlsVersion::V1_3 => &NEWEST_FIRST[..1],
    }
}

/// The node's certificates, of which there is at least one.
#[derive(Debug)]
struct Identities(Vec<Arc<CertifiedKey>>);

impl Identities {
    fn new(options: &Tls) -> Result<Self, TlsError> {
        if options.identities.is_empty() {
            return Err(TlsError::NoCertificate);
        }
        let keys = options.identities.iter().map(|identity| identity.certified_key().map(Arc::new));
        let unusable = |error| rustls::Error::Other(OtherError(Arc::new(error)));
        keys.collect::<Result<_, _>>()
            .map(Self)
            .map_err(|error| TlsError::Certificate(unusable(error)))
    }
}

impl ResolvesServerCert for Identities {
    /// Picks a certificate that the peer can verify, preferring one for the name that it asked for.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // With one certificate there is no choice, and no need to parse it.
        let wanted = hello.server_name().filter(|_| self.0.len() > 1);
        let wanted = wanted.and_then(|name| ServerName::try_from(name).ok());
        let has_name = |identity: &CertifiedKey| match (identity.cert.first(), &wanted) {
            (Some(certificate), Some(name)) => midge_tls::has_name(certificate, name),
            _ => false,
        };
        let usable = self
            .0
            .iter()
            .filter(|identity| identity.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.min_by_key(|identity| !has_name(identity)).cloned()
    }
}
