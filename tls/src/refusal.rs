//! The error that names a refused certificate, and its way through rustls's error types.

use std::io;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, OtherError};

use crate::certificate::describe;

/// A peer's certificate was refused. `Display` is one line that says which, and why.
#[derive(Debug, Clone, thiserror::Error)]
#[error("invalid peer certificate {certificate}: {reason}")]
pub struct Refusal {
    certificate: String,
    reason: String,
}

impl Refusal {
    /// `reason` is a clause about the certificate, such as "it is not pinned".
    pub fn new(certificate: &CertificateDer<'_>, reason: impl Into<String>) -> Self {
        Self { certificate: describe(certificate), reason: reason.into() }
    }

    /// The refusal that ended a handshake, if one did. rustls would show only its `Debug` form.
    pub fn behind(error: &io::Error) -> Option<&Self> {
        match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
                cause.downcast_ref()
            }
            _ => None,
        }
    }
}

impl From<Refusal> for rustls::Error {
    fn from(refusal: Refusal) -> Self {
        CertificateError::Other(OtherError(Arc::new(refusal))).into()
    }
}
