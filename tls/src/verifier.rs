//! rustls's verifier traits, on top of a [`TrustStore`].

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

use crate::certificate::{has_name, public_key};
use crate::chain::{Purpose, TrustStore};
use crate::refusal::Refusal;

/// Checks the certificates of clients or of servers. [`Refusal::capture`] tells why one failed.
#[derive(Debug, Clone)]
pub struct Verifier {
    trusted: Arc<TrustStore>,
    algorithms: WebPkiSupportedAlgorithms,
    /// Names that a server may have in place of the one that was asked for.
    aliases: Vec<ServerName<'static>>,
    allows_anonymous_clients: bool,
    accepts_any_server: bool,
}

impl Verifier {
    /// Demands a valid certificate of every peer.
    pub fn new(trusted: Arc<TrustStore>) -> Self {
        Self {
            trusted,
            algorithms: aws_lc_rs::default_provider().signature_verification_algorithms,
            aliases: Vec::new(),
            allows_anonymous_clients: false,
            accepts_any_server: false,
        }
    }

    /// Whether a client may show no certificate. One that it shows must still be valid.
    pub fn allowing_anonymous_clients(self, allows: bool) -> Self {
        Self { allows_anonymous_clients: allows, ..self }
    }

    /// Whether to skip the checks of a server's chain and name, so that anybody can pose as it.
    pub fn accepting_any_server(self, accepts: bool) -> Self {
        Self { accepts_any_server: accepts, ..self }
    }

    pub(crate) fn with_aliases(&self, aliases: Vec<ServerName<'static>>) -> Self {
        Self { aliases, ..self.clone() }
    }

    /// rustls's `verify_tls12_signature` cannot read a certificate of version 1.
    fn is_tls12_proof(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> bool {
        let Some(key) = public_key(certificate) else { return false };
        let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
        (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == proof.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|&algorithm| key.verify_signature(algorithm, message, proof.signature()).is_ok())
    }

    fn is_tls13_proof(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> bool {
        public_key(certificate).is_some_and(|key| {
            verify_tls13_signature_with_raw_key(message, &key, proof, &self.algorithms).is_ok()
        })
    }
}

/// The check that the peer holds its certificate's key, which both traits declare alike.
macro_rules! handshake_signatures {
    () => {
        handshake_signatures!(verify_tls12_signature, is_tls12_proof);
        handshake_signatures!(verify_tls13_signature, is_tls13_proof);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
    ($verify:ident, $is_proof:ident) => {
        fn $verify(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            proof: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            if self.$is_proof(message, certificate, proof) {
                Ok(HandshakeSignatureValid::assertion())
            } else {
                let refusal = Refusal::new(certificate, "the handshake is not signed with its key");
                Err(refusal.of_kind(CertificateError::BadSignature).raise())
            }
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.allows_anonymous_clients
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trusted.subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trusted
            .verify(certificate, intermediates, Purpose::Client, now)
            .map_err(Refusal::raise)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_any_server {
            return Ok(ServerCertVerified::assertion());
        }
        self.trusted
            .verify(certificate, intermediates, Purpose::Server, now)
            .map_err(Refusal::raise)?;
        let names: Vec<&ServerName<'_>> = self.aliases.iter().chain([name]).collect();
        if names.iter().any(|name| has_name(certificate, name)) {
            return Ok(ServerCertVerified::assertion());
        }
        let names: Vec<_> = names.iter().map(|name| format!("{:?}", name.to_str())).collect();
        let reason =
            format!("it is not valid for name {}: see its subjectAltName", names.join(" or "));
        Err(Refusal::new(certificate, reason).of_kind(CertificateError::NotValidForName).raise())
    }

    handshake_signatures!();
}
