//! Facts about one certificate. None of them says that it can be trusted.

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer};
use x509_parser::prelude::{FromDer, X509Certificate};
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::SignatureAlgorithm;

use crate::aws_lc::X509;

/// rustls neither makes nor checks signatures with shorter keys.
pub(crate) const MIN_RSA_BITS: usize = 2048;

/// The object identifiers of the signatures that may stand on a certificate. Those with SHA-1 or
/// MD5, which AWS-LC would accept, can be forged.
const STRONG_SIGNATURES: [&str; 10] = [
    "1.2.840.113549.1.1.11",  // RSA with SHA-256
    "1.2.840.113549.1.1.12",  // RSA with SHA-384
    "1.2.840.113549.1.1.13",  // RSA with SHA-512
    "1.2.840.10045.4.3.2",    // ECDSA with SHA-256
    "1.2.840.10045.4.3.3",    // ECDSA with SHA-384
    "1.2.840.10045.4.3.4",    // ECDSA with SHA-512
    "1.3.101.112",            // Ed25519
    "2.16.840.1.101.3.4.2.1", // SHA-256, as the hash of RSA-PSS
    "2.16.840.1.101.3.4.2.2", // SHA-384, as the hash of RSA-PSS
    "2.16.840.1.101.3.4.2.3", // SHA-512, as the hash of RSA-PSS
];

/// Whether `der` is a well-formed certificate.
pub fn is_valid_der(der: &CertificateDer<'_>) -> bool {
    X509::parse(der).is_some()
}

/// Whether `name` is among the certificate's alternative names.
pub fn has_name(der: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    X509::parse(der).is_some_and(|certificate| certificate.has_name(name))
}

/// The end of the certificate's validity.
pub fn not_after(der: &CertificateDer<'_>) -> Option<Timestamp> {
    let seconds = parse(der)?.validity().not_after.timestamp();
    // 9999-12-31, which stands for "never", is a day past jiff's range.
    Timestamp::from_second(seconds.min(Timestamp::MAX.as_second())).ok()
}

/// Subject, serial number and issuer, escaped and short enough for a log line.
pub fn describe(der: &CertificateDer<'_>) -> String {
    let Some(certificate) = parse(der) else { return "(malformed)".to_owned() };
    let [subject, issuer] = [certificate.subject(), certificate.issuer()]
        .map(|name| format!("{:.200}", name.to_string()));
    let serial = certificate.raw_serial_as_string().replace(':', "");
    format!("{subject:?} (serial {serial:.42}, issuer {issuer:?})")
}

pub(crate) fn public_key<'a>(der: &'a CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'a>> {
    Some(parse(der)?.tbs_certificate.subject_pki.raw.into())
}

/// The length of the certificate's key, if it is an RSA key below [`MIN_RSA_BITS`].
pub(crate) fn short_rsa_bits(der: &CertificateDer<'_>) -> Option<usize> {
    match parse(der)?.public_key().parsed() {
        Ok(PublicKey::RSA(key)) => Some(key.key_size()).filter(|&bits| bits < MIN_RSA_BITS),
        _ => None,
    }
}

pub(crate) fn is_strongly_signed(der: &CertificateDer<'_>) -> bool {
    parse(der).is_some_and(|certificate| {
        let algorithm = &certificate.signature_algorithm;
        let id = match SignatureAlgorithm::try_from(algorithm) {
            Ok(SignatureAlgorithm::RSASSA_PSS(pss)) => pss.hash_algorithm_oid().to_id_string(),
            _ => algorithm.algorithm.to_id_string(),
        };
        STRONG_SIGNATURES.contains(&id.as_str())
    })
}

/// How many intermediates the authority allows below it, if it sets a limit.
pub(crate) fn path_length(der: &CertificateDer<'_>) -> Option<usize> {
    parse(der)?.basic_constraints().ok()??.value.path_len_constraint?.try_into().ok()
}

/// The subject in DER, as a server lists its authorities for a client.
pub(crate) fn raw_subject(der: &CertificateDer<'_>) -> Option<Vec<u8>> {
    Some(parse(der)?.subject().as_raw().to_vec())
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}
