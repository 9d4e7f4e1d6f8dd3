//! Which peer certificates are trusted.
//!
//! rustls checks chains and signatures. Three cases are added, because existing deployments rely
//! on them: a peer may present one of the trusted certificates itself, as when all nodes share a
//! self-signed one; a client's may be of version 1; and `insecure` accepts any certificate from a
//! node that we dial.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::certificate::is_current;
use super::version1::Version1;

#[derive(Debug)]
pub(super) struct PeerVerifier {
    trusted: Vec<CertificateDer<'static>>,
    accepts_any_server: bool,
    algorithms: WebPkiSupportedAlgorithms,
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
            algorithms: provider.signature_verification_algorithms,
            clients: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                .build()?,
            servers: WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
                .build()?,
        })
    }

    fn is_trusted_itself(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        self.trusted.iter().any(|trusted| trusted == certificate)
            && X509Certificate::from_der(certificate)
                .is_ok_and(|(_, parsed)| is_current(&parsed, now))
    }
}

/// Checks that `certificate` was issued for `name`, and nothing else.
pub(super) fn check_name(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
) -> Result<(), Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

/// The proof that the peer holds its certificate's key, which both traits ask for alike.
macro_rules! handshake_signatures {
    () => {
        handshake_signatures!(verify_tls12_signature);
        handshake_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
    ($verify:ident) => {
        fn $verify(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            proof: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let Some(old) = Version1::parse(certificate) else {
                return rustls::crypto::$verify(message, certificate, proof, &self.algorithms);
            };
            old.verify_handshake(message, proof, &self.algorithms)?;
            Ok(HandshakeSignatureValid::assertion())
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
            Ok(ClientCertVerified::assertion())
        } else if let Some(old) = Version1::parse(certificate) {
            old.verify(&self.trusted, &self.algorithms, now)
                .map(|()| ClientCertVerified::assertion())
        } else {
            self.clients.verify_client_cert(certificate, intermediates, now)
        }
    }

    handshake_signatures!();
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

    handshake_signatures!();
}
