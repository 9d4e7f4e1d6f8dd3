//! Which peer certificates are trusted.
//!
//! rustls checks chains and signatures. Two cases are added, because existing clusters rely on
//! them: a peer may present one of the trusted certificates itself, as when all nodes share a
//! self-signed one, and `insecure` accepts any certificate from a node that we dial.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::certificate::is_current;

#[derive(Debug)]
pub(super) struct PeerVerifier {
    trusted: Vec<CertificateDer<'static>>,
    accepts_any_server: bool,
    clients: Arc<dyn ClientCertVerifier>,
    servers: Arc<WebPkiServerVerifier>,
}

impl PeerVerifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        accepts_any_server: bool,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let roots = Arc::new(roots);
        Ok(Self {
            trusted,
            accepts_any_server,
            clients: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                .build()?,
            servers: WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
                .build()?,
        })
    }

    fn is_trusted_itself(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        self.trusted.iter().any(|trusted| trusted == certificate) && is_current(certificate, now)
    }
}

/// Checks that `certificate` was issued for `name`, and nothing else.
pub(super) fn check_name(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
) -> Result<(), Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

/// Leaves the proof that the peer holds its certificate's key to rustls.
macro_rules! delegate_signatures {
    ($verifier:ident) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.$verifier.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.$verifier.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.$verifier.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.clients.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.is_trusted_itself(certificate, now) {
            return Ok(ClientCertVerified::assertion());
        }
        self.clients.verify_client_cert(certificate, intermediates, now)
    }

    delegate_signatures!(clients);
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_any_server {
            Ok(ServerCertVerified::assertion())
        } else if self.is_trusted_itself(certificate, now) {
            check_name(certificate, name).map(|()| ServerCertVerified::assertion())
        } else {
            self.servers.verify_server_cert(certificate, intermediates, name, ocsp, now)
        }
    }

    delegate_signatures!(servers);
}
