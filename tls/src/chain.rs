//! Whether a peer's chain leads to a trusted certificate.
//!
//! AWS-LC checks signatures, dates, basic and name constraints, key usages and critical
//! extensions, on the trusted certificate too. This module adds the two checks that AWS-LC
//! omits, of algorithms and of a root's path length, and puts failures into words.

use std::fmt;

use aws_lc_sys as sys;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, DistinguishedName};

use crate::aws_lc::{self, Failure, X509};
use crate::certificate::{self, MIN_RSA_BITS, describe};
use crate::refusal::Refusal;

/// Bounds the work that a stranger's chain can cause. Further certificates are ignored.
const MAX_INTERMEDIATES: usize = 16;

/// AWS-LC's codes for a chain that does not lead to the anchor which was tried.
const OTHER_ISSUER: [i32; 5] = [
    sys::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT,
    sys::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY,
    sys::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT,
    sys::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN,
    sys::X509_V_ERR_CERT_SIGNATURE_FAILURE,
];

/// The variant for which rustls sends the general alert, `bad_certificate`.
const BAD_CERTIFICATE: CertificateError = CertificateError::BadEncoding;

/// The side of a handshake that a certificate's key usages must allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The side that dials.
    Client,
    /// The side that accepts.
    Server,
}

/// Trusted certificates. Each admits itself, and an authority also admits those that it issued.
pub struct TrustStore {
    anchors: Vec<X509>,
    subjects: Vec<DistinguishedName>,
}

impl TrustStore {
    /// Malformed certificates are left out.
    pub fn new(certificates: &[CertificateDer<'_>]) -> Self {
        let subjects = certificates.iter().filter_map(certificate::raw_subject);
        Self {
            anchors: certificates.iter().filter_map(X509::parse).collect(),
            subjects: subjects.map(DistinguishedName::from).collect(),
        }
    }

    /// The operating system's authorities.
    pub fn system() -> Self {
        Self::new(&rustls_native_certs::load_native_certs().certs)
    }

    /// Whether nobody is trusted.
    pub fn is_empty(&self) -> bool {
        self.anchors.is_empty()
    }

    pub(crate) fn subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    /// Validates `leaf` at the time `now`. The intermediates may come in any order.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<(), Refusal> {
        let refuse = |reason: String| Refusal::new(leaf, reason);
        let leaf = X509::parse(leaf).ok_or_else(|| refuse("it cannot be read".into()))?;
        let intermediates: Vec<_> =
            intermediates.iter().take(MAX_INTERMEDIATES).filter_map(X509::parse).collect();
        let purpose_id = match purpose {
            Purpose::Client => sys::X509_PURPOSE_SSL_CLIENT,
            Purpose::Server => sys::X509_PURPOSE_SSL_SERVER,
        };
        let is_candidate = |anchor: &&X509| {
            anchor.der == leaf.der
                || intermediates.iter().chain([&leaf]).any(|shown| anchor.may_have_issued(shown))
        };
        // AWS-LC would try only the first anchor of a name, but an authority whose key is being
        // replaced has two. So each candidate gets a validation of its own.
        let mut fault = None;
        for anchor in self.anchors.iter().filter(is_candidate) {
            let found = match aws_lc::verify(&leaf, &intermediates, anchor, purpose_id, now) {
                Ok(path) => match further_fault(&path) {
                    None => return Ok(()),
                    found => found,
                },
                Err(failure) if OTHER_ISSUER.contains(&failure.code) => None,
                Err(failure) => Some(Fault::of(&failure, purpose)),
            };
            fault = fault.or(found);
        }
        let reason = match &fault {
            Some(Fault { culprit, text, .. }) if culprit.der == leaf.der => format!("it {text}"),
            Some(Fault { culprit, text, .. }) => {
                format!("the issuer {} {text}", describe(&culprit.der))
            }
            None if leaf.may_have_issued(&leaf) => {
                "it names itself as its issuer, and is not among the trusted certificates".into()
            }
            None => "no trusted authority has signed it, or an intermediate is missing".into(),
        };
        Err(refuse(reason)
            .of_kind(fault.map_or(CertificateError::UnknownIssuer, |fault| fault.kind)))
    }
}

impl fmt::Debug for TrustStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.anchors.iter().map(|anchor| describe(&anchor.der))).finish()
    }
}

/// The first certificate of a path that AWS-LC has accepted but should not have.
fn further_fault<'a>(path: &[&'a X509]) -> Option<Fault<'a>> {
    path.iter().enumerate().find_map(|(index, &link)| {
        // The anchor is trusted for being listed, so the signature on it does not matter.
        let is_anchor = index + 1 == path.len();
        let text = if let Some(bits) = certificate::short_rsa_bits(&link.der) {
            format!("has an RSA key of {bits} bits, and at least {MIN_RSA_BITS} are needed")
        } else if !is_anchor && !certificate::is_strongly_signed(&link.der) {
            "is signed with an obsolete or unknown algorithm, such as SHA-1".to_owned()
        } else if certificate::path_length(&link.der)
            .is_some_and(|most| index.saturating_sub(1) > most)
        {
            "has more intermediates below it than its path length allows".to_owned()
        } else {
            return None;
        };
        Some(Fault { culprit: link, text, kind: BAD_CERTIFICATE })
    })
}

/// What is wrong with one certificate of a path.
struct Fault<'a> {
    culprit: &'a X509,
    /// The rest of a sentence about the culprit.
    text: String,
    kind: CertificateError,
}

impl<'a> Fault<'a> {
    fn of(failure: &Failure<'a>, purpose: Purpose) -> Self {
        use CertificateError::{Expired, InvalidPurpose, NotValidYet, UnknownIssuer};
        let side = if purpose == Purpose::Client { "clients" } else { "servers" };
        let (kind, text) = match (failure.code, certificate::not_after(&failure.culprit.der)) {
            (sys::X509_V_ERR_CERT_HAS_EXPIRED, Some(end)) => (Expired, format!("expired on {end}")),
            (sys::X509_V_ERR_CERT_NOT_YET_VALID, _) => (NotValidYet, "is not valid yet".into()),
            (sys::X509_V_ERR_INVALID_CA, _) => {
                (UnknownIssuer, "is not a certificate authority".into())
            }
            (sys::X509_V_ERR_INVALID_PURPOSE, _) => {
                (InvalidPurpose, format!("has key usages that exclude TLS {side}"))
            }
            (sys::X509_V_ERR_PERMITTED_VIOLATION | sys::X509_V_ERR_EXCLUDED_VIOLATION, _) => {
                (BAD_CERTIFICATE, "has a name that an authority's name constraints forbid".into())
            }
            _ => (BAD_CERTIFICATE, format!("fails a check: {}", failure.text())),
        };
        Self { culprit: failure.culprit, text, kind }
    }
}
