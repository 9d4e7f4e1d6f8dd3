//! A program's own certificate and key.

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::certificate::{MIN_RSA_BITS, public_key, short_rsa_bits};

/// Why a certificate and a key cannot be used together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The chain is empty, or does not start with a certificate.
    #[error("the certificate is malformed")]
    Malformed,
    /// The RSA key has this many bits, which are too few.
    #[error("the RSA key is too short: it has {0} bits, and at least {MIN_RSA_BITS} are needed")]
    ShortKey(usize),
    /// rustls cannot sign with the key.
    #[error("the key must be RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")]
    UnsupportedKey,
    /// The certificate is for another key.
    #[error("the key does not belong to the certificate")]
    Mismatch,
}

/// Pairs a chain with its key. Unlike `CertifiedKey::from_der` it reads X.509 version 1.
pub fn certified_key(
    chain: &[CertificateDer<'static>],
    key: &PrivateKeyDer<'_>,
) -> Result<CertifiedKey, IdentityError> {
    let leaf = chain.first().ok_or(IdentityError::Malformed)?;
    let certified = public_key(leaf).ok_or(IdentityError::Malformed)?;
    if let Some(bits) = short_rsa_bits(leaf) {
        return Err(IdentityError::ShortKey(bits));
    }
    let key = any_supported_type(key).map_err(|_| IdentityError::UnsupportedKey)?;
    if key.public_key().is_some_and(|own| own != certified) {
        return Err(IdentityError::Mismatch);
    }
    Ok(CertifiedKey::new(chain.to_vec(), key))
}
