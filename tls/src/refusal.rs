//! The error that names a refused certificate, and its way past rustls's error types.
//!
//! rustls picks the peer's alert by the variant of its own error, and those variants have no room
//! for a text. So a verifier returns the variant, and leaves the details with its task.

use std::cell::Cell;
use std::io;

use rustls::CertificateError;
use rustls::pki_types::CertificateDer;

use crate::certificate::describe;

tokio::task_local! {
    static REFUSAL: Cell<Option<Refusal>>;
}

/// A peer's certificate was refused. `Display` is one line that says which, and why.
#[derive(Debug, Clone, thiserror::Error)]
#[error("invalid peer certificate {certificate}: {reason}")]
pub struct Refusal {
    certificate: String,
    reason: String,
    /// Decides which alert the peer gets.
    kind: Box<CertificateError>,
}

impl Refusal {
    /// `reason` is a clause about the certificate, such as "it is not pinned".
    pub fn new(certificate: &CertificateDer<'_>, reason: impl Into<String>) -> Self {
        let kind = Box::new(CertificateError::ApplicationVerificationFailure);
        Self { certificate: describe(certificate), reason: reason.into(), kind }
    }

    pub(crate) fn of_kind(self, kind: CertificateError) -> Self {
        Self { kind: Box::new(kind), ..self }
    }

    /// Runs a handshake. If a [`Verifier`](crate::Verifier) ends it, the error holds a `Refusal`.
    pub async fn capture<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let explain = |error| REFUSAL.with(Cell::take).map_or(error, io::Error::other);
        REFUSAL.scope(Cell::new(None), async { handshake.await.map_err(explain) }).await
    }

    /// The error to hand to rustls. The details are kept for [`Refusal::capture`].
    pub(crate) fn raise(self) -> rustls::Error {
        let error = (*self.kind).clone().into();
        _ = REFUSAL.try_with(|slot| slot.set(Some(self)));
        error
    }
}
