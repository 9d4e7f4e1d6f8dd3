//! Client certificates in X.509 version 1, which rustls does not read.
//!
//! `openssl x509 -req` made these by default until OpenSSL 3.2, so many deployments have them.
//! They carry no extensions to interpret. One is accepted only if a trusted authority signed it
//! directly; longer chains are left to rustls, which refuses them.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::certificate::is_current;

pub(super) struct Version1<'a>(X509Certificate<'a>);

impl<'a> Version1<'a> {
    /// `None` for any other version.
    pub fn parse(der: &'a CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        (certificate.version() == X509Version::V1 && certificate.extensions().is_empty())
            .then_some(Self(certificate))
    }

    /// Checks that it is in force and that one of `trusted` issued it.
    pub fn verify(
        &self,
        trusted: &[CertificateDer<'_>],
        algorithms: &WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> Result<(), Error> {
        if !is_current(&self.0, now) {
            return Err(CertificateError::Expired.into());
        }
        let (signed, signature) = (self.0.tbs_certificate.as_ref(), &self.0.signature_value.data);
        let is_issuer = |authority: X509Certificate<'_>| {
            authority.subject().as_raw() == self.0.issuer().as_raw()
                && (authority.is_ca() || authority.version() == X509Version::V1)
                && matches!(authority.name_constraints(), Ok(None))
                && has_signed(&authority, signed, signature, algorithms.all)
        };
        let mut authorities =
            trusted.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1));
        if authorities.any(is_issuer) {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    /// Checks the handshake's proof that the peer holds this certificate's key.
    pub fn verify_handshake(
        &self,
        message: &[u8],
        proof: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let mut of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == proof.scheme);
        if of_scheme
            .any(|(_, candidates)| has_signed(&self.0, message, proof.signature(), candidates))
        {
            Ok(())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }
}

fn has_signed(
    signer: &X509Certificate<'_>,
    message: &[u8],
    signature: &[u8],
    candidates: &[&dyn SignatureVerificationAlgorithm],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    candidates.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}
