//! What a peer's certificate says about its holder. It is read only after it has been verified.

use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{BmpString, Tag};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate};

/// The short names of RFC 4514, and the three more that operators write.
const ATTRIBUTE_NAMES: [(&str, &str); 12] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.17", "POSTALCODE"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// The names in a verified certificate.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CertificateNames {
    /// E-mail addresses, then DNS names, then URIs.
    pub alternatives: Vec<String>,
    /// The subject's attributes in RFC 4514's order, such as `CN=carol` before `O=Acme`.
    pub subject: Vec<(String, String)>,
    /// The SHA-256 of the public key, as `pinned_certs` lists it.
    pub key_digest: [u8; 32],
}

impl CertificateNames {
    pub(super) fn read(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let extension = certificate.subject_alternative_name().ok()?;
        let mut ranked: Vec<_> = extension
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(|name| match *name {
                GeneralName::RFC822Name(address) => Some((0, address)),
                GeneralName::DNSName(host) => Some((1, host)),
                GeneralName::URI(uri) => Some((2, uri)),
                _ => None,
            })
            .collect();
        ranked.sort_by_key(|&(rank, _)| rank);

        // A subject with a part left out could be somebody else's, so it is all or nothing.
        let subject: Option<Vec<_>> =
            certificate.subject().iter_attributes().map(attribute).collect();
        Some(Self {
            alternatives: ranked.into_iter().map(|(_, name)| name.to_owned()).collect(),
            subject: subject.into_iter().flatten().rev().collect(),
            key_digest: digest(&SHA256, certificate.public_key().raw).as_ref().try_into().ok()?,
        })
    }
}

fn attribute(part: &AttributeTypeAndValue<'_>) -> Option<(String, String)> {
    let id = part.attr_type().to_id_string();
    let known = ATTRIBUTE_NAMES.iter().find(|(known, _)| *known == id);
    Some((known.map_or(id, |&(_, name)| name.to_owned()), text(part)?))
}

/// Windows and old OpenSSL write names that are not ASCII in older encodings than UTF-8.
fn text(part: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = part.attr_value();
    match value.tag() {
        Tag::BmpString => Some(BmpString::try_from(value).ok()?.string()),
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        _ => part.as_str().ok().map(str::to_owned),
    }
}
